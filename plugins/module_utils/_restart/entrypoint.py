# SPDX-License-Identifier: GPL-3.0-or-later
"""A job that is its container's entrypoint. The container stops with it, so only a restart can end it."""

from __future__ import annotations

import contextlib
import shlex

from .._jobs import scripts
from .._model.errors import Reason, Refusal
from .._model.jobs import Job
from .._model.programs import SHELLS, program_of
from .._model.text import masked_command
from .._proxmox.guest_config import GuestConfig
from .._target.files import small_file
from .._target.target import Target

_MAX_SCRIPT_BYTES = 1 << 16


def require_no_return(job: Job, vmid: int, config: GuestConfig, target: Target) -> None:
    """Refuse if the next start is sure to run the job again."""
    config = config.with_pending()
    line = config.get("entrypoint") or config.get("lxc.init.cmd")
    try:
        words = shlex.split(line)
    except ValueError:
        words = line.split()
    if not words:
        return
    if "-c" in words[:-1] and words[0].rpartition("/")[2] in SHELLS:
        text = words[words.index("-c") + 1]
    else:
        script = next((word for word in words if word.endswith(program_of(words).script)), "")
        text = shlex.join(words)
        with contextlib.suppress(OSError):
            content = target.call(lambda: small_file(script, _MAX_SCRIPT_BYTES))
            if script.endswith(".sh") or content.partition("\n")[0].endswith("sh"):
                text = content
    if any(scripts.always_runs(text, each.argv) for each in (job.head, *job.launchers)):
        raise Refusal(
            Reason.RESPAWNING,
            f"{job} is the container's entrypoint ({masked_command(words)}): the container stops with it, "
            "and its start would bring it back; nothing was touched",
            f"give the container another entrypoint and restart it, or stop it with `pct shutdown {vmid}`",
        )
