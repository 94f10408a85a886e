"""Containers that reach each other over a bridge, and the run that node/together.py makes in them."""

import re
import subprocess

from .containers import until

TRAINER = "/home/alice/train.py"
LOG = "/home/alice/train.log"
LAUNCH = {"gpu_launch_together": True, "gpu_launch_log": LOG, "gpu_launch_chdir": "/home/alice"}


def wire(*nodes):
    """Give each node the bridge vmbr0, with a cable to that of the first."""
    for node in nodes:
        node.sh("ip link add name vmbr0 up type bridge")
    for number, node in enumerate(nodes[1:]):
        cable = f"cable{number}"
        ends = ["name", cable, "netns", str(nodes[0].pid), "type", "veth", "peer", cable, "netns", str(node.pid)]
        subprocess.run(["ip", "link", "add", *ends], env=node.lab.environment(), check=True)
        for end in (nodes[0], node):
            end.sh(f"ip link set dev {cable} master vmbr0 up")


def network(vmid):
    """Return the line of a container's configuration that puts it on the bridge."""
    return f"net0: name=eth0,bridge=vmbr0,ip={address(vmid)}/24"


def address(vmid):
    return f"198.51.100.{vmid % 250 + 1}"


def furnish(container):
    container.sh(
        f"cp /usr/lib/lab/together.py {TRAINER}; ln -s /usr/lib/lab/holder.py /usr/lib/lab/fuse.py /home/alice"
    )
    return container


def log_of(container):
    path = container.rootfs / LOG[1:]
    return path.read_text(errors="replace") if path.exists() else ""


def steps(container):
    """Return the steps that the container's latest attempt has logged."""
    return [int(step) for step in re.findall(r"step (\d+)", log_of(container))]


def await_steps(*containers):
    """Wait until each container has taken another step."""
    before = [steps(container)[-1:] for container in containers]
    for container, last in zip(containers, before):
        until(lambda: steps(container)[-1:] != last, f"a step in {container.vmid}", 120)  # noqa: B023


def befall(container, fate):
    container.sh(f"echo -n {fate} >/home/alice/fate")
    until(lambda: not (container.rootfs / "home/alice/fate").exists(), f"{container.vmid} to {fate}")
