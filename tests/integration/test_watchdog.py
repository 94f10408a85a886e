"""Runs that we launched, looked after with nobody there."""

import json
import time

import pytest
from lab.containers import until
from lab.inbox import Inbox
from lab.nodes import answer_of
from lab.toolbox import PROJECT
from lab.watchdog import start_pass, then_healthy


@pytest.fixture
def launch(node):
    """Start a run, without the five seconds for which a launch watches it."""

    def start(command, job, **options):
        node.call("pct_gpu_launch", vmid=200, command=command, wait=0, **options)
        return job.wait()

    return start


@pytest.fixture
def one_pass(node):
    return lambda **options: answer_of(start_pass(node, **options))["containers"][0]


@pytest.fixture
def inbox():
    with Inbox() as server:
        yield server


def until_hung(node):
    until(lambda: any(job["state"] == "hung" for job in node.call("gpu_holder_info", vmid=200, hung_after=1)["jobs"]))


def end(node, job, signal="KILL"):
    node.kill(job.pid, signal)
    until(lambda: not node.pids_of("count=4096"), "the exit status")


def test_the_night(lab, node, ct, launch, inbox):
    stuck, resumed = ct.holder("job", does="logging_thread"), ct.holder("job", on_term="save:0")
    launch(then_healthy(stuck, resumed) + " # @all <b>", stuck, retries=1, user="alice", env={"KEY": "correct-horse"})
    night = {"vmid": 200, "gpu_reset_notify": inbox.url, "gpu_reset_idle_after": 2, "gpu_reset_grace": 1}
    quiet = lab.play("watchdog.yml", **{**night, "gpu_reset_idle_after": "30m"})
    assert (quiet.status, quiet.row["reason"], inbox.messages) == (0, "running", []), quiet
    assert "changed=0" in quiet.output
    assert not node.path("/var/lib/cleanslate-gpu/history").exists()

    until(lambda: node.call("gpu_holder_info", vmid=200)["jobs"][0]["unused_seconds"] >= 2)
    planned = lab.play("watchdog.yml", "--check", **night)
    assert (planned.status, stuck.alive, inbox.messages) == (0, True, []), planned

    inbox.status = 500
    acting = lab.play("watchdog.yml", "-vvv", **night)
    assert (acting.status, acting.row["reason"], stuck.alive, resumed.alive) == (0, "launched", False, True), acting
    assert "URL 1 has failed" in acting.output
    assert "hook-with-a-secret" not in acting.output
    assert "correct-horse" not in acting.output + json.dumps(acting.report)
    assert "KEY=correct-horse" in node.path(f"/proc/{resumed.pid}/environ").read_text()

    inbox.status = 200
    ct.sh("touch /root/checkpoint; chmod 666 /root/checkpoint")
    end(node, resumed, "TERM")  # it saves, and exits with 0
    for _ in range(2):
        done = lab.play("watchdog.yml", **night)
        assert (done.status, done.row["reason"], node.used()) == (0, "finished", [0, 0]), done
    assert inbox.titles == ["a run was started again", "a run has finished"]
    for words in ("User: alice", "unused for", "in empty_queue", "as attempt 2"):
        assert words in inbox.messages[0]["message"]
    assert not {"@", "<"} & set(inbox.messages[0]["message"])


def test_a_crash_is_told_and_started_again_only_while_it_has_retries(lab, node, ct, launch, one_pass):
    job = ct.holder("job")
    end(node, launch(job.command, job))
    status = lab.play("gpu_status.yml", vmid=200)
    assert "it was ended by SIGKILL" in status.output
    assert (one_pass()["reason"], len(job.pids)) == ("gave_up", 1)
    assert one_pass(retries=1)["reason"] == "launched"
    node.kill(job.pids[1])
    until(lambda: one_pass(retries=1)["reason"] == "gave_up")
    assert len(job.pids) == 2


def test_a_hung_run_without_a_retry_is_not_ended_and_a_given_number_stays(node, ct, launch, one_pass):
    job = ct.holder("job", does="deadlock")
    launch(job.command, job, retries=0)
    until_hung(node)
    assert (one_pass(retries=5)["reason"], job.alive) == ("gave_up", True)


@pytest.mark.parametrize("how", ["TERM", "INT", "reset", "stop"])
def test_a_run_that_was_ended_on_purpose_is_left_ended(node, ct, launch, one_pass, reset, how):
    job = ct.holder("job", on_term="ignore" if how == "reset" else "die")
    launch(job.command, job, retries=3)
    if how == "reset":
        assert reset(grace=0)["ready"]
    elif how == "stop":
        ct.stop(), ct.start()
    else:
        end(node, job, how)
    assert (one_pass()["reason"], len(job.pids)) == ("no_run", 1)


def test_servers_and_ranks_with_peers_elsewhere_are_never_ended_for_lying_unused(node, ct, launch, one_pass):
    server, rank = ct.holder("job", does="serve"), ct.holder("job", does="logging_thread")
    launch(server.command, server, retries=1, gpus=0)
    launch(rank.command, rank, retries=1, gpus=1, env={"RANK": 0, "WORLD_SIZE": 16})
    other = ct.plant("job", does="deadlock")
    until(lambda: all((job["unused_seconds"] or 0) > 1 for job in one_pass(idle_after=1)["jobs"]))
    assert (one_pass(idle_after=1)["reason"], server.alive, rank.alive, other.alive) == ("running", True, True, True)


