# SPDX-License-Identifier: GPL-3.0-or-later
"""Why the driver does not serve a machine's cards, from what /sys, /proc and /lib/modules show."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._linux import procfs
from .._model.errors import Reason, Refusal
from .._model.text import listing

_NVIDIA = "0x10de"
_DISPLAY_CLASS = "0x03"
_MODULE = r"/nvidia(-current)?(-open)?\.ko"
_CURES = {
    "vfio-pci": "take it from its VM, and remove its id from the vfio-pci options in /etc/modprobe.d",
    "nouveau": "blacklist nouveau in /etc/modprobe.d, run `update-initramfs -u`, and reboot",
}


class Facts(NamedTuple):
    """What is known of the driver without NVML."""

    owners: Mapping[str, str]  # the kernel driver of each card, by its PCI address
    loaded: bool
    kernel: str
    built_for: Sequence[str]  # the kernels that have NVIDIA's module
    has_headers: bool
    secure_boot: bool


def read(root: str = "") -> Facts:
    kernel = os.uname().release
    modules = f"{root}/lib/modules"
    built = (path for path in glob.glob(f"{modules}/*/modules.dep") if re.search(_MODULE, procfs.text(path)))
    secure_boot_flags = glob.glob(f"{root}/sys/firmware/efi/efivars/SecureBoot-*")
    return Facts(
        owners=_owners(root),
        loaded=os.path.exists(f"{root}/proc/driver/nvidia/version"),
        kernel=kernel,
        built_for=sorted(path.split("/")[-2] for path in built),
        has_headers=os.path.isdir(f"{modules}/{kernel}/build"),
        secure_boot=any(procfs.read(path).endswith(b"\1") for path in secure_boot_flags),
    )


def cause(facts: Facts, reason: Reason) -> Refusal | None:
    """Return a refusal that says why cards are out of NVML's reach, or None if the facts do not show why."""
    for owner, cure in _CURES.items():
        taken = sorted(address for address, name in facts.owners.items() if name == owner)
        # Cards that are bound for VMs are not the cause while other cards lack their driver.
        if taken and (facts.loaded or len(taken) == len(facts.owners) or owner == "nouveau"):
            return Refusal(reason, f"the card at {listing(taken)} is bound to {owner}", cure)
    if facts.loaded or not facts.owners or not facts.built_for:
        return None
    if facts.kernel not in facts.built_for:
        headers = "" if facts.has_headers else "install the kernel's headers (proxmox-default-headers), then "
        return Refusal(
            reason,
            f"the driver is built for kernel {listing(facts.built_for)}, and not for the running {facts.kernel}",
            f"{headers}run `dkms autoinstall`; if that fails, take a newer driver or pin the older kernel",
        )
    if facts.secure_boot:
        advice = "if `dmesg` says that its key was rejected: mokutil --import /var/lib/dkms/mok.pub, and reboot"
        return Refusal(reason, "the driver is built but not loaded, and Secure Boot is on", advice)
    return Refusal(reason, "the driver is built but not loaded", "modprobe nvidia; dmesg | grep NVRM")


def lacks_fabric_manager() -> bool:
    """Tell whether this machine has NVSwitches and no Fabric Manager. NVML's fabric state can look healthy then."""
    if not glob.glob("/proc/driver/nvidia-nvswitch/devices/*"):
        return False
    return not any(procfs.text(path).startswith("nv-fabricmanage") for path in glob.glob("/proc/[0-9]*/comm"))


def _owners(root: str) -> dict[str, str]:
    """Return the kernel driver that each NVIDIA card is bound to, by the card's PCI address."""
    return {
        os.path.basename(path): os.path.basename(procfs.link(f"{path}/driver"))
        for path in glob.glob(f"{root}/sys/bus/pci/devices/*")
        if procfs.text(f"{path}/vendor").strip() == _NVIDIA and procfs.text(f"{path}/class").startswith(_DISPLAY_CLASS)
    }
