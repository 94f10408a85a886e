# SPDX-License-Identifier: GPL-3.0-or-later
"""From a job's signs to its state. Calling a healthy job hung is the worst mistake, so all signs must agree."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .._model.cards import MIB, Gauge
from .._model.jobs import Condition, State
from .._model.text import spoken
from . import wait_kinds
from .signs import Member, Signs, Thread
from .unused import Note

_WORKING_CPU = 0.05
_HEARTBEAT_CPU = 0.15
_MOST_WAKES_OF_A_SPIN = 2
# On an H100, a kernel that only polls uses 1.5% of the SMs, and light training 18%.
_IDLE_SM, _IDLE_MATH, _ALWAYS_BUSY = 5, 0.001, 99
_MOST_IDLE_POWER = 60  # a T4 with a context and no work draws 53% of its limit
_COLLECTIVES = re.compile(r"pt_gloo_.*|gloo_.*|pt_nccl_.*|NCCL.*")
_HEARTBEAT_THREADS = re.compile(rf"cuda-EvtHandlr|cuda[0-9a-f]+|pt_tcpstore.*|jemalloc_bg_thd|{_COLLECTIVES.pattern}")
# Threads that begin in these files only draw, or serve the job's own processes. Others may wake it, and are left to
# its unused time.
_HOUSEKEEPING = re.compile(
    r"/(?:torch/utils/data/_utils/pin_memory|torch/_inductor/compile_worker/\w+|multiprocessing/resource_sharer"
    r"|tqdm/_monitor|rich/live|(?:lightning/pytorch|pytorch_lightning)/callbacks/progress/\w+"
    r"|lightning(?:/|_)fabric/strategies/launchers/subprocess_script)\.py$"
)
# What threads that begin in these packages send is a job's metrics, and no request.
_LOGGERS = re.compile(r"/(?:wandb|mlflow|tensorboardX?|comet_ml|neptune|clearml|sentry_sdk|prometheus_client)/")
# Their time limit only ends in an error, or in another wait.
_WAITS_FOR_THE_JOB = re.compile(r"/torch/(?:distributed/distributed_c10d|utils/data/dataloader)\.py$")
_AWAITED = {
    wait_kinds.STOPPED: "is stopped",
    wait_kinds.DISK: "waits for a disk",
    wait_kinds.CLIENTS: "waits for clients",
    wait_kinds.PEER: "waits for a network peer",
    wait_kinds.OUTSIDE: "waits for input",
    wait_kinds.TIMER: "waits for a timer",
    wait_kinds.POLLS: "waits for a timer",
}


def judge(signs: Signs, hung_after: float, note: Note | None = None) -> Condition:
    """Return the job's state. The `note` has what earlier looks prove, up to this one."""
    own = [(member, each) for member in signs.members for each in member.threads if not _is_heartbeat(member, each)]
    resting, threads = [thread for member, thread in own if not _spins(member, thread)], [each for _, each in own]
    if why := _card_work(signs) or _host_work(signs, resting):
        return Condition(State.WORKING, 0, why)
    if why := _elsewhere(signs):
        return Condition(State.UNKNOWN, 0, why)
    if why := _awaited(signs.members, resting):
        return Condition(State.IDLE, 0, why)
    if why := _doubt_of_threads(signs, threads) or _doubt_of_cards(signs):
        return Condition(State.UNKNOWN, 0, why)
    return _stuck(signs, max(_quiet_seconds(signs, threads), signs.seconds), hung_after, note)


def _stuck(signs: Signs, seconds: float, hung_after: float, note: Note | None) -> Condition:
    """Return the state of a job whose threads say that it has been stalled for these seconds."""
    if note:
        refuted = note.sent_within is not None and seconds > note.sent_within
        seconds = max(0 if refuted else seconds, note.stalled_seconds or 0)
    quiet = int(seconds)
    hung = quiet >= hung_after and not (note and note.card_idle_seconds == 0)
    who = f"all {signs.ranks} ranks wait" if signs.ranks > 1 else "it waits only for itself"
    cards = "NCCL's kernel only polls" if _on_cards(signs) else "it has no work on the cards"
    since = f"nothing has moved for {spoken(quiet)}" if quiet else "nothing moves, and nothing shows since when"
    return Condition(State.HUNG if hung else State.STALLED, quiet, f"{who} and {since}; {cards}")


