"""A slip on the command line never widens what is ended, and the terminal shows the answer."""

import re
import shlex
import subprocess

import pytest
from lab.toolbox import PROJECT

RESET = "reset_training_node.yml"


@pytest.mark.parametrize(
    "typed",
    [["-e", "gpu_reset_only="], ["-e", '{"gpu_reset_only": []}'], ["-e", "gpu_reset_gpus= gpu_reset_match_tags="]],
)
def test_a_limit_that_is_given_and_empty_ends_nothing(lab, ct, typed):
    job = ct.plant("job")
    play = lab.play(RESET, *typed, vmid=200)
    assert job.alive, play
    assert play.status == 2, play
    assert "is given and empty" in play.report["error"]["message"]


def test_a_survey_field_that_is_left_blank_is_no_slip(lab, ct):
    job = ct.plant("job")
    play = lab.play(RESET, vmid=200, awx_job_id=7, gpu_survey_only="", gpu_reset_gpus="")
    assert not job.alive, play
    assert play.status == 0, play


def test_a_launch_command_that_ansible_has_cut_is_refused_before_the_old_job_is_ended(lab, ct):
    job = ct.plant("job")
    play = lab.play("relaunch.yml", "-e", "gpu_launch_command=./run.sh model=llama resume=last.pt", vmid=200)
    assert job.alive, play
    assert """-e '{"gpu_launch_command": """ in play.report["error"]["advice"]


@pytest.mark.thorough
@pytest.mark.parametrize("installed", [False, True])
def test_an_id_that_two_nodes_have_is_refused_and_the_advice_chooses_one(lab, tmp_path, installed):
    hung = lab.node("pve1", gpus=2, cluster="a").container(200).plant("zombie")
    healthy = lab.node("pve2", gpus=2, cluster="b").container(200).plant("job")
    env = {}
    reset = RESET
    status = "gpu_status.yml"
    if installed:
        target = tmp_path / "ansible_collections/cleanslate/gpu"
        target.mkdir(parents=True)
        subprocess.run(
            ["cp", "-r", "plugins", "roles", "playbooks", "meta", "galaxy.yml", target], cwd=PROJECT, check=True
        )
        env = {"ANSIBLE_COLLECTIONS_PATH": str(tmp_path)}
        reset = f"cleanslate.gpu.{RESET[:-4]}"
        status = "cleanslate.gpu.gpu_status"

    refused = lab.play(reset, "-e", "vmid=200", inventory="pve1,pve2", env=env)
    assert hung.alive, refused
    assert healthy.alive, refused
    assert "--limit pve1 for pve1/200, --limit pve2 for pve2/200" in refused.report["error"]["advice"]

    advice = lab.play(status, "-e", "vmid=200", inventory="pve1,pve2", env=env).rows[0]["advice"]
    done = subprocess.run(shlex.split(advice.removeprefix("end it with ")), **lab.process_options(env))
    assert done.returncode == 0, done.stdout
    assert not hung.alive, done.stdout
    assert healthy.alive, done.stdout


def test_a_zombies_reset_fits_on_a_screen_with_its_verdict_near_the_end(lab):
    lab.node(gpus=8).container(200).plant("zombie")
    done = subprocess.run(lab.command(RESET, "-e", "vmid=200"), **lab.process_options())
    lines = [line for line in done.stdout.splitlines() if line.strip()]
    assert len(lines) <= 36, done.stdout
    assert any(re.search(r"\bREADY\b", line) for line in lines[-20:])


def test_the_one_job_that_would_be_ended_is_shown_before_many_that_are_kept(lab, ct):
    for _ in range(9):
        ct.plant("job", role="colleague")
    ct.plant("job", name="doomed", role="mine")
    play = lab.play(RESET, "--check", vmid=200, gpu_reset_keep="role=colleague", gpu_reset_stacks=False)
    jobs = [line for line in play.output.splitlines() if line.startswith("  job ")]
    assert ["KEPT" in line for line in jobs] == [False, *[True] * 7], play
