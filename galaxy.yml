---
namespace: cleanslate
name: gpu
version: 2.0.0
readme: README.md
authors:
  - The cleanslate.gpu maintainers
description: Bring a Proxmox LXC training container to a verified 0 MiB GPU baseline
license:
  - GPL-3.0-or-later
tags: [infrastructure, linux, proxmox, nvidia, gpu, pytorch]
repository: https://example.org/cleanslate/gpu
build_ignore:
  - ".*"
  - "*.tar.gz"
  - "*/__pycache__"
  - awx/playbooks/collections
  - collections
  - dev
  - extensions
  - pyproject.toml
  - requirements-dev.txt
  - tests
