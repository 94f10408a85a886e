"""./dev bench [PART ...]: whole commands, timed side by side. docs/benchmarks.md has the method and the figures."""

import functools
import json
import os
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from . import bench_together, extras, stuck_or_not
from .caches import plant_inductor
from .containers import until
from .core import Lab
from .toolbox import PROJECT, Unavailable

ROUNDS = int(os.environ.get("BENCH_ROUNDS", "5"))
CLI_SECONDS = 1.1
STALL_SECONDS = 31  # just over the grace
CHECKOUTS = {"cleanslate.gpu": PROJECT}
if "BENCH_AGAINST" in os.environ:
    CHECKOUTS["the other checkout"] = Path(os.environ["BENCH_AGAINST"]).resolve()
RESET = "reset_training_node.yml"
NODES_PY_SPY = "/run/project/.dev/venv/bin/py-spy"
# The lab has no nvidia-smi. This reads the same library in about the same time.
SMI = """python3 -Sc 'import ctypes; ctypes.CDLL("libnvidia-ml.so.1").nvmlInit_v2()'"""
PIPELINED = {"hosts": "all", "gather_facts": False, "vars": {"ansible_pipelining": True}}
TRAINS = "steps_in_a_thread"  # the habit of a healthy run: it sends its card work, and takes little CPU time
SCAN = """
import resource, time
from ansible_collections.cleanslate.gpu.plugins.module_utils._nvidia.scan import Scanner
began = time.monotonic()
Scanner().scan_all()
print(time.monotonic() - began)
"""
MEASURED = """
import resource, subprocess, sys, time
began = time.monotonic()
output = subprocess.run(sys.argv[2:], input=sys.argv[1].encode(), stdout=subprocess.PIPE, check=True).stdout
print(time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
FILL = """
import base64, os
for shard in range(1000):
    name = base64.b32encode((shard << 6).to_bytes(2, "big")).decode().lower()[:2]
    os.makedirs(f"/tmp/torchinductor_root/{name}")
    for file in range(1000):
        tail = base64.b32encode(file.to_bytes(5, "big")).decode().lower()
        os.close(os.open(f"/tmp/torchinductor_root/{name}/c{name}{'q' * 41}{tail}.py", os.O_CREAT))
"""


@functools.cache
def controller():
    """An ansible-playbook under another Python than the nodes', as most people have it."""
    nodes = int(subprocess.check_output(["/usr/bin/python3", "-c", "import sys; print(sys.version_info.minor)"]))
    python = extras.find_python(*(minor for minor in (13, 12, 11) if minor != nodes))
    if python is None:
        raise Unavailable(f"the benchmark needs a Python from 3.11 to 3.13 beside the nodes' 3.{nodes}")
    pins = ["-c", PROJECT / "requirements-dev.txt", "-r", PROJECT / "requirements.txt"]
    return extras.environment("bench", python, "ansible-core", *pins) / "ansible-playbook"


class Timing(NamedTuple):
    """What one command has cost."""

    seconds: float
    cpu_seconds: float  # of the controller and of all nodes, with what runs in their containers
    status: int
    output: str


def cpu_so_far(lab):
    """Return the CPU seconds of our children that have ended, and of the lab's nodes."""
    nodes = int((lab.cgroup / "cpu.stat").read_text().split()[1]) / 1e6
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) + nodes


def timed(lab, command, env=None):
    """Run the command with an ssh connection of its own, as one that is typed after a pause has."""
    command = [controller(), *command[1:]] if command[0] == "ansible-playbook" else command
    sockets = tempfile.mkdtemp(dir=lab.directory)
    cpu_before = cpu_so_far(lab)
    began = time.monotonic()
    done = subprocess.run(command, **lab.process_options({"ANSIBLE_SSH_CONTROL_PATH_DIR": sockets, **(env or {})}))
    return Timing(time.monotonic() - began, cpu_so_far(lab) - cpu_before, done.returncode, done.stdout)


