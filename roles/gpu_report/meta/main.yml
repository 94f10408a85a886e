---
galaxy_info:
  author: The cleanslate.gpu maintainers
  description: Show the summary and write the reports
  license: GPL-3.0-or-later
  min_ansible_version: "2.15"
allow_duplicates: true
dependencies: []
