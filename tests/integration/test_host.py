"""gpu_reset_via=host: the inventory host itself has the cards."""

import re
import shlex
import subprocess

import pytest
from lab.caches import plant_inductor
from lab.containers import until
from lab.toolbox import PROJECT

HOST = {"gpu_reset_via": "host"}


def test_reset_launch_watchdog_and_history(lab, node):
    old = node.plant("job", does="deadlock")
    new = node.holder("job")
    cache = plant_inductor(node, "/tmp/torchinductor_root")
    play = lab.play(
        "relaunch.yml", gpu_launch_command=new.command, gpu_launch_retries=1, gpu_reset_purge="always", **HOST
    )
    assert play.status == 0, play
    assert play.row["vmid"] is None, play
    assert not old.alive, play
    assert new.alive, play
    assert cache.present() == [], play

    node.kill(new.pid)
    until(lambda: not node.pids_of("count=4096"))
    play = lab.play("watchdog.yml", **HOST)
    assert play.status == 0, play
    assert play.row["reason"] == "launched", play
    assert node.is_alive(new.pids[1]), play
    assert "does=deadlock" in lab.play("gpu_history.yml", **HOST).row["history"][-1]["jobs"][0]["command"]


@pytest.mark.thorough
def test_a_containers_job_is_foreign_and_nothing_is_restarted(lab, node, ct):
    theirs = ct.plant("job", gpus=[0])
    play = lab.play("reset_training_node.yml", **HOST)
    assert play.status == 2, play
    assert play.row["reason"] == "foreign_holder", play
    assert theirs.alive, play

    assert lab.play("prelaunch.yml", gpu_reset_gpus=1, gpu_reset_claim="ann", **HOST).row["claim"] == "ann"
    assert node.call("gpu_memory_assert", vmid=200, gpus=1)["reason"] == "claimed"
    node.plant("stuck", gpus=[1])
    play = lab.play("reset_training_node.yml", gpu_reset_gpus=1, **HOST)
    assert play.row["reason"] == "restart_needed", play
    assert node.tasks() == [], play
    assert "reboot this machine" in play.row["advice"]


@pytest.mark.thorough
def test_with_only_ssh_into_a_container_the_first_message_has_a_command_that_works(lab, ct):
    ct.open_ssh()
    for variables in ({}, {"vmid": 200}):
        first = lab.play("gpu_status.yml", inventory=f"{ct.name},", **variables)
        advice = (first.report["error"] or first.row)["advice"]
        words = shlex.split(re.findall(r"ansible-playbook [^;]*via=host", advice)[-1])
        words = [str(PROJECT / word) if word.endswith(".yml") else word for word in words]
        done = subprocess.run(words, **lab.process_options())
        assert "READY (clean)" in done.stdout, (advice, done.stdout)