def test_a_run_that_has_lost_its_cards_waits_and_spends_no_retry(node, ct, launch, one_pass, verify):
    job = ct.holder("job")
    end(node, launch(job.command, job, retries=1))
    assert verify(claim="bob")["ready"]
    assert one_pass()["reason"] == "claimed"
    other = ct.plant("job", does="deadlock")
    until_hung(node)
    assert (one_pass()["reason"], other.alive) == ("busy", True)
    node.kill(other.pid)
    until(lambda: not other.alive)
    assert one_pass()["reason"] == "launched"


def test_two_passes_at_once_and_one_that_is_killed_give_one_run(node, ct, launch):
    stuck, resumed = ct.holder("job", does="deadlock", on_term="flag"), ct.holder("job")
    launch(then_healthy(stuck, resumed), stuck, retries=1)
    until_hung(node)
    killed = start_pass(node, grace=30, hung_grace=30)
    until(node.path("/var/lib/cleanslate-gpu/history").exists)
    node.kill(node.pids_of("modules.pct_gpu_reset")[0])
    killed.communicate()
    answers = [answer_of(each) for each in [start_pass(node), start_pass(node)]]
    assert sorted(answer["reason"] for answer in answers) == ["launched", "running"], answers
    assert (stuck.alive, len(resumed.pids), resumed.alive) == (False, 1, True)


def test_a_job_that_only_names_is_started_again_as_it_ran(node, ct, one_pass):
    job, other = ct.plant("job", does="deadlock", gpus=[0], role="mine"), ct.plant("job", does="deadlock", gpus=[1])
    until_hung(node)
    until(lambda: one_pass(only="role=mine")["reason"] == "gave_up")
    assert one_pass(only="role=mine", retries=1)["reason"] == "launched"
    assert ([node.is_alive(pid) for pid in job.pids], other.alive) == ([False, True], True)


@pytest.mark.thorough
def test_many_runs_that_crash_at_once_trip_the_breaker(lab):
    node, jobs = lab.node("pve1", gpus=4), []
    for gpu in range(4):
        jobs.append(node.container(200 + gpu, gpus=[gpu]).holder("job"))
        node.call("pct_gpu_launch", vmid=200 + gpu, command=jobs[-1].command, wait=0, retries=1)
        node.kill(jobs[-1].wait().pid)
    play = lab.play("watchdog.yml", vmid="all")
    assert play.status, play
    assert "the breaker stopped the run: 4 of 4" in play.output
    assert [len(job.pids) for job in jobs] == [1] * 4


def test_any_playbook_that_acts_tells_once_and_a_bad_url_is_refused_first(lab, node, ct, inbox):
    job, asked = ct.plant("job", does="deadlock"), {"vmid": 200, "gpu_reset_hung_after": 1}
    until_hung(node)
    refused = lab.play("reset_training_node.yml", gpu_reset_notify=f"{inbox.url},nosuch://s3cret", **asked)
    assert (refused.report["error"]["reason"], job.alive) == ("bad_input", True)
    assert "s3cret" not in refused.output
    node.nvml_fault("recovery", gpu=1)
    for _ in range(2):
        lab.play("reset_training_node.yml", gpu_reset_notify=inbox.url, **asked)
    assert inbox.titles == ["a job was ended", "a card is lost"]


@pytest.mark.thorough
def test_the_timer_under_real_systemd_starts_a_run_again_that_outlives_the_pass(node):
    binds = {"/run/project": "opt/project", "/run/site": "opt/site"}
    lines = [f"lxc.mount.entry: {source} {point} none bind,ro,create=dir" for source, point in binds.items()]
    ct, top = node.container(200, systemd=True, privileged=True, lines=lines), "/opt/cleanslate-gpu"
    job = ct.holder("job")
    ct.sh(f"mkdir {top}; cd /opt/project; cp -a *.yml collections meta playbooks plugins roles {top}")
    program = '#!/bin/sh\nPYTHONPATH=/opt/site exec python3 -m ansible playbook "$@"'
    ct.write(f"{top}/.venv/bin/ansible-playbook", program, "755")
    host = {"ansible_connection": "local", "ansible_python_interpreter": "/usr/bin/python3", "gpu_reset_via": "host"}
    host |= {"gpu_launch_command": job.command, "gpu_launch_retries": 2, "gpu_reset_stacks": False}
    ct.write("/etc/cleanslate-gpu/inventory.yml", json.dumps({"all": {"hosts": {"box": host}}}))
    for unit in (PROJECT / "systemd").iterdir():
        ct.write(f"/etc/systemd/system/{unit.name}", unit.read_text())
    ct.write("/etc/systemd/system/sysinit.target", "[Unit]\nDefaultDependencies=no\n")
    ct.write("/etc/systemd/system/basic.target", "[Unit]\nDefaultDependencies=no\n")
    ct.sh(f"LC_ALL=C.UTF-8 {top}/.venv/bin/ansible-playbook -i /etc/cleanslate-gpu/inventory.yml {top}/relaunch.yml")

    service = "cleanslate-gpu-watchdog.service"
    for attempt, start in ((2, "enable --now cleanslate-gpu-watchdog.timer"), (3, f"start {service}")):
        node.kill(job.pids[-1])
        time.sleep(1)
        ct.sh(f"systemctl daemon-reload; systemctl {start}")
        until(lambda attempt=attempt: len(job.pids) == attempt, "the retry")
        until(lambda: "inactive" in ct.sh(f"systemctl show -p ActiveState {service}"), "the end of the pass")
        assert node.is_alive(job.pids[-1])
