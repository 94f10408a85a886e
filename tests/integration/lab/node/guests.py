"""The stand-in's containers: Proxmox config files, turned into real LXC containers."""

import json
import os
import re
import stat
import subprocess
import time

PVE = "/etc/pve"
CLEAN_ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}


class Failure(Exception):
    """Becomes a task's exit status, or an API error."""


def load(path, default=None):
    try:
        with open(path) as file:
            return json.load(file)
    except FileNotFoundError:
        return default


def store(path, value):
    path = os.path.realpath(path)
    with open(f"{path}.{os.getpid()}", "w") as file:
        json.dump(value, file)
    os.replace(file.name, path)


def fault(name, default=None):
    return load("/run/faults.json", {}).get(name, default)


def node_name():
    return load(f"{PVE}/.members")["nodename"]


class Config:
    def __init__(self, vmid):
        self.path = f"{PVE}/lxc/{vmid}.conf"
        try:
            with open(self.path) as file:
                self.sections = re.split(r"^(?=\[)", file.read(), flags=re.MULTILINE)
        except FileNotFoundError:
            raise Failure(f"Configuration file 'nodes/{node_name()}/lxc/{vmid}.conf' does not exist") from None
        pairs = self._pairs(self.sections[0])
        self.raw = [pair for pair in pairs if pair[0].startswith("lxc.")]
        self.values = {key: value for key, value in pairs if not key.startswith("lxc.")}
        self.pending = dict(self._pairs("".join(s for s in self.sections if s.startswith("[pve:pending]"))))

    @staticmethod
    def _pairs(text):
        return re.findall(r"^([a-z][\w.-]*)\s*[:=]\s*(.*)$", text, re.MULTILINE)

    def commit_pending(self):
        if self.pending:
            for key in self.pending.pop("delete", "").split(","):
                self.values.pop(key, None)
            self.values.update(self.pending)
            self.sections = [section for section in self.sections if not section.startswith("[pve:pending]")]
            self.save()

    def save(self):
        live = "".join(f"{key}: {value}\n" for key, value in (*sorted(self.values.items()), *self.raw))
        with open(f"{self.path}.new", "w") as file:
            file.write(live + "".join(self.sections[1:]))
        os.replace(file.name, self.path)


def is_running(vmid):
    with open("/proc/net/unix") as sockets:
        return f"@/var/lib/lxc/{vmid}/command\n" in sockets.read()


def in_post_stop(vmid):
    """Proxmox still calls it running, and has no pid for it."""
    return time.monotonic() < load(f"/run/post-stop-{vmid}", 0)


