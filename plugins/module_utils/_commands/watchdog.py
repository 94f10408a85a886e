# SPDX-License-Identifier: GPL-3.0-or-later
"""One pass of the watchdog over one target: leave each run, tell of it, or end it and start it again."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from .._gate import choice, fitness
from .._gate.verdict import unreadable
from .._launch import fate, following, rehearsal, same
from .._launch.fate import Fate, Standing
from .._linux import state
from .._linux.clock import Deadline
from .._model.advice import Advice, extra_vars, playbook
from .._model.cards import ClaimOwner
from .._model.errors import Reason, Refusal
from .._model.jobs import Holder, Job
from .._model.observation import Observation
from .._model.processes import TICKS_PER_SECOND
from .._model.row_types import RunRow
from .._model.seam import key_of
from .._model.selectors import Selector
from .._model.text import listing, masked, shortened
from .._observation.observer import Observer
from .._outcome.outcome import Outcome
from .._request.request import Request
from .._restart.status import require_no_restart
from .._runs import runs
from .._runs.runs import Exit, Run
from .._target.target import Target
from .session import Session, Visit

_CLAIM = "watchdog"
_LOCK_SECONDS = 900


def watch(session: Session, target: Target, outcome: Outcome, take_steps: Callable[[Session], None]) -> None:
    """Start one run again if one needs it. Else raise how the runs stand, as no card was verified."""
    request = session.request
    target.require_not_held()
    require_no_restart(target)
    with _one_pass_at_a_time(session, target, outcome):
        observer = Observer(target, session.sensors, outcome, by_contexts=True)
        seen = observer.diagnosed(observer.observe())
        launched = following.standings(target, seen, request.release.idle_after)
        found = [*launched, *_named_jobs(observer, outcome, request, launched)]
        found = [each for each in found if not _is_kept(each, observer)]
        outcome.add({"runs": [_row(each, request) for each in found]})
        due = [each for each in found if each.needs_a_retry and _retries_left(each, request)]
        obstacles = [_obstacle(each, seen) for each in due]
        chosen = next((each for each, obstacle in zip(due, obstacles) if obstacle is None), None)
        if chosen is None:
            raise _verdict(found, due, next(iter(obstacles), None), seen)
        _retry(session, Visit(target, outcome), chosen, seen, take_steps)


@contextlib.contextmanager
def _one_pass_at_a_time(session: Session, target: Target, outcome: Outcome) -> Iterator[None]:
    if session.request.check_mode:
        yield
        return
    with state.locked(f"watch-{key_of(target.vmid)}", Deadline(_LOCK_SECONDS), "another pass", outcome.waiting):
        target.refresh()
        session.sensors.scanner.forget()
        yield


def _named_jobs(
    observer: Observer, outcome: Outcome, request: Request, launched: Sequence[Standing]
) -> Iterator[Standing]:
    """Yield the live jobs that `only` names and that we did not launch, as runs that have no record yet."""
    seen, target = observer.latest, observer.target
    known = {job.head.pid for each in launched for job in each.jobs}
    named = [job for job in seen.jobs if job.live and not job.named] if request.cards.only else []
    for job in (job for job in named if job.head.pid not in known):
        why = fate.trouble([job], request.release.idle_after)
        try:
            run = _adopted(job, seen, target)
        except Refusal as refusal:
            if why:
                raise
            outcome.warn(refusal.message)
        else:
            yield Standing(run, Exit(awaited=True), [job], Fate.STUCK if why else Fate.RUNNING, why or "it is running")


def _adopted(job: Job, seen: Observation, target: Target) -> Run:
    cards = seen.cards_of(job)
    return Run(
        target.vmid,
        same.recipe_of(job, seen, target),
        following.boot_of(target),
        cards=[card.uuid for card in cards],
        sharers=[pid for card in cards for pid in card.clients],
        started=time.time() - (seen.now - job.head.start) / TICKS_PER_SECOND,
        adopted=list(job.head.key),
    )


def _is_kept(found: Standing, observer: Observer) -> bool:
    keeping = replace(observer.keeping, only=())
    return any(keeping.marked(job, observer.latest.processes).kept for job in found.jobs)


def _retries_left(found: Standing, request: Request) -> int:
    given = found.run.retries if found.run.retries is not None else request.launch.retries
    return max(0, (given or 0) - found.retries_used(time.time()))


def _row(found: Standing, request: Request) -> RunRow:
    return {**following.row(found), "retries_left": _retries_left(found, request)}


def _on_its_cards(found: Standing, seen: Observation) -> Observation:
    return seen.on({card.minor for card in seen.cards if card.uuid in found.run.cards})


def _obstacle(found: Standing, seen: Observation) -> Refusal | None:
    """Return why the run could not be started again just now. It is then not ended either."""
    its = _on_its_cards(found, seen)
    if len(its.cards) < len(found.run.cards):
        missing = Refusal(Reason.GPU_UNHEALTHY, "a card of the run is not there", "nvidia-smi -L")
        return fitness.health_refusal(seen) or missing
    if busy := _newcomers(found, its):
        message = f"{found.why}, and its cards are in use by {listing(busy)}"
        return Refusal(Reason.BUSY, message, "a later pass tries again")
    mark, owner = found.run.recipe.mark, ClaimOwner(_CLAIM, seen.vmid)
    claims = {uuid: each for uuid, each in its.claims.items() if not (each.run and each.run.mark == mark)}
    return unreadable(its) or fitness.health_refusal(its) or choice.claimed(replace(its, claims=claims), owner)


def _newcomers(found: Standing, its: Observation) -> list[Holder]:
    """Return those who have come to the run's cards since its launch, and may not be ended."""
    own = {*found.run.sharers, *(each.pid for job in found.jobs for each in job.processes)}
    others = [each for each in its.holders if own.isdisjoint((each.process.pid, each.owner))]
    return [each for each in others if each.live or each.process.container != its.vmid]