def contest(title, contenders, arrange, baseline):
    """Let the contenders take turns, and print their times. `arrange()` sets the scene and returns its judge."""
    if only := os.environ.get("BENCH_ONLY"):
        contenders = {name: run for name, run in contenders.items() if name in (baseline, *only.split(","))}
    timings = {name: [] for name in contenders}
    verdicts = {name: set() for name in contenders}
    for _ in range(ROUNDS):
        for name, run in contenders.items():
            judge = arrange()
            timing = run()
            timings[name].append(timing)
            verdicts[name] |= set(judge()) | ({f"exit {timing.status}"} if timing.status else set())
    print(f"\n{title} (median of {ROUNDS}, fastest to slowest, and median CPU time)")
    limit = statistics.median(timing.seconds for timing in timings[baseline])
    for name, own in timings.items():
        seconds = [timing.seconds for timing in own]
        median = statistics.median(seconds)
        cpu = statistics.median(timing.cpu_seconds for timing in own)
        figures = f"{median:6.2f} s  {min(seconds):5.2f}-{max(seconds):5.2f}  CPU {cpu:5.2f} s"
        relative = f"{limit / median:.2f}x faster" if median < limit else f"{median / limit:.2f}x the time"
        result = "WRONG: " + ", ".join(sorted(verdicts[name])) if verdicts[name] else "right"
        print(f"  {name:<28}{figures}  {relative:<16}{result}", flush=True)


def pings(lab, count):
    return lab.write("pings.yml", json.dumps([{**PIPELINED, "tasks": [{"ping": None}] * count}]))


class Scene:
    def __init__(self, lab, kind):
        self.lab = lab
        self.kind = kind
        self.node = lab.node()
        self.ct = self.node.container(200)
        self.node.proxmox_fault(cli_seconds=CLI_SECONDS)
        self.token = self.node.cluster.api.token()
        # community.proxmox fails on a row without a name.
        self.node.cluster.api.resources_hook = lambda rows: [{**row, "name": self.ct.name} for row in rows]

    def arrange(self):
        self.ct.stop()
        self.ct.start()
        hangs = {"does": "deadlock", "on_term": "flag"} if self.kind == "job" else {}
        self.holder = self.ct.plant(self.kind, mib=12_800, **hangs)
        self.ct.sh("echo weights >/dev/shm/model")
        cache = plant_inductor(self.ct, "/tmp/torchinductor_root")
        jupyter = self.ct.plant("bystander")
        return lambda: [
            problem
            for problem, present in (
                ("memory still held", any(self.node.used())),
                ("/dev/shm lost", not self.ct.path("/dev/shm/model").exists()),
                ("bystander ended", self.kind != "stuck" and not jupyter.alive),
                ("cache left", cache.present()),
            )
            if present
        ]

    def ssh(self, script):
        return timed(self.lab, ["ssh", "-F", self.lab.directory / "ssh/config", "pve1", script])

    def kill_recipe(self):
        status = self.node.path(f"/proc/{self.holder.pid}/status").read_text()
        inner = f"kill -9 {status.split('NSpid:')[1].split()[1]}; sleep 8; {SMI}"
        return self.ssh(f"pct exec 200 -- bash -c {shlex.quote(inner)}")

    def restart_recipe(self):
        return self.ssh(f"pct stop 200 && sleep 5 && pct start 200 && sleep 10 && pct exec 200 -- {SMI}")

    def community(self):
        login = {name: value for name, value in self.token.items() if name != "ca_path"}
        power = [
            {
                "community.proxmox.proxmox": {
                    "vmid": 200,
                    "state": state,
                    "force": state == "stopped",
                    "validate_certs": True,
                    **login,
                },
                "delegate_to": "localhost",
            }
            for state in ("stopped", "started")
        ]
        tasks = [*power, {"command": f"pct exec 200 -- {SMI}"}]
        playbook = self.lab.write("community.yml", json.dumps([{**PIPELINED, "tasks": tasks}]))
        env = {"ANSIBLE_COLLECTIONS_PATH": str(extras.other_collections()), "REQUESTS_CA_BUNDLE": self.token["ca_path"]}
        return timed(self.lab, self.lab.command(playbook), env)

    def reset(self, playbook=RESET, **variables):
        time.sleep(STALL_SECONDS if self.kind == "job" else 0)
        return timed(self.lab, self.lab.command(playbook, vmid=200, **variables))

    def ping(self):
        timing = timed(self.lab, self.lab.command(pings(self.lab, 1)))
        self.node.call("pct_gpu_reset", vmid=200, then={"torchinductor_cache_purge": {}})  # for the scene's judge
        return timing

    def checkouts(self):
        return {name: functools.partial(self.reset, top / RESET) for name, top in CHECKOUTS.items()}

    def contenders(self):
        login = {f"gpu_reset_{name}": value for name, value in self.token.items()}
        return {
            **self.checkouts(),
            "cleanslate.gpu with a token": lambda: self.reset(**login),
            "with py-spy on the node": lambda: self.reset(gpu_reset_py_spy=NODES_PY_SPY),
            "kill recipe": self.kill_recipe,
            "restart recipe": self.restart_recipe,
            "community.proxmox": self.community,
        }


