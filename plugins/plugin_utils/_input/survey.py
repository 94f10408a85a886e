# SPDX-License-Identifier: GPL-3.0-or-later
"""What AWX tells a job: a survey's answers, its id, and whether it is a slice."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

PREFIX = "gpu_survey_"
_NO_ANSWER = ("", "[]", "as in the inventory", "leave it as it is")


def is_answer(value: Any) -> bool:
    """Tell whether a question has been answered.

    A survey's variables beat the inventory even when they are left as they are, so they have names of their own.
    """
    return value is not None and str(value).strip().lower() not in _NO_ANSWER


def job_of(variables: Mapping[str, Any]) -> str:
    return re.sub(r"\D", "", str(variables.get("awx_job_id", "")))


def is_slice(variables: Mapping[str, Any]) -> bool:
    """Tell whether this AWX job is a slice. AWX runs slices as a workflow that it names after their template."""
    workflow = variables.get("awx_workflow_job_name")
    return workflow is not None and bool(workflow == variables.get("awx_job_template_name"))