def lxc(program, vmid, *arguments):
    """With nothing of the caller's environment, as under systemd."""
    return subprocess.run(
        [program, "-n", str(vmid), *arguments],
        env=CLEAN_ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def init_pid(vmid):
    return int(lxc("lxc-info", vmid, "-pH").stdout or 0)


def write_lxc_config(vmid, config):
    home = f"/var/lib/lxc/{vmid}"
    unprivileged = config.values.get("unprivileged") == "1"
    systemd = config.values.get("ostype") == "debian"
    lines = ["lxc.include = /usr/share/lxc/config/common.conf"]
    if unprivileged:
        lines += [
            "lxc.include = /usr/share/lxc/config/userns.conf",
            "lxc.cgroup2.devices.allow = a",  # with this LXC, a later allow line would else shut out even /dev/null
            *(f"lxc.idmap = {ids} 0 100000 65536" for ids in "ug"),
        ]
    init = "/lib/systemd/systemd --unit=lab.target" if systemd else "/usr/bin/tini -- sleep infinity"
    lines += [
        f"lxc.init.cmd = {config.values.get('entrypoint', init)}",
        f"lxc.uts.name = {config.values.get('hostname', vmid)}",
        f"lxc.rootfs.path = dir:{home}/rootfs",
        "lxc.net.0.type = empty",
        "lxc.net.0.flags = up",
        "lxc.tty.max = 0",
        "lxc.apparmor.profile = unchanged",
        "lxc.cgroup.relative = 0",
        f"lxc.cgroup.dir.monitor = lxc.monitor/{vmid}",
        f"lxc.cgroup.dir.container = lxc/{vmid}",
        "lxc.cgroup.dir.container.inner = ns",
        "lxc.mount.auto = sys:mixed",
        "lxc.mount.entry = /usr usr none rbind,ro 0 0",
        "lxc.mount.entry = tmpfs run tmpfs mode=755 0 0",
        "lxc.mount.entry = tmpfs dev/shm tmpfs mode=1777,create=dir 0 0",
        "lxc.mount.entry = /dev/fuse dev/fuse none bind,create=file 0 0",
    ]
    if os.path.exists("/dev/.gpu"):
        lines.append("lxc.mount.entry = /dev/.gpu dev/.gpu none rbind,create=dir 0 0")
    for key, value in config.values.items():
        source = value.split(",")[0].removeprefix("path=")
        if re.fullmatch(r"dev\d+", key):
            lines += _pass_device(source, f"{home}/passthrough")
        elif re.fullmatch(r"net\d+", key):
            lines += _interface(key, dict(part.split("=") for part in value.split(",")))
        elif re.fullmatch(r"rootfs|mp\d+", key) and source.startswith("local:"):
            if not os.path.exists(f"/var/lib/vz/images/{source[6:]}"):
                raise Failure(f"volume '{source}' does not exist")
        elif re.fullmatch(r"mp\d+", key) and source.startswith("/"):
            if os.path.realpath(source) != source:
                raise Failure(f"startup for container '{vmid}' failed")
            lines.append(f"lxc.mount.entry = {source} {re.search('mp=/([^,]+)', value)[1]} none bind,create=dir 0 0")
    for key, value in config.raw:
        if key in ("lxc.environment", "lxc.environment.hooks") and value.startswith("NVIDIA_VISIBLE_DEVICES="):
            lines += _hook_devices(value.partition("=")[2])
        elif "/hooks/nvidia" not in value:
            lines.append(f"{key} = {value}")
    with open(f"{home}/config", "w") as file:
        file.write("\n".join(lines) + "\n")


def _interface(key, settings):
    with open(f"/sys/class/net/{settings['bridge']}/mtu") as file:
        most = int(file.read())
    if int(settings.get("mtu", 0)) > most:
        raise Failure(f"{key}: MTU size '{settings['mtu']}' is bigger than bridge MTU '{most}'")
    if "ip" not in settings:
        return []
    cable = {"type": "veth", "link": settings["bridge"], "name": settings["name"], "ipv4.address": settings["ip"]}
    return [f"lxc.net.1.{name} = {value}" for name, value in {**cable, "flags": "up"}.items()]


def _pass_device(source, directory):
    """As Proxmox does for devN: a new node with the same numbers."""
    if not os.path.exists(source):
        raise Failure(f"Device {source} does not exist")
    status = os.stat(source)
    if not stat.S_ISCHR(status.st_mode):
        raise Failure(f"{source} is not a device")
    copy = directory + source
    os.makedirs(os.path.dirname(copy), exist_ok=True)
    if not os.path.exists(copy):
        os.mknod(copy, stat.S_IFCHR, status.st_rdev)
        os.chmod(copy, 0o666)
    allow = f"lxc.cgroup2.devices.allow = c {os.major(status.st_rdev)}:{os.minor(status.st_rdev)} rw"
    return [f"lxc.mount.entry = {copy} {source[1:]} none bind,create=file 0 0", allow]


def _hook_devices(visible):
    """What NVIDIA's hook would mount. It names cards by index."""
    every = [name for name in os.listdir("/dev") if re.fullmatch(r"nvidia\d+", name)]
    cards = every if visible == "all" else [f"nvidia{int(index) ^ 1}" for index in visible.split(",")]
    names = (*cards, "nvidiactl", "nvidia-uvm")
    allowed = [f"lxc.cgroup2.devices.allow = c {major}:* rw" for major in (195, 239)]
    return allowed + [f"lxc.mount.entry = /dev/{name} dev/{name} none bind,create=file 0 0" for name in names]
