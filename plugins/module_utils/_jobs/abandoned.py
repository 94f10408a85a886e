# SPDX-License-Identifier: GPL-3.0-or-later
"""Workers whose parent has died.

A worker that nobody can give work again is a leftover. Any other worker stays a live job.
"""

from __future__ import annotations

from .._model.jobs import Job, State
from .._model.processes import Process, ProcessTable
from .._model.programs import Service, service_of

_LEAST_STALL_SECONDS = 10
_FORK_SERVER = ("from multiprocessing.forkserver import", "import sys; from multiprocessing.forkserver")
_ENGINE_TITLES = ("VLLM::", "sglang::")


def is_abandoned(process: Process, processes: ProcessTable) -> bool:
    """Tell whether init has adopted the process from a parent that was meant to stay.

    A job that was detached on purpose has no such tie: it is no launcher's rank, and somebody reads its output.
    """
    return _is_adopted(process, processes) and (_is_a_rank(process) or _writes_to_nobody(process, processes))


def has_lost_its_pool(process: Process, processes: ProcessTable) -> bool:
    """Tell whether the process is an adopted worker of Python's multiprocessing.

    Such a worker gets its work from its parent alone.
    """
    spawned = _is_spawned(process)
    titled = "".join(process.argv[:1]).startswith(_ENGINE_TITLES)
    if not (spawned or titled) or process.session == process.pid or not _is_adopted(process, processes):
        return False
    if spawned:
        return True
    # A title has overwritten the command line. Then the sign is a pipe whose other end is gone.
    others = (other for other in processes.values() if other is not process and not other.forked)
    connected = {pipe for other in others for pipe in other.pipes}
    return any(process.pipes.count(pipe) == 1 and pipe not in connected for pipe in process.pipes)


def is_stranded(job: Job, hung_after: float) -> bool:
    """Tell whether a closer look has shown that nobody can give this abandoned job work again."""
    if not job.abandoned or job.named or job.condition.state is State.WORKING:
        return False
    stalled = job.condition.is_stuck and job.condition.quiet_seconds >= min(hung_after, _LEAST_STALL_SECONDS)
    return (stalled and _is_a_rank(job.first)) or job.findings.is_out_of_reach


def _is_spawned(process: Process) -> bool:
    return process.argv[-1:] == ("--multiprocessing-fork",) or any(
        word.startswith(_FORK_SERVER) for word in process.argv[1:]
    )


def _is_a_rank(process: Process) -> bool:
    return process.rank is not None and process.rank.launched


def _is_adopted(process: Process, processes: ProcessTable) -> bool:
    """Tell whether the process's parent is an init that has only inherited it, and shares no pipe with it."""
    parent = processes.parent(process)
    if parent is None or parent.unreadable or service_of(process) or set(parent.pipes) & set(process.pipes):
        return False
    return parent.is_an_init or service_of(parent) in (Service.INIT, Service.SYSTEMD)


def _writes_to_nobody(process: Process, processes: ProcessTable) -> bool:
    """Tell whether the process's output goes into a pipe that no process could be reading."""
    outputs = {stream for stream in process.streams[1:] if stream.startswith("pipe:")}
    return bool(outputs) and not any(outputs & {other.streams[0], *other.pipes} for other in processes.values())
