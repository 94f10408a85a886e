# SPDX-License-Identifier: GPL-3.0-or-later
"""How a run stands and what it needs: pure functions of its record, one look and the time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from .._model.runs import CHECK, DOWN, OVER, PLAINLY_RUNNING, RETRY, Cause, Order, RunState, Standing
from .._model.text import spoken
from .endings import ASKED_TO_END, Exit, LogEnd, in_words, signal_name
from .record import Attempt, Run

EARNING_SECONDS = 3600  # of work, after which a run has all its retries again
PATIENCE_SECONDS = 3600  # for which a retry that is blocked is tried again


class Activity(NamedTuple):
    """What one group of a run's members is doing: a job, a program without a card, or the chores around them."""

    has_card: bool = False
    works: bool = False
    is_stopped: bool = False  # by SIGSTOP
    stalled_seconds: float | None = None
    unused_seconds: float | None = None
    serves: bool = False
    is_exiting: bool = False  # it waits in Python's shutdown
    has_ranks_elsewhere: bool = False
    is_zombie: bool = False  # its main thread has died
    is_chores: bool = False  # monitors, loggers and waiting shells

    @property
    def idle_seconds(self) -> float:
        return max(self.stalled_seconds or 0, self.unused_seconds or 0)


class Sight(NamedTuple):
    """All that one look shows of a run."""

    members: Sequence[Activity] = ()  # empty if no member lives
    exit: Exit = Exit()
    log_end: LogEnd = LogEnd.NOTHING
    same_boot: bool = True  # false also while the container is down, or going down
    is_frozen: bool = False


class EffectiveLimits(NamedTuple):
    """The limits that hold for a run: its own, or else the caller's."""

    idle_after: float = 1800
    hung_after: float = 600
    retries: int = 0


def judge(run: Run, sight: Sight, limits: EffectiveLimits, now: float) -> Standing:
    state, why = _state(run, sight, limits)
    if state is RunState.FINISHED and sight.log_end is LogEnd.UNREAD:
        state, why = _without_its_log(run, sight, why, now)
    retries_left = max(0, limits.retries - _retries_used(run, sight, now))
    is_down = run.wanted and state in DOWN
    has_waited_in_vain = run.attempt.due_since is not None and now - run.attempt.due_since >= PATIENCE_SECONDS
    return Standing(
        state=state,
        why=why,
        retries_left=retries_left,
        gave_up=is_down and (not retries_left or has_waited_in_vain),
        is_due=is_down and bool(retries_left) and not has_waited_in_vain,
    )


def _without_its_log(run: Run, sight: Sight, why: str, now: float) -> tuple[RunState, str]:
    """Judge a run that has exited with 0, and whose log was not read. The log may yet show an error, so we wait."""
    if not run.wanted:
        return RunState.ENDED if run.attempt.told == "ended" else RunState.FINISHED, why
    why = f"{why}, and its log cannot be read while its container is down"
    return RunState.PAUSED if now - sight.exit.at < PATIENCE_SECONDS else RunState.FINISHED, why


def _state(run: Run, sight: Sight, limits: EffectiveLimits) -> tuple[RunState, str]:
    members = _deciding_members(run, sight)
    if not members:
        return _ending(run, sight)
    if sight.is_frozen:
        return RunState.PAUSED, "its container is frozen"
    if any(member.works for member in members):
        return RunState.RUNNING, PLAINLY_RUNNING
    if any(member.is_stopped for member in members):
        return RunState.PAUSED, "SIGSTOP has stopped it"
    return _at_rest(run, sight, members, limits)


def _deciding_members(run: Run, sight: Sight) -> Sequence[Activity]:
    """Return the members that outrank the run's status.

    Once the foreground has ended, those that have no card and do no work decide nothing.
    """
    if not sight.same_boot:
        return ()
    status = sight.exit.deciding_status(run.attempt.excused)
    may_yet_begin = run.wanted and not status and not run.attempt.has_taken_a_card
    if sight.exit.status is None or may_yet_begin:
        return sight.members if sight.members or not _is_about_to_report(sight.exit) else [Activity(works=True)]
    if any(member.has_card for member in sight.members):
        return sight.members
    return [member for member in sight.members if run.wanted and member.works and not member.serves]


