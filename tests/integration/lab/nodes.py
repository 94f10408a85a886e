"""A lab node, and the oracle: what the kernel says of its ledger, with neither NVML nor the product involved."""

import contextlib
import fcntl
import json
import os
import struct
import subprocess
import time
from pathlib import Path
from signal import SIGABRT

import ansible

from . import toolbox
from .containers import Container, Host


class Node(Host):
    def __init__(self, lab, cluster, name, gpus, binds, managers):
        """`gpus` is a number of stand-in cards, or "real". `binds` are directories for the node to see, at `bound`.

        With `managers`, its containers have supervisord, pm2, Docker, Podman and cron.
        """
        toolbox.prepare(managers)
        self._layers = ["proxmox", *["nvml"] * (gpus != "real"), "packages", *["managers"] * managers]
        self._layers += ["shortcuts"] * bool(lab.shortcuts)
        self._binds = binds
        self.bound = [f"/run/bound{directory}" for directory in binds]
        self.lab = lab
        self.cluster = cluster
        self.name = name
        self.gpu_count = gpus
        self.node = self
        self.short_name = name.partition(".")[0]
        self.gpus = [] if gpus == "real" else list(range(gpus))
        self._pve = lab.directory / "nodes" / name / "pve"
        self._write_pve()
        self._boot()
        cluster.join(self)

    def _write_pve(self):
        pve = self._pve
        shared = f"/run/lab/clusters/{self.cluster.name}"
        (pve / "nodes").mkdir(parents=True)
        (pve / "local").mkdir()
        (self.cluster.directory / "nodes" / self.short_name / "lxc").mkdir(parents=True)
        (pve / "lxc").symlink_to(f"nodes/{self.short_name}/lxc")
        (pve / ".vmlist").symlink_to(f"{shared}/vmlist")
        (pve / "ha").symlink_to(f"{shared}/ha")
        (pve / "storage.cfg").write_text("dir: local\n\tpath /var/lib/vz\n\tcontent snippets,rootdir\n")

    def write_members(self, names):
        nodelist = {name: {"id": at, "online": 1, "ip": f"192.0.2.{at}"} for at, name in enumerate(names, 1)}
        cluster = {"name": self.cluster.name, "nodes": len(names), "quorate": 1}
        members = {"nodename": self.short_name, "version": 1, "cluster": cluster, "nodelist": nodelist}
        (self._pve / ".members").write_text(json.dumps(members))

    def power_off(self):
        (self.lab.cgroup / self.name / "cgroup.kill").write_text("1")
        self.process.wait()

    def _boot(self):
        cgroup = self.lab.cgroup / self.name
        cgroup.mkdir()
        variables = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "LAB": self.lab.directory,
            "NODE": self.name,
            "CLUSTER": self.cluster.name,
            "LAYERS": ":".join(f"/run/project/.dev/lab/{layer}" for layer in self._layers),
            "PROJECT": toolbox.PROJECT,
            "SITE": Path(ansible.__file__).parents[1],
            "BINDS": "\n".join(map(str, self._binds)),
            "COMPILED": f"{self.lab.shortcuts}/compiled" if self.lab.shortcuts else "",
            "GPUS": str(self.gpu_count),
        }
        # The cgroup is joined before the unshare, which makes it the node's root.
        script = (
            'echo 0 >"$1/cgroup.procs" && exec unshare --pid --mount --cgroup --net --uts --ipc '
            '--fork --kill-child --mount-proc sh "$2"'
        )
        self.process = subprocess.Popen(
            ["sh", "-c", script, "-", cgroup, toolbox.HERE / "node/init.sh"],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        with self.process.stdout as output:
            said = output.readline()
            if said != b"up\n":
                raise toolbox.Unavailable(f"a lab node did not boot: {(said + output.read()).decode()}")
        self.pid = min(map(int, (cgroup / "init.scope/cgroup.procs").read_text().split()), key=self._depth_first)
        (self._pve.parent / "pid").write_text(f"{self.pid}\n")
        self.root = Path(f"/proc/{self.pid}/root")

    @staticmethod
    def _depth_first(pid):
        with contextlib.suppress(OSError):
            return "\t1\nNSpgid" not in Path(f"/proc/{pid}/status").read_text()
        return True

    def prefix(self):
        return [str(self.lab.enter), self.name]

    def container(self, vmid=200, **options):
        return Container(self, vmid, **options)

    def virtual_machine(self, vmid):
        self.cluster.register(vmid, self, "qemu")

    def start_module(self, module, check=False, environ=None, source="/run/project/collections", **arguments):
        """A module without Ansible around it, for tests that need many runs."""
        if "ca_path" in arguments:
            arguments["ca_path"] = arguments["ca_path"].replace(str(self.lab.directory), "/run/lab")
        variables = {"PYTHONPATH": f"{source}:/run/site", "PYTHONDONTWRITEBYTECODE": "1", **(environ or {})}
        command = [
            "/usr/bin/python3",
            "-Xfaulthandler",
            "-m",
            f"ansible_collections.cleanslate.gpu.plugins.modules.{module}",
        ]
        process = subprocess.Popen(
            [*self.prefix(), *(f"{name}={value}" for name, value in variables.items()), *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        with process.stdin as stdin:
            stdin.write(json.dumps({"ANSIBLE_MODULE_ARGS": {**arguments, "_ansible_check_mode": check}}).encode())
        process.stdin = None
        return process

    def call(self, module, **arguments):
        return answer_of(self.start_module(module, **arguments))

    def nvml_fault(self, name, value=1, gpu=None):
        self.path(f"/dev/.gpu/fault/{name}{'' if gpu is None else f'.{gpu}'}").write_text(str(value))

    def proxmox_fault(self, **faults):
        self.path("/run/faults.draft").write_text(json.dumps(faults))
        self.path("/run/faults.draft").rename(self.path("/run/faults.json"))

    def lose_quorum(self):
        self.cluster.quorate = False
        (self._pve / "local").chmod(0o555)

    def tasks(self, vmid=None):
        """Kind and user of each task that something other than the lab's set-up started, oldest first."""
        upids = sorted(
            (path.name.split(":") for path in self.path("/var/log/pve/tasks").glob("*/*")), key=lambda u: u[4:1:-1]
        )
        return [(upid[5], upid[7]) for upid in upids if upid[7] != "lab@pam" and vmid in (None, int(upid[6]))]

    def used(self):
        """MiB on each card, by index."""
        return [self._locked_bytes(index ^ 1) for index in self.gpus]

    def _locked_bytes(self, minor):
        with open(self.path(f"/dev/.gpu/{minor}")) as ledger:
            probes = (struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, slot << 21, 1, 0) for slot in range(64))
            locks = [struct.unpack("hhqqi4x", fcntl.fcntl(ledger, fcntl.F_OFD_GETLK, probe)) for probe in probes]
        return sum(length for kind, _, _, length, _ in locks if kind != fcntl.F_UNLCK)

    def charge(self, gpu, pid, slot=0):
        """Have NVML name `pid` for a slot's memory."""
        with open(self.path(f"/dev/.gpu/{gpu ^ 1}"), "r+b") as ledger:
            os.pwrite(ledger.fileno(), struct.pack("4Q", pid, pid, 0, 1), slot * 32)

    def leak(self, gpu, mib):
        """Memory that the driver has lost, held from outside the node until the returned file is closed."""
        ledger = open(self.path(f"/dev/.gpu/{gpu ^ 1}"), "r+b")  # noqa: SIM115
        fcntl.fcntl(ledger, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 63 << 21, mib, 0))
        self.charge(gpu, 999_999, slot=63)
        return ledger

    def is_alive(self, pid):
        try:
            threads = list(self.path(f"/proc/{pid}/task").iterdir())
            return any((thread / "stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z" for thread in threads)
        except (FileNotFoundError, ProcessLookupError):
            return False

    def parent_of(self, pid):
        return int(self.path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])

    def kill(self, pid, signal="KILL"):
        self.run("sh", "-c", f"kill -{signal} {pid}", check=False)

    def pids_of(self, text):
        """Processes with `text` in their command line."""
        found = []
        for entry in self.path("/proc").iterdir():
            with contextlib.suppress(OSError):
                if entry.name.isdigit() and text.encode() in (entry / "cmdline").read_bytes().replace(b"\0", b" "):
                    found.append(int(entry.name))
        return sorted(found)


def answer_of(process, seconds=300):
    began = time.monotonic()
    try:
        output = process.communicate(timeout=seconds)[0].decode()
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, SIGABRT)  # Python then prints where it is
        print(process.communicate(timeout=10)[0].decode())
        raise
    try:
        return Answer(json.loads(output))
    except ValueError:
        raise AssertionError(f"no JSON after {time.monotonic() - began:.1f} s: {output}") from None


class Answer(dict):
    def __missing__(self, key):
        if key == "failed":
            return False
        raise KeyError(f"{key} is not in {self!r}")

    @property
    def warnings(self):
        return "\n".join(warning for row in self["containers"] for warning in row["warnings"])

    @property
    def steps(self):
        return [event["step"] for event in self["timeline"]]

    def __repr__(self):
        lines = [f"{self.get('reason')}, {self.get('action')}: {self.get('msg')}"]
        lines += [f"{event['at']} {event['detail']}" for event in self.get("timeline", ())]
        lines += [f"{job['state']} {job['why']}" for job in self.get("jobs", ()) if job.get("state")]
        return " | ".join([*lines, *map(str, self.get("caches") or ())])
