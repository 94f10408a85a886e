"""The oldest and newest ansible-core on the controller, and Python on the node."""

import sys
from pathlib import Path

import pytest
from lab import extras
from lab.toolbox import PROJECT


@pytest.mark.parametrize(
    ("name", "requirement", "minors"),
    [("core-2.15", "ansible-core==2.15.*", (11, 10, 9)), ("core-newest", "ansible-core>=2.22", (14, 13))],
)
def test_the_main_scenario_on_other_releases_of_ansible(lab, node, ct, name, requirement, minors):
    python = extras.find_python(*minors) or pytest.skip(f"{requirement} needs Python 3.{minors[-1]}")
    program = extras.environment(name, python, requirement, "-r", PROJECT / "requirements.txt") / "ansible-playbook"
    login = {f"gpu_reset_{option}": value for option, value in node.cluster.api.token().items()}
    ct.plant("stuck", name="{{ 7 * 7 }}")

    play = lab.play("reset_training_node.yml", program=program, vmid=200, **login)
    assert (play.status, play.row["action"], node.used()) == (0, "restarted", [0, 0]), play
    assert "{{ 7 * 7 }}" in play.output and "DEPRECATION" not in play.output
    verbose = lab.play("gpu_status.yml", "-vvv", program=program, vmid=200)
    assert verbose.status == 0 and max(map(len, verbose.output.splitlines())) < 20_000  # the bundle is never echoed

    ct.plant("zombie")
    fleet = lab.play("reset_fleet.yml", program=program, inventory="pve1,pve9", vmid="all")
    assert [row["state"] for row in fleet.rows] == ["ready", "unreachable"] and node.used() == [0, 0], fleet
    assert lab.play("prelaunch.yml", program=program, inventory=None).status != 0


def test_a_node_with_the_controllers_python_compiles_none_of_the_libraries(lab, node, ct):
    if node.run("python3", "-c", "import sys; print(sys.version_info.minor)").strip() != str(sys.version_info.minor):
        pytest.skip("the node has another Python")
    note = "print(a[1], file=open('/run/compiled', 'a'))"
    node.write("/run/spy/sitecustomize.py", f"import sys; sys.addaudithook(lambda e, a: e == 'compile' and {note})")
    node.write("/root/python", '#!/bin/sh\nPYTHONPATH=/run/spy exec python3 "$@"', "755")

    play = lab.play("reset_training_node.yml", vmid=200, ansible_python_interpreter="/root/python")

    compiled = node.path("/run/compiled").read_text()
    assert play.status == 0 and "modules/pct_gpu_reset.py" in compiled, play
    assert [
        name for name in ("module_utils/basic.py", "_steps/site", "_steps.site", "pynvml") if name in compiled
    ] == []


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
    assert (play.status, play.row["action"], play.row["caches"][0]["entries"]) == (0, "restarted", 1), play
