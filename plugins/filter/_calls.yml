---
DOCUMENTATION:
  name: _calls
  short_description: Internal. The arguments of each module run that a host starts
  description: The collection's roles use it. It may change in any release.
  author: The cleanslate.gpu maintainers (!UNKNOWN)
  options:
    _input: {type: dict, description: "The host's variables."}
    counting: {type: bool, description: "For the look that only counts live jobs."}
    moved: {type: bool, description: "For the containers that have left their node."}
