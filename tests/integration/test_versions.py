"""The oldest and newest ansible-core on the controller, and Python on the node."""

from pathlib import Path

import pytest
from lab import extras
from lab.containers import until
from lab.inbox import Inbox


@pytest.mark.as_shipped
@pytest.mark.parametrize("name", ["core-2.15", pytest.param("core-newest", marks=pytest.mark.thorough)])
def test_the_main_scenario_on_other_releases_of_ansible(lab, node, ct, name):
    program = extras.ansible_playbook(name)
    login = {f"gpu_reset_{option}": value for option, value in node.cluster.api.token().items()}
    ct.plant("stuck", name="{{ 7 * 7 }}")

    play = lab.play("reset_training_node.yml", program=program, vmid=200, **login)
    assert play.status == 0, play
    assert play.row["action"] == "restarted", play
    assert node.used() == [0, 0], play
    assert "{{ 7 * 7 }}" in play.output
    assert "DEPRECATION" not in play.output
    verbose = lab.play("gpu_status.yml", "-vvv", program=program, vmid=200)
    assert verbose.status == 0
    assert max(map(len, verbose.output.splitlines())) < 20_000

    ct.plant("zombie")
    fleet = lab.play("reset_fleet.yml", program=program, inventory="pve1,pve9", vmid="all")
    assert [row["state"] for row in fleet.rows] == ["ready", "unreachable"], fleet
    assert node.used() == [0, 0]
    assert lab.play("prelaunch.yml", program=program, inventory=None).status != 0


@pytest.mark.parametrize("minor", [9, 13])
def test_a_restart_on_other_releases_of_python(lab, minor):
    python = Path(extras.find_python(minor) or pytest.skip(f"needs Python 3.{minor}"))
    node = lab.node(gpus=2, binds=[python.parents[1]])
    ct = node.container(200)
    ct.plant("stuck"), ct.plant("orphan")
    ct.write(f"/tmp/torchinductor_root/ab/cab{'q' * 49}.py")
    ct.sh("touch /dev/shm/model")
    prefix = node.bound[0]
    node.write("/run/python", f'#!/bin/sh\nLD_LIBRARY_PATH={prefix}/lib exec {prefix}/bin/{python.name} "$@"', "755")
    node.sh("mount -o remount,exec /run")

    play = lab.play("reset_training_node.yml", vmid=200, ansible_python_interpreter="/run/python")
    assert play.status == 0, play
    assert play.row["action"] == "restarted", play
    assert play.row["caches"][0]["entries"] == 1, play


@pytest.mark.thorough
@pytest.mark.as_shipped
def test_each_library_at_its_lowest_version(lab, node, ct):
    program = extras.with_lowest_versions()
    login = {f"gpu_reset_{option}": value for option, value in node.cluster.api.token().items()}
    asked = {"program": program, "vmid": 200, "gpu_reset_hung_after": 1, **login}
    ct.plant("stuck"), ct.plant("job", does="deadlock")
    until(lambda: "hung" in [job["state"] for job in node.call("gpu_holder_info", vmid=200, hung_after=1)["jobs"]])
    node.nvml_fault("fabric_state", 3)
    with Inbox() as inbox:
        play = lab.play("reset_training_node.yml", gpu_reset_notify=inbox.url, **asked)
    assert play.status == 0, play
    assert play.row["action"] == "restarted", play
    assert inbox.titles == ["a job was ended"], play
    assert "in deadlock" in play.output
    assert {"fabric", "recovery_action"}.isdisjoint(check["name"] for check in play.row["checks"])
    assert any(job["unused_seconds"] for job in play.row["jobs"])
