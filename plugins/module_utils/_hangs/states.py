# SPDX-License-Identifier: GPL-3.0-or-later
"""From a job's signs to its state. Calling a healthy job hung is the worst mistake, so all signs must agree."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .._model.cards import MIB, Gauge
from .._model.jobs import Condition, State
from .._model.text import spoken
from . import signs as waits
from .signs import Member, Signs, Thread

_WORKING_CPU = 0.05
_HEARTBEAT_CPU = 0.15
_MOST_WAKES_OF_A_SPIN = 2
# On an H100, a kernel that only polls draws 17% of the limit and uses 1.5% of the SMs; light training 29% and 18%.
_IDLE_POWER, _IDLE_SM, _IDLE_MATH, _ALWAYS_BUSY = 25, 5, 0.001, 99
_COLLECTIVES = re.compile(r"pt_nccl_.*|pt_gloo_.*|gloo_.*|NCCL.*")
_HEARTBEAT_THREADS = re.compile(rf"cuda-EvtHandlr|cuda[0-9a-f]+|pt_tcpstore.*|jemalloc_bg_thd|{_COLLECTIVES.pattern}")
_LIBRARY = r"/(?:site|dist)-packages/"
_LOGGERS = re.compile(rf"{_LIBRARY}(tqdm|rich|wandb|tensorboardX?|mlflow|comet_ml|clearml|aim|neptune|sentry_sdk)/")
_HOUSEKEEPING = re.compile(
    rf"{_LIBRARY}(?:torch/utils/data/_utils/pin_memory|torch/_inductor/compile_worker/\w+"
    r"|(?:lightning/pytorch|pytorch_lightning)/callbacks/progress/\w+"
    r"|lightning(?:/|_)fabric/strategies/launchers/subprocess_script)\.py$"
)
# Their time limit only ends in an error, or in another wait.
_WAITS_FOR_THE_JOB = re.compile(rf"{_LIBRARY}torch/(?:distributed/distributed_c10d|utils/data/dataloader)\.py$")
_AWAITED = {
    waits.STOPPED: "is stopped",
    waits.DISK: "waits for a disk",
    waits.CLIENTS: "waits for clients",
    waits.PEER: "waits for a network peer",
    waits.OUTSIDE: "waits for input",
    waits.TIMER: "waits for a timer",
    waits.POLLS: "waits for a timer",
}


def judge(signs: Signs, hung_after: float) -> Condition:
    own = [(member, each) for member in signs.members for each in member.threads if not _is_heartbeat(member, each)]
    on_cards = any(member.kernel for member in signs.members)
    if why := _card_work(signs.gauges) if on_cards else "":
        return Condition(State.WORKING, 0, why)
    if why := _host_work(signs.members, [thread for member, thread in own if not _spins(member, thread)]):
        return Condition(State.WORKING, 0, why)
    if why := _elsewhere(signs):
        return Condition(State.UNKNOWN, 0, why)
    resting = [thread for member, thread in own if not _spins(member, thread)]
    if why := _awaited(signs.members, [thread for thread in resting if not _polls_the_job(thread)]):
        return Condition(State.IDLE, 0, why)
    if why := _doubt(signs, [thread for _, thread in own], on_cards=on_cards):
        return Condition(State.UNKNOWN, 0, why)

    parked = [thread for thread in resting if thread.wait == waits.ITSELF]
    proofs = [thread.asleep or 0 for thread in parked]
    if on_cards or len(parked) < len(own):
        # No clock says since when a thread has spun or polled; only its log does. And a lone kernel at idle power
        # can be a small one that computes, unless the card counts its arithmetic or a rank is seen to stay away.
        absent = any(member.holder and thread.main and thread in parked for member, thread in own)
        plain = not on_cards or absent or all(gauge.math is not None for gauge in signs.gauges)
        proofs.append((signs.log_silence or 0) if plain else 0)
    quiet = int(max(min(proofs), signs.seconds))
    who = f"all {signs.ranks} ranks wait" if signs.ranks > 1 else "it waits only for itself"
    cards = "a kernel only polls, at idle power" if on_cards else "it has no work on the cards"
    since = f"nothing has moved for {spoken(quiet)}" if quiet else "nothing moves, and nothing shows since when"
    return Condition(State.HUNG if quiet >= hung_after else State.STALLED, quiet, f"{who} and {since}; {cards}")


def _is_heartbeat(member: Member, thread: Thread) -> bool:
    """A thread that wakes in every job, hung or not."""
    if thread.wait in (waits.DISK, waits.UNKNOWN):
        return False
    if member.helper:
        return True
    if any(each.main and each.name == "pt_data_worker" and each.wait == waits.POLLS for each in member.threads):
        return True  # a loader's worker, which asks for its next batch every 5 s
    if thread.main:
        return False
    if thread.files == ("", "") and _has_collectives(member):  # NCCL leaves its threads unnamed
        return thread.wait != waits.ITSELF and not thread.name.startswith("pt_autograd")
    started_in = thread.files[0] if thread.files else ""
    if logger := _LOGGERS.search(started_in):  # unless the job waits for that very logger
        others = [each.files for each in member.threads if each.files and not _LOGGERS.search(each.files[0])]
        return not any(logger.group() in innermost for _, innermost in others)
    return bool(_HOUSEKEEPING.search(started_in) or (not started_in and _HEARTBEAT_THREADS.fullmatch(thread.name)))


def _has_collectives(member: Member) -> bool:
    return any(_COLLECTIVES.fullmatch(thread.name) for thread in member.threads)


def _spins(member: Member, thread: Thread) -> bool:
    """As CUDA and NCCL do while they wait for the card."""
    steady = thread.wakes <= _MOST_WAKES_OF_A_SPIN and not thread.faults and member.same_stack is not False
    return thread.wait == waits.RUNS and member.kernel is not False and steady


def _polls_the_job(thread: Thread) -> bool:
    timed = thread.wait in (waits.POLLS, waits.TIMER)
    return timed and thread.files is not None and bool(_WAITS_FOR_THE_JOB.search(thread.files[1]))


def _card_work(gauges: Sequence[Gauge]) -> str:
    for gauge in (each for each in gauges if each.busy and not each.shared):
        if _computes(gauge):
            power = f", at {gauge.power:.0f}% of its power limit" if gauge.power else ""
            return f"it keeps a card {gauge.busy:.0f}% busy{power}"
    return ""


def _computes(gauge: Gauge) -> bool:
    counted = (gauge.sm or 0) > _IDLE_SM or (gauge.math or 0) > _IDLE_MATH
    return counted or bool(gauge.memory) or (gauge.power or 0) > _IDLE_POWER or 0 < (gauge.busy or 0) < _ALWAYS_BUSY


def _host_work(members: Sequence[Member], own: Sequence[Thread]) -> str:
    if any(member.moved >= MIB for member in members):
        return "it reads or writes data"
    hot = [each for m in members for each in m.threads if each.cpu >= _HEARTBEAT_CPU and not _spins(m, each)]
    if hot or sum(thread.cpu for thread in own) >= _WORKING_CPU:
        return "it computes on the CPU"
    if any(thread.wait == waits.RUNS and not thread.wakes for thread in own):
        return "it is ready to compute, and waits for a free core"
    return ""


def _elsewhere(signs: Signs) -> str:
    if signs.ranks_elsewhere:
        return f"{signs.ranks_elsewhere} of its ranks run elsewhere or have ended, and cannot be seen from here"
    peers = (each for m in signs.members if _has_collectives(m) for each in m.threads if each.wait == waits.PEER)
    remote = any(not thread.main and not any(thread.files or ()) for thread in peers)
    return "it is connected to ranks that cannot be seen from here" if remote else ""


def _awaited(members: Sequence[Member], threads: Sequence[Thread]) -> str:
    for wait, words in _AWAITED.items():
        waiting = [thread for thread in threads if thread.wait == wait and (thread.main or thread.files is not None)]
        if waiting:
            return f"{'it' if any(thread.main for thread in waiting) else 'one of its threads'} {words}"
    return "it may wait for an alarm" if any(member.alarm and not member.helper for member in members) else ""


def _doubt(signs: Signs, own: Sequence[Thread], *, on_cards: bool) -> str:
    gauges, active = signs.gauges, [gauge for gauge in signs.gauges if gauge.busy]
    spinning = [member for member in signs.members if any(each.wait == waits.RUNS for each in member.threads)]
    doubts = {
        "the kernel does not say what its threads wait for": not own or any(t.wait == waits.UNKNOWN for t in own),
        "the driver does not say whether it uses the cards": not gauges
        or any(gauge.busy is None for gauge in gauges)
        or any(member.kernel is None for member in signs.members),
        "a card that it shares is busy, and that may be its work": on_cards and any(map(_computes, active)),
        "the driver gives no power reading": on_cards and any(None in (each.power, each.memory) for each in active),
        "a thread may still wake, and without Python's stacks its purpose is not known": any(
            thread.wait in _AWAITED and not _polls_the_job(thread) for thread in own
        ),
        "a thread spins, and without Python's stacks it may be making progress": on_cards
        and any(member.holder and member.same_stack is None for member in spinning),
        "it has only just come to rest": any(member.new for member in signs.members)
        or any(t.wakes and not _polls_the_job(t) and (t.wait != waits.RUNS or t.cpu < _WORKING_CPU) for t in own),
    }
    return next((doubt for doubt, holds in doubts.items() if holds), "")
