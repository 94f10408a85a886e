# SPDX-License-Identifier: GPL-3.0-or-later
"""The rows that the node returns and the controller reads. Both sides import these types.

docs/report.md explains each key to users. A type with total=False has keys that are there only where they apply.
"""

from __future__ import annotations

from typing import Any, Optional, TypedDict

from .advice import Part


class Pids(TypedDict):
    """The ids of one process."""

    node_pid: int | None
    container_pid: int | None


class ProcessRow(Pids):
    """One process."""

    name: str
    command: str


class EndRow(ProcessRow):
    """A process that a reset may end."""

    condition: str


class StopRow(TypedDict):
    """A program that its manager is asked to stop."""

    manager: str
    program: str
    start_again: str
    stopped: bool


class RestartEndRow(TypedDict):
    """A process without a card that a restart ends."""

    pid: int
    name: str
    command: str


class ClaimRow(TypedDict):
    """The claim on one card."""

    name: str
    vmid: int | None
    seconds_left: int


class GpuReading(TypedDict):
    """One card at its last reading."""

    used_mib: int | None
    used_bytes: int | None
    kept_mib: int
    state: str
    problem: str | None
    claim: ClaimRow | None


class GpuRow(GpuReading):
    """One card, before and after."""

    index: int
    uuid: str
    name: str
    total_mib: int | None
    reserved_mib: int
    used_mib_before: int | None
    state_before: str


class HolderRow(TypedDict):
    """A process that has a card."""

    pid: int
    name: str
    command: str
    kind: str
    live: bool
    kept: bool
    gpus: list[int]
    container: int | None
    foreign: bool


class StackRow(TypedDict):
    """A Python stack, with all the processes that have it."""

    thread: str
    main: bool
    ranks: list[int]
    pids: list[int]
    holder: bool
    own_code: bool
    where: str
    frames: list[str]


class JobRow(TypedDict, total=False):
    """A job or a leftover."""

    command: str
    kind: str
    live: bool
    kept: bool
    user: str | None
    age_seconds: int
    gpus: list[int]
    used_mib: int
    pids: list[Pids]
    launcher: ProcessRow | None
    manager: ProcessRow | None
    unit: str | None
    log: str | None
    notebook: str | None
    run: str | None
    state: str | None
    quiet_seconds: int | None
    why: str | None
    card_idle_seconds: int | None
    idles: bool | None
    unused_seconds: int | None
    abandoned: bool
    stacks: list[StackRow]
    missing_ranks: list[int]
    ended: bool | None
    ended_because: str | None
    # Only in the evidence:
    log_tail: list[str]
    signs: dict[str, Any] | None


class TimelineRow(TypedDict):
    """One step that was taken."""

    at: float
    step: str
    detail: str


class CheckRow(TypedDict):
    """One check of the verification."""

    name: str
    result: str
    detail: str


class CacheRow(TypedDict, total=False):
    """What became of one cache."""

    path: str
    kind: str
    state: str
    why: str
    entries: int
    bytes: int
    corrupt: list[str]
    left: list[dict[str, str]]
    left_count: int
    pretended: bool


class LaunchRow(TypedDict, total=False):
    """The run that a launch has started or found."""

    state: str
    command: str
    user: str
    log: str
    node_pid: int | None
    container_pid: int | None
    gpus: list[int]
    used_mib: int
    attempt: int
    exit_status: int | None
    signal: str | None
    log_tail: list[str]
    because: str
    where: str | None
    name: str


class AttemptRow(TypedDict):
    """One attempt of a run."""

    number: int
    started: str
    ended: str | None
    state: str
    why: str
    log: str


class Together(TypedDict):
    """A part's place in a run on several machines."""

    id: str
    rank: int
    parts: list[str]  # NODE/VMID of each, by rank
    address: str  # at which the first part awaits the others
    port: int


class RunRow(TypedDict, total=False):
    """A run, or one part of a run on several machines."""

    name: str
    command: str
    user: str
    log: str
    state: str
    why: str
    wanted: bool
    attempt: int
    retries_left: int
    retry_due: bool
    gave_up: bool
    gpus: list[int]
    age_seconds: int
    started: str
    ended: str | None
    exit_status: int | None
    where: str | None
    log_tail: list[str]
    error: list[str]
    hints: list[str]
    attempts: list[AttemptRow]
    together: Together
    action: str  # what the module gpu_run has done with it


class Event(TypedDict, total=False):
    """Something that people should be told of. The history and the messages are both made from it."""

    kind: str
    id: str
    at: float
    run: str
    user: str | None
    command: str
    attempt: int  # the one that runs now, or else the one that has ended
    state: str  # of the attempt that has ended
    why: str
    where: str | None
    log: str | None
    error: list[str]
    hints: list[str]
    retries_left: int
    failure: str | None  # why a retry is blocked, or has failed
    advice: list[Part]
    notebook: str | None
    playbook: str  # that is going to end it,
    limit_seconds: float  # and after how much unused time
    # For its delivery:
    lease: float
    sent_to: list[str]
    tried_at: list[str]


class Receipt(TypedDict):
    """How far the delivery of an event has got. A URL is named by its digest."""

    sent_to: list[str]
    tried_at: list[str]  # one for each try


# States that are told once, by subject and id. An id that a subject no longer has is forgotten, and may be told again.
# With None in place of its event, an id is neither told nor forgotten.
LastingStates = dict[str, dict[str, Optional[Event]]]


class HistoryRow(TypedDict):
    """One entry of the node's history."""

    time: str
    file: str
    asked_by: dict[str, Any] | None
    outcome: dict[str, Any] | None
    run_event: Event | None
    jobs: list[JobRow]


class StepFindings(TypedDict, total=False):
    """The keys that only some steps add to a container's row."""

    cuda_visible_devices: str  # the cards that have passed the verification
    claim: str
    caches: list[CacheRow]
    launch: LaunchRow
    runs: list[RunRow]
    history: list[HistoryRow]
    restart_ends: list[RestartEndRow]
    shm_carried_bytes: int
    shm_parked_at: str
    left_down: bool
    held: bool  # it has the tag gpu-hold
    verified: bool  # false where the module was away from the node


class Row(StepFindings, total=False):
    """One container."""

    node: str
    vmid: int | None
    name: str
    cluster: str
    backend: str
    identity: str
    moved_to: str
    ready: bool
    reason: str
    message: str
    details: list[str]
    advice: str
    refused: bool
    skippable: bool
    skipped: bool
    action: str
    changed: bool
    plan: list[str]
    gpus: list[GpuRow]
    lost_gpus: list[str]
    holders: list[HolderRow]
    monitors: list[HolderRow]
    jobs: list[JobRow]
    jobs_left_out: dict[str, int]  # how many more there are, by state
    ends: list[EndRow]
    stops: list[StopRow]
    timeline: list[TimelineRow]
    checks: list[CheckRow]
    warnings: list[str]
    started: float
    seconds: float
    evidence: dict[str, Any]
    evidence_file: str
    entries: int  # these two are the purge's totals
    bytes: int
    _handover: dict[str, Any]  # a Handover, for the collection's roles alone
    # The controller adds these:
    host: str
    state: str
    failed: bool
    unreachable: bool
    unreached: bool
    died: bool
    verdict_is_earlier: bool
