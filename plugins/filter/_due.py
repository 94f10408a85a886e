# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations

DOCUMENTATION = r"""
name: _due
short_description: Internal. The calls for which a step is due
version_added: 1.1.0
description:
  - The collection's roles loop over it. It is no public interface and may change in any release.
author: The cleanslate.gpu maintainers (!UNKNOWN)
positional: step, results
options:
  _input:
    description: The host's part of the plan.
    type: dict
    required: true
  step:
    description: The step.
    type: str
    required: true
  results:
    description: What each earlier step has registered.
    type: dict
    required: true
"""

from collections.abc import Callable, Mapping
from typing import Any

from ..plugin_utils._planning import progress as steps
from ..plugin_utils._planning.run import Part


def due(registered: Mapping[str, Any], step: str, results: steps.Results) -> list[dict[str, Any]]:
    part = Part.load(registered)
    return steps.items(part, step, results) if part else []


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"_due": due}
