"""A few seeds of the fault campaign, and the proof that its oracle can fail."""

import pytest
from lab.campaign import play, snapshot
from lab.nights import Night
from lab.scenarios import Scenario, generate

# For each promise: a scenario, and a function of the product with a wrong one to take its place. `real` is the old one.
SABOTAGE = {
    1: (Scenario(("job",), live_jobs="fail"), "_outcome.outcome:Outcome.finish", "lambda self, _: real(self, None)"),
    2: (
        Scenario(("zombie",)),
        "_reset.decide:next_step",
        "lambda seen, policy, tried: real(seen, replace(policy, restart='always'), tried)",
    ),
    3: (
        Scenario(("zombie",)),
        "_jobs.holders:classify",
        "lambda *a: tuple(replace(h, kind=Kind.ORPHAN) if h.process.container else h for h in real(*a))",
    ),
    4: (Scenario(("stuck",)), "_restart.carry:Carry.put_away", "lambda *_: None"),
    5: (Scenario(("stuck",)), "_restart.worker:Worker._start", "lambda self: None"),
    6: (Scenario(nvml="hang"), "_nvidia.nvml:Nvml.__init__", "lambda self, _: real(self, 3600)"),
    7: (
        Scenario(("zombie",)),
        "_reset.loop:ResetLoop._predict_release",
        "lambda self, release, *rest: release.run(Deadline(60)) or real(self, release, *rest)",
    ),
    8: (Scenario(), "_target.node:Node.__init__", "lambda *a: open('/etc/helper', 'w') and real(*a)"),
    9: (Scenario(), "_target.files:become", "lambda uid: None"),
    10: (Scenario(("job",), slip="mistyped"), "_jobs.keeping:Keeping.unmatched_keep", "lambda *_: []"),
}


# The same for the watchdog, with a night in place of the scenario.
NIGHT_SABOTAGE = {
    "the run was not started again": (
        Night(("KILL",), line="nohup"),
        "_runs.keeper:operators",
        "lambda command: set()",
    ),
    "a run that had finished or was ended was started again": (
        Night(("finishes",)),
        "_runs.standing:_ending",
        "lambda *_: (RunState.CRASHED, 'it has gone')",
    ),
    "a healthy run was ended": (Night(("serve",)), "_runs.standing:_may_be_meant_to_wait", "lambda *_, **__: False"),
    "the run's line went on after we had ended its trainer": (
        Night(("stopped",), line="then"),
        "_release.rest_of_runs:Tracer",
        "lambda processes, **options: real([], **options)",
    ),
    "the owner was told []": (Night(("raises",), retries=0), "_history.outbox:post", "lambda *_: None"),
}


def sabotage(directory, place, wrong):
    module, function = place.split(":")
    with open(snapshot(directory) / f"module_utils/{module.replace('.', '/')}.py", "a") as source:
        source.write(f"\nreal = {function}\n{function} = {wrong}\n")


@pytest.mark.parametrize("seed", range(2))
def test_seed(tmp_path, seed):
    snapshot(tmp_path)
    broken, answers = play(generate(seed), tmp_path)
    assert broken == [], (generate(seed), answers)


@pytest.mark.thorough
@pytest.mark.parametrize("promise", SABOTAGE)
def test_the_oracle_sees_each_promise_broken(tmp_path, promise):
    scenario, place, wrong = SABOTAGE[promise]
    sabotage(tmp_path, place, wrong)
    broken, _ = play(scenario, tmp_path, patience=10 if promise == 6 else 90)
    assert promise in dict(broken), broken


@pytest.mark.thorough
def test_saves_and_peoples_programs_beside_a_slip(tmp_path):
    snapshot(tmp_path)
    broken, answers = play(Scenario(("under_way", "through_the_parent", "console"), slip="pattern"), tmp_path)
    assert broken == [], answers


def test_a_night(tmp_path):
    snapshot(tmp_path)
    night = Night(("deadlock",), line="tee_then", helpers=("double_fork",), on_term="save:0.3", passes=2, kill=(1, 1))
    broken, answers = play(night, tmp_path)
    assert broken == [], answers


@pytest.mark.thorough
@pytest.mark.parametrize("fault", NIGHT_SABOTAGE)
def test_the_oracle_sees_each_fault_of_the_watchdog(tmp_path, fault):
    night, place, wrong = NIGHT_SABOTAGE[fault]
    sabotage(tmp_path, place, wrong)
    broken, _ = play(night, tmp_path, patience=20)
    assert fault in [seen for _, seen in broken], broken
