---
# For `awx import -f yaml <awx/import.yml`. First set the three values marked SET; docs/awx.md walks through it.
credential_types:
  - name: Proxmox API token
    kind: cloud
    description: A token with VM.Audit, VM.PowerMgmt and, to launch, VM.Console, for cleanslate.gpu
    inputs:
      fields:
        - {id: host, label: API host, type: string, help_text: "For example pve1 or pve1:8006"}
        - {id: user, label: User, type: string, help_text: For example ci@pve}
        - {id: token_id, label: Token name, type: string}
        - {id: token_secret, label: Token secret, type: string, secret: true}
        - {id: ca_certificate, label: CA certificate, type: string, multiline: true, help_text: /etc/pve/pve-root-ca.pem}
      required: [host, user, token_id, token_secret]
    injectors:
      file:
        template: "{{ ca_certificate }}"
      env:
        PROXMOX_HOST: "{{ host }}"
        PROXMOX_USER: "{{ user }}"
        PROXMOX_TOKEN_ID: "{{ token_id }}"
        PROXMOX_TOKEN_SECRET: "{{ token_secret }}"
        PROXMOX_CA_PATH: "{% if ca_certificate %}{{ tower.filename }}{% endif %}"
    natural_key: {name: Proxmox API token, kind: cloud, type: credential_type}

  # These two use the names of a survey's answers, so that a blank field leaves its setting to the inventory.
  - name: GPU messages
    kind: cloud
    description: The Apprise URLs to which cleanslate.gpu sends its messages
    inputs:
      fields:
        - id: urls
          label: URLs for all messages
          type: string
          secret: true
          multiline: true
          help_text: One on each line, such as ntfys://HOST/TOPIC
        - id: urls_by_user
          label: URLs by user
          type: string
          secret: true
          multiline: true
          help_text: 'JSON, such as {"alice": "ntfys://HOST/alice"}'
    injectors:
      extra_vars:
        gpu_survey_notify: "{{ urls }}"
        gpu_survey_notify_users: "{{ urls_by_user }}"
    natural_key: {name: GPU messages, kind: cloud, type: credential_type}

  - name: GPU launch variables
    kind: cloud
    description: The environment variables of a run that cleanslate.gpu launches
    inputs:
      fields:
        - id: variables
          label: Variables
          type: string
          secret: true
          multiline: true
          help_text: 'JSON, such as {"HF_TOKEN": "hf_..."}'
      required: [variables]
    injectors:
      extra_vars:
        gpu_survey_launch_env: "{{ variables }}"
    natural_key: {name: GPU launch variables, kind: cloud, type: credential_type}

execution_environments:
  - name: cleanslate.gpu
    image: registry.example.org/cleanslate-gpu-ee:latest  # SET
    natural_key: &environment {name: cleanslate.gpu, type: execution_environment}

projects:
  - name: cleanslate.gpu
    organization: &organization {name: Default, type: organization}  # SET
    scm_type: git
    scm_url: https://example.org/cleanslate/gpu.git  # SET
    default_environment: *environment
    natural_key: &project {name: cleanslate.gpu, organization: *organization, type: project}

