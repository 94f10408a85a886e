---
DOCUMENTATION:
  name: _survey
  short_description: Internal. What a host's look for live jobs has found
  description: The collection's roles use it. It may change in any release.
  author: The cleanslate.gpu maintainers (!UNKNOWN)
  options:
    _input: {type: dict, description: "The host's variables."}
