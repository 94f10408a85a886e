---
DOCUMENTATION:
  name: _events
  short_description: Internal. The events that a host's calls have brought back
  version_added: 1.2.0
  description:
    - From a host's variables to the events that it is to deliver.
  author: The cleanslate.gpu maintainers (!UNKNOWN)
  options:
    _input: {type: dict, description: "The host's variables."}
    counting: {type: bool, description: "For the look that only counts live jobs."}
