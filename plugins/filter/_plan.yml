---
DOCUMENTATION:
  name: _plan
  short_description: Internal. Which host calls which node, with which settings
  description: The collection's roles use it. It may change in any release.
  author: The cleanslate.gpu maintainers (!UNKNOWN)
  options:
    _input: {type: list, description: "The hosts' checked variables."}
    groups: {type: dict, description: "The inventory's groups."}
