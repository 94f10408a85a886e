---
# ansible-builder build -f awx/execution-environment.yml -t cleanslate-gpu-ee
version: 3
images:
  base_image:
    # Stream 10 needs x86-64-v3, and Proxmox gives a new VM x86-64-v2-AES.
    name: quay.io/centos/centos:stream9
dependencies:
  python_interpreter:
    package_system: python3.12
    python_path: /usr/bin/python3.12
  ansible_core:
    package_pip: ansible-core>=2.15
  ansible_runner:
    package_pip: ansible-runner apprise
  python: ../requirements.txt
  system:
    - openssh-clients [platform:rpm]
