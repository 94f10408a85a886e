"""Any night: events come in any order, and the watchdog's real decisions and records must keep its promises.

The world is a model. The decisions are the product's: the node's in _runs/standing.py, and the controller's rounds.
"""

import copy
from dataclasses import dataclass, field, replace

import pytest
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.errors import Reason, Refusal, problem_of
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.runs import (
    CHECK,
    END,
    FOLLOW,
    NOTE,
    START,
    UNDO,
    Order,
    RunLimits,
    RunState,
    Standing,
    cause_of,
)
from ansible_collections.cleanslate.gpu.plugins.module_utils._outcome import shown
from ansible_collections.cleanslate.gpu.plugins.module_utils._outcome.outcome import Address, Outcome
from ansible_collections.cleanslate.gpu.plugins.module_utils._runs import run_rows, standing
from ansible_collections.cleanslate.gpu.plugins.module_utils._runs.activities import Groups
from ansible_collections.cleanslate.gpu.plugins.module_utils._runs.endings import Exit
from ansible_collections.cleanslate.gpu.plugins.module_utils._runs.looking import RunLook
from ansible_collections.cleanslate.gpu.plugins.module_utils._runs.record import Attempt, Recipe, Run
from ansible_collections.cleanslate.gpu.plugins.module_utils._runs.standing import Activity, EffectiveLimits, Sight
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._planning import parts as joining
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._planning.calls import Call
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._planning.invocation import Invocation
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._planning.rounds import next_round
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

INVOCATION = Invocation("watchdog.yml", 0, settings={"canary": 1, "batch": 32, "max_fail_percent": 25})
WORKS = "works"
HANGS = "hangs"
SOME_PART = st.integers(0, 1)
MEETING = {
    "hangs": st.booleans(),
    "steps": st.integers(1, 14),
    "meanwhile": st.sampled_from(["it recovers", "the pass dies", "another pass"]),
    "part": SOME_PART,
}


@dataclass
class Machine:
    """One container with its part of the run, as it really is."""

    record: Run
    process: str | None = WORKS
    exit: Exit = field(default_factory=Exit)
    boot: int = 0
    is_up: bool = True
    is_frozen: bool = False
    has_neighbour: bool = False
    is_reachable: bool = True
    locked_by: object = None
    starts: list = field(default_factory=list)  # the number of each attempt that a pass has started


