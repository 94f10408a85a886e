"""Why a container cannot use its cards: each cause has its own diagnosis. test_verdicts.py has those of /dev."""

import pytest
from lab.toolbox import DRIVER

TOOLKIT = "/etc/nvidia-container-runtime/config.toml"


def test_a_libcuda_of_another_version(node, ct, verify):
    ct.sh("mount -t tmpfs none /usr/local; mkdir -p /usr/local/nvidia/lib64")
    ct.sh("cd /usr/local/nvidia/lib64; ln -s libcuda.so.550.54.14 libcuda.so.1; : >libcuda.so.1")
    answer = verify()
    assert answer["reason"] == "container_gpu_broken", answer
    assert f"libcuda is 550.54.14, but the node's driver is {DRIVER}" in answer["msg"]


@pytest.mark.parametrize("privileged", [False, True])
def test_dockers_no_cgroups(node, verify, privileged):
    ct = node.container(200, privileged=privileged)
    for value in (True, False):
        ct.write(TOOLKIT, f"[nvidia-container-cli]\n#no-cgroups = false\nno-cgroups = {str(value).lower()}\n")
        assert ("no-cgroups" in verify().warnings) == (value == privileged)


def test_cards_for_root_alone_and_no_persistence_are_warnings(node, ct, verify):
    assert verify().warnings == ""
    ct.give_cards_to_root_alone(), node.nvml_fault("no_persistence")
    answer = verify()
    assert answer["ready"]
    assert "only root may open /dev/nvidia0, and not alice" in answer.warnings
    assert "nvidia-persistenced" in answer.warnings


def test_nvswitches_without_fabric_manager(node, ct, verify):
    node.sh("mount -t tmpfs none /proc/driver; mkdir -p /proc/driver/nvidia-nvswitch/devices/0000:07:00.0")
    assert "no Fabric Manager runs" in verify()["msg"]
    node.plant("bystander", name="nv-fabricmanager")
    assert verify()["ready"]


def test_a_card_that_is_bound_to_a_vm(node, ct, verify):
    node.sh(
        "cd /sys/bus/pci; mount -t tmpfs none devices; mkdir devices/0000:01:00.0; cd devices/0000:01:00.0;"
        "echo 0x10de >vendor; echo 0x030200 >class; ln -s ../../drivers/vfio-pci driver"
    )
    node.nvml_fault("init", 9)
    assert "the card at 0000:01:00.0 is bound to vfio-pci" in verify()["msg"]