def _verdict(
    found: Sequence[Standing], due: Sequence[Standing], obstacle: Refusal | None, seen: Observation
) -> Refusal:
    def sentence(each: Standing) -> str:
        return f"{shortened(masked(each.run.recipe.command, each.run.recipe.secrets), 60)}: {each.why}"

    if lost := next((each for each in found if each.needs_a_retry and each not in due), None):
        advice: Advice = [
            "let a pass start it again with ",
            extra_vars(gpu_launch_retries="N"),
            "; or end the watch with ",
            seen.vantage.reset(),
        ]
        if lost.run.retries is not None:
            advice = [
                "start it again with ",
                playbook("relaunch.yml", vmid=seen.vmid),
                "; or end the watch with ",
                seen.vantage.reset(),
            ]
        return Refusal(Reason.GAVE_UP, f"{sentence(lost)}, and it has no retry left", advice)
    if refusal := obstacle or unreadable(seen):
        return refusal
    if running := [each for each in found if each.fate is Fate.RUNNING]:
        return Refusal(Reason.RUNNING, listing(map(sentence, running)))
    if found and found[0].fate is Fate.FINISHED:
        return Refusal(Reason.FINISHED, sentence(found[0]))
    return Refusal(Reason.NO_RUN, sentence(found[0]) if found else "no run was launched here")


def _retry(
    session: Session, visit: Visit, found: Standing, seen: Observation, take_steps: Callable[[Session], None]
) -> None:
    (target, outcome), request, run = visit, session.request, found.run
    rehearsal.rehearse(target, run.recipe, sorted(_on_its_cards(found, seen).minors))
    # Many runs that crash at once have one cause, as many that hang have.
    outcome.handover.ends_hung_job = True
    if request.role.counts:
        outcome.predict(f"would start the run again: {found.why}")
        return
    if key_of(target.vmid) not in (request.role.confirmed or ()):
        raise Refusal(Reason.BUSY, f"{found.why}, since this pass has counted", "the next pass starts it again")
    outcome.note("retry", f"attempt {run.attempt + 1} of the run: {found.why}")
    used = found.retries_used(time.time()) + 1
    session.planned_runs[target.vmid] = replace(
        run, attempt=run.attempt + 1, retries_used=used, ended_by="", adopted=[]
    )
    if not request.check_mode:
        with runs.locked(target.vmid):
            replace(run, ended_by=runs.FOR_A_RETRY, retries_used=used - 1).save()
    outcome.finish(None)  # each step keeps its own time
    take_steps(session.narrowed(visit, _for_this_run(request, found, seen)))
    if launched := outcome.findings.get("launch"):
        outcome.add({"launch": {**launched, "because": found.why, "where": following.row(found)["where"]}})
    if outcome.refusal:
        raise outcome.refusal


def _for_this_run(request: Request, found: Standing, seen: Observation) -> Request:
    """Return the request for a reset that ends this run alone, and looks only at its cards."""
    its = [Selector("process", str(job.first.key), optional=True) for job in found.jobs]
    neighbours = {each.process.container for each in _on_its_cards(found, seen).foreign}
    cards = replace(
        request.cards,
        gpus=tuple(uuid.lower() for uuid in found.run.cards),
        only=(*its, Selector("process", "", optional=True)),
        keep=tuple(Selector("container", str(vmid or "node"), optional=True) for vmid in neighbours),
    )
    return replace(
        request,
        cards=cards,
        checks=replace(request.checks, claim=_CLAIM, need_gpus=None),
        release=replace(request.release, live_jobs="end", end_pattern=None, spare_newer_than=None),
    )