# Nothing here is yours to edit in AWX: an import replaces whole objects. So the inventory is only named, never defined.
job_templates:
  - name: GPU pre-launch
    playbook: awx/playbooks/gate.yml
    project: *project
    inventory: &inventory {name: GPU nodes, organization: *organization, type: inventory}
    execution_environment: *environment
    allow_simultaneous: true
    ask_limit_on_launch: true
    ask_variables_on_launch: true
    ask_job_type_on_launch: true
    ask_verbosity_on_launch: true
    survey_enabled: true
    related:
      survey_spec:
        name: GPU pre-launch
        description: Which containers must be ready? A blank answer leaves it to the inventory.
        spec:
          - &vmid
            variable: gpu_survey_vmid
            question_name: Containers
            question_description: Such as 200, or 200, 201, or all
            type: text
            required: false
          - &need {variable: gpu_survey_need_gpus, question_name: "Number of cards, if not all", type: text, required: false}
          - &keep
            variable: gpu_survey_keep
            question_name: Jobs to keep
            question_description: Such as ollama, user:ann
            type: text
            required: false
          - &live_jobs
            variable: gpu_survey_live_jobs
            question_name: If a job is still running
            type: multiplechoice
            choices: [as in the inventory, fail, wait, end_hung, end_idle]
            default: as in the inventory
            required: false
          - variable: gpu_survey_cuda_probe
            question_name: Run a CUDA probe
            type: multiplechoice
            choices: [as in the inventory, "true", "false"]
            default: as in the inventory
            required: false
          - {variable: gpu_survey_expect_gpus, question_name: GPUs expected in each container, type: text, required: false}
    natural_key: &prelaunch {name: GPU pre-launch, organization: *organization, type: job_template}

  - name: GPU reset
    playbook: reset_training_node.yml
    project: *project
    inventory: *inventory
    execution_environment: *environment
    allow_simultaneous: true
    ask_limit_on_launch: true
    ask_variables_on_launch: true
    ask_job_type_on_launch: true
    ask_verbosity_on_launch: true
    survey_enabled: true
    related:
      survey_spec:
        name: GPU reset
        description: This ends the containers' GPU jobs. A blank answer leaves it to the inventory.
        spec:
          - *vmid
          - *keep
          - {variable: gpu_survey_grace, question_name: Seconds for a job to save, type: text, required: false}
          - &restart
            variable: gpu_survey_restart
            question_name: Restart a container
            type: multiplechoice
            choices: [as in the inventory, if_needed, never, always]
            default: as in the inventory
            required: false
          - variable: gpu_survey_confirm
            question_name: Number of containers with a live job, if more than one
            type: text
            required: false
    natural_key: {name: GPU reset, organization: *organization, type: job_template}

  - name: GPU fleet reset
    playbook: reset_fleet.yml
    project: *project
    inventory: *inventory
    execution_environment: *environment
    ask_limit_on_launch: true
    ask_variables_on_launch: true
    ask_job_type_on_launch: true
    ask_verbosity_on_launch: true
    survey_enabled: true
    forks: 32
    related:
      survey_spec:
        name: GPU fleet reset
        description: This clears leftovers. A blank answer leaves it to the inventory.
        spec:
          - *vmid
          - &tags {variable: gpu_survey_match_tags, question_name: Only with these tags, type: text, required: false}
          - *live_jobs
          - *restart
    natural_key: {name: GPU fleet reset, organization: *organization, type: job_template}

  - name: GPU status
    playbook: gpu_status.yml
    project: *project
    inventory: *inventory
    execution_environment: *environment
    allow_simultaneous: true
    ask_limit_on_launch: true
    ask_variables_on_launch: true
    ask_job_type_on_launch: true
    ask_verbosity_on_launch: true
    survey_enabled: true
    forks: 32
    related:
      survey_spec: {name: GPU status, description: This changes nothing., spec: [*vmid, *tags]}
    natural_key: {name: GPU status, organization: *organization, type: job_template}

  - name: GPU runs
    playbook: gpu_runs.yml
    project: *project
    inventory: *inventory
    execution_environment: *environment
    allow_simultaneous: true
    ask_limit_on_launch: true
    ask_variables_on_launch: true
    ask_job_type_on_launch: true
    ask_verbosity_on_launch: true
    survey_enabled: true
    forks: 32
    related:
      survey_spec:
        name: GPU runs
        description: With no answers, this lists the runs. With a run's name, it shows that run, and can stop or start it.
        spec:
          - &run {variable: gpu_survey_run, question_name: Name of the run, type: text, required: false}
          - variable: gpu_survey_run_state
            question_name: What shall become of it
            type: multiplechoice
            choices: [leave it as it is, stopped, started, restarted, absent]
            default: leave it as it is
            required: false
          - &retries {variable: gpu_survey_launch_retries, question_name: Retries by the watchdog, type: text, required: false}
          - *vmid
    natural_key: {name: GPU runs, organization: *organization, type: job_template}

  - name: GPU history
    playbook: gpu_history.yml
    project: *project
    inventory: *inventory
    execution_environment: *environment
    allow_simultaneous: true
    ask_limit_on_launch: true
    ask_variables_on_launch: true
    ask_job_type_on_launch: true
    ask_verbosity_on_launch: true
    survey_enabled: true
    forks: 32
    related:
      survey_spec:
        name: GPU history
        description: What was ended, and what has become of the runs? This changes nothing.
        spec:
          - *run
          - {variable: gpu_survey_history_user, question_name: Only this user's jobs, type: text, required: false}
          - *vmid
    natural_key: {name: GPU history, organization: *organization, type: job_template}

  # Its schedule is in schedule.yml, as an import would enable one that is defined here.
  - name: GPU watchdog
    playbook: watchdog.yml
    project: *project
    inventory: *inventory
    execution_environment: *environment
    ask_limit_on_launch: true
    ask_variables_on_launch: true
    ask_job_type_on_launch: true
    ask_verbosity_on_launch: true
    forks: 32
    timeout: 7200
    natural_key: {name: GPU watchdog, organization: *organization, type: job_template}

  - name: GPU launch
    description: A step of the workflow "GPU gate and launch". To start a run, launch that workflow.
    playbook: awx/playbooks/launch.yml
    project: *project
    inventory: *inventory
    execution_environment: *environment
    allow_simultaneous: true
    ask_limit_on_launch: true
    ask_variables_on_launch: true
    ask_job_type_on_launch: true
    ask_verbosity_on_launch: true
    natural_key: &launch {name: GPU launch, organization: *organization, type: job_template}

  - name: GPU notice
    description: A step of the workflow "GPU gate and launch".
    playbook: awx/playbooks/notify.yml
    project: *project
    inventory: *inventory
    execution_environment: *environment
    allow_simultaneous: true
    ask_limit_on_launch: true
    ask_variables_on_launch: true
    ask_job_type_on_launch: true
    ask_verbosity_on_launch: true
    natural_key: &notify {name: GPU notice, organization: *organization, type: job_template}

workflow_job_templates:
  - name: GPU gate and launch
    organization: *organization
    allow_simultaneous: true
    ask_limit_on_launch: true
    ask_variables_on_launch: true
    survey_enabled: true
    extra_vars: '{"vmid": ""}'  # the inventory's may be `all`
    natural_key: &workflow {name: GPU gate and launch, organization: *organization, type: workflow_job_template}
    related:
      survey_spec:
        name: GPU gate and launch
        description: What shall run, and where? A blank answer to an optional question leaves it to the inventory.
        spec:
          - variable: gpu_survey_vmid
            question_name: Container
            question_description: Such as 200. If you name several, the command starts in each of them.
            type: text
            required: true
            min: 1
          - {variable: gpu_survey_launch_command, question_name: Command, type: textarea, required: false}
          - *run
          - {variable: gpu_survey_launch_user, question_name: User in the container, type: text, required: false}
          - *retries
          - *need
          - *keep
          - *live_jobs
      workflow_nodes:
        - identifier: launch
          workflow_job_template: *workflow
          unified_job_template: *launch
          natural_key: &launch_node {identifier: launch, workflow_job_template: *workflow, type: workflow_job_template_node}
        - identifier: notify
          workflow_job_template: *workflow
          unified_job_template: *notify
          natural_key: &notify_node {identifier: notify, workflow_job_template: *workflow, type: workflow_job_template_node}
        - identifier: prelaunch
          workflow_job_template: *workflow
          unified_job_template: *prelaunch
          natural_key: {identifier: prelaunch, workflow_job_template: *workflow, type: workflow_job_template_node}
          related:
            success_nodes: [*launch_node]
            failure_nodes: [*notify_node]