def reset_contest(kind, title, baseline):
    def part(lab):
        scene = Scene(lab, kind)
        contest(title, scene.contenders(), scene.arrange, baseline)

    return part


def against_pings(count, playbook, title):
    def part(lab):
        names = [f"pve{number}" for number in range(1, count + 1)]
        for name in names:
            node = lab.node(name, cluster=name)
            node.container(200)
            node.proxmox_fault(cli_seconds=CLI_SECONDS)
        options = {"inventory": ",".join(names) + ",", "vmid": 200}
        plays = {"three pings": pings(lab, 3)}
        plays |= {name: top / playbook for name, top in CHECKOUTS.items()}
        commands = {name: lab.command(play, "-f", "32", **options) for name, play in plays.items()}
        contest(
            title,
            {name: lambda c=command: timed(lab, c) for name, command in commands.items()},
            lambda: list,
            "three pings",
        )

    return part


def inventory(lab):
    """No node answers, so all the time is the controller's, and every container is a failed row."""
    print("\nPlanning and reporting: CPU seconds of reset_fleet.yml for containers on 32 nodes that are down")
    idle = [{"hosts": "all", "gather_facts": False, "tasks": [{"assert": {"that": True, "quiet": True}}]}]
    plays = {name: top / "reset_fleet.yml" for name, top in CHECKOUTS.items()}
    for name, playbook in {**plays, "one task that does nothing": lab.write("idle.yml", json.dumps(idle))}.items():
        costs = {}
        for count in map(int, os.environ.get("BENCH_HOSTS", "500 4000").split()):
            hosts = {f"ct{at}": {"proxmox_vmid": 100 + at, "proxmox_node": f"pve{at % 32}"} for at in range(count)}
            report = lab.write("report.json", "{}")
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            timed(lab, lab.command(playbook, inventory=hosts, gpu_reset_report=str(report)))
            costs[count] = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            assert name not in plays or json.loads(report.read_text())["counts"]["unreachable"] == count
        figures = "  ".join(f"{count:,} hosts {seconds:6.1f} s" for count, seconds in costs.items())
        print(f"  {name:<28}{figures}  {max(costs.values()) / min(costs.values()):.1f}x", flush=True)


def measured(node, module, **arguments):
    """Seconds and peak MB of a module and its children."""
    command = ["python3", "-B", "-m", f"ansible_collections.cleanslate.gpu.plugins.modules.{module}"]
    request = json.dumps({"ANSIBLE_MODULE_ARGS": arguments})
    output = node.run("PYTHONPATH=/run/project/collections:/run/site", "python3", "-c", MEASURED, request, *command)
    return [float(word) for word in output.split()]


