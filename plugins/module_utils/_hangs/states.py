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
_IDLE_SM = 5
_IDLE_MATH = 0.001
_ALWAYS_BUSY = 99
_MOST_IDLE_POWER = 60  # a T4 with a context and no work draws 53% of its limit
_COLLECTIVES = re.compile(r"pt_gloo_.*|gloo_.*|pt_nccl_.*|NCCL.*")
_HEARTBEAT_THREADS = re.compile(rf"cuda-EvtHandlr|cuda[0-9a-f]+|pt_tcpstore.*|jemalloc_bg_thd|{_COLLECTIVES.pattern}")
# Threads that begin in these files only draw, or serve the job's own processes. Any other thread may wake the job, so a
# job that has such a thread is judged by its unused time instead.
_HOUSEKEEPING = re.compile(
    r"/(?:torch/utils/data/_utils/pin_memory|torch/_inductor/compile_worker/\w+|multiprocessing/resource_sharer"
    r"|tqdm/_monitor|rich/live|(?:lightning/pytorch|pytorch_lightning)/callbacks/progress/\w+"
    r"|lightning(?:/|_)fabric/strategies/launchers/subprocess_script)\.py$"
)
# What threads that begin in these packages send is a job's metrics, and no request.
_LOGGERS = re.compile(r"/(?:wandb|mlflow|tensorboardX?|comet_ml|neptune|clearml|sentry_sdk|prometheus_client)/")
# The time limit of a wait in these files only ends in an error, or in another wait.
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


def condition_of(signs: Signs, hung_after: float, note: Note | None = None) -> Condition:
    """Return the job's state. The `note` has what the earlier looks and this look prove together."""
    telling = [(member, thread) for member, thread in _all_threads(signs) if not _is_heartbeat(member, thread)]
    threads = [thread for _member, thread in telling]
    resting = [thread for member, thread in telling if not _spins(member, thread)]
    if why := _card_work(signs) or _host_work(signs, resting):
        return Condition(State.WORKING, 0, why)
    if why := _elsewhere(signs):
        return Condition(State.UNKNOWN, 0, why)
    if why := _awaited(signs.members, resting):
        return Condition(State.IDLE, 0, why)
    if why := _doubt_of_threads(signs, threads) or _doubt_of_cards(signs):
        return Condition(State.UNKNOWN, 0, why)
    return _stuck(signs, max(_quiet_seconds(signs, threads), signs.seconds), hung_after, note)


def _all_threads(signs: Signs) -> list[tuple[Member, Thread]]:
    return [(member, thread) for member in signs.members for thread in member.threads]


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
    if _on_cards(signs):
        return True
    return None if any(member.kernel is None for member in signs.members) else False


def is_paused(signs: Signs) -> bool:
    return any(thread.wait == wait_kinds.STOPPED for _member, thread in _all_threads(signs))


def polls_a_lock(signs: Signs) -> bool:
    """Tell whether any thread waits in the library filelock. Whoever has that lock may be at work."""
    return any("/filelock/" in thread.files[1] for _member, thread in _all_threads(signs) if thread.files)


def serves(member: Member) -> bool:
    """Tell whether the main thread waits for clients, or only sleeps while another thread of the program does so."""
    sleeps = not member.rank and any(thread.main and thread.naps for thread in member.threads)
    listeners = [thread for thread in member.threads if thread.listens]
    return any(thread.main or (sleeps and not _does_chores(member, thread)) for thread in listeners)


def only_ticks(member: Member, main: Thread) -> bool:
    """Tell whether the main thread wakes for nothing. After a plain sleep, it may poll somebody who is at work."""
    if main.naps:
        return serves(member) or _polls_the_job(main)
    return main.timed and main.wait != wait_kinds.PEER


def may_ask_a_service(member: Member, thread: Thread) -> bool:
    """Tell whether the thread could be sending requests to a service, as it has no other known purpose."""
    return not (_does_chores(member, thread) or _polls_the_job(thread) or (thread.listens and not thread.main))


def may_poll(gauge: Gauge) -> bool:
    """Tell whether the card is busy and shows no work, as under a kernel that polls or computes little."""
    return bool(gauge.busy) and not _computes(gauge)


def _on_cards(signs: Signs) -> bool:
    return any(member.kernel for member in signs.members)


def _quiet_seconds(signs: Signs, threads: Sequence[Thread]) -> float:
    """Return for how many seconds all these threads are proven not to have moved."""
    proofs = [thread.asleep or 0 for thread in threads if thread.wait == wait_kinds.ITSELF]
    if _on_cards(signs) or len(proofs) < len(threads):  # no clock says since when a thread has spun or polled
        proofs.append(signs.log_silence or 0)
    return min(proofs)


def _is_heartbeat(member: Member, thread: Thread) -> bool:
    """Tell whether the thread is of a kind that wakes in every job, hung or not."""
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
    """Tell whether the thread is a DataLoader's idle worker, which asks for its next batch every 5 s."""
    return thread.main and thread.name == "pt_data_worker" and thread.wait == wait_kinds.POLLS


def _is_of_collectives(member: Member, thread: Thread) -> bool:
    """Tell whether the thread is a native thread of NCCL or gloo.

    Those two leave their threads with the name of the process. Other libraries, such as ZeroMQ, name theirs.
    """
    is_native = thread.files == ("", "")
    is_unnamed = any(other.main and other.name == thread.name for other in member.threads)
    return is_native and is_unnamed and thread.wait != wait_kinds.ITSELF and _has_thread(member, _COLLECTIVES)


