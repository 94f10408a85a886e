---
- name: Make sure that the next run can start, and in a workflow hold its cards for it
  ansible.builtin.import_playbook: ../../playbooks/prelaunch.yml
  vars:
    gpu_reset_claim: "{{ 'workflow-' ~ awx_workflow_job_id if awx_workflow_job_id is defined else '' }}"
