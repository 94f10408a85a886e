---
# For `awx import -f yaml <awx/import.yml`. First set the three values marked SET; docs/awx.md walks through it.
credential_types:
  - name: Proxmox API token
    kind: cloud
    description: A token with VM.Audit and VM.PowerMgmt, for cleanslate.gpu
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

inventory:
  - name: GPU nodes
    organization: *organization
    natural_key: &inventory {name: GPU nodes, organization: *organization, type: inventory}

job_templates:
  - name: GPU pre-launch
    playbook: prelaunch.yml
    project: *project
    inventory: *inventory
    execution_environment: *environment
    ask_limit_on_launch: true
    ask_job_type_on_launch: true
    survey_enabled: true
    related:
      survey_spec: &prelaunch_survey
        name: GPU pre-launch
        description: Which containers must be ready?
        spec:
          - &vmid
            variable: vmid
            question_name: Containers
            question_description: Such as 200 or 200, 201
            type: text
            required: true
          - variable: gpu_reset_live_jobs
            question_name: If a job is still running
            type: multiplechoice
            choices: [fail, wait]
            default: fail
            required: true
          - variable: gpu_reset_cuda_probe
            question_name: Run a CUDA probe
            type: multiplechoice
            choices: ["true", "false"]
            default: "true"
            required: true
          - variable: gpu_reset_expect_gpus
            question_name: GPUs expected in each container
            type: text
            default: ""
            required: false
    natural_key: &prelaunch {name: GPU pre-launch, organization: *organization, type: job_template}

  - name: GPU reset
    playbook: reset_training_node.yml
    project: *project
    inventory: *inventory
    execution_environment: *environment
    ask_limit_on_launch: true
    ask_job_type_on_launch: true
    survey_enabled: true
    related:
      survey_spec:
        name: GPU reset
        description: This ends the containers' GPU jobs.
        spec:
          - *vmid
          - variable: gpu_reset_grace
            question_name: Seconds for a job to save
            type: integer
            min: 0
            max: 3600
            default: 30
            required: true
          - &restart
            variable: gpu_reset_restart
            question_name: Restart a container
            type: multiplechoice
            choices: [if_needed, never, always]
            default: if_needed
            required: true
          - variable: gpu_reset_confirm
            question_name: Number of containers with a live job, if more than one
            type: text
            default: ""
            required: false
    natural_key: {name: GPU reset, organization: *organization, type: job_template}

  - name: GPU fleet reset
    playbook: reset_fleet.yml
    project: *project
    inventory: *inventory
    execution_environment: *environment
    forks: 32
    ask_limit_on_launch: true
    ask_job_type_on_launch: true
    survey_enabled: true
    related:
      survey_spec:
        name: GPU fleet reset
        description: This clears leftovers and leaves live jobs alone.
        spec:
          - {variable: vmid, question_name: Containers, type: text, default: all, required: true}
          - {variable: gpu_reset_match_tags, question_name: Only with these tags, type: text, default: "", required: false}
          - *restart
    natural_key: {name: GPU fleet reset, organization: *organization, type: job_template}

  - name: Launch training
    playbook: awx/playbooks/launch.yml
    project: *project
    inventory: *inventory
    natural_key: &launch {name: Launch training, organization: *organization, type: job_template}

  - name: Notify of unready GPUs
    playbook: awx/playbooks/notify.yml
    project: *project
    inventory: *inventory
    natural_key: &notify {name: Notify of unready GPUs, organization: *organization, type: job_template}

workflow_job_templates:
  - name: Train on clean GPUs
    organization: *organization
    survey_enabled: true
    natural_key: &workflow {name: Train on clean GPUs, organization: *organization, type: workflow_job_template}
    related:
      survey_spec: *prelaunch_survey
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
