---
- name: Read the cards' used MiB without the collection
  ansible.builtin.command:
    argv:
      - /usr/bin/python3
      - -c
      - |
        import pynvml
        pynvml.nvmlInit()
        cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        print([pynvml.nvmlDeviceGetMemoryInfo(card, pynvml.nvmlMemory_v2).used >> 20 for card in cards])
  environment: {PYTHONPATH: /run/site}
  register: used
  changed_when: false
  failed_when: used.rc != 0 or used.stdout | from_json != expected_mib
