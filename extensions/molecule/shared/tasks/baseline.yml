---
- name: Expect 0 MiB on both cards
  ansible.builtin.import_tasks: cards.yml
  vars: {expected_mib: [0, 0]}

- name: Expect no file in the compile cache
  ansible.builtin.command: pct exec 200 -- find /tmp/torchinductor_root -type f
  register: cached
  changed_when: false
  failed_when: cached.rc != 0 or cached.stdout != ""
