# SPDX-License-Identifier: GPL-3.0-or-later
"""Starting a run, and seeing it take the cards."""

from __future__ import annotations

import contextlib
import hashlib
import shlex
import signal
import time
from collections.abc import Iterable

from .._claims import claims
from .._gate import choice
from .._gate.verdict import unreadable
from .._linux import caller, procfs, state
from .._linux.clock import Deadline, ticks_at
from .._linux.reading import read_each
from .._model.cards import ClaimOwner
from .._model.errors import Reason, Refusal, bad_input
from .._model.jobs import Job
from .._model.observation import Observation
from .._model.processes import Process
from .._model.programs import LAUNCH_PREFIX
from .._model.text import listing, masked, possible_secrets
from .._observation.observer import Observer
from .._outcome import rows
from .._outcome.outcome import Outcome
from .._outcome.results import Launched, Passed
from .._request.request import LaunchOptions, Request, key_of
from .._runs.runs import MARK, Run
from .._target import logs
from .._target.container import Container
from . import keeper
from .keeper import LaunchPlace, Started

_STEADY_SECONDS = 5
_LOOK_SECONDS = 0.25
_KILLED = 128  # a shell adds the signal's number to it


def rehearse(container: Container, options: LaunchOptions) -> LaunchPlace:
    """All that can be known to stand against a launch."""
    if not options.command:
        example = """-e '{"gpu_launch_command": "python train.py"}'"""
        raise bad_input("gpu_launch_command is empty", f"give it as in {example}")
    container.require_right_to_launch()
    container.attach()
    return keeper.find_place(container, options.user, options.chdir, options.log)


