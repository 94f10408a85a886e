"""Why the driver does not serve a machine's cards."""

import os

import pytest
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.errors import Reason
from ansible_collections.cleanslate.gpu.plugins.module_utils._nvidia import driver

KERNEL = os.uname().release
MODULE = "updates/dkms/nvidia.ko.xz:\n"


@pytest.mark.parametrize(
    ("owners", "files", "words"),
    [
        (["nouveau"], {}, "blacklist nouveau"),
        (["vfio-pci"], {}, "take it from its VM"),
        (["vfio-pci", ""], {"lib/modules/6.8-old/modules.dep": MODULE}, "proxmox-default-headers"),
        ([""], {"lib/modules/6.8-old/modules.dep": MODULE, f"lib/modules/{KERNEL}/build/x": ""}, "run `dkms"),
        ([""], {f"lib/modules/{KERNEL}/modules.dep": MODULE, "sys/firmware/efi/efivars/SecureBoot-8": "\1"}, "mokutil"),
        ([""], {f"lib/modules/{KERNEL}/modules.dep": MODULE}, "modprobe nvidia"),
        (["nvidia"], {"proc/driver/nvidia/version": "580", "lib/modules/6.8-old/modules.dep": MODULE}, None),
        ([], {}, None),
    ],
)
def test_each_cause_has_its_cure(tmp_path, owners, files, words):
    for slot in range(len(owners)):
        files = {
            **files,
            f"sys/bus/pci/devices/{slot}/vendor": "0x10de\n",
            f"sys/bus/pci/devices/{slot}/class": "0x0302",
        }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for slot, owner in enumerate(owners):
        if owner:
            (tmp_path / f"sys/bus/pci/devices/{slot}/driver").symlink_to(f"../../drivers/{owner}")
    cause = driver.cause(driver.read(str(tmp_path)), Reason.CANNOT_VERIFY)
    assert words in cause.plain_advice if words else cause is None
