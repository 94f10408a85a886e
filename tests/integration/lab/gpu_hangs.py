"""The cases of ./dev gpu-test that are about hangs. With SIGNS=FOLDER they record the unit tests' fixtures."""

import json
import os
import shutil
import time
from pathlib import Path

from . import stuck_or_not
from .containers import until
from .real_torch import TORCHRUN

HABITS = "/usr/lib/lab/torch_habits.py"
FRAMES = {
    "deadlock": "in deadlock",
    "collective": "in collective -> Queue.get",
    "lightning": "training_step -> Queue.get",
    "gloo": "in collective -> all_reduce",
}
_STALL_SECONDS = float(os.environ.get("STALL_SECONDS", 60))


def start(rig, kind):
    rig.ct.sh("rm -f /root/on_exception.ckpt")  # Lightning would resume from it
    ranks = kind in ("collective", "gloo", "first_rank_exits") or kind.endswith("_rank")
    rig.torch.start(rig.ct, *TORCHRUN * ranks, HABITS, kind, signs=[f"{kind}0", f"{kind}1"] if ranks else [kind])


def _call(rig, **options):
    return rig.node.call("pct_gpu_reset", vmid=200, py_spy=shutil.which("py-spy"), **options)


def _look(rig, kind):
    (job,) = _call(rig, check=True, hung_after=1)["evidence"]["jobs"]
    if folder := os.environ.get("SIGNS"):
        Path(folder, f"{kind}.{job['state']}.json").write_text(json.dumps(job["signs"]) + "\n")
    return job


def _watch(rig, known):
    def look():
        options = {"py_spy": shutil.which("py-spy"), "hung_after": stuck_or_not.HUNG_AFTER}
        return rig.node.call("gpu_holder_info", vmid=200, **options)["jobs"]

    time.sleep(3)
    wrong = stuck_or_not.show(known, stuck_or_not.watch(look, known))
    if len(known) == 1:
        _look(rig, *known)
    assert _call(rig, grace=0)["ready"]
    return wrong


def _one_by_one(rig, known):
    wrong = []
    for kind in (kind for kind in known if kind in os.environ.get("PROGRAMS", kind).split()):
        start(rig, kind)
        wrong += _watch(rig, {kind: known[kind]})
    assert wrong == []


def programs_that_leave_the_card_alone(rig):
    stuck = [*(name for name in stuck_or_not.STUCK if name != "dead_mount"), "loader_deadlock", "trainer"]
    known = stuck_or_not.truths(stuck, stuck_or_not.WAITING, [*stuck_or_not.WORKING, "cpu_evaluation", "slow_loader"])
    stuck_or_not.start_the_outside(rig.ct)
    for kind in known:
        rig.ct.spawn(rig.torch.python, HABITS, kind, env={"HOME": "/root"}, log=f"/root/{kind}.log")
    until(lambda: all(rig.ct.path(f"/root/up-{kind}").exists() for kind in known), "all programs", 180)
    assert _watch(rig, known) == []


def stuck_ranks(rig):
    _one_by_one(rig, stuck_or_not.truths(stuck=["collective", "gloo", "first_rank_exits"]))


def programs_that_use_the_card(rig):
    kinds = """integer_rank tiny_rank evaluating_rank polling_kernel one_product_now_and_then
        short_requests_in_a_thread healthy_pipeline cached_graph compiling"""
    _one_by_one(rig, stuck_or_not.truths(working=kinds.split()))


def a_healthy_lightning_run_saves(rig):
    start(rig, "healthy_lightning")
    row = rig.reset()
    assert row["jobs"][0]["state"] == "working"
    assert rig.ct.path("/root/on_exception.ckpt").stat().st_size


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


def the_watchdog_brings_a_hang_in_nccl_back(rig):
    hang = " ".join([rig.torch.python, *TORCHRUN, HABITS, "collective"])
    command = f'[ "$GPU_LAUNCH_ATTEMPT" = 1 ] && exec {hang}; exec {rig.torch.python} {HABITS} training'
    settings = {"gpu_reset_hung_after": 3600, "gpu_reset_idle_after": 8, "gpu_reset_grace": 4}
    assert rig.play("relaunch.yml", gpu_launch_command=command, gpu_launch_retries=1)["reason"] == "launched"
    until(lambda: rig.play("watchdog.yml", **settings)["reason"] == "launched", "the retry", 90)
    for _ in range(3):
        assert rig.play("watchdog.yml", show=False, **{**settings, "gpu_reset_idle_after": 1})["reason"] == "running"
    assert rig.node.pids_of(f"{HABITS} training")
    rig.reset()


CASES = [
    programs_that_leave_the_card_alone,
    stuck_ranks,
    programs_that_use_the_card,
    a_healthy_lightning_run_saves,
    hangs_get_the_short_grace,
    a_relaunch_replaces_a_hung_run_and_reports_a_death,
    the_watchdog_brings_a_hang_in_nccl_back,
]