class Launch:
    """The launch of one run in one target."""

    def __init__(self, container: Container, observer: Observer, outcome: Outcome, request: Request) -> None:
        self._container, self._observer, self._outcome = container, observer, outcome
        self._options, self._check_mode, self._role = request.launch, request.check_mode, request.role
        self._follows_reset = bool(request.then)
        result = outcome.result(Passed)
        passed = {"cards": result.cuda_visible_devices} if result else None
        self._gate = passed or request.role.gates.get(key_of(container.vmid))
        name = (self._gate or {}).get("claim") or request.checks.claim
        self._owner = ClaimOwner(name, container.vmid) if name else None
        self._secrets = possible_secrets(request.launch.env)
        self._marks: dict[tuple[int, int], bool] = {}
        self._since, self._state = 0, ""

    def run(self) -> None:
        self._outcome.readings.freeze()
        if self._role.gated and not self._gate:
            raise Refusal(Reason.CANNOT_VERIFY, "no gate has passed this container", "run prelaunch.yml for it first")
        try:
            self._place = place = rehearse(self._container, self._options)
            words = repr([self._options.command, place.uid, place.folder])
            self._mark = f"{LAUNCH_PREFIX}{hashlib.sha256(words.encode()).hexdigest()[:16]}"
            started = self._start_unless_running()
            if started:
                self._follow(started)
        finally:
            # A run that is slow to come keeps its cards.
            if not self._check_mode and self._state != "starting":
                claims.drop(self._owner)
                self._outcome.readings.forget_claims()

    def _start_unless_running(self) -> Started | None:
        outcome, place, vmid = self._outcome, self._place, self._container.vmid
        lock = state.locked(f"launch-{vmid}", Deadline(60), f"another launch in container {vmid}", outcome.waiting)
        with contextlib.nullcontext() if self._check_mode else lock:
            self._observer.forget()
            seen = self._observer.observe()
            if not self._follows_reset and self._still_runs(seen):
                self._tell("already_running", seen)
                return None
            seen = self._choose_cards(seen)
            if self._check_mode:
                outcome.predict(
                    f"would launch as {place.user} in {place.folder}: {masked(self._options.command, self._secrets)}"
                )
                return None
            if seen.in_the_way:
                outcome.warn(f"the cards are in use already, by {listing(seen.in_the_way)}")
            caller.require_present()
            guest, cards = self._container, ",".join(card.uuid for card in seen.cards)
            outcome.add((outcome.result(Passed) or Passed(cards))._replace(cuda_visible_devices=cards))
            if earlier := keeper.set_log_aside(guest, place):
                outcome.note("log", f"the earlier run's log is now {earlier}")
            variables = {**self._options.env, "CUDA_VISIBLE_DEVICES": cards}
            self._since, self._marks = ticks_at(time.time()) - 1, {}
            Run(vmid, self._mark, dict(self._options.env)).save()
            self._observer.learn_secrets()
            started = Started(guest, place, self._options.command, variables, self._mark)
            outcome.acted("launched")
            started.listen(_STEADY_SECONDS)
            return started

    def _choose_cards(self, seen: Observation) -> Observation:
        """Those that its gate has passed, or that its name has claimed; else all."""
        own = claims.held_by(seen.claims, self._owner)
        wanted = set(self._gate["cards"].split(",") if self._gate else own) or {card.uuid for card in seen.cards}
        minors = {card.minor for card in seen.cards if card.uuid in wanted}
        if not minors or len(minors) < len(wanted):
            raise Refusal(Reason.GPU_UNHEALTHY, "a card that it was to get is not there", "run prelaunch.yml again")
        seen = self._observer.narrow(minors)
        if refusal := choice.claimed(seen, self._owner) or unreadable(seen):
            raise refusal
        return seen

    def _follow(self, started: Started) -> None:
        outcome, deadline = self._outcome, Deadline(self._options.wait)
        outcome.waiting(
            f"waiting up to {deadline.seconds:g} s for the run to take a card; its log is {self._place.log}"
        )
        steady: Deadline | None = None
        while True:
            caller.require_present()
            seen = self._observer.observe()
            jobs = self._jobs(seen)
            pids = {owner.pid for job in jobs for owner in job.owners}
            # A command may put its job in the background, and end well itself.
            if started.status or (started.gone and not self._ours(seen.members)):
                raise self._death(started, seen)
            if any(pids & card.clients.keys() for card in seen.cards):
                steady = steady or Deadline(_STEADY_SECONDS)
                if steady.passed:
                    return self._tell("running", seen)
            elif deadline.passed:
                self._tell("starting", seen)
                raise Refusal(
                    Reason.LAUNCH_FAILED,
                    f"the run has taken no card within {deadline.seconds:g} s, and is left running",
                    f"pct exec {seen.vmid} -- tail {shlex.quote(self._place.log)}; "
                    "if it is only slow, raise gpu_launch_wait",
                    self._tail(),
                )
            else:
                steady = None
            started.listen(_LOOK_SECONDS)

    def _death(self, started: Started, seen: Observation) -> Refusal:
        status, names = started.status, {_KILLED + each.value: each.name for each in signal.Signals}
        killer, tail = names.get(status or 0), self._tail()
        self._tell("exited", seen, exit_status=status, signal=killer, log_tail=tail)
        how = f"was ended by {killer}" if killer else "ended" if status is None else f"exited with status {status}"
        message = f"the run could not be started: {started.complaint}" if started.complaint else f"the run {how}"
        return Refusal(
            Reason.LAUNCH_FAILED, message, f"pct exec {seen.vmid} -- cat {shlex.quote(self._place.log)}", tail
        )

    def _tail(self) -> list[str]:
        return logs.tail(self._observer.target, self._place.log, self._place.uid, self._secrets)

    def _still_runs(self, seen: Observation) -> bool:
        jobs = self._jobs(seen)
        return any(job.live for job in jobs) if jobs else self._keeper(seen) is not None

    def _keeper(self, seen: Observation) -> Process | None:
        return next(iter(self._ours(each for each in seen.members if self._mark in each.argv)), None)

    def _jobs(self, seen: Observation) -> list[Job]:
        return [job for job in seen.jobs if self._ours([*job.processes, *job.shared])]

    def _ours(self, processes: Iterable[Process]) -> list[Process]:
        """By a variable that all of the run inherit, wherever they go. Another user could only imitate it."""
        wanted = {each.pid: each for each in processes if each.start >= self._since and not each.dying}
        owner = procfs.outer_uid(self._place.uid, self._observer.target.id_map())

        def is_marked(pid: int) -> bool:
            return procfs.environment(wanted[pid].thread).get(MARK) == self._mark and procfs.uid(pid) == owner

        found = read_each((pid for pid, each in wanted.items() if not self._marks.get(each.key)), is_marked)[0]
        self._marks.update({wanted[pid].key: marked for pid, marked in found.items()})
        return [each for each in wanted.values() if self._marks.get(each.key)]

    def _tell(self, how: str, seen: Observation, **more: object) -> None:
        jobs, keeper = [rows.job(job, seen) for job in self._jobs(seen)], self._keeper(seen)
        first = next((each for each in seen.members if keeper and each.ppid == keeper.pid), None)
        inner = procfs.namespace_pids(first.pid)[1:2] if first else []
        pids = {"node_pid": first and first.pid, "container_pid": next(iter(inner), None)}
        log = keeper.argv[-1] if keeper else next((job["log"] for job in jobs), self._place.log)
        self._state = how
        launch = {
            "state": how,
            "command": masked(self._options.command, self._secrets),
            "user": self._place.user,
            "log": log,
            **(jobs[0]["pids"][0] if jobs else pids),
            "gpus": sorted({index for job in jobs for index in job["gpus"]}),
            "used_mib": sum(job["used_mib"] for job in jobs),
            **more,
        }
        self._outcome.add(Launched(launch))