def has_a_working_kernel(signs: Signs) -> bool | None:
    """Tell whether a kernel of the job may be computing. Return None if the driver does not say."""
    if signs.in_collective:
        return False
    return _on_cards(signs) or (None if any(member.kernel is None for member in signs.members) else False)


def is_paused(signs: Signs) -> bool:
    return any(thread.wait == wait_kinds.STOPPED for member in signs.members for thread in member.threads)


def polls_a_lock(signs: Signs) -> bool:
    """Tell whether any thread waits in the library filelock, for a holder that may be at work."""
    return any("/filelock/" in thread.files[1] for member in signs.members for thread in member.threads if thread.files)


def serves(member: Member) -> bool:
    """Tell whether the main thread waits for clients, or only sleeps while a thread of the program's own does."""
    sleeps = not member.rank and any(thread.main and thread.naps for thread in member.threads)
    listeners = [thread for thread in member.threads if thread.listens]
    return any(thread.main or (sleeps and not _does_chores(member, thread)) for thread in listeners)


def only_ticks(member: Member, main: Thread) -> bool:
    """Tell whether the main thread wakes for nothing. After a plain sleep it may poll somebody who is at work."""
    if main.naps:
        return serves(member) or _polls_the_job(main)
    return main.timed and main.wait != wait_kinds.PEER


def may_ask_a_service(member: Member, thread: Thread) -> bool:
    return not (_does_chores(member, thread) or _polls_the_job(thread) or (thread.listens and not thread.main))


def may_poll(gauge: Gauge) -> bool:
    """Tell whether the card is busy and shows no work, as under a kernel that polls or one that computes little."""
    return bool(gauge.busy) and not _computes(gauge)


def _on_cards(signs: Signs) -> bool:
    return any(member.kernel for member in signs.members)


def _quiet_seconds(signs: Signs, own: Sequence[Thread]) -> float:
    proofs = [thread.asleep or 0 for thread in own if thread.wait == wait_kinds.ITSELF]
    if _on_cards(signs) or len(proofs) < len(own):  # no clock says since when a thread has spun or polled
        proofs.append(signs.log_silence or 0)
    return min(proofs)


def _is_heartbeat(member: Member, thread: Thread) -> bool:
    """Tell whether it is a thread that wakes in every job, hung or not."""
    if thread.wait in (wait_kinds.DISK, wait_kinds.UNKNOWN):
        return False
    if member.helper or any(map(_is_an_idle_loader, member.threads)):
        return True
    if thread.main:
        return False
    if thread.files and thread.files[0]:
        return bool(_HOUSEKEEPING.search(thread.files[0]))
    return bool(_HEARTBEAT_THREADS.fullmatch(thread.name)) or _is_of_collectives(member, thread)


def _does_chores(member: Member, thread: Thread) -> bool:
    logs = not thread.main and thread.files is not None and bool(_LOGGERS.search(thread.files[0]))
    return logs or _is_heartbeat(member, thread)


def _is_an_idle_loader(thread: Thread) -> bool:
    """A DataLoader's worker asks for its next batch every 5 s."""
    return thread.main and thread.name == "pt_data_worker" and thread.wait == wait_kinds.POLLS


def _is_of_collectives(member: Member, thread: Thread) -> bool:
    """NCCL and gloo leave their threads with the name of the process. Other libraries, such as ZeroMQ, name theirs."""
    unnamed = any(each.main and each.name == thread.name for each in member.threads)
    return (
        thread.files == ("", "") and unnamed and thread.wait != wait_kinds.ITSELF and _has_thread(member, _COLLECTIVES)
    )


def _has_thread(member: Member, names: re.Pattern[str]) -> bool:
    return any(names.fullmatch(thread.name) for thread in member.threads)


def _spins(member: Member, thread: Thread) -> bool:
    """As CUDA and NCCL do while they wait for the card."""
    steady = thread.wakes <= _MOST_WAKES_OF_A_SPIN and not thread.faults
    return thread.wait == wait_kinds.RUNS and member.kernel is not False and steady


def _polls_the_job(thread: Thread) -> bool:
    timed = thread.wait in (wait_kinds.POLLS, wait_kinds.TIMER)
    return timed and thread.files is not None and bool(_WAITS_FOR_THE_JOB.search(thread.files[1]))


