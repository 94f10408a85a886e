"""What a user sets on the controller means the same on the node."""

import re
import shlex
import subprocess

import pytest
from lab import extras
from lab.containers import until
from lab.inbox import Inbox


@pytest.mark.parametrize("item", ["/opt/train", pytest.param("optional:text:/opt/train", marks=pytest.mark.thorough)])
def test_a_path_keeps_its_job(lab, node, ct, item):
    kept = ct.plant("job", gpus=[0], folder="/opt/train")
    other = ct.plant("job", gpus=[1])
    play = lab.play("reset_training_node.yml", vmid=200, gpu_reset_keep=item)
    assert play.row["reason"] == "kept", play
    assert kept.alive
    assert not other.alive


def test_the_watchdog_takes_the_variables_of_a_launch(lab, node, ct):
    play = lab.play("watchdog.yml", vmid=200, gpu_launch_command="train", gpu_launch_env={"SEED": 1})
    assert play.status == 0, play


def test_each_containers_owner_gets_their_own_messages(lab, node):
    containers = [node.container(200 + gpu, gpus=[gpu]) for gpu in range(2)]
    for container in containers:
        container.plant("job", does="deadlock")
    for vmid in (200, 201):
        until(lambda vmid=vmid: node.call("gpu_holder_info", vmid=vmid, hung_after=1)["jobs"][0]["state"] == "hung")
    with Inbox() as ann, Inbox() as bob:
        inventory = {"pve1": {}}
        for container, inbox in zip(containers, (ann, bob)):
            inventory[container.name] = {**container.variables, "gpu_reset_notify": inbox.url}
        lab.play("reset_training_node.yml", inventory=inventory, gpu_reset_live_jobs="end_hung", gpu_reset_hung_after=1)
    assert [message["title"].split()[0] for message in ann.messages] == ["pve1/200"]
    assert [message["title"].split()[0] for message in bob.messages] == ["pve1/201"]


def test_an_empty_user_is_refused_and_does_not_mean_root(lab, node, ct):
    old = ct.plant("job")
    play = lab.play("relaunch.yml", "-e", "gpu_launch_user=", vmid=200, gpu_launch_command="true")
    assert "gpu_launch_user is given and empty" in play.report["error"]["message"]
    assert old.alive


@pytest.mark.thorough
def test_the_advice_for_a_host_works_as_it_is_printed(lab, node):
    node.plant("zombie")
    status = lab.play("gpu_status.yml", "-e", '{"gpu_reset_via": "host"}')
    assert "in the container" not in status.output
    command = shlex.split(re.search("ansible-playbook .*", status.row["advice"])[0])
    subprocess.run(command, **lab.process_options(), check=True)
    assert node.used() == [0, 0]


def test_the_status_shows_a_hold(lab, node):
    node.container(200, tags="gpu-hold")
    assert "it has the tag gpu-hold" in lab.play("gpu_status.yml", vmid=200).output


@pytest.mark.thorough
def test_the_metrics_count_the_jobs_that_a_row_has_no_room_for(lab, node, ct):
    job = ct.holder("init_only")
    ct.sh(f"for number in $(seq 201); do setsid -f {job.command} </dev/null >/dev/null 2>&1; done")
    until(lambda: len(job.pids) == 201)
    metrics = lab.write("metrics.prom", "")
    lab.play("gpu_status.yml", vmid=200, gpu_reset_metrics=str(metrics), gpu_reset_stacks=False)
    assert sum(map(int, re.findall(r"^cleanslate_gpu_jobs\S+ (\d+)", metrics.read_text(), re.MULTILINE))) == 201


@pytest.mark.thorough
@pytest.mark.as_shipped
def test_a_reset_draws_no_deprecation_warning(lab, node, ct):
    ct.plant("zombie")
    play = lab.play("reset_training_node.yml", program=extras.ansible_playbook("core-2.21"), vmid=200)
    assert play.status == 0, play
    assert "DEPRECATION" not in play.output