def _is_about_to_report(exit: Exit) -> bool:
    return exit.awaited and exit.status is None


def _at_rest(run: Run, sight: Sight, members: Sequence[Activity], limits: EffectiveLimits) -> tuple[RunState, str]:
    """Judge a run whose members live, and of which none is seen to work."""
    programs = [member for member in members if not member.is_chores]
    are_hung = bool(programs) and all(_is_hung(member, limits) for member in programs)
    if not all(_is_past_its_limit(member, limits, beside_hung=are_hung) for member in members):
        return RunState.RUNNING, PLAINLY_RUNNING
    if not programs:  # as in `train & tensorboard`, or `train; sleep infinity`: the status may never come
        if sight.log_end is LogEnd.ERROR:
            return RunState.CRASHED, "its log ends in an error, and only its helpers are left"
        return RunState.RUNNING, "only its shell and its helpers are running"
    if all(member.is_exiting for member in programs):
        return _in_pythons_shutdown(sight.log_end)
    return _when_unused(run, sight, programs, are_hung=are_hung)


def _in_pythons_shutdown(log_end: LogEnd) -> tuple[RunState, str]:
    lingers = "but a thread keeps Python from exiting, so it still holds its cards"
    if log_end is LogEnd.ERROR:
        return RunState.CRASHED, f"it has ended in an error, {lingers}"
    if log_end is LogEnd.ASKED:
        return RunState.ENDED, f"it was told to end, {lingers}"
    return RunState.FINISHED, f"its program is done, {lingers}"


def _when_unused(run: Run, sight: Sight, programs: Sequence[Activity], *, are_hung: bool) -> tuple[RunState, str]:
    seconds = spoken(min(member.idle_seconds for member in programs))
    if all(member.is_zombie for member in programs):
        return RunState.STUCK, "its main thread has died, and its zombie holds the cards"
    if are_hung:
        return RunState.STUCK, f"it has been hung for {seconds}"
    has_failed = sight.exit.deciding_status(run.attempt.excused) not in (None, 0, *ASKED_TO_END)
    if _may_be_meant_to_wait(run, programs, has_failed=has_failed):
        return RunState.RUNNING, "it waits for clients, or for ranks on other machines"
    what = "left its cards unused" if any(member.has_card for member in programs) else "had no card and done no work"
    return RunState.STUCK, f"it has {what} for {seconds}"


def _is_hung(member: Activity, limits: EffectiveLimits) -> bool:
    return member.is_zombie or (member.stalled_seconds is not None and member.stalled_seconds >= limits.hung_after)


def _is_past_its_limit(member: Activity, limits: EffectiveLimits, *, beside_hung: bool) -> bool:
    """Tell whether the member is hung or unused past its limit. Beside a hung trainer, the shorter limit holds."""
    limit = min(limits.idle_after, limits.hung_after) if beside_hung else limits.idle_after
    return _is_hung(member, limits) or (member.unused_seconds is not None and member.unused_seconds >= limit)


def _may_be_meant_to_wait(run: Run, programs: Sequence[Activity], *, has_failed: bool) -> bool:
    if run.together:  # the controller sees its other parts
        return False
    if any(member.has_ranks_elsewhere for member in programs):
        return True
    return all(member.serves for member in programs) and not has_failed  # else their trainer may have crashed


def _ending(run: Run, sight: Sight) -> tuple[RunState, str]:
    attempt = run.attempt
    exit = sight.exit
    if attempt.stopped_by:
        return RunState.ENDED, f"it was ended by {attempt.stopped_by}"
    if attempt.retry_begun:
        return RunState.STUCK, "it was ended for a retry, and has not been started again yet"
    status = exit.deciding_status(attempt.excused)
    if not sight.same_boot and _went_down_with_the_boot(attempt, exit) and run.wanted:
        return RunState.INTERRUPTED, "its container or its node was stopped under it"
    how = f"it {in_words(exit, status)}"
    if not exit.started:
        return RunState.CRASHED, how
    if status is None or status in ASKED_TO_END:
        return RunState.ENDED, how
    if exit.signalled or sight.log_end is LogEnd.ASKED:
        return RunState.ENDED, f"{how}, after SIGINT or SIGTERM"
    if status:
        return RunState.CRASHED, how
    if sight.log_end is LogEnd.ERROR:
        return RunState.CRASHED, f"{how}, but its log ends in an error"
    return RunState.FINISHED, how


