"""The cases of ./dev gpu-test that are about hangs. With SIGNS=FOLDER they record the unit tests' fixtures."""

import contextlib
import itertools
import json
import os
import shutil
import statistics
import time
import traceback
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
_INTERVAL_SECONDS = 300
_vmids = itertools.count(300)
# Of node/torch_habits.py, by their truth as stuck_or_not.py names it.
FRAMEWORKS_AT_REST = stuck_or_not.truths(
    stuck=[
        "jax_with_a_dead_feeder",
        "polls_its_memory",
        "beside_nvidia_smi",
        "beside_tensorboard",
        "beside_prometheus",
    ],
    twin=["waits_for_a_filelock", "retries_with_urllib3"],
    working=["rewards_from_a_judge"],
)
FRAMEWORKS_IN_SMALL_STEPS = stuck_or_not.truths(
    stepping=[
        "flax_steps",
        "generates_in_a_thread",
        "cupy_from_timers",
        "a_side_stream_in_asyncio",
        "only_copies_from_the_card",
        "replays_a_graph_in_a_pool",
        "steps_in_a_spawned_worker",
    ],
    stuck=["only_starts_cuda"],
)


def _has_ranks(kind):
    return kind in ("collective", "gloo", "first_rank_exits") or kind.endswith("_rank")


def _signs_of_life(kind):
    return [f"{kind}0", f"{kind}1"] if _has_ranks(kind) else [kind]


def start(rig, kind):
    rig.ct.sh("rm -f /root/on_exception.ckpt")  # Lightning would resume from it
    rig.torch.start(rig.ct, *TORCHRUN * _has_ranks(kind), HABITS, kind, signs=_signs_of_life(kind))


def _call(rig, **options):
    return rig.node.call("pct_gpu_reset", vmid=200, py_spy=shutil.which("py-spy"), **options)


def _look(rig, kind):
    (job,) = _call(rig, check=True, hung_after=1)["evidence"]["jobs"]
    if folder := os.environ.get("SIGNS"):
        Path(folder, f"{kind}.{job['state']}.json").write_text(json.dumps(job["signs"]) + "\n")
    return job


def _variables():
    """Return the programs' environment. JAX needs CUDA's toolkit, to which a container lacks the links in /etc."""
    toolkit = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parents[1]
    return {
        "HOME": "/root",
        "PATH": f"{Path(shutil.which('nvidia-smi')).parent}:{toolkit}/bin:/usr/bin",
        "XLA_FLAGS": f"--xla_gpu_cuda_data_dir={toolkit}",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }


class Crowd:
    """Programs that run side by side on the card, in containers that end with it."""

    def __init__(self, rig, known, prepare=lambda ct: None):
        self._rig = rig
        self.known = known
        self._containers = {}
        self._prepare = prepare

    def __enter__(self):
        homes = {kind: self._container_for(kind) for kind in self.known}
        variables = _variables()
        for kind, ct in homes.items():
            command = [self._rig.torch.python, *TORCHRUN * _has_ranks(kind), HABITS, kind]
            ct.spawn(*command, env=variables, log=f"/root/{kind}.log")
        for kind, ct in homes.items():
            self._await(kind, ct)
        for ct in self._containers.values():
            ct.write("/root/go")
        time.sleep(3)
        return self

    def __exit__(self, *_):
        for ct in self._containers.values():
            ct.stop()

    def _container_for(self, kind):
        """Each run of ranks needs the same ports, and so has a container of its own."""
        place = kind if _has_ranks(kind) else "network" if kind in stuck_or_not.ON_THE_NETWORK else "quiet"
        if place not in self._containers:
            ct = self._rig.torch.container(self._rig.node, vmid=next(_vmids), privileged=True, lines=self._rig.devices)
            self._containers[place] = ct
            self._prepare(ct)
            if place == "network":
                stuck_or_not.start_the_outside(ct)
        return self._containers[place]

    def _await(self, kind, ct):
        """A program that does not come up costs only its own result."""
        files = [ct.path(f"/root/up-{sign}") for sign in _signs_of_life(kind)]
        with contextlib.suppress(AssertionError):
            until(lambda: all(map(Path.exists, files)) or not self._rig.node.pids_of(f"{HABITS} {kind}"), seconds=90)
        if not all(map(Path.exists, files)):
            print(f"  {kind} did not come up: {ct.path(f'/root/{kind}.log').read_text()[-600:]}")

    def _call(self, **options):
        vmids = [ct.vmid for ct in self._containers.values()]
        return self._rig.node.call("gpu_holder_info", vmid=vmids, hung_after=stuck_or_not.HUNG_AFTER, **options)

    def look(self):
        answer = self._call(py_spy=shutil.which("py-spy"))
        if folder := os.environ.get("SIGNS"):
            notes = self._rig.node.path("/run/cleanslate-gpu/looks").glob("*.json")
            record = {"answer": answer, "notes": [json.loads(note.read_text()) for note in notes]}
            with open(f"{folder}/looks.jsonl", "a") as looks:
                print(json.dumps(record), file=looks)
        return answer

    def misjudged(self):
        return stuck_or_not.show(self.known, stuck_or_not.watch(self.look, self.known))

    def show_the_cost(self, other_checkout):
        """Compare the time of a look with that of another checkout's, in turns."""
        seconds = {"/run/project/collections": [], f"{other_checkout}/collections": []}
        for source in [*seconds] * 3:
            began = time.monotonic()
            self._call(source=source, stacks=False, check=True)
            seconds[source].append(time.monotonic() - began)
        ours, theirs = map(statistics.median, seconds.values())
        more = (ours - theirs) / len(self.known)
        print(
            f"  -> a look at {len(self.known)} jobs took {ours:.2f} s, against {theirs:.2f} s: {more:+.3f} s for each"
        )


