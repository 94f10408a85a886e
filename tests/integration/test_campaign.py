"""A few seeds of the fault campaign, and the proof that its oracle can fail."""

import pytest
from lab.campaign import play, snapshot
from lab.scenarios import Scenario, generate

# For each promise: a scenario, and a change to the product that breaks the promise in it.
SABOTAGE = {
    1: (
        Scenario(("job",), live_jobs="fail"),
        "_core/outcome.py",
        "self.ready = refusal is None and not self.plan",
        "self.ready = True",
    ),
    2: (Scenario(("zombie",)), "_core/decide.py", 'or policy.restart == "always"', "or tried.releases"),
    3: (
        Scenario(("zombie",)),
        "_core/holders.py",
        "Holder(process, Kind.MONITOR,",
        "Holder(process, Kind.ORPHAN if process.container else Kind.MONITOR,",
    ),
    4: (Scenario(("stuck",)), "_steps/restart.py", "guest if keep_shm else None", "None"),
    5: (
        Scenario(("stuck",), proxmox="slow", interrupt="KILL", interrupt_at="stop"),
        "_steps/worker.py",
        "if os.fork() == 0:",
        "if children.syscalls.die_with_parent() is None:",
    ),
    6: (Scenario(nvml="hang"), "_system/nvml.py", "Deadline(self._seconds)", "Deadline(3600)"),
    7: (
        Scenario(("zombie",)),
        "_steps/reset_loop.py",
        "return self._predict_release(release, seen, tried)",
        "pass",
    ),
    8: (
        Scenario(),
        "_steps/node.py",
        "self._credentials = credentials",
        'self._credentials = open("/etc/helper", "w") and None',
    ),
    9: (Scenario(), "_steps/purge.py", "guest.become(root.uid)", "pass"),
}


@pytest.mark.parametrize("seed", range(2))
def test_seed(tmp_path, seed):
    snapshot(tmp_path)
    broken, answers = play(generate(seed), tmp_path)
    assert broken == [], (generate(seed), answers)


@pytest.mark.parametrize("promise", SABOTAGE)
def test_the_oracle_sees_each_promise_broken(tmp_path, promise):
    scenario, file, right, wrong = SABOTAGE[promise]
    path = snapshot(tmp_path) / "module_utils" / file
    assert path.read_text().count(right) == 1
    path.write_text(path.read_text().replace(right, wrong))
    broken, _ = play(scenario, tmp_path, patience=10 if promise == 6 else 90)
    assert promise in dict(broken), broken
