# SPDX-License-Identifier: GPL-3.0-or-later
"""What is different under AWX: surveys, slices, artifacts, and advice for somebody who has no command line."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

SURVEY_PREFIX = "gpu_survey_"
_NO_ANSWER = ("", "as in the inventory")
_TEMPLATES = {
    "reset_training_node.yml": "GPU reset",
    "reset_fleet.yml": "GPU fleet reset",
    "prelaunch.yml": "GPU pre-launch",
    "gpu_status.yml": "GPU status",
}


def is_answer(value: Any) -> bool:
    """A survey's variables beat the inventory even when left as they are, so they have names of their own."""
    return value is not None and str(value).strip().lower() not in _NO_ANSWER


def job_of(variables: Mapping[str, Any]) -> str:
    return re.sub(r"\D", "", str(variables.get("awx_job_id", "")))


def is_slice(variables: Mapping[str, Any]) -> bool:
    """AWX runs slices as a workflow that it names after their template."""
    workflow = variables.get("awx_workflow_job_name")
    return workflow is not None and bool(workflow == variables.get("awx_job_template_name"))


def advice(text: str) -> str:
    text = re.sub(
        r"(?:on the controller: )?`?pip install ([\w-]+)`?(?: \(with pipx[^)]*\))?",
        r"add \1 to the execution environment",
        text,
    )
    text = re.sub(r"ansible-playbook -i \S+ -u root ", "", text)
    text = re.sub(r"-i ([\w.-]+),", r"\1 in the inventory", text)
    text = re.sub(r"-e '(\{.*?\})'", r"the variables \1", text)
    text = re.sub(r"-e (\w+)=([\w:,]+)", r"(variable `\1: \2`)", text)
    text = re.sub(r"(with|add) \((variable `[^`]*`)\)", r"\1 the \2", text)
    text = text.replace("--limit", "the job's limit").replace("with -vvv", "with verbosity 3")
    return re.sub(
        r"\w+\.yml", lambda name: f'the template "{_TEMPLATES[name[0]]}"' if name[0] in _TEMPLATES else name[0], text
    )


def artifacts(report: dict[str, Any], slice_of: str = "") -> dict[str, Any]:
    """For set_stats. These become variables of later jobs, so they have no text that a container chose."""
    containers = {
        f"{row['host']}/{row['vmid'] or row['name'] or 'all'}": {
            **{key: row[key] for key in ("node", "vmid", "ready", "reason", "state", "action")},
            "gpu_uuids": [gpu["uuid"] for gpu in row["gpus"] if re.fullmatch(r"[\w-]+", gpu["uuid"])],
            "cuda_visible_devices": re.sub(r"[^\w,-]", "", row.get("cuda_visible_devices", "")) if row["ready"] else "",
            "claim": row.get("claim", "") if row["ready"] else "",
        }
        for row in report["containers"]
    }
    error = {key: re.sub("[{}]", "", text) for key, text in (report["error"] or {}).items()}
    if not slice_of:
        return {"gpu_baseline_ready": report["ready"], "gpu_baseline": containers, "gpu_baseline_error": error}
    # Slices overwrite each other's keys, so under a shared key one may only give bad news.
    shared = {"gpu_baseline_ready": False, **({"gpu_baseline_error": error} if error else {})}
    return {f"gpu_baseline_slice_{slice_of}": containers, **({} if report["ready"] else shared)}