def _went_down_with_the_boot(attempt: Attempt, exit: Exit) -> bool:
    """Tell whether a run of an earlier boot had not ended by itself before that boot did."""
    if exit.status is None or exit.at == attempt.outlived_report:  # as after `nohup train &`
        return True
    if exit.signalled_late and attempt.has_taken_a_card and attempt.outlived_report is None:  # only helpers were left
        return False
    # A shutdown sends SIGTERM or SIGKILL to the shell too, and a trainer may answer SIGTERM with status 0.
    return exit.signalled or signal_name(exit.deciding_status(attempt.excused)) == "SIGKILL"


def _retries_used(run: Run, sight: Sight, now: float) -> int:
    """Return how many retries count against the run. An hour of work earns them back."""
    programs = [member for member in sight.members if not member.is_chores]
    if any(member.has_card for member in programs):
        worked_until = now - min(member.idle_seconds for member in programs)
    else:
        worked_until = sight.exit.at
    return 0 if worked_until - run.attempt.started >= EARNING_SECONDS else run.retries_used


def news(standing: Standing, *, told: str, is_a_retry: bool, is_blocked: bool) -> str:
    """Return the kind of event that a watched run calls for, or nothing if its owner knows how it stands.

    A retry that is due and not blocked calls for none yet: the event that follows it says what was done.
    """
    is_untold_retry = is_a_retry and not told
    if standing.state is RunState.RUNNING:
        kind = "started_again" if is_untold_retry else "recovered" if told in _BAD_NEWS else ""
    elif standing.state in (RunState.FINISHED, RunState.ENDED):
        kind = standing.state.value
    elif standing.gave_up:
        kind = "gave_up"
    elif standing.is_due:
        kind = "blocked" if is_blocked else "retry_failed" if is_untold_retry else ""
    else:
        kind = ""
    return "" if kind == told else kind


_BAD_NEWS = ("gave_up", "blocked", "retry_failed")


def take_note(run: Run, standing: Standing, kind: str, now: float) -> None:
    """Write into the record how a pass has found the run, and that an event of this `kind` has been told."""
    attempt = run.attempt
    attempt.told = kind or attempt.told
    if standing.state in OVER:
        run.unwant(now)
    elif standing.state not in DOWN:
        attempt.due_since = None
    elif standing.is_due and attempt.due_since is None:
        attempt.due_since = now


def note_recovery(run: Run, standing: Standing, limits: EffectiveLimits) -> None:
    """Write into the record of a running run that no retry is under way, and the retries that it has earned."""
    if standing.state is RunState.RUNNING:
        run.attempt.due_since = None
        run.attempt.retry_begun = False
        if standing.retries_left == limits.retries > 0:
            run.retries_used = 0


def next_attempt(run: Run, standing: Standing, limits: EffectiveLimits, cause: Cause | None) -> Run:
    """Return the record with which the run starts again. With a `cause` it is a retry, and else somebody's wish."""
    used = limits.retries - standing.retries_left + 1 if cause else 0
    return replace(run, wanted=True, retries_used=used, attempt=Attempt(run.attempt.number + 1, cause=cause))


def is_meant(order: Order, run: Run) -> bool:
    """Tell whether the order was given for this very attempt, and not for one that it has replaced."""
    return order.attempt in (None, run.attempt.number) and order.created in (None, run.created)


def still_holds(order: Order, run: Run, standing: Standing, sight: Sight) -> bool:
    """Tell whether a fresh look bears the order out. Of a part of a run, the controller has judged all but its work."""
    if order.wish != RETRY:
        return True
    if order.whole is None:
        return standing.is_due
    # Once the parts are being ended, one may well stir because its peer has gone.
    has_recovered = CHECK in order.steps and is_at_work(standing, sight)
    return run.wanted and standing.state is not RunState.PAUSED and not has_recovered


def is_at_work(standing: Standing, sight: Sight) -> bool:
    return standing.state is RunState.RUNNING and any(member.works and not member.is_chores for member in sight.members)
