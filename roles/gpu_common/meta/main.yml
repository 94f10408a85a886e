---
galaxy_info:
  author: The cleanslate.gpu maintainers
  description: Internal. What the other roles share
  license: GPL-3.0-or-later
  min_ansible_version: "2.15"
dependencies: []
