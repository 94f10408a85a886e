---
galaxy_info:
  author: The cleanslate.gpu maintainers
  description: Remove compile caches that nothing uses
  license: GPL-3.0-or-later
  min_ansible_version: "2.15"
allow_duplicates: true
dependencies:
  - cleanslate.gpu.gpu_common