class Night(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.now = 0
        self.passes = []
        self.launches = 0

    # What people and machines do

    @initialize(count=st.integers(1, 2), retries=st.integers(0, 2), opening=st.none() | st.fixed_dictionaries(MEETING))
    def first_launch(self, count, retries, opening):
        self.machines = [Machine(None, None) for _ in range(count)]
        self.launch(retries)
        if opening:
            self.something_meets_a_retry(**opening)

    @precondition(lambda self: all(m.is_up and not (m.process or m.locked_by) for m in self.machines))
    @rule(retries=st.integers(0, 2))
    def launch(self, retries):
        self.launches += 1
        self.retries = retries
        self.is_over = False
        self.events = []
        places = [f"pve{rank}/200" for rank in range(len(self.machines))]
        for rank, machine in enumerate(self.machines):
            machine.record = Run(200, "train", Recipe("train", "ann", 1, 1, "/", "/"), RunLimits(retries=retries))
            machine.record.created = self.launches
            machine.record.attempt = Attempt(started=self.now, boot=[machine.boot], has_taken_a_card=True)
            if len(places) > 1:
                machine.record.together = {
                    "id": str(self.launches),
                    "rank": rank,
                    "parts": places,
                    "address": "",
                    "port": 1,
                }
            machine.process = WORKS
            machine.exit = Exit()
            machine.starts = []
            machine.is_frozen = False

    def machine(self, part):
        return self.machines[part % len(self.machines)]

    @rule(part=SOME_PART, state=st.sampled_from([WORKS, HANGS, HANGS]))
    def hang_or_recover(self, part, state):
        if self.machine(part).process:
            self.machine(part).process = state

    @rule()
    def hang_everywhere(self):
        for part in range(len(self.machines)):
            self.hang_or_recover(part, HANGS)

    def _exit(self, machine, status):
        machine.process = None
        machine.exit = Exit(status=status, at=self.now)
        machine.is_frozen = False

    @rule(part=SOME_PART, status=st.sampled_from([1, 137]))
    def crash(self, part, status):
        if self.machine(part).process:
            self._exit(self.machine(part), status)

    def _is_untouched(self):
        """Tell whether all parts live, and no pass has decided on or begun a retry that it has not taken back."""
        return not self.passes and all(m.process and not m.record.attempt.retry_begun for m in self.machines)

    @precondition(_is_untouched)
    @rule()
    def finish(self):
        self.is_over = True
        for machine in self.machines:
            self._exit(machine, 0)

    @precondition(_is_untouched)
    @rule(part=SOME_PART)
    def kill(self, part):
        """A person sends SIGTERM on one machine. The others take that for a crash."""
        self.is_over = True
        for machine in self.machines:
            self._exit(machine, 143 if machine is self.machine(part) else 1)

    @precondition(lambda self: not any(machine.locked_by for machine in self.machines))
    @rule()
    def stop_or_reset(self):
        self.is_over = True
        for machine in self.machines:
            if machine.process:
                self._exit(machine, 0)  # it saves
                machine.record.mark_stopped("ann", self.now)
            machine.record.unwant(self.now)
            machine.record.attempt.told = "ended"

    @rule(part=SOME_PART)
    def freeze_or_thaw(self, part):
        machine = self.machine(part)
        machine.is_frozen = bool(machine.process) and not machine.is_frozen

    @rule(part=SOME_PART, comes_up=st.booleans())
    def reboot(self, part, comes_up):
        machine = self.machine(part)
        machine.process = None
        machine.is_frozen = False
        machine.is_up = comes_up
        machine.boot += 1

    @rule(part=SOME_PART)
    def neighbour_comes_or_goes(self, part):
        self.machine(part).has_neighbour ^= True

    @precondition(lambda self: len(self.machines) > 1)
    @rule(part=SOME_PART)
    def network_fails_or_returns(self, part):
        self.machine(part).is_reachable ^= True

    @precondition(lambda self: not any(machine.process for machine in self.machines))
    @rule()
    def two_hours_go_by(self):
        self.now += 7200

    # The watchdog

    @precondition(lambda self: len(self.passes) < 2)
    @rule(steps=st.integers(1, 8))
    def begin_a_pass(self, steps):
        self.passes.append(self._a_pass())
        self.go_on_with_a_pass(-1, steps)

    @precondition(lambda self: self.passes)
    @rule(which=st.integers(-1, 0), steps=st.integers(1, 8))
    def go_on_with_a_pass(self, which, steps):
        if any(next(self.passes[which], "over") == "over" for _ in range(steps)):
            self.passes.pop(which)

    @precondition(lambda self: self.passes)
    @rule(which=st.integers(-1, 0))
    def a_pass_dies(self, which):
        self.passes.pop(which).close()

    @precondition(lambda self: not self.passes)
    @rule(**MEETING)
    def something_meets_a_retry(self, hangs, steps, meanwhile, part):
        """The other rules make these orders of events too, but so rarely that a quick test would miss them."""
        self.hang_everywhere() if hangs else self.crash(part, 1)
        self.begin_a_pass(steps)
        if meanwhile == "it recovers":
            self.hang_or_recover(part, WORKS)
        elif meanwhile == "the pass dies" and self.passes:
            self.a_pass_dies(0)
        elif meanwhile == "another pass":
            self.begin_a_pass(30)
            self.hang_everywhere()
        while self.passes:
            self.go_on_with_a_pass(0, 30)
        self.a_whole_pass()

    @precondition(lambda self: not self.passes)
    @rule()
    def a_whole_pass(self):
        before = len(self.events)
        list(self._a_pass())
        assert len(self.events) - before <= 1, "a pass has told twice"
        if all(machine.is_reachable for machine in self.machines):
            self._check_that_nothing_is_left_in_silence()

    def _check_that_nothing_is_left_in_silence(self):
        calls = {f"pve{rank}": self._call(rank, self._row(machine)) for rank, machine in enumerate(self.machines)}
        parts = [
            joining.RunPart(name, "200", name, name, run_rows.row(look), run_rows.facts(look))
            for name, look in zip(calls, map(self._look, self.machines))
        ]
        whole = joining.whole_of(parts)
        told = {machine.record.attempt.told for machine in self.machines}
        if whole["state"] == "running" and not self.is_over:
            attempts = {machine.record.attempt.number for machine in self.machines}
            is_any_left_behind = not all(machine.process for machine in self.machines) and len(attempts) > 1
            assert not is_any_left_behind, "only some parts were started again"
        if whole["state"] in ("running", "paused"):
            return
        assert told & {"finished", "ended", "gave_up", "blocked"}, f"nobody was told that {whole['why']}"
        is_blocked = any(machine.has_neighbour or not machine.is_up or machine.is_frozen for machine in self.machines)
        assert not whole["retry_due"] or is_blocked, "a wanted run is neither running, nor waiting, nor given up"
        told_so_far = list(self.events)
        list(self._a_pass())
        assert self.events == told_so_far, "the same news was told again"

    def _a_pass(self):
        calls = {}
        for rank, machine in enumerate(self.machines):
            if machine.is_reachable:
                calls[f"pve{rank}"] = self._call(rank, self._gpu_run_info(machine))
                yield
        rounds = next_round(INVOCATION, calls, None, {})
        while rounds.orders:
            answers = {}
            for name, orders in rounds.orders.items():
                machine = self.machines[int(name[3:])]
                if machine.is_reachable:
                    row = yield from self._gpu_run(machine, Order(**orders["200"][0]))
                    answers[name] = {"200": calls[name].adopt(row)}
                yield
            for name, rows in rounds.rows.items():
                calls[name].rows.update(rows)
            rounds = next_round(INVOCATION, calls, rounds, answers)

    def _call(self, rank, row):
        call = Call(f"pve{rank}", f"pve{rank}", f"pve{rank}", {}, owners={"200": []})
        call.rows = {"200": call.adopt(row)}
        return call

    def _look(self, machine):
        run = copy.deepcopy(machine.record)
        works = machine.process == WORKS and not machine.is_frozen
        activity = Activity(has_card=True, works=works, stalled_seconds=None if works else 700)
        same_boot = run.attempt.boot == [machine.boot]
        sight = Sight(
            [activity] if machine.process else [], machine.exit, same_boot=same_boot, is_frozen=machine.is_frozen
        )
        limits = EffectiveLimits(retries=run.limits.retries)
        return RunLook(run, Groups(), sight, limits, standing.judge(run, sight, limits, self.now), [], [0], [])

    def _row(self, machine, action="none", **results):
        look = self._look(machine)
        outcome = Outcome(Address(f"pve{self.machines.index(machine)}", 200, ""))
        facts = run_rows.facts(look)
        vars(facts).update(results)
        run_rows.add_to(outcome, [{**run_rows.row(look), "action": action}], {"train": facts})
        outcome.handover.is_busy = machine.locked_by is not None
        return shown.with_handover(shown.with_cards(outcome), outcome)

    def _gpu_run_info(self, machine):
        look = self._look(machine)
        if not (machine.locked_by or look.run.together):
            standing.note_recovery(machine.record, look.standing, look.limits)
        return self._row(machine)

    def _gpu_run(self, machine, order):
        """Do as _commands/run_action.py does. The pass may die, or another may go on, at each `yield`."""
        if NOTE in order.steps:
            return self._note(machine, order)
        while machine.locked_by and order.steps != [FOLLOW]:
            yield
        machine.locked_by = machine.locked_by or order
        try:
            return (yield from self._retry(machine, order))
        finally:
            machine.locked_by = None if machine.locked_by is order else machine.locked_by

    def _note(self, machine, order):
        record = machine.record
        if standing.is_meant(order, record) and record.wanted:
            if order.tells and order.kind not in ("", record.attempt.told):
                self.events.append(order.kind)
            standing.take_note(record, Standing.of(order.whole), order.kind, self.now)
        return self._row(machine)

    def _retry(self, machine, order):
        look = self._look(machine)
        steps = order.steps
        action = "none"
        checks = bool({CHECK, END} & set(steps))
        if not standing.is_meant(order, look.run):
            return self._row(machine, superseded=True)
        if checks and not standing.still_holds(order, look.run, look.standing, look.sight):
            return self._row(machine, superseded=True)
        if not machine.is_up or (checks and machine.has_neighbour):
            return self._row(machine, problem=problem_of(Refusal(Reason.BUSY, "it cannot start")))
        if CHECK in steps:
            assert machine.process != WORKS or machine.is_frozen, "a working member was about to be ended"
            assert not machine.is_frozen, "a paused member was about to be ended"
        if {END, UNDO} & set(steps) and machine.process:
            action = "stopped"
            machine.record.attempt.retry_begun = True
            yield
            if machine.process:
                self._exit(machine, 0)  # it saves
            yield
        if START in steps:
            if not (machine.record.wanted and machine.is_up):
                return self._row(machine, problem=problem_of(Refusal(Reason.BUSY, "it was stopped meanwhile")))
            self._start(machine, order, look)
            action = "restarted"
            yield
        if FOLLOW in steps and not machine.process:
            return self._row(machine, action, problem=problem_of(Refusal(Reason.LAUNCH_FAILED, "it has died")))
        return self._row(machine, action)

    def _start(self, machine, order, look):
        assert not machine.process, "the run was there twice"
        assert not self.is_over, "a finished or stopped run was started"
        record = standing.next_attempt(
            machine.record, look.standing, look.limits, cause_of(order.whole or run_rows.row(look))
        )
        record.attempt = Attempt(order.next_attempt, self.now, [machine.boot], cause=record.attempt.cause)
        record.attempt.has_taken_a_card = True
        machine.record = record
        machine.process = WORKS
        machine.exit = Exit()
        machine.starts.append(order.next_attempt)

    @invariant()
    def the_starts_do_not_exceed_the_retries(self):
        for machine in self.machines:
            assert len(machine.starts) <= self.retries, "there were more starts than retries"
            assert len(set(machine.starts)) == len(machine.starts), "an attempt was started twice"

    def teardown(self):
        for unfinished in self.passes:
            unfinished.close()


def play_nights(count, **more):
    run_state_machine_as_test(Night, settings=settings(max_examples=count, stateful_step_count=30, **more))


def test_any_night():
    play_nights(200)


@pytest.mark.thorough
def test_many_more_nights():
    play_nights(4000)


def without(field_name):
    """Return a fault by which the decision no longer sees that field of a look."""
    real = standing.judge
    blind = Sight()._asdict()[field_name]
    return lambda run, sight, limits, now: real(run, sight._replace(**{field_name: blind}), limits, now)


def forgetting_the_retries():
    real = standing.next_attempt
    return lambda *arguments: replace(real(*arguments), retries_used=0)


FAULTS = {
    "a working member was about to be ended": (standing, "still_holds", lambda: lambda *_: True),
    "a paused member was about to be ended": (standing, "judge", lambda: without("is_frozen")),
    "more starts than retries": (standing, "next_attempt", forgetting_the_retries),
    "there twice|started twice": (standing, "is_meant", lambda: lambda *_: True),
    "finished or stopped run was started": (standing, "_ending", lambda: lambda *_: (RunState.CRASHED, "it has gone")),
    "nobody was told|told again": (standing, "take_note", lambda: lambda *_: None),
    "only some parts": (joining, "behind", lambda: lambda parts: []),
}


# The others take hundreds of nights to show.
QUICKLY_SHOWN = ("finished or stopped run was started", "nobody was told|told again")


@pytest.mark.parametrize(
    "broken_promise",
    [pytest.param(name, marks=[pytest.mark.thorough] * (name not in QUICKLY_SHOWN)) for name in FAULTS],
)
def test_the_nights_catch_a_planted_fault(monkeypatch, broken_promise):
    module, name, make_fault = FAULTS[broken_promise]
    monkeypatch.setattr(module, name, make_fault())
    with pytest.raises(AssertionError, match=broken_promise):
        play_nights(3000, phases=[Phase.generate], report_multiple_bugs=False)
