# SPDX-License-Identifier: GPL-3.0-or-later
"""The parts of an observation as a result shows them."""

from __future__ import annotations

from collections.abc import Sequence

from .._model.cards import MIB, Card
from .._model.jobs import Holder, Job, Kind, State
from .._model.observation import Observation
from .._model.processes import TICKS_PER_SECOND, Process
from .._model.programs import is_our_wrapper, units_of
from .._model.row_types import ClaimRow, GpuReading, GpuRow, HolderRow, JobRow, LaunchRow, Pids, ProcessRow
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
    claim_row: ClaimRow | None = None
    if claim:
        claim_row = {
            "name": claim.owner.name,
            "vmid": claim.owner.vmid,
            "seconds_left": claim.seconds_left(seen.read_at),
        }
    return {
        "used_mib": card.used_mib,
        "used_bytes": card.used_bytes,
        "kept_mib": sum(card.clients.get(pid) or 0 for pid in seen.kept_on(card)) // MIB,
        "state": card_state(card, seen),
        "problem": _problem(card),
        "claim": claim_row,
    }


def _problem(card: Card) -> str | None:
    return "; ".join(card.faults) or card.unreadable or None


def card_state(card: Card, seen: Observation) -> str:
    """Return one word for the card's state, which is that of the worst thing on it."""
    if _problem(card) or card.fabric_pending:
        return "broken"
    on_card = seen.on({card.minor})
    jobs = [job for job in seen.jobs if not job.kept and card in seen.cards_of(job)]
    foreign = [holder for holder in on_card.foreign if not holder.live or holder.process.pid in card.clients]
    return _state_of_occupied(jobs, foreign, on_card) or _state_of_unoccupied(card, on_card)


def _state_of_occupied(jobs: Sequence[Job], foreign: Sequence[Holder], on_card: Observation) -> str:
    """Return the state of a card that has these jobs and foreign holders, or an empty text if nothing is on it."""
    if any(job.is_hung for job in jobs):
        return "hung"
    are_all_live = all(job.live for job in jobs) and all(holder.live for holder in foreign)
    if not are_all_live or on_card.unowned(on_card.tolerance_mib):
        return "leftover"
    if jobs and not foreign and all(map(_rests, jobs)):
        return "idle"
    return "working" if jobs or foreign else ""


def _rests(job: Job) -> bool:
    return job.condition.state in (State.IDLE, State.STALLED) or bool(job.findings.unused_seconds)


def _state_of_unoccupied(card: Card, on_card: Observation) -> str:
    if any(holder.process.pid in card.clients for holder in on_card.kept):
        return "kept"
    return "claimed" if card.uuid in on_card.claims else "free"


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
        "kept": any(kept is holder for kept in seen.kept),
        "gpus": [card.index for card in seen.cards if card.minor in holder.minors],
        "container": process.container,
        "foreign": process.container != seen.vmid,
    }


def process(process: Process, seen: Observation) -> ProcessRow:
    return {**pids(process, seen), "name": process.name, "command": process.command}


def job(job: Job, seen: Observation) -> JobRow:
    launchers = [launcher for launcher in (*job.launchers, *job.shared) if not is_our_wrapper(launcher)]
    head_first = sorted(job.processes, key=lambda member: member is not job.head)
    uid = job.first.uid
    return {
        "command": job.head.command,
        "kind": next(holder.kind.value for holder in job.holders if holder.process is job.first),
        "live": job.live,
        "kept": job.kept,
        "user": None if uid is None else seen.user_names.get(uid, str(uid)),
        "age_seconds": max(0, seen.now - job.head.start) // TICKS_PER_SECOND,
        "gpus": [card.index for card in seen.cards_of(job)],
        "used_mib": _used_mib(job, seen),
        "pids": [pids(member, seen) for member in head_first[:_MOST_PIDS]],
        "launcher": process(launchers[-1], seen) if launchers else None,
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
    """Return the keys of a job's row that tell its state. They are all None for a leftover."""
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
        "why": "; ".join(part for part in (why, job.findings.unproven) if part),
        "card_idle_seconds": job.findings.card_idle_seconds,
        "idles": job.findings.idles,
        "unused_seconds": job.findings.unused_seconds,
    }


def cpu_job(process: Process, seen: Observation) -> JobRow:
    """Describe a program that has no card, in the form of a job."""
    alone = Job(process, (Holder(process, Kind.JOB, frozenset()),))
    return {**job(alone, seen), "kind": CPU_JOB, "state": None, "quiet_seconds": None, "why": None}


def log_of(job: Job, seen: Observation) -> str | None:
    """Return the file that the job's output goes to, also through `| tee FILE`, or None."""
    writers = [job.head, *job.owners, *job.launchers]
    streams = [stream for writer in writers for stream in writer.streams[1:]]
    files = [stream for stream in streams if stream.startswith("/") and not stream.startswith("/dev/")]
    tees = (member for member in seen.members if member.name == "tee" and member.streams[0] in streams)
    teed_files = [word for tee in tees if tee.streams[0] for word in tee.argv[1:] if not word.startswith("-")]
    return next(iter(files or teed_files), None)


def kept_sentence(seen: Observation) -> str:
    jobs = [str(job) for job in seen.jobs if job.kept and job.minors & seen.minors]
    places = sorted({holder.process.container or 0 for holder in seen.kept if holder.process.container != seen.vmid})
    cards = [card for card in seen.cards if seen.kept_on(card)]
    who = listing([*jobs, *(f"container {vmid}" if vmid else "the node" for vmid in places)])
    total = sum(card.used_mib or 0 for card in cards)
    return f"{total} MiB stay on GPU {ranges(card.index for card in cards)}, for {who}"


def pids(process: Process, seen: Observation) -> Pids:
    """Return the process's pid on the node and its pid in the container, as far as they are known from here."""
    if not seen.from_node:
        return {"node_pid": None, "container_pid": process.pid}
    return {"node_pid": process.pid, "container_pid": process.inner_pids[0] if process.inner_pids else None}


def _used_mib(job: Job, seen: Observation) -> int:
    """Return the job's memory on all its cards by NVML's figures, rounded up."""
    cards = (card for card in (*seen.cards, *seen.other_cards) if card.minor in job.minors)
    total = sum(_charged_bytes(job, card) or _unattributed_bytes(card, seen) for card in cards)
    return -(-total // MIB)


def _listed_pids(job: Job, card: Card) -> set[int]:
    return {holder.process.pid for holder in job.holders if holder.process.pid in card.clients}


def _charged_bytes(job: Job, card: Card) -> int:
    return sum(card.clients[pid] or 0 for pid in _listed_pids(job, card))


def _unattributed_bytes(card: Card, seen: Observation) -> int:
    """Return the memory that NVML charges to no living process, if only one job on the card can have it.

    NVML charges a leftover's memory to a dead pid, or to none.
    """
    unlisted_jobs = [job for job in seen.jobs if card.minor in job.minors and not _listed_pids(job, card)]
    if len(unlisted_jobs) != 1:
        return 0
    charged = sum(size or 0 for pid, size in card.clients.items() if pid in seen.processes)
    return max(0, (card.used_bytes or 0) - charged)
