---
galaxy_info:
  author: The cleanslate.gpu maintainers
  description: Check the variables and choose the containers
  license: GPL-3.0-or-later
  min_ansible_version: "2.15"
allow_duplicates: true
dependencies:
  - cleanslate.gpu.gpu_common
