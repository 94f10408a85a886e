# SPDX-License-Identifier: GPL-3.0-or-later
"""What a person needs in order to ask why a run hung. It is recorded before the signals destroy it."""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from typing import Any

from .._linux import procfs
from .._linux.clock import uptime
from .._model.cards import MIB
from .._model.observation import Observation
from .._model.processes import TICKS_PER_SECOND, Process
from .._model.text import printable_tree, timestamp

MAX_PROCESSES = 200
MAX_THREADS = 2000
_MAX_THREADS_EACH = 256
_XID_SECONDS = 24 * 3600
_MAX_XIDS = 20


def gather(seen: Observation) -> dict[str, Any]:
    """Return the cards, our holders with their relatives and threads, and the driver's recent errors."""
    holders = [holder.process for holder in seen.ours]
    above = [parent for process in holders for parent in seen.processes.ancestors(process)]
    below = seen.processes.below(holders)
    tree = list({process.pid: process for process in (*holders, *above, *below)}.values())
    kinds = {holder.process.pid: holder.kind.value for holder in seen.ours}
    rows = []
    threads_left = MAX_THREADS
    for process in tree[:MAX_PROCESSES]:
        row = _describe(process, seen, min(threads_left, _MAX_THREADS_EACH))
        threads_left -= len(row["threads"])
        rows.append({**row, "kind": kinds.get(process.pid)})
    evidence: dict[str, Any] = printable_tree(
        {
            "time": timestamp(time.time()),
            "gpus": [{"index": card.index, "uuid": card.uuid, "used_mib": card.used_mib} for card in seen.cards],
            "processes": sorted(rows, key=lambda row: row["pid"]),
            "processes_left_out": len(tree) - len(rows),
            "xid": xid_lines(_kernel_log(), uptime()),
        }
    )
    return evidence


def _describe(process: Process, seen: Observation, most_threads: int) -> dict[str, Any]:
    pid = process.pid
    uid = procfs.inner_uid(procfs.uid(pid), procfs.id_map(process.thread))
    # Threads in uninterruptible sleep come first, because they are the threads that explain a hang.
    all_threads = list(procfs.threads(pid))
    threads = [(tid, thread) for tid, thread in all_threads if thread.state == "D"]
    threads += [(tid, thread) for tid, thread in all_threads if thread.state != "D"]
    return {
        "pid": pid,
        "container_pid": (procfs.namespace_pids(pid) or [pid])[-1],
        "ppid": process.ppid,
        "name": process.name,
        "uid": uid,
        "user": None if uid is None else seen.user_names.get(uid),
        "age_seconds": round(uptime() - process.start / TICKS_PER_SECOND),
        "command": process.command,
        "stdout": procfs.link(f"/proc/{process.thread}/fd/1"),
        "stderr": procfs.link(f"/proc/{process.thread}/fd/2"),
        "gpu_mib": {str(card.index): (card.clients[pid] or 0) // MIB for card in seen.cards if pid in card.clients},
        "thread_count": len(threads),
        "threads": [
            {
                "tid": tid,
                "name": thread.name,
                "state": thread.state,
                "wchan": procfs.text(f"/proc/{pid}/task/{tid}/wchan"),
                "stack": [line.partition("] ")[2] for line in procfs.text(f"/proc/{tid}/stack").splitlines()[:16]],
            }
            for tid, thread in itertools.islice(threads, most_threads)
        ],
    }


def _kernel_log() -> list[str]:
    records = []
    with contextlib.suppress(OSError), open(os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as log:
        while record := log.read(8192):
            if b"Xid" in record:
                records.append(record.decode(errors="replace"))
    return records


def xid_lines(records: list[str], now: float) -> list[str]:
    """Return the driver's recent error lines among the `records` of /dev/kmsg.

    A record has the form `priority,sequence,microseconds,flags;text`.
    """
    lines = []
    for record in records:
        header, _semicolon, message = record.partition(";")
        microseconds = "".join(header.split(",")[2:3])
        if "NVRM: Xid" in message and microseconds.isdigit() and (age := now - int(microseconds) / 1e6) < _XID_SECONDS:
            lines.append(f"{age:.0f} s ago: {message.splitlines()[0]}")
    return lines[-_MAX_XIDS:]
