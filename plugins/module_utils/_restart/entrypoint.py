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
    """Refuse if the container's next start is sure to run the job again."""
    config = config.with_pending()
    line = config.get("entrypoint") or config.get("lxc.init.cmd")
    try:
        words = shlex.split(line)
    except ValueError:
        words = line.split()
    if not words:
        return
    script = _script_of(words, target)
    if any(scripts.always_runs(script, process.argv) for process in (job.head, *job.launchers)):
        raise Refusal(
            Reason.RESPAWNING,
            f"{job} is the container's entrypoint ({masked_command(words)}): the container stops with it, "
            "and its start would bring it back; nothing was touched",
            f"give the container another entrypoint and restart it, or stop it with `pct shutdown {vmid}`",
        )


def _script_of(entrypoint: list[str], target: Target) -> str:
    """Return the shell text that an entrypoint runs: its inline script, its script file, or else its own words."""
    if "-c" in entrypoint[:-1] and entrypoint[0].rpartition("/")[2] in SHELLS:
        return entrypoint[entrypoint.index("-c") + 1]
    path = next((word for word in entrypoint if word.endswith(program_of(entrypoint).script)), "")
    with contextlib.suppress(OSError):
        content = target.call(lambda: small_file(path, _MAX_SCRIPT_BYTES))
        if path.endswith(".sh") or content.partition("\n")[0].endswith("sh"):
            return content
    return shlex.join(entrypoint)
