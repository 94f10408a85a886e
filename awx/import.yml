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
            required: true
          - variable: gpu_survey_cuda_probe
            question_name: Run a CUDA probe
            type: multiplechoice
            choices: [as in the inventory, "true", "false"]
            default: as in the inventory
            required: true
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
            required: true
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
    natural_key: &watchdog {name: GPU watchdog, organization: *organization, type: job_template}
    related:
      schedules:
        - name: Every five minutes
          rrule: DTSTART:20260101T000000Z RRULE:FREQ=MINUTELY;INTERVAL=5
          enabled: true
          unified_job_template: *watchdog
          natural_key: {name: Every five minutes, unified_job_template: *watchdog, type: schedule}

  - name: GPU launch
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
    natural_key: &workflow {name: GPU gate and launch, organization: *organization, type: workflow_job_template}
    related:
      survey_spec:
        name: GPU gate and launch
        description: What shall run, and where? A blank answer leaves it to the inventory.
        spec:
          - *vmid
          - {variable: gpu_survey_launch_command, question_name: Command, type: textarea, required: false}
          - {variable: gpu_survey_launch_retries, question_name: Retries by the watchdog, type: text, required: false}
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
