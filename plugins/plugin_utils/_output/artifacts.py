# SPDX-License-Identifier: GPL-3.0-or-later
"""What a job of AWX hands to the later jobs of its workflow."""

from __future__ import annotations

import re
from typing import Any

from .report import Report


def of_report(report: Report, slice_of: str = "") -> dict[str, Any]:
    """Return the data for set_stats. `slice_of` is the id of the AWX job, if that job is a slice.

    The data becomes variables of later jobs, so it holds no text that a container chose.
    """
    containers = {
        f"{row['host']}/{row['vmid'] or row['name'] or 'all'}": {
            "node": row["node"],
            "vmid": row["vmid"],
            "ready": row["ready"],
            "reason": row["reason"],
            "state": row["state"],
            "action": row["action"],
            "gpu_uuids": [gpu["uuid"] for gpu in row["gpus"] if re.fullmatch(r"[\w-]+", gpu["uuid"])],
            "cuda_visible_devices": re.sub(r"[^\w,-]", "", row.get("cuda_visible_devices", "")) if row["ready"] else "",
            "claim": row.get("claim", "") if row["ready"] else "",
        }
        for row in report["containers"]
    }
    error = {key: re.sub("[{}]", "", str(text)) for key, text in (report["error"] or {}).items()}
    if not slice_of:
        return {"gpu_baseline_ready": report["ready"], "gpu_baseline": containers, "gpu_baseline_error": error}
    # Slices overwrite each other's keys, so a slice may only give bad news under a shared key.
    shared = {"gpu_baseline_ready": False, **({"gpu_baseline_error": error} if error else {})}
    return {f"gpu_baseline_slice_{slice_of}": containers, **({} if report["ready"] else shared)}
