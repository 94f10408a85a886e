---
galaxy_info:
  author: The cleanslate.gpu maintainers
  description: Start a run and see it take the cards
  license: GPL-3.0-or-later
  min_ansible_version: "2.15"
allow_duplicates: true
dependencies:
  - cleanslate.gpu.gpu_common
