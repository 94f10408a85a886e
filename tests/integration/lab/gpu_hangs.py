"""The cases of ./dev gpu-test that are about hangs. With SIGNS=FOLDER they record the unit tests' fixtures."""

import json
import os
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .containers import until
from .real_torch import TORCHRUN

HABITS = "/usr/lib/lab/torch_habits.py"
HEALTHY = "training long_kernels cached_graph tiny_graph compiling slow_loader pause server evaluating_rank"
FRAMES = {
    "deadlock": "in deadlock",
    "collective": "in collective -> Queue.get",
    "lightning": "training_step -> Queue.get",
    "gloo": "in collective -> all_reduce",
    "polling_kernel": "in polling_kernel -> synchronize",
}
_STALL_SECONDS = float(os.environ.get("STALL_SECONDS", 60))


def start(rig, kind):
    rig.ct.sh("rm -f /root/on_exception.ckpt")  # Lightning would resume from it
    ranks = kind in ("collective", "gloo", "evaluating_rank")
    rig.torch.start(rig.ct, *TORCHRUN * ranks, HABITS, kind, signs=[f"{kind}0", f"{kind}1"] if ranks else [kind])


def _call(rig, **options):
    return rig.node.call("pct_gpu_reset", vmid=200, py_spy=shutil.which("py-spy"), **options)


def _look(rig, kind):
    (job,) = _call(rig, check=True, hung_after=1)["evidence"]["jobs"]
    if folder := os.environ.get("SIGNS"):
        Path(folder, f"{kind}.{job['state']}.json").write_text(json.dumps(job["signs"]) + "\n")
    return job


def healthy_jobs_are_never_stalled(rig):
    states = Counter()
    for kind in HEALTHY.split():
        start(rig, kind)
        time.sleep(2)
        with ThreadPoolExecutor(3) as pool:
            jobs = list(pool.map(lambda _, kind=kind: _look(rig, kind), range(21)))
        states.update(job["state"] for job in jobs)
        print(f"  -> {kind}: {dict(Counter(job['state'] for job in jobs))}; {jobs[-1]['why']}", flush=True)
        assert _call(rig, grace=0)["ready"]
    assert not states.keys() & {"stalled", "hung"}


def a_healthy_lightning_run_saves(rig):
    start(rig, "healthy_lightning")
    row = rig.reset()
    assert row["jobs"][0]["state"] == "working"
    assert rig.ct.path("/root/on_exception.ckpt").stat().st_size


def hangs_are_told(rig):
    found = []
    for kind in ("gloo", "polling_kernel"):
        start(rig, kind)
        time.sleep(7)
        job = _look(rig, kind)
        places = [stack["where"] for stack in job["stacks"]]
        print(f"  -> {kind}: {job['state']}; {job['why']}; {places}", flush=True)
        found.append(job["state"] == "hung" and any(FRAMES[kind] in place for place in places))
        assert _call(rig, grace=0)["ready"]
    assert all(found)


def hangs_get_the_short_grace(rig):
    for kind in ("deadlock", "collective", "lightning"):
        start(rig, kind)
        time.sleep(_STALL_SECONDS)
        _look(rig, kind)
        row = rig.reset(gpu_reset_grace=_STALL_SECONDS / 2)
        print(f"  -> {kind}: {rig.seconds:.1f} s for the whole command", flush=True)
        places = [stack["where"] for stack in row["jobs"][0]["stacks"]]
        assert any(FRAMES[kind] in place for place in places)
        assert "hung_grace" in [e["step"] for e in row["timeline"]]


def a_relaunch_replaces_a_hung_run_and_reports_a_death(rig):
    def relaunch(arguments):
        return rig.play("relaunch.yml", gpu_launch_command=f"{rig.torch.python} {arguments}", gpu_reset_grace=4)

    start(rig, "deadlock")
    time.sleep(7)
    row = relaunch(f"{HABITS} training")
    assert row["reason"] == "launched"
    assert rig.node.pids_of(f"{HABITS} training")
    until(lambda: not rig.node.pids_of(f"{HABITS} deadlock"))
    for code, error in (
        ("import nothing", "ModuleNotFoundError"),
        ("torch.empty(2**40, device=0)", "OutOfMemoryError"),
    ):
        row = relaunch(f"-c 'import torch; {code}'")
        assert (row["reason"], row["launch"]["exit_status"]) == ("launch_failed", 1)
        assert error in row["launch"]["log_tail"][-1]


CASES = [
    healthy_jobs_are_never_stalled,
    a_healthy_lightning_run_saves,
    hangs_are_told,
    hangs_get_the_short_grace,
    a_relaunch_replaces_a_hung_run_and_reports_a_death,
]