def _has_thread(member: Member, names: re.Pattern[str]) -> bool:
    return any(names.fullmatch(thread.name) for thread in member.threads)


def _spins(member: Member, thread: Thread) -> bool:
    """Tell whether the thread only spins, as CUDA and NCCL do while they wait for the card."""
    steady = thread.wakes <= _MOST_WAKES_OF_A_SPIN and not thread.faults
    return thread.wait == wait_kinds.RUNS and member.kernel is not False and steady


def _polls_the_job(thread: Thread) -> bool:
    timed = thread.wait in (wait_kinds.POLLS, wait_kinds.TIMER)
    return timed and thread.files is not None and bool(_WAITS_FOR_THE_JOB.search(thread.files[1]))


def _card_work(signs: Signs) -> str:
    """Return the words for the job's work on a card, or an empty text if no work is proven."""
    for gauge in signs.gauges:
        if gauge.busy and not gauge.shared and _computes(gauge) and _on_cards(signs):
            power = f", at {gauge.power:.0f}% of its power limit" if gauge.power else ""
            return f"it keeps a card {gauge.busy:.0f}% busy{power}"
    return ""


def _computes(gauge: Gauge) -> bool:
    """Tell whether any figure of the card is one that a kernel which only polls would not give."""
    uses_cores = (gauge.sm or 0) > _IDLE_SM or (gauge.math or 0) > _IDLE_MATH
    draws_power = (gauge.power or 0) > _MOST_IDLE_POWER
    has_pauses = 0 < (gauge.busy or 0) < _ALWAYS_BUSY
    return uses_cores or bool(gauge.memory) or draws_power or has_pauses


def _host_work(signs: Signs, resting: Sequence[Thread]) -> str:
    """Return the words for the job's work off the cards, or an empty text if it shows none."""
    if any(member.moved >= MIB for member in signs.members):
        return "it reads or writes data"
    is_hot = any(thread.cpu >= _HEARTBEAT_CPU and not _spins(member, thread) for member, thread in _all_threads(signs))
    if is_hot or sum(thread.cpu for thread in resting) >= _WORKING_CPU:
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
    """Return the words for the job's ranks that are out of our sight, or an empty text if it has none."""
    if signs.ranks_elsewhere:
        return f"{signs.ranks_elsewhere} of its ranks run elsewhere or have ended, and cannot be seen from here"
    with_collectives = (member for member in signs.members if _has_thread(member, _COLLECTIVES))
    awaiting_peers = (
        thread for member in with_collectives for thread in member.threads if thread.wait == wait_kinds.PEER
    )
    remote = any(not thread.main and not any(thread.files or ()) for thread in awaiting_peers)
    return "it is connected to ranks that cannot be seen from here" if remote else ""


def _awaited(members: Sequence[Member], threads: Sequence[Thread]) -> str:
    """Return the words for what outside the job could wake it, or an empty text if nothing is known to."""
    known = [thread for thread in threads if (thread.main or thread.files is not None) and not _polls_the_job(thread)]
    for wait, words in _AWAITED.items():
        waiting = [thread for thread in known if thread.wait == wait]
        if waiting:
            who = "it" if any(thread.main for thread in waiting) else "one of its threads"
            return f"{who} {words}{_slept(members)}"
    signalled = any(member.takes_signals and not member.helper for member in members)
    return f"it may wait for a signal or an alarm{_slept(members)}" if signalled else ""


def _slept(members: Sequence[Member]) -> str:
    mains = (thread for member in members if member.holder for thread in member.threads if thread.main)
    seconds = min((thread.asleep or 0 for thread in mains), default=0)
    return f"; its main thread has waited for {spoken(seconds)}" if seconds >= 1 else ""


def _doubt_of_threads(signs: Signs, threads: Sequence[Thread]) -> str:
    """Return why these threads do not prove a stall, or an empty text if they do."""
    if not threads or any(thread.wait == wait_kinds.UNKNOWN for thread in threads):
        return "the kernel does not say what its threads wait for"
    others = [thread for thread in threads if not _polls_the_job(thread)]
    if any(thread.wait in _AWAITED for thread in others):
        return "a thread may still wake, and without Python's stacks its purpose is not known"
    restless = any(thread.wakes and (thread.wait != wait_kinds.RUNS or thread.cpu < _WORKING_CPU) for thread in others)
    return "it has only just come to rest" if restless or any(member.new for member in signs.members) else ""


def _doubt_of_cards(signs: Signs) -> str:
    """Return why the cards' figures do not prove a stall, or an empty text if they do."""
    unread = any(gauge.busy is None for gauge in signs.gauges) or any(member.kernel is None for member in signs.members)
    if unread:
        return "the driver does not say whether it uses the cards"
    if not _on_cards(signs):
        return ""
    if any(gauge.busy and _computes(gauge) for gauge in signs.gauges):
        return "a card that it shares is busy, and that may be its work"
    proven = signs.in_collective and (signs.ranks_gone or any(map(_stays_away, signs.members)))
    return "" if proven else "a kernel runs at low power, and may be polling or computing"


def _stays_away(member: Member) -> bool:
    """Tell whether the member is a rank that has no part in the collective for which the other ranks wait."""
    return member.holder and any(thread.main and thread.wait != wait_kinds.RUNS for thread in member.threads)
