# SPDX-License-Identifier: GPL-3.0-or-later
"""Whether a card at 0 MiB is also fit, and usable from inside its container."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._model.errors import KEEP_DEVICES, Reason, Refusal
from .._model.observation import Observation
from .._model.text import counted
from .._nvidia.devices import CONTROL_MINOR, NVIDIA_MAJOR, DeviceNode
from .._proxmox.guest_config import GuestConfig

_MOST_RULES = 6


def health_refusal(seen: Observation, expect_gpus: int | None = None) -> Refusal | None:
    advice = "read `dmesg | grep Xid` on the node; then reset the card (nvidia-smi --gpu-reset) or reboot the node"
    if seen.missing:
        return Refusal(Reason.GPU_UNHEALTHY, "; ".join(seen.missing), advice)
    for card in seen.cards:
        if card.faults:
            return Refusal(Reason.GPU_UNHEALTHY, f"{card}: {'; '.join(card.faults)}", advice)
        if card.fabric_pending:
            return Refusal(
                Reason.GPU_UNHEALTHY,
                f"{card}: its NVLink fabric has not completed, so CUDA would fail with error 802",
                "on the node: systemctl status nvidia-fabricmanager",
            )
    count = len(seen.cards) + len(seen.other_cards)
    if expect_gpus and count < expect_gpus:
        return Refusal(
            Reason.GPU_UNHEALTHY,
            f"found {counted(count, 'GPU')}, but expect_gpus is {expect_gpus}",
            "compare `nvidia-smi -L` on the node with the container's config",
        )
    return None


def device_refusal(
    seen: Observation, devices: Mapping[str, DeviceNode], config: GuestConfig, uvm_major: int | None
) -> Refusal | None:
    """Return a refusal if the container's /dev lacks a device that CUDA needs. `devices` has that /dev by name."""
    cards = {node.card for node in devices.values()}
    for card in seen.cards:
        if card.minor not in cards:
            return _bad_node(f"nvidia{card.minor}", devices, config)
    if devices.get("nvidiactl") != DeviceNode(NVIDIA_MAJOR, CONTROL_MINOR):
        return _bad_node("nvidiactl", devices, config)
    uvm = devices.get("nvidia-uvm", DeviceNode())
    if uvm.major is None or uvm_major not in (None, uvm.major):
        return _bad_node("nvidia-uvm", devices, config)
    return None


def needed_devices(seen: Observation, devices: Mapping[str, DeviceNode]) -> list[str]:
    cards = {node.card: name for name, node in devices.items() if node.card in seen.minors}
    return [*sorted(cards.values()), "nvidiactl", "nvidia-uvm"]


def denial_refusal(denied: Sequence[str], devices: Mapping[str, DeviceNode], config: GuestConfig) -> Refusal | None:
    """Return a refusal if the kernel has `denied` the container a device.

    The kernel has the last word on that, and the config only serves to explain it.
    """
    if not denied:
        return None
    major = devices[denied[0]].major
    rules = [line for line in config.device_rules if f" {NVIDIA_MAJOR}:" not in line or major == NVIDIA_MAJOR]
    return Refusal(
        Reason.CONTAINER_GPU_BROKEN,
        f"the container may not open /dev/{denied[0]}, which has major {major}"
        + (f"; its config has `{'`, `'.join(rules[-_MOST_RULES:])}`" if rules else ""),
        f"write `lxc.cgroup2.devices.allow: c {major}:* rwm` (or use a devN line) and restart the container",
    )


def _bad_node(name: str, devices: Mapping[str, DeviceNode], config: GuestConfig) -> Refusal:
    node = devices.get(name)
    if node is None:
        problem = "is missing"
    elif node.major is None:
        problem = "is a plain file, not a device"
    else:
        problem = f"is device {node.major}:{node.minor}, which is not the driver's"
    line = config.device_lines.get(f"/dev/{name}")
    cure = "restart the container" if line else f"add `devN: /dev/{name}` to the container's config and restart it"
    return Refusal(
        Reason.CONTAINER_GPU_BROKEN,
        f"/dev/{name} {problem} inside the container" + (f"; the config has `{line}`" if line else ""),
        f"run `nvidia-modprobe -c0 -u` on the node, then {cure}; {KEEP_DEVICES}",
    )


def library_refusal(versions: Mapping[str, str], driver_version: str) -> Refusal | None:
    wrong = [f"{library} is {version}" for library, version in versions.items() if version != driver_version]
    if not wrong:
        return None
    return Refusal(
        Reason.CONTAINER_GPU_BROKEN,
        f"the container's {' and its '.join(wrong)}, but the node's driver is {driver_version}",
        f"install the {driver_version} libraries in the container (the .run installer with --no-kernel-modules); "
        "with packages, `apt-mark hold` them",
    )


def fabric_manager_refusal(driver_version: str) -> Refusal:
    return Refusal(
        Reason.GPU_UNHEALTHY,
        "the node has NVSwitches and no Fabric Manager runs, so CUDA would fail with error 802",
        f"on the node, install version {driver_version} of it, and: systemctl enable --now nvidia-fabricmanager",
    )