def _card_work(signs: Signs) -> str:
    for gauge in signs.gauges:
        if gauge.busy and not gauge.shared and _computes(gauge) and _on_cards(signs):
            power = f", at {gauge.power:.0f}% of its power limit" if gauge.power else ""
            return f"it keeps a card {gauge.busy:.0f}% busy{power}"
    return ""


def _computes(gauge: Gauge) -> bool:
    counted = (gauge.sm or 0) > _IDLE_SM or (gauge.math or 0) > _IDLE_MATH
    return (
        counted or bool(gauge.memory) or (gauge.power or 0) > _MOST_IDLE_POWER or 0 < (gauge.busy or 0) < _ALWAYS_BUSY
    )


def _host_work(signs: Signs, resting: Sequence[Thread]) -> str:
    members = signs.members
    if any(member.moved >= MIB for member in members):
        return "it reads or writes data"
    hot = [each for m in members for each in m.threads if each.cpu >= _HEARTBEAT_CPU and not _spins(m, each)]
    if hot or sum(thread.cpu for thread in resting) >= _WORKING_CPU:
        return _on_the_cpu(signs)
    if any(thread.wait == wait_kinds.RUNS and not thread.wakes for thread in resting):
        return "it is ready to compute, and waits for a free core"
    return ""


def _on_the_cpu(signs: Signs) -> str:
    if any(member.kernel is not False for member in signs.members):
        return "it computes on the CPU"
    log = f", and its log has been silent for {spoken(signs.log_silence)}" if signs.log_silence else ""
    return f"it computes on the CPU alone: its cards are idle{log}"


def _elsewhere(signs: Signs) -> str:
    if signs.ranks_elsewhere:
        return f"{signs.ranks_elsewhere} of its ranks run elsewhere or have ended, and cannot be seen from here"
    peers = (
        each
        for m in signs.members
        if _has_thread(m, _COLLECTIVES)
        for each in m.threads
        if each.wait == wait_kinds.PEER
    )
    remote = any(not thread.main and not any(thread.files or ()) for thread in peers)
    return "it is connected to ranks that cannot be seen from here" if remote else ""


def _awaited(members: Sequence[Member], threads: Sequence[Thread]) -> str:
    known = [each for each in threads if (each.main or each.files is not None) and not _polls_the_job(each)]
    for wait, words in _AWAITED.items():
        waiting = [thread for thread in known if thread.wait == wait]
        if waiting:
            return (
                f"{'it' if any(thread.main for thread in waiting) else 'one of its threads'} {words}{_slept(members)}"
            )
    signalled = any(member.takes_signals and not member.helper for member in members)
    return f"it may wait for a signal or an alarm{_slept(members)}" if signalled else ""


def _slept(members: Sequence[Member]) -> str:
    mains = (thread for member in members if member.holder for thread in member.threads if thread.main)
    seconds = min((thread.asleep or 0 for thread in mains), default=0)
    return f"; its main thread has waited for {spoken(seconds)}" if seconds >= 1 else ""


def _doubt_of_threads(signs: Signs, own: Sequence[Thread]) -> str:
    if not own or any(thread.wait == wait_kinds.UNKNOWN for thread in own):
        return "the kernel does not say what its threads wait for"
    others = [thread for thread in own if not _polls_the_job(thread)]
    if any(thread.wait in _AWAITED for thread in others):
        return "a thread may still wake, and without Python's stacks its purpose is not known"
    restless = any(each.wakes and (each.wait != wait_kinds.RUNS or each.cpu < _WORKING_CPU) for each in others)
    return "it has only just come to rest" if restless or any(member.new for member in signs.members) else ""


def _doubt_of_cards(signs: Signs) -> str:
    unread = any(gauge.busy is None for gauge in signs.gauges) or any(each.kernel is None for each in signs.members)
    if unread:
        return "the driver does not say whether it uses the cards"
    if not _on_cards(signs):
        return ""
    if any(gauge.busy and _computes(gauge) for gauge in signs.gauges):
        return "a card that it shares is busy, and that may be its work"
    proven = signs.in_collective and (signs.ranks_gone or any(map(_stays_away, signs.members)))
    return "" if proven else "a kernel runs at low power, and may be polling or computing"


def _stays_away(member: Member) -> bool:
    """Tell whether it is a rank that has no part in the collective for which the others wait."""
    return member.holder and any(each.main and each.wait != wait_kinds.RUNS for each in member.threads)
