"""The record is true, and has no secret."""

import json
import re
import signal

import pytest
from lab import watchdog
from lab.containers import until
from lab.nodes import answer_of

SECRETS = {"WANDB_API_KEY": "0123456789abcdef", "SLACK_WEBHOOK": "https://chat.example/T01/B02/xyzzy"}


@pytest.fixture
def history(node):
    return lambda: node.call("gpu_history_info", vmid=200)["history"]


def stored(node):
    return node.sh("cat /var/lib/cleanslate-gpu/history/200/*")


@pytest.mark.parametrize("recorded", [True, False])
def test_no_variable_of_a_launch_reaches_a_later_runs_evidence(node, ct, reset, recorded):
    job = ct.holder("job")
    on_its_command_line = " to=$SLACK_WEBHOOK" if recorded else ""
    command = f"echo $WANDB_API_KEY at $SLACK_WEBHOOK, rate $RATE; exec {job.command}{on_its_command_line}"
    launched = node.call("pct_gpu_launch", vmid=200, command=command, env={**SECRETS, "RATE": "0.000001"})
    node.sh("true" if recorded else "rm -r /var/lib/cleanslate-gpu/runs")

    answer = reset()

    assert answer["evidence"]["jobs"][0]["log_tail"] == ["******** at ********, rate 0.000001"]
    everything = json.dumps([launched["containers"], answer["containers"]]) + stored(node)
    assert [secret for secret in SECRETS.values() if secret in everything] == []


def test_a_signed_url_is_masked(node, ct, reset):
    ct.plant("job", data="https://s3.example/set.tar?X-Amz-Date=20260101&X-Amz-Signature=5d672d79c15b13162d")
    assert "5d672d79" not in json.dumps(reset()["containers"]) + stored(node)


def test_all_that_is_ended_is_listed(node, ct, reset, history):
    ct.plant("job", role="first"), ct.plant("importer", mib=512), ct.plant("bystander", torch=1, role="importing")
    ct.plant("bystander", role="tokeniser", uid=1000)

    assert reset(end_pattern="role=importing")["ready"]
    assert reset(restart="always")["ready"]

    by_restart, by_signals = ([job["command"].split()[-1] for job in event["jobs"]] for event in history())
    assert sorted(by_signals) == ["infinity", "role=first", "role=importing"]
    assert by_restart == ["uid=1000"]
    assert history()[0]["jobs"][0]["user"] == "alice"


def test_a_job_that_survives_or_is_spared_is_not_listed(ct, reset, history):
    ct.plant("stuck", gpus=[0]), ct.plant("job", gpus=[1], role="serve"), ct.plant("zombie", gpus=[1])
    answer = reset(keep="serve")
    assert [job["ended"] for job in answer["jobs"]] == [False, False, True], answer
    assert [job["kind"] for job in history()[0]["jobs"]] == ["zombie"]


def test_the_outcome_is_that_of_the_last_step(ct, reset, history):
    ct.plant("zombie")
    answer = reset(then={"gpu_memory_assert": {}, "pct_gpu_launch": {"command": "exit 3"}})
    assert answer["reason"] == "launch_failed"
    assert history()[-1]["outcome"]["reason"] == "launch_failed"


@pytest.mark.parametrize("starts_again", [False, True])
def test_a_container_that_is_stopped_during_the_grace(node, ct, starts_again):
    ct.plant("job", on_term="save:600")
    module = node.start_module("pct_gpu_reset", vmid=200, grace=600)
    until(ct.path("/root/checkpoint").exists)
    pid = node.pids_of("modules.pct_gpu_reset")[0]
    node.kill(pid, "STOP")
    ct.stop()
    if starts_again:
        ct.start()
    node.kill(pid, "CONT"), module.send_signal(signal.SIGCONT)  # nsenter stops with its child
    assert answer_of(module)["reason"] == "container_stopped"


@pytest.mark.parametrize("kinds", [("zombie", "zombie"), ("zombie", "job"), ("stuck", "zombie")])
def test_check_mode_agrees_with_the_run_on_a_shared_card(node, ct, kinds):
    ct.plant(kinds[0]), node.container(201).plant(kinds[1])
    planned, done = (node.call("pct_gpu_reset", vmid="200,201", check=check) for check in (True, False))
    assert planned["failed"] is False, (planned, done)
    assert done["failed"] is False, (planned, done)


@pytest.mark.thorough
def test_the_history_of_one_user_or_since_a_time(lab, node, ct, reset):
    for uid in (1000, 0):
        ct.plant("job", uid=uid), reset()
    first = min(node.path("/var/lib/cleanslate-gpu/history/200").iterdir())
    first.rename(first.with_name("20200102T030405.000Z.json"))

    def users(**options):
        entries = node.call("gpu_history_info", vmid=200, **options)["history"]
        return [job["user"] for entry in entries for job in entry["jobs"]]

    assert users(since="12h") == users(since="2020-01-03") == users(since="2020-01-02T03:05:00Z") == ["root"]
    assert users(since="2020-01-02") == ["root", "alice"]
    assert node.call("gpu_history_info", vmid=200, since="lately")["reason"] == "bad_input"
    play = lab.play("gpu_history.yml", vmid=200, gpu_reset_history_user="alice", gpu_reset_history_limit=1)
    assert [job["user"] for entry in play.row["history"] for job in entry["jobs"]] == ["alice"]


@pytest.mark.thorough
def test_what_happened_to_my_run(lab, node, ct, launch):
    first = ct.holder("job")
    second = ct.holder("job", on_term="save:0")
    other = ct.holder("job")
    crash = "python3 -c 'raise RuntimeError(\"CUDA out of memory\")'"
    line = f'[ "$GPU_LAUNCH_ATTEMPT" = 2 ] && exec {second.command}; {first.command}; {crash}'
    launch(line, first, name="bert", retries=1, gpus=0)
    launch(other.command, other, name="other", gpus=1)
    node.kill(first.pid)
    until(lambda: watchdog.one_pass(node)[0]["reason"] == "launched")
    node.kill(second.pid, "TERM")
    until(lambda: watchdog.one_pass(node) and "finished" in watchdog.told(node))
    assert node.call("gpu_run", vmid=200, name="other", state="stopped")["changed"]

    play = lab.play("gpu_history.yml", gpu_run="bert")

    assert re.findall(r"^20\S+Z  pve1/200 train200  (.*)", play.output, re.MULTILINE) == [
        "the run bert has finished",
        "the run bert has crashed, and was started again",
        "the run bert was launched",
    ]
    assert "in attempt 1, it exited with status 1" in play.output
    assert "| RuntimeError: CUDA out of memory" in play.output
    stop, evidence, start = node.call("gpu_history_info", vmid=200, name="other")["history"]
    assert stop["run_event"]["kind"] == "ended"
    assert [job["run"] for job in evidence["jobs"]] == ["other"]
    assert start["run_event"]["kind"] == "launched"
    assert node.call("gpu_history_info", vmid=200, name="other", user="alice")["history"] == []
