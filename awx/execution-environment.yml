---
# ansible-builder build -f awx/execution-environment.yml -t cleanslate-gpu-ee
version: 3
images:
  base_image:
    name: quay.io/centos/centos:stream10
dependencies:
  ansible_core:
    package_pip: ansible-core>=2.15
  ansible_runner:
    package_pip: ansible-runner
  python: ../requirements.txt
  system:
    - openssh-clients [platform:rpm]
