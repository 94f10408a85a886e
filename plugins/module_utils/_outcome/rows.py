# SPDX-License-Identifier: GPL-3.0-or-later
"""The parts of an observation as a result shows them."""

from __future__ import annotations

from collections.abc import Sequence

from .._model.cards import MIB, Card
from .._model.jobs import Holder, Job, Kind, State
from .._model.observation import Observation
from .._model.processes import TICKS_PER_SECOND, Process
from .._model.programs import is_our_wrapper, units_of
from .._model.row_types import GpuReading, GpuRow, HolderRow, JobRow, LaunchRow, Pids, ProcessRow
from .._model.text import listing, ranges

CPU_JOB = "cpu_job"
_MOST_PIDS = 200


UNREAD: GpuReading = {
    "used_mib": None,
    "used_bytes": None,
    "kept_mib": 0,
    "state": "unread",
    "problem": None,
    "claim": None,
}


def gpu(before: Card, first: Observation, latest: Observation | None) -> GpuRow:
    cards = (*latest.cards, *latest.other_cards) if latest else ()
    after = next((card for card in cards if card.uuid == before.uuid), None)
    reading: GpuReading = _as_last_read(after, latest) if latest and after else {**UNREAD, "problem": _problem(before)}
    return {
        "index": before.index,
        "uuid": before.uuid,
        "name": before.name,
        "total_mib": before.total_bytes and before.total_bytes // MIB,
        "reserved_mib": before.reserved_bytes // MIB,
        "used_mib_before": before.used_mib,
        "state_before": card_state(before, first),
        **reading,
    }


def _as_last_read(card: Card, seen: Observation) -> GpuReading:
    claim = seen.claims.get(card.uuid)
    return {
        "used_mib": card.used_mib,
        "used_bytes": card.used_bytes,
        "kept_mib": sum(card.clients.get(pid) or 0 for pid in seen.kept_on(card)) // MIB,
        "state": card_state(card, seen),
        "problem": _problem(card),
        "claim": {"name": claim.owner.name, "vmid": claim.owner.vmid, "seconds_left": claim.seconds_left(seen.read_at)}
        if claim
        else None,
    }


def _problem(card: Card) -> str | None:
    return "; ".join(card.faults) or card.unreadable or None


def card_state(card: Card, seen: Observation) -> str:
    """Return the worst that is on it."""
    if _problem(card) or card.fabric_pending:
        return "broken"
    one = seen.on({card.minor})
    jobs = [job for job in seen.jobs if not job.kept and card in seen.cards_of(job)]
    foreign = [holder for holder in one.foreign if not holder.live or holder.process.pid in card.clients]
    return _state_of_occupied(jobs, foreign, one) or _state_of_unoccupied(card, one)


def _state_of_occupied(jobs: Sequence[Job], foreign: Sequence[Holder], one: Observation) -> str:
    if any(job.is_hung for job in jobs):
        return "hung"
    if not all(job.live for job in jobs) or not all(each.live for each in foreign) or one.unowned(one.tolerance_mib):
        return "leftover"
    if jobs and not foreign and all(map(_rests, jobs)):
        return "idle"
    return "working" if jobs or foreign else ""


def _rests(job: Job) -> bool:
    return job.condition.state in (State.IDLE, State.STALLED) or bool(job.findings.unused_seconds)


def _state_of_unoccupied(card: Card, one: Observation) -> str:
    if any(holder.process.pid in card.clients for holder in one.kept):
        return "kept"
    return "claimed" if card.uuid in one.claims else "free"


def launch_sentence(launch: LaunchRow) -> str:
    cards = f"has {launch['used_mib']:,} MiB on GPU {ranges(launch['gpus'])}" if launch["gpus"] else "has no card yet"
    earlier = "it was running already; " if launch["state"] == "already_running" else ""
    place = " in the container" if launch["node_pid"] else ""
    return f"{launch['name']}: {earlier}pid {launch['container_pid']}{place} {cards}; its log is {launch['log']}"


def holder(holder: Holder, seen: Observation) -> HolderRow:
    process = holder.process
    return {
        "pid": process.pid,
        "name": process.name,
        "command": process.command,
        "kind": holder.kind.value,
        "live": holder.live,
        "kept": any(each is holder for each in seen.kept),
        "gpus": [card.index for card in seen.cards if card.minor in holder.minors],
        "container": process.container,
        "foreign": process.container != seen.vmid,
    }


def process(process: Process, seen: Observation) -> ProcessRow:
    return {**pids(process, seen), "name": process.name, "command": process.command}