def scan(lab):
    print("\nThe holder scan alone, and the peak memory of gpu_holder_info")
    most_files = min(100_000, resource.getrlimit(resource.RLIMIT_NOFILE)[1] - 100)
    cases = {
        "2,000 threads in 20 processes": (20, {"threads": 100}),
        "20,000 threads in 200 processes": (200, {"threads": 100}),
        "2,000 processes": (1, {"workers": 1999}),
        "20,000 processes": (1, {"workers": 19_999}),
        f"{most_files:,} open files in each of {-(-100_000 // most_files)}": (
            -(-100_000 // most_files),
            {"files": most_files},
        ),
    }
    node = lab.node()
    ct = node.container(200)
    for title, (count, options) in cases.items():
        crowd = ct.holder("crowd", **options)
        ct.spawn("sh", "-c", f"for n in $(seq {count}); do {crowd.command} & done")
        expected = count * (1 + options.get("workers", 0))
        until(lambda crowd=crowd, expected=expected: len(crowd.pids) == expected, title, 900)
        runs = [float(node.run("PYTHONPATH=/run/project/collections", "python3", "-Bc", SCAN)) for _ in range(ROUNDS)]
        print(
            f"  {title:<36}{statistics.median(runs):6.2f} s  {measured(node, 'gpu_holder_info', vmid=200)[1]:4.0f} MB",
            flush=True,
        )
        ct.stop()
        ct.start()


def sampling(lab):
    print("\ngpu_holder_info for a node of eight containers with a card each")
    node = lab.node()
    containers = [node.container(200 + gpu, gpus=[gpu]) for gpu in range(8)]

    def show(title, **options):
        runs = [measured(node, "gpu_holder_info", vmid="all", **options)[0] for _ in range(ROUNDS)]
        print(f"  {title:<36}{statistics.median(runs):6.2f} s", flush=True)

    show("no job")
    for ct in containers:
        ct.plant("job", does="deadlock")
    show("a job in each, without stacks", stacks=False)
    show("a job in each, with stacks", py_spy=NODES_PY_SPY)


def yardstick(lab):
    """Time a zombie's reset beside the least that Ansible can do on a node."""
    scene = Scene(lab, "zombie")
    contenders = {"one ping": scene.ping, **scene.checkouts()}
    contest("A zombie, against Ansible's own cost", contenders, scene.arrange, "one ping")


def module_runs(lab, command):
    """Return how many module runs the playbook takes, by Ansible's own account."""
    return timed(lab, [*command, "-vvv"]).output.count("Using module file")


def judge_of_health(jobs):
    return lambda: [] if all(job.alive and len(job.pids) == 1 for job in jobs) else ["a run was ended"]


def watchdog(lab):
    """Time a pass over a healthy run. Each checkout has a node of its own, where it has launched the run itself."""
    jobs = []
    commands = {}
    for number, (name, top) in enumerate(CHECKOUTS.items(), 1):
        node = lab.node(f"pve{number}", cluster=f"pve{number}")
        node.proxmox_fault(cli_seconds=CLI_SECONDS)
        jobs.append(node.container(200).holder("job", does=TRAINS))
        options = {"inventory": f"{node.name},", "vmid": 200}
        timed(lab, lab.command(top / "relaunch.yml", gpu_launch_command=jobs[-1].command, **options))
        commands[name] = lab.command(top / "watchdog.yml", **options)
    first_passes = {name: module_runs(lab, command) for name, command in commands.items()}
    timed_commands = {"one ping": lab.command(pings(lab, 1)), **commands}
    contenders = {name: functools.partial(timed, lab, command) for name, command in timed_commands.items()}
    contest("A pass over a healthy run", contenders, lambda: judge_of_health(jobs), "one ping")
    for name, command in commands.items():
        print(f"  Module runs of {name}: {module_runs(lab, command)}; in a run's first pass: {first_passes[name]}")


def many_runs(lab):
    """Time a pass over 10 healthy runs and over 100, as a whole playbook and as the node's module alone."""
    jobs = []
    nodes = {}
    layouts = {"10 runs": (1, 10), "100 runs in one container": (1, 100), "100 runs in ten containers": (10, 10)}
    for number, (name, (containers, runs_in_each)) in enumerate(layouts.items(), 1):
        nodes[name] = node = lab.node(f"pve{number}", cluster=f"pve{number}")
        for ct in [node.container(200 + position) for position in range(containers)]:
            for position in range(runs_in_each):
                jobs.append(ct.holder("job", does=TRAINS))
                run = {"name": f"run{position}", "command": jobs[-1].command, "gpus": len(jobs) % 8, "wait": 0}
                node.call("pct_gpu_launch", vmid=ct.vmid, **run)
                jobs[-1].wait()
    commands = {name: lab.command("watchdog.yml", inventory=f"{node.name},") for name, node in nodes.items()}
    for command in commands.values():
        timed(lab, command)  # the first pass, which knows nothing of their work
    contenders = {name: functools.partial(timed, lab, command) for name, command in commands.items()}
    contest("A pass over many healthy runs", contenders, lambda: judge_of_health(jobs), "10 runs")
    for name, node in nodes.items():
        looks = [measured(node, "gpu_run_info", vmid="all", _role={"watches": True})[0] for _ in range(ROUNDS)]
        count = module_runs(lab, commands[name])
        print(f"  {name:<28}{statistics.median(looks):6.2f} s in the module alone; module runs: {count}", flush=True)


def purge(lab):
    node = lab.node()
    ct = node.container(200)
    node.sh("mount -o remount,nr_inodes=0 /var/lib")
    removals = []
    purges = []
    for _ in range(min(ROUNDS, 3)):
        ct.run("python3", "-c", FILL)
        began = time.monotonic()
        ct.run("rm", "-rf", "/tmp/torchinductor_root")
        removals.append(time.monotonic() - began)
        ct.run("python3", "-c", FILL)
        purges.append(measured(node, "torchinductor_cache_purge", vmid=200))
        assert ct.sh("ls -A /tmp/torchinductor_root") == ""
    removal = statistics.median(removals)
    seconds, megabytes = sorted(purges)[len(purges) // 2]
    print(f"\n1,000,000 cache files on tmpfs (median of {len(purges)})\n  rm -rf {removal:.2f} s")
    print(f"  purge  {seconds:.2f} s, {seconds / removal:.2f}x the time, {megabytes:.0f} MB in its largest process")


def hangs(lab):
    print("\nStuck and healthy programs, at each of four looks")
    node = lab.node(gpus=2)
    known = stuck_or_not.of_habits()
    stuck_or_not.plant(node, known)
    options = {"vmid": "all", "hung_after": stuck_or_not.HUNG_AFTER, "py_spy": NODES_PY_SPY}
    stuck_or_not.show(known, stuck_or_not.watch(lambda: node.call("gpu_holder_info", **options), known))


PARTS = {
    "zombie": reset_contest("zombie", "A zombie", "kill recipe"),
    "yardstick": yardstick,
    "hung": reset_contest("job", "A hung job whose SIGTERM handler only sets a flag", "kill recipe"),
    "stuck": reset_contest("stuck", "A holder that survives SIGKILL", "restart recipe"),
    "clean": against_pings(1, RESET, "A clean container"),
    "fleet": against_pings(32, "reset_fleet.yml", "32 nodes, each with a clean container"),
    "watchdog": watchdog,
    "runs": many_runs,
    "together": lambda _: bench_together.retry_of_several_parts(timed, ROUNDS),
    "inventory": inventory,
    "scan": scan,
    "sampling": sampling,
    "hangs": hangs,
    "purge": purge,
}


def main():
    unknown = [name for name in sys.argv[1:] if name not in PARTS]
    if unknown:
        return f"There is no part {unknown[0]}; the parts are {', '.join(PARTS)}."
    for name in sys.argv[1:] or PARTS:
        with Lab() as lab:
            PARTS[name](lab)
    return 0
