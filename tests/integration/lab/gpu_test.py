"""./dev gpu-test: the real playbooks against real PyTorch in a real LXC container, on this machine's first card.

The NVML library is the real one; Proxmox is still the stand-in. nvidia-smi and a second NVML reader are the oracle.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import pynvml

from . import gpu_hangs, gpu_together
from .containers import until
from .core import Lab
from .real_torch import JOBS, TORCHRUN, Torch
from .toolbox import Unavailable

RESET = "reset_training_node.yml"


def smi(field):
    query = ["nvidia-smi", "-i", "0", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return subprocess.run(query, capture_output=True, text=True, check=True).stdout.strip()


class Rig:
    def __init__(self, lab, torch):
        self.lab = lab
        self.torch = torch
        self.node = lab.node(gpus="real")
        self.card = pynvml.nvmlDeviceGetHandleByIndex(0)
        self.idle = int(smi("memory.used"))
        libraries = os.environ.get("LD_LIBRARY_PATH", "").replace(":", "\n")
        self.node.write("/etc/ld.so.conf.d/driver.conf", libraries + "\n")
        self.node.run("ldconfig", "-X", check=False)
        names = [f"nvidia{pynvml.nvmlDeviceGetMinorNumber(self.card)}", "nvidiactl", "nvidia-uvm"]
        self.devices = [f"dev{number}: /dev/{name}" for number, name in enumerate(names)]
        self.ct = torch.container(self.node, privileged=True, lines=self.devices)
        self.monitor = self.start_monitor()

    def start_monitor(self):
        self.ct.spawn(shutil.which("nvidia-smi"), "-l", "1")
        return until(lambda: self.node.pids_of("nvidia-smi -l 1"))[0]

    def play(self, playbook=RESET, *arguments, show=True, **variables):
        """Ansible runs on the node itself, so that this test needs no sshd."""
        report = self.lab.write("report.json", "{}")
        variables = {
            "vmid": 200,
            "gpu_reset_report": str(report),
            "ansible_python_interpreter": sys.executable,
            **variables,
        }
        command = self.lab.command(playbook, "-c", "local", *arguments, **variables)[1:]
        environment = [f"{name}={os.environ.get(name, '')}" for name in ("PYTHONPATH", "PATH")]
        environment += [f"HOME={self.lab.directory}", "LC_ALL=C.UTF-8"]
        began = time.monotonic()
        output = self.node.run(*environment, sys.executable, "-m", "ansible", "playbook", *command, check=False)
        self.seconds = time.monotonic() - began
        if show:
            print(output.partition("Report] ")[2].partition("\n\n")[2].partition("\nReport:")[0] or output)
        return json.loads(report.read_text())["containers"][0]

    def reset(self, action="signalled", floor=0, **variables):
        """Also measures the time from the memory's return to the product's note of it."""
        returned = []

        def watch():  # up to the tolerance: torchrun keeps 4 MiB for a second after its ranks
            deadline = time.monotonic() + 200
            while pynvml.nvmlDeviceGetMemoryInfo(self.card, pynvml.nvmlMemory_v2).used > (self.idle + 4) << 20:
                if time.monotonic() > deadline:
                    return
                time.sleep(0.001)
            returned.append(time.time())

        threading.Thread(target=watch, daemon=True).start()
        row = self.play(**variables)
        assert row["ready"] is True, row["message"]
        assert row["action"] == action, row["message"]
        assert int(smi("memory.used")) <= self.idle + floor
        noticed = [row["started"] + event["at"] for event in row["timeline"] if event["step"] == "released"]
        if noticed and returned:
            print(
                f"  -> noticed {(noticed[0] - returned[0]) * 1000:.0f} ms after a second reader saw the memory return"
            )
        return row


def leftovers_and_a_live_job(rig):
    for kind in ("zombie", "orphans", "live"):
        rig.torch.start(rig.ct, JOBS, kind)
    used = smi("memory.used")
    planned = rig.play(RESET, "--check", show=False)
    assert planned["changed"]
    assert smi("memory.used") == used
    row = rig.reset()
    assert sorted(holder["kind"] for holder in row["holders"]) == ["job", "orphan", "orphan", "zombie"]
    assert not rig.play(show=False)["changed"]


def a_fork_that_only_maps_the_card(rig):
    rig.torch.start(rig.ct, JOBS, "mapped")
    until(lambda: len(rig.node.pids_of(JOBS)) == 1, "its parent's exit")
    assert [holder["kind"] for holder in rig.reset()["holders"]] == ["orphan"]


def torchrun_writes_both_checkpoints(rig):
    rig.torch.start(rig.ct, *TORCHRUN, JOBS, "rank", "save", signs=["rank0", "rank1"])
    assert rig.play("prelaunch.yml", show=False)["reason"] == "busy"
    rig.reset()
    assert all(rig.ct.path(f"/root/checkpoint-{rank}.pt").stat().st_size for rank in (0, 1))
    print("  -> 2 of 2 checkpoints written")


def torchrun_with_max_restarts_stays_gone(rig):
    rig.torch.start(rig.ct, *TORCHRUN, "--max-restarts=3", JOBS, "rank", signs=["rank0", "rank1"])
    rig.reset()
    time.sleep(20)
    assert int(smi("memory.used")) == rig.idle
    assert not rig.node.pids_of(JOBS)
    print("  -> still gone 20 s later")


def spawned_workers_without_their_parent_are_leftovers(rig):
    rig.torch.start(rig.ct, JOBS, "spawner", signs=["spawner0", "spawner1"])
    assert rig.play("prelaunch.yml", show=False)["reason"] == "busy"
    rig.node.kill(rig.node.pids_of(f"{JOBS} spawner")[0])
    assert {holder["kind"] for holder in rig.reset(gpu_reset_live_jobs="fail")["holders"]} == {"orphan"}


def a_kept_job_explains_its_memory(rig):
    rig.torch.start(rig.ct, JOBS, "live")
    alone = int(smi("memory.used"))
    rig.torch.start(rig.ct, JOBS, "zombie")
    row = rig.play(gpu_reset_keep="live")
    assert row["reason"] == "kept"
    assert row["gpus"][0]["used_mib"] == alone
    assert int(smi("memory.used")) == alone
    print(f"  -> NVML charges it {row['gpus'][0]['kept_mib']} of {alone} MiB")
    rig.reset()


def memory_that_was_passed_as_a_descriptor(rig):
    rig.torch.start(rig.ct, JOBS, "exported")
    until(lambda: len(rig.node.pids_of(JOBS)) == 0, "the exporter's exit")
    assert int(smi("memory.used")) > 1000
    rig.reset()


def mps_clients_are_jobs_and_only_the_server_ends(rig):
    control = Path(shutil.which("nvidia-cuda-mps-control"))
    rig.ct.spawn(control, "-d", env={"PATH": f"{control.parent}:/usr/bin"})
    until(rig.ct.path("/tmp/nvidia-mps/control").exists, "MPS", 10)
    rig.torch.start(rig.ct, JOBS, "live")
    row = rig.reset(floor=1)  # the control daemon keeps the card open
    assert sorted(holder["kind"] for holder in row["holders"]) == ["job", "mps_server"]
    assert not rig.node.pids_of("nvidia-cuda-mps-server")
    (daemon,) = rig.node.pids_of("nvidia-cuda-mps-control")
    rig.node.kill(daemon, "TERM")


def pinned_memory_is_waited_for(rig):
    init = rig.ct.init
    rig.torch.start(rig.ct, JOBS, "pinned")
    rig.reset()
    assert rig.ct.init == init


def the_cuda_probe_passes(rig):
    row = rig.play("prelaunch.yml")
    assert row["ready"]
    assert ("cuda_probe", "passed") in [(check["name"], check["result"]) for check in row["checks"]]
    assert int(smi("memory.used")) == rig.idle


def the_purge_against_real_compiles(rig):
    def purge(mode):
        return rig.node.call("torchinductor_cache_purge", vmid=200, purge=mode)

    rig.torch.prove_purge(rig.ct, "cuda", purge, lambda line: print(f"  -> {line}"))


def the_monitor_has_survived_all_that(rig):
    assert rig.node.is_alive(rig.monitor)


def a_holder_that_survives_sigkill_gets_a_restart(rig):
    init = rig.ct.init
    rig.ct.sh("echo weights >/dev/shm/model")
    rig.torch.start(rig.ct, JOBS, "stuck")
    rig.reset("restarted")
    assert rig.ct.init not in (0, init)
    assert rig.ct.sh("cat /dev/shm/model") == "weights\n"


CASES = [
    leftovers_and_a_live_job,
    a_fork_that_only_maps_the_card,
    torchrun_writes_both_checkpoints,
    torchrun_with_max_restarts_stays_gone,
    spawned_workers_without_their_parent_are_leftovers,
    a_kept_job_explains_its_memory,
    memory_that_was_passed_as_a_descriptor,
    *gpu_hangs.CASES,
    gpu_together.two_containers_come_back_from_an_nccl_hang,
    pinned_memory_is_waited_for,
    the_cuda_probe_passes,
    the_purge_against_real_compiles,
    mps_clients_are_jobs_and_only_the_server_ends,
    the_monitor_has_survived_all_that,
    a_holder_that_survives_sigkill_gets_a_restart,
]


def main():
    if not shutil.which("nvidia-smi"):
        raise Unavailable("gpu-test needs an NVIDIA card and its driver")
    pynvml.nvmlInit()
    if int(smi("memory.used")) > 4:
        raise Unavailable(f"gpu-test needs an idle card, and GPU 0 has {smi('memory.used')} MiB in use")
    torch = Torch(os.environ.get("TORCH_PYTHON", "python3"))
    print(f"{smi('name')}, driver {smi('driver_version')}, Linux {os.uname().release}, PyTorch {torch.version}")
    cases = [case for case in CASES if not sys.argv[1:] or any(word in case.__name__ for word in sys.argv[1:])]
    failed = 0
    with Lab() as lab:
        rig = Rig(lab, torch)
        for case in cases:
            print(f"\n== {case.__name__.replace('_', ' ')}", flush=True)
            try:
                case(rig)
            except Exception:
                failed += 1
                traceback.print_exc()
                rig.ct.stop()
                rig.ct.start()
                rig.monitor = rig.start_monitor()
    print(f"\n{len(cases) - failed} passed, {failed} failed")
    return int(bool(failed))
