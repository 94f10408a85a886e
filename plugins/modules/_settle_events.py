#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _settle_events
short_description: Internal. Tells a node which of its events have been delivered
version_added: 1.2.0
description:
  - The collection's roles call it. Its options may change in any release.
author: The cleanslate.gpu maintainers (!UNKNOWN)
options:
  receipts:
    description: By container and event, null if nothing is left to try, and else how far its delivery has got.
    type: dict
    required: true
"""

EXAMPLES = r"""
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._history import outbox


def main() -> None:
    module = AnsibleModule(argument_spec={"receipts": {"type": "dict", "required": True}})
    for key, receipts in module.params["receipts"].items():
        outbox.settle(int(key) if key.isdigit() else None, receipts)
    module.exit_json(changed=False)


if __name__ == "__main__":
    main()
