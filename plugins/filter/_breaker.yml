---
DOCUMENTATION:
  name: _breaker
  short_description: Internal. Why a rollout must stop, if it must
  description: The collection's roles use it. It may change in any release.
  author: The cleanslate.gpu maintainers (!UNKNOWN)
  options:
    _input: {type: list, description: "The variables of each host that makes a call."}
