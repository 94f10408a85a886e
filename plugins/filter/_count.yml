---
DOCUMENTATION:
  name: _count
  short_description: Internal. The containers whose live jobs may be ended, or why none may be
  description: The collection's roles use it. It may change in any release.
  author: The cleanslate.gpu maintainers (!UNKNOWN)
  options:
    _input: {type: list, description: "Each host's survey."}
    own: {type: dict, description: "This host's survey."}
