"""A lab: its nodes and clusters, the ssh way into them, and playbook runs against them. It dies with its owner."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from . import toolbox
from .api import Api
from .nodes import Node

_JANITOR = """
cat >/dev/null
echo 1 >"$1/cgroup.kill"
for try in $(seq 200); do find "$1" -depth -type d -delete 2>/dev/null && break; sleep 0.05; done
rm -rf "$2"
"""
_ENTER = """#!/bin/sh
node=$1; shift
read -r pid <"{lab}/nodes/$node/pid" || exit 255
echo 0 >"{cgroup}/$node/init.scope/cgroup.procs" || exit 255
exec nsenter -t "$pid" -m -p -C -n -u -i env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root "$@"
"""
_SSH_CONFIG = """
Include {lab}/ssh/host-*
Host *
  ProxyCommand {lab}/enter %n /usr/sbin/sshd -i -f /run/lab/ssh/sshd_config
  User root
  IdentityFile {lab}/ssh/key
  IdentitiesOnly yes
  KexAlgorithms curve25519-sha256
  StrictHostKeyChecking no
  UserKnownHostsFile /dev/null
  LogLevel ERROR
"""
SSHD_CONFIG = """
HostKey {directory}/key
AuthorizedKeysFile {directory}/key.pub
StrictModes no
UsePAM no
Subsystem sftp internal-sftp
"""


@dataclass
class Play:
    status: int
    output: str
    report: dict
    seconds: float

    @property
    def rows(self):
        return self.report["containers"]

    @property
    def row(self):
        (only,) = self.rows
        return only

    def __repr__(self):
        return f"exit {self.status}\n{self.output}"


class Lab:
    def __init__(self, shortcuts=None):
        """With a folder for `shortcuts`, modules are packed and compiled only once, and nodes have their own py-spy."""
        toolbox.prepare()
        self.shortcuts = shortcuts
        self.directory = Path(tempfile.mkdtemp(prefix="gpu-lab-"))
        self.directory.chmod(0o755)
        self.cgroup = toolbox.cgroup_root() / self.directory.name
        self.cgroup.mkdir()
        # It acts when its input closes, which the kernel sees to however the owner ends.
        self._janitor = subprocess.Popen(
            ["sh", "-c", _JANITOR, "-", self.cgroup, self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.clusters = {}
        self.enter = self.directory / "enter"
        self.enter.write_text(_ENTER.format(lab=self.directory, cgroup=self.cgroup))
        self.enter.chmod(0o755)
        self._set_up_ssh()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for cluster in self.clusters.values():
            if "api" in vars(cluster):
                cluster.api.close()
        self._janitor.communicate()
        for cluster in self.clusters.values():
            for node in cluster.nodes:
                node.process.wait()

    def node(self, name="pve1", gpus=8, cluster="lab", binds=(), managers=False):
        if cluster not in self.clusters:
            self.clusters[cluster] = Cluster(self.directory / "clusters" / cluster)
        return Node(self, self.clusters[cluster], name, gpus, binds, managers)

    def environment(self, **extra):
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PROXMOX_", "ANSIBLE_", "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"))
        }
        packed = {"ANSIBLE_CALLBACK_PLUGINS": f"{toolbox.HERE}/callbacks", "LAB_PACKED": f"{self.shortcuts}/packed"}
        packed["ANSIBLE_PYTHON_INTERPRETER"] = "/usr/bin/python3"
        return {
            **inherited,
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}:{toolbox.TOOLS}/packages/bin",
            "LC_ALL": "C.UTF-8",
            "ANSIBLE_SSH_COMMON_ARGS": f"-F {self.directory}/ssh/config",
            "ANSIBLE_SSH_CONTROL_PATH_DIR": f"{self.directory}/ssh",
            "ANSIBLE_HOME": f"{self.directory}/ansible",
            "ANSIBLE_PYTHON_INTERPRETER": "auto_silent",
            **(packed if self.shortcuts else {}),
            **extra,
        }

    def command(self, playbook, *arguments, inventory="pve1,", program="ansible-playbook", **variables):
        if isinstance(inventory, dict):
            inventory = self.write("inventory.yml", json.dumps({"all": {"hosts": inventory}}))
        path = playbook if str(playbook).startswith("cleanslate.") else toolbox.PROJECT / playbook
        extra = ["-e", f"@{self.write('variables.json', json.dumps(variables))}"] if variables else []
        return [program, *(["-i", str(inventory)] if inventory else []), str(path), *extra, *arguments]

    def play(self, playbook, *arguments, env=None, quiet=False, **options):
        report = self.write("report.json", "{}")
        command = self.command(playbook, *arguments, "-e", f"gpu_reset_report={report}", **options)
        began = time.monotonic()
        done = subprocess.run(command, **self.process_options(env), timeout=600)
        if not quiet:
            print(done.stdout)  # pytest shows it whole if the test fails
        return Play(done.returncode, done.stdout, json.loads(report.read_text()), time.monotonic() - began)

    def process_options(self, env=None):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return {"env": self.environment(**env or {}), "cwd": self.directory, "text": True, **streams}

    def write(self, name, text):
        path = Path(tempfile.mkdtemp(dir=self.directory)) / name
        path.write_text(text)
        return path

    def _set_up_ssh(self):
        ssh = self.directory / "ssh"
        key = ed25519.Ed25519PrivateKey.generate()
        ssh.mkdir()
        private = (serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption())
        (ssh / "key").write_bytes(key.private_bytes(*private))
        (ssh / "key").chmod(0o600)
        public = (serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        (ssh / "key.pub").write_bytes(key.public_key().public_bytes(*public))
        (ssh / "config").write_text(_SSH_CONFIG.format(lab=self.directory))
        (ssh / "sshd_config").write_text(SSHD_CONFIG.format(directory="/run/lab/ssh"))


class Cluster:
    def __init__(self, directory):
        self.directory = directory
        self.name = directory.name
        self.nodes = []
        self.quorate = True
        for name in ("nodes", "ha"):
            (directory / name).mkdir(parents=True)
        (directory / "vmlist").write_text('{"version": 1}')

    @cached_property
    def api(self):
        """Make the nodes first: it listens in those that exist."""
        return Api(self)

    def join(self, node):
        self.nodes.append(node)
        for member in self.nodes:
            member.write_members([peer.short_name for peer in self.nodes])

    def guests(self):
        return json.loads((self.directory / "vmlist").read_text()).get("ids", {})

    def register(self, vmid, node, kind):
        ids = {**self.guests(), str(vmid): {"node": node.short_name, "type": kind, "version": 1}}
        (self.directory / "vmlist").write_text(json.dumps({"version": 1, "ids": ids}))

    def resources(self):
        """As before the first statistics: no status and no name."""
        return [
            {
                "id": f"{row['type']}/{vmid}",
                "vmid": int(vmid),
                "node": row["node"],
                "type": row["type"],
                "status": "unknown",
            }
            for vmid, row in self.guests().items()
        ]
