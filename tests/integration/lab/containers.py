"""Real LXC containers with no image, and the processes that tests plant in them."""

import itertools
import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

HOLDER = ["/usr/bin/python3", "-S", "/usr/lib/lab/holder.py"]
WHOLE_SAVE = 40 << 16  # the size of each checkpoint of node/saves.py
_SHIFT = 100_000
_FOLDERS = "usr proc sys dev run root home/alice tmp var/tmp etc/pam.d etc/systemd/system/lab.target.wants"
_tags = itertools.count()


def until(condition, what="the condition", seconds=60):
    deadline = time.monotonic() + seconds
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s in vain for {what}")
        time.sleep(pause := min(pause * 1.3, 0.06))
    return value


class Planted:
    """A holder's command, and the node's pids of the processes that have run it."""

    def __init__(self, host, kind, gpus=None, **options):
        self.node = host.node
        self.kind = kind
        self._tag = f"t{next(_tags)}"
        self._expected = 1 + options.get("workers", 0) + ("parent" in options.get("saves", ""))
        minors = ",".join(str(gpu ^ 1) for gpu in (host.gpus if gpus is None else gpus))
        words = [f"{name}={value}" for name, value in options.items()]
        self.argv = [*HOLDER, kind, f"minors={minors}", f"tag={self._tag}", *words]
        self.command = shlex.join(self.argv)

    @property
    def pids(self):
        births = self.node.path(f"/dev/.gpu/born/{self._tag}")
        return [int(pid) for pid in births.read_text().split()] if births.exists() else []

    @property
    def pid(self):
        return min(self.pids)

    @property
    def alive(self):
        return any(map(self.node.is_alive, self.pids))

    def wait(self):
        until(lambda: len(self.pids) >= self._expected, self.command)
        until(self._has_settled, f"{self.command} to settle")
        return self

    def _has_settled(self):
        process = self.node.path(f"/proc/{self.pid}")
        if self.kind in ("orphan", "mapped"):
            parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1].decode()
            return parent == "1" or b"holder.py" not in self.node.path(f"/proc/{parent}/cmdline").read_bytes()[:60]
        file, sign = {
            "zombie": ("stat", b") Z "),
            "stopped": ("stat", b") T "),
            "unowned": ("comm", b"sleep"),
            "importer": ("comm", b"sleep"),
            "stuck": ("wchan", b"request_wait"),
        }.get(self.kind, (None, b""))
        return file is None or sign in (process / file).read_bytes()


class Host:
    """What a node and a container have in common."""

    def path(self, path):
        return self.root / str(path).lstrip("/")

    def run(self, *argv, check=True, stdin=b""):
        done = subprocess.run([*self.prefix(), *argv], input=stdin, capture_output=True, timeout=120)
        if check and done.returncode:
            raise AssertionError(f"{argv} exited {done.returncode}: {done.stdout.decode()}{done.stderr.decode()}")
        return done.stdout.decode(errors="replace")

    def sh(self, script, **options):
        return self.run("sh", "-ec", script, **options)

    def spawn(self, *argv, env=None, log="/dev/null"):
        """Start a process that init adopts."""
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        self.run("sh", "-c", f'setsid -f env "$@" </dev/null >>{log} 2>&1', "-", *variables, *argv)

    def holder(self, kind, **options):
        return Planted(self, kind, **options)

    def plant(self, kind, env=None, log="/dev/null", **options):
        planted = self.holder(kind, **options)
        self.spawn(*planted.argv, env=env, log=log)
        return planted.wait()

    def at_a_terminal(self, *argv, types=""):
        """Start a program on a terminal of its own, and type a line into it."""
        self.spawn("/usr/bin/python3", "-S", "/usr/lib/lab/terminal.py", types, *argv)

    def write(self, path, content="", mode="644"):
        script = 'mkdir -p "${1%/*}" && cat >"$1" && chmod $2 "$1"'
        self.run("sh", "-c", script, "-", path, mode, stdin=content if isinstance(content, bytes) else content.encode())