def job(job: Job, seen: Observation) -> JobRow:
    launcher, uid = [each for each in (*job.launchers, *job.shared) if not is_our_wrapper(each)][-1:], job.first.uid
    return {
        "command": job.head.command,
        "kind": next(each.kind.value for each in job.holders if each.process is job.first),
        "live": job.live,
        "kept": job.kept,
        "user": None if uid is None else seen.user_names.get(uid, str(uid)),
        "age_seconds": max(0, seen.now - job.head.start) // TICKS_PER_SECOND,
        "gpus": [card.index for card in seen.cards_of(job)],
        "used_mib": _used_mib(job, seen),
        "pids": [pids(each, seen) for each in sorted(job.processes, key=lambda p: p is not job.head)[:_MOST_PIDS]],
        "launcher": process(launcher[0], seen) if launcher else None,
        "manager": process(job.manager, seen) if job.manager else None,
        "unit": next((unit for unit in reversed(units_of(job.head)) if unit.endswith(".service")), None),
        "log": log_of(job, seen),
        "run": job.first.run or None,
        "notebook": job.first.notebook or None,
        **_condition(job),
        "abandoned": job.abandoned,
        "stacks": list(job.findings.stacks),
        "missing_ranks": list(job.findings.missing_ranks),
    }


def _condition(job: Job) -> JobRow:
    """Return the job's state. A leftover has none."""
    if not job.live:
        return {
            "state": None,
            "quiet_seconds": None,
            "why": None,
            "card_idle_seconds": None,
            "idles": None,
            "unused_seconds": None,
        }
    state, quiet, why = job.condition
    return {
        "state": state.value,
        "quiet_seconds": quiet,
        "why": "; ".join(filter(None, (why, job.findings.unproven))),
        "card_idle_seconds": job.findings.card_idle_seconds,
        "idles": job.findings.idles,
        "unused_seconds": job.findings.unused_seconds,
    }


def cpu_job(process: Process, seen: Observation) -> JobRow:
    """Describe a program that has no card, in the form of a job."""
    alone = Job(process, (Holder(process, Kind.JOB, frozenset()),))
    return {**job(alone, seen), "kind": CPU_JOB, "state": None, "quiet_seconds": None, "why": None}


def log_of(job: Job, seen: Observation) -> str | None:
    """The file that its output goes to, also through `| tee FILE`."""
    own = [job.head, *job.owners, *job.launchers]
    streams = [stream for each in own for stream in each.streams[1:]]
    files = [stream for stream in streams if stream.startswith("/") and not stream.startswith("/dev/")]
    readers = (each for each in seen.members if each.name == "tee" and each.streams[0] in streams)
    teed = [word for each in readers for word in each.argv[1:] if each.streams[0] and not word.startswith("-")]
    return next(iter(files or teed), None)


def kept_sentence(seen: Observation) -> str:
    jobs = [str(job) for job in seen.jobs if job.kept and job.minors & seen.minors]
    places = sorted({each.process.container or 0 for each in seen.kept if each.process.container != seen.vmid})
    cards = [card for card in seen.cards if seen.kept_on(card)]
    who = listing([*jobs, *(f"container {vmid}" if vmid else "the node" for vmid in places)])
    total = sum(card.used_mib or 0 for card in cards)
    return f"{total} MiB stay on GPU {ranges(card.index for card in cards)}, for {who}"


def pids(process: Process, seen: Observation) -> Pids:
    inner = process.inner_pids[0] if process.inner_pids else None
    return (
        {"node_pid": process.pid, "container_pid": inner}
        if seen.from_node
        else {"node_pid": None, "container_pid": process.pid}
    )


def _used_mib(job: Job, seen: Observation) -> int:
    """NVML's figures. It charges a leftover's memory to a dead pid, or to none."""

    def listed(each: Job, card: Card) -> set[int]:
        return {holder.process.pid for holder in each.holders if holder.process.pid in card.clients}

    def unclaimed(card: Card) -> int:
        unlisted = sum(card.minor in each.minors and not listed(each, card) for each in seen.jobs)
        others = sum(size or 0 for pid, size in card.clients.items() if pid in seen.processes)
        return max(0, (card.used_bytes or 0) - others) if unlisted == 1 else 0

    cards = (card for card in (*seen.cards, *seen.other_cards) if card.minor in job.minors)
    total = sum(sum(card.clients[pid] or 0 for pid in listed(job, card)) or unclaimed(card) for card in cards)
    return -(-total // MIB)