def _leave_the_card_alone(rig):
    known = {kind: truth for kind, truth in stuck_or_not.of_habits().items() if truth != "stepping"}
    del known["dead_mount"]
    known |= stuck_or_not.truths(stuck=["loader_deadlock", "trainer"], working=["cpu_evaluation", "slow_loader"])
    with Crowd(rig, known | FRAMEWORKS_AT_REST) as crowd:
        return crowd.misjudged()


def _take_small_steps(rig):
    stepping = [*stuck_or_not.STEPPING, "one_product_now_and_then", "short_requests_in_a_thread", "healthy_pipeline"]
    known = stuck_or_not.truths(stepping=stepping, stuck=["logging_thread", "dead_producer"])
    with Crowd(rig, known | FRAMEWORKS_IN_SMALL_STEPS) as crowd:
        wrong = crowd.misjudged()
        if other_checkout := os.environ.get("BENCH_AGAINST"):
            crowd.show_the_cost(other_checkout)
        return wrong


def _wait_for_ranks(rig):
    with Crowd(rig, stuck_or_not.truths(stuck=["collective", "gloo", "first_rank_exits"])) as crowd:
        return crowd.misjudged()


def _run_kernels_at_idle_power(rig):
    with Crowd(rig, stuck_or_not.truths(working=["integer_rank", "evaluating_rank"], twin=["polling_kernel"])) as crowd:
        return crowd.misjudged()


def _keep_the_card_busy(rig):
    working = ["tiny_rank", "cached_graph", "compiling", "one_long_kernel"]
    known = stuck_or_not.truths(working=working, stepping=["steps_in_a_thread"], stuck=["logging_thread"])
    with Crowd(rig, known) as crowd:
        return crowd.misjudged()


def _work_through_mps(rig):
    def start_mps(ct):
        control = Path(shutil.which("nvidia-cuda-mps-control"))
        ct.spawn(control, "-d", env={"PATH": f"{control.parent}:/usr/bin"})
        until(ct.path("/tmp/nvidia-mps/control").exists, "MPS", 10)

    with Crowd(rig, stuck_or_not.truths(stepping=["steps_in_a_thread"], stuck=["logging_thread"]), start_mps) as crowd:
        assert rig.node.pids_of("nvidia-cuda-mps-server")
        wrong = crowd.misjudged()
    with Crowd(
        rig, stuck_or_not.truths(working=["one_long_kernel"], stepping=["cupy_from_timers"]), start_mps
    ) as crowd:
        return wrong + crowd.misjudged()


GROUPS = [
    _leave_the_card_alone,
    _take_small_steps,
    _wait_for_ranks,
    _run_kernels_at_idle_power,
    _keep_the_card_busy,
    _work_through_mps,
]


def _misjudged_in_groups(rig):
    """PROGRAMS, in the environment, chooses among them by words of their names."""
    wrong = []
    words = os.environ.get("PROGRAMS", "_").split()
    for group in (group for group in GROUPS if any(word in group.__name__ for word in words)):
        print(f" Programs that{group.__name__.replace('_', ' ')}", flush=True)
        try:
            wrong += group(rig)
        except Exception:  # the other groups are still worth their results
            traceback.print_exc()
            wrong.append(group.__name__)
    return wrong


def stuck_and_healthy_programs(rig):
    """Unless groups are chosen, two more programs get no look for five minutes. One takes a step meanwhile."""
    if "PROGRAMS" in os.environ:
        assert _misjudged_in_groups(rig) == []
        return
    known = stuck_or_not.truths(stepping=["one_step_after_two_minutes"], stuck=["empty_queue"])
    with Crowd(rig, known) as crowd:
        before = stuck_or_not.watch(crowd.look, known, looks=1)
        end = time.monotonic() + _INTERVAL_SECONDS
        wrong = _misjudged_in_groups(rig)
        time.sleep(max(0, end - time.monotonic()))
        after = stuck_or_not.watch(crowd.look, known, looks=1)
    print(" Programs that had no look meanwhile")
    wrong += stuck_or_not.show(known, {kind: before[kind] + after[kind] for kind in known})
    assert wrong == []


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
        assert row["reason"] == "launch_failed"
        assert row["launch"]["exit_status"] == 1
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
    stuck_and_healthy_programs,
    a_healthy_lightning_run_saves,
    hangs_get_the_short_grace,
    a_relaunch_replaces_a_hung_run_and_reports_a_death,
    the_watchdog_brings_a_hang_in_nccl_back,
]