class Container(Host):
    def __init__(
        self, node, vmid, gpus=None, style="dev", privileged=False, systemd=False, lines=(), start=True, **keys
    ):
        self.node = node
        self.vmid = vmid
        self.systemd = systemd
        self.gpus = list(node.gpus if gpus is None else gpus)
        self.name = keys.setdefault("hostname", f"train{vmid}")
        self.config = node.cluster.directory / f"nodes/{node.short_name}/lxc/{vmid}.conf"
        self.rootfs = node.path(f"/var/lib/lxc/{vmid}/rootfs")
        self._owner = 0 if privileged else _SHIFT
        keys = {"ostype": "debian" if systemd else "unmanaged", "rootfs": f"local:{vmid}/disk.raw,size=8G", **keys}
        written = [f"{key}: {value}" for key, value in {"unprivileged": int(not privileged), **keys}.items()]
        self.config.write_text("\n".join([*written, *self._passthrough(style), *lines]) + "\n")
        node.cluster.register(vmid, node, "lxc")
        self._make_rootfs()
        self.volume = node.path(f"/var/lib/vz/images/{vmid}/disk.raw")
        self.volume.parent.mkdir(parents=True, exist_ok=True)
        self.volume.touch()
        if start:
            self.start()

    def _passthrough(self, style):
        devices = [f"nvidia{gpu ^ 1}" for gpu in self.gpus] + ["nvidiactl", "nvidia-uvm"] if self.gpus else []
        if style == "dev":
            return [f"dev{number}: /dev/{name}" for number, name in enumerate(devices)]
        if style == "raw":
            allowed = [f"lxc.cgroup2.devices.allow: c {major}:* rwm" for major in (195, 239)]
            return allowed + [
                f"lxc.mount.entry: /dev/{name} dev/{name} none bind,optional,create=file" for name in devices
            ]
        visible = ",".join(map(str, self.gpus))
        return ["lxc.hook.mount: /usr/share/lxc/hooks/nvidia", f"lxc.environment: NVIDIA_VISIBLE_DEVICES={visible}"]

    def _make_rootfs(self):
        root = self.rootfs
        for name in _FOLDERS.split():
            (root / name).mkdir(parents=True)
        for name in ("tmp", "var/tmp"):
            (root / name).chmod(0o1777)
        for name in ("bin", "sbin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        files = {
            "passwd": "root:x:0:0::/root:/bin/sh\nalice:x:1000:1000::/home/alice:/bin/sh\n"
            "sshd:x:105:105::/run/sshd:/bin/false\n",
            "group": "root:x:0:\nalice:x:1000:\n",
            "hosts": f"127.0.0.1 localhost {self.name}\n",
            "pam.d/other": "".join(f"{kind} required pam_permit.so\n" for kind in ("auth", "account", "session")),
            "machine-id": "1ab" + "0" * 29 + "\n",
            "systemd/system/lab.target": "[Unit]\nDefaultDependencies=no\n",
        }
        for name, text in files.items():
            (root / "etc" / name).write_text(text)
        shutil.copy(self.node.path("/etc/ld.so.cache"), root / "etc")
        (root / "etc/alternatives").mkdir()
        for name in ("awk", "c++", "cc"):
            if os.path.islink(f"/etc/alternatives/{name}"):
                (root / "etc/alternatives" / name).symlink_to(os.readlink(f"/etc/alternatives/{name}"))
        for path in (root, *root.rglob("*")):
            os.lchown(path, self._owner, self._owner)
        os.chown(root / "home/alice", self._owner + 1000, self._owner + 1000)

    def prefix(self):
        return [*self.node.prefix(), "lxc-attach", "-n", str(self.vmid), "--clear-env", "--"]

    @property
    def init(self):
        """Its pid on the node, by LXC's own account; 0 if it is stopped."""
        return max(0, int(self.node.run("lxc-info", "-n", str(self.vmid), "-pH", check=False).strip() or 0))

    @property
    def root(self):
        return self.node.path(f"/proc/{self.init}/root")

    def start(self, user="lab@pam"):
        self._power("start", user)
        if self.systemd:
            until(lambda: "running" in self.run("systemctl", "is-system-running", check=False), "systemd")

    def stop(self, user="lab@pam"):
        self._power("stop", user)

    def task(self, kind, work="int", user="lab@pam"):
        """A Proxmox task of somebody's, which by default does nothing and ends."""
        code = f"import time, workers; workers.start_task('{kind}', {self.vmid}, '{user}', {work})"
        self.node.run("PYTHONPATH=/usr/lib/lab", "/usr/bin/python3", "-c", code)

    def may_open(self, device):
        """By the kernel's own answer. With no driver behind it, an open that is allowed fails with ENXIO."""
        return "not permitted" not in self.sh(f"(: <>{device}) 2>&1 || true")

    def give_cards_to_root_alone(self):
        """As a devN line does unless it has `mode` or `gid`."""
        for device in self.path("/dev").glob("nvidia*"):
            os.chown(device, self._owner, self._owner)
            device.chmod(0o660)

    def as_alice(self, script, **options):
        return self.run("setpriv", "--reuid=1000", "--regid=1000", "--clear-groups", "sh", "-ec", script, **options)

    def _power(self, action, user):
        task = f"workers.start_task('vz{action}', {self.vmid}, '{user}', workers.{action})"
        code = f"import commands, workers; exit(not commands._finish({task}))"
        self.node.run("PYTHONPATH=/usr/lib/lab", "/usr/bin/python3", "-c", code)

    def configure(self, *lines):
        with self.config.open("a") as config:
            config.write("".join(f"{line}\n" for line in lines))

    def unconfigure(self, prefix):
        kept = [line for line in self.config.read_text().splitlines(keepends=True) if not line.startswith(prefix)]
        self.config.write_text("".join(kept))

    def put_under_ha(self):
        ha = self.node.cluster.directory / "ha"
        (ha / "resources.cfg").write_text(f"ct: {self.vmid}\n\tstate started\n")
        (ha / f"state-{self.vmid}").write_text('"started"')
        return ha / f"state-{self.vmid}"

    def unit(self, name, command, *settings, enabled=False):
        service = "\n".join(["[Unit]", "DefaultDependencies=no", "[Service]", f"ExecStart={command}", *settings])
        self.write(f"/etc/systemd/system/{name}.service", service + "\n")
        if enabled:
            self.run("ln", "-s", f"../{name}.service", "/etc/systemd/system/lab.target.wants/")
        self.sh(f"systemctl daemon-reload; systemctl start {name}")

    def dead_mount(self, point="/run/dead"):
        """A FUSE mount whose server is outside the container, so that not even a stop frees its readers."""
        users = ["-U"] if self._owner else []
        self.node.spawn(
            "nsenter", "-t", str(self.init), "-m", *users, *HOLDER[:2], "/usr/lib/lab/fuse.py", point, "stuck"
        )
        until(lambda: point in self.node.path(f"/proc/{self.init}/mounts").read_text(), "the FUSE mount")
        return self.node.pids_of(f"fuse.py {point}")[-1]

    def open_ssh(self):
        """Make the container an ssh host of its own name, and return its inventory variables."""
        from .core import SSHD_CONFIG

        ssh = self.node.lab.directory / "ssh"
        self.write("/etc/ssh/key", (ssh / "key").read_bytes(), "600")
        self.write("/etc/ssh/key.pub", (ssh / "key.pub").read_bytes())
        self.write("/etc/ssh/sshd_config", SSHD_CONFIG.format(directory="/etc/ssh"))
        proxy = shlex.join([*self.prefix(), "sh", "-c", "mkdir -p /run/sshd && exec /usr/sbin/sshd -i"])
        Path(ssh / f"host-{self.name}").write_text(f"Host {self.name}\n  ProxyCommand {proxy}\n")
        return self.variables

    @property
    def variables(self):
        return {"proxmox_vmid": self.vmid, "proxmox_node": self.node.short_name, "proxmox_name": self.name}
