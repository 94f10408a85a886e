"""Hung jobs beside their healthy look-alikes, as real processes that the real py-spy reads."""

import json
import time

import pytest
from lab.containers import until

POLLING = {"utilisation": 100, "sm": 8}


@pytest.fixture
def look(node):
    return lambda **options: node.call("gpu_holder_info", vmid=200, **options)


def play_card(node, figures):
    for name, value in figures.items():
        node.nvml_fault(name, value)


def until_quiet(look, seconds):
    time.sleep(seconds)  # no proof can come sooner
    return until(
        lambda: next((job for job in look()["jobs"] if (job["quiet_seconds"] or 0) >= seconds), None), "a stall"
    )


@pytest.mark.parametrize(
    ("does", "where"),
    [
        ("deadlock", "in deadlock"),
        ("empty_queue", "in empty_queue -> Queue.get"),
        ("silent_child", "in silent_child -> Queue.get"),
        ("own_connection", "in own_connection"),
        ("progress_bar", "in empty_queue -> Queue.get"),
    ],
)
def test_a_hang_is_told_with_its_place_and_no_more_time_than_it_has_had(ct, look, does, where):
    began = time.monotonic()
    ct.plant("job", does=does, log="/root/log")
    job = until_quiet(look, 2)
    assert job["state"] == "stalled"
    assert job["quiet_seconds"] <= time.monotonic() - began
    assert job["stacks"][0]["where"].startswith("habits.py:")
    assert job["stacks"][0]["where"].endswith(where)
    assert until(lambda: look(hung_after=2)["jobs"][0]["state"] == "hung")


@pytest.mark.parametrize(
    ("does", "card", "state"),
    [
        ("spin", {"utilisation": 100, "memory_utilisation": 30, "watts": 700, "sm": 990}, "working"),
        ("spin", {"utilisation": 100, "watts": 460, "no_counters": 1}, "working"),
        ("spin", {**POLLING, "math": 1}, "working"),
        ("spin", {}, "working"),
        ("spin", {**POLLING, "no_power": 1}, "unknown"),
        ("spin", POLLING, "unknown"),
        ("spin", {**POLLING, "watts": 36, "limit": 70}, "unknown"),
        ("empty_queue", {"utilisation": 100, "watts": 460, "sm": 810}, "working"),
        ("compile_in_a_child", {}, "working"),
        *((does, {}, "idle") for does in ("sleep_in_a_child", "sleep_in_a_thread", "serve", "serve_in_a_thread")),
        *((does, {}, "idle") for does in ("download", "alarm", "trickle", "on_cue", "message_server")),
    ],
)
def test_a_look_alike_is_never_stalled_and_gets_no_signal(node, ct, look, reset, does, card, state):
    play_card(node, card)
    ct.spawn("python3", "-c", "import socket, time; s = socket.create_server(('127.0.0.1', 8080)); time.sleep(999)")
    until(lambda: ":1F90" in ct.sh("cat /proc/net/tcp"))
    job = ct.plant("job", does=does, log="/root/log")
    states = set()
    until(lambda: states.add(look(hung_after=1)["jobs"][0]["state"]) or state in states, f"the state {state}", 20)
    for stacks in (True, False):
        answer = reset(live_jobs="end_hung", hung_after=1, stacks=stacks)
        states.add(answer["jobs"][0]["state"])
        assert answer["reason"] == "busy", answer
        assert answer["changed"] is False, answer
        assert job.alive, answer
    assert not states & {"stalled", "hung"}


def test_a_wait_that_another_process_can_end_is_no_stall(ct, look):
    job = ct.holder("job", does="read_input")
    ct.spawn("sh", "-c", f"setsid -f sleep 1000 | {job.command}")
    job.wait()
    until(lambda: look()["jobs"][0]["why"].startswith("it waits for input"), seconds=20)


def test_a_job_that_is_fed_from_the_node_is_no_stall(node, ct, look):
    job = ct.holder("job", does="read_input")
    node.spawn("sh", "-c", f"sleep 1000 | lxc-attach -n 200 -- {job.command}")
    job.wait()
    until(lambda: look()["jobs"][0]["why"].startswith("it waits for input"), seconds=20)


def test_workers_that_wait_for_their_common_parent_are_not_stalled(ct, look):
    job = ct.holder("job", does="read_input")
    start = f"[subprocess.Popen({job.argv!r}, stdin=subprocess.PIPE) for _ in range(2)]"
    ct.spawn("python3", "-c", f"import subprocess, time; workers = {start}; time.sleep(1000)")
    until(lambda: [row["state"] for row in look()["jobs"]] == ["idle", "idle"], seconds=20)


@pytest.mark.as_shipped
def test_the_odd_rank_stands_out_in_the_status_and_py_spy_is_not_left(lab, node, ct):
    usual = ct.holder("job", does="deadlock")
    odd = ct.holder("job", does="empty_queue")
    ct.write("/root/rank.sh", f"[ $RANK = 3 ] && exec {odd.command}; exec {usual.command}")
    ct.plant("launcher", script="/root/rank.sh", ranks=5)
    until(lambda: len(usual.pids) == 4 and odd.pids)
    output = lab.play("gpu_status.yml", vmid=200, gpu_reset_hung_after=1).output
    assert "HUNG for" in output
    assert "all 5 ranks wait and nothing has moved for" in output
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert any(line.startswith("ranks 0-2,4 habits.py:") and line.endswith("in deadlock") for line in lines)
    assert any(line.startswith("rank 3 habits.py:") and line.endswith("-> Queue.get") for line in lines)
    assert (
        node.sh("find /root /tmp /var/tmp /run/cleanslate-gpu /var/lib -type f -size +1M 2>/dev/null", check=False)
        == ""
    )


@pytest.mark.as_shipped
def test_without_a_py_spy_that_fits_the_run_passes_and_says_how(lab, ct):
    ct.plant("job", does="deadlock")
    play = lab.play("gpu_status.yml", vmid=200, gpu_reset_py_spy=str(lab.write("py-spy", "a program for macOS")))
    assert play.status == 0
    assert play.output.count("no Python stacks") == 1
    assert play.row["jobs"][0]["state"] == "stalled"
    assert play.row["jobs"][0]["stacks"] == []


def test_ranks_elsewhere_leave_the_state_unknown(ct, look):
    ct.plant("job", does="deadlock", env={"RANK": 0, "WORLD_SIZE": 16})
    (job,) = look(hung_after=1)["jobs"]
    assert job["state"] == "unknown"
    assert "15 of its ranks" in job["why"]


def test_a_rank_that_waits_for_one_that_has_exited_here_is_hung_and_300_threads_hide_no_stack(ct, look):
    ct.plant("job", does="among_many_threads", env={"RANK": 1, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2})
    job = until(lambda: next((row for row in look(hung_after=1)["jobs"] if row["state"] == "hung"), None))
    assert any(stack["main"] and "empty_queue" in stack["where"] for stack in job["stacks"])


@pytest.mark.parametrize(("on_term", "step"), [("flag", "hung_grace"), ("save:3", "woke"), ("write:3", "woke")])
def test_a_stalled_job_gets_the_short_grace_unless_it_wakes(ct, look, reset, on_term, step):
    ct.plant("job", does="deadlock", on_term=on_term, events=1, log="/root/log")
    until(lambda: "step 1" in ct.sh("cat /root/log"))
    ct.sh("echo 'step 7, HF_TOKEN=hunter2 \033[2J' >>/root/log")
    until_quiet(look, 7)
    answer = reset(grace=6, hung_grace=1)
    assert answer["ready"], answer
    assert step in answer.steps
    assert ("wait" in answer.steps) == (step == "woke")
    assert step == "hung_grace" or ct.path("/root/checkpoint").read_text().endswith("complete\n")
    (job,) = answer["evidence"]["jobs"]
    assert job["log_tail"][-1] == "step 7, HF_TOKEN=******** \\x1b[2J"
    assert "deadlock" in job["stacks"][0]["where"]


def test_a_trickle_that_was_flowing_is_no_checkpoint(ct, reset):
    ct.plant("job", does="trickle", on_term="flag")
    until(lambda: ct.sh("cat /root/run.wandb || :"))
    answer = reset(grace=1.5)
    assert answer["ready"], answer
    assert "still writing" not in json.dumps(answer["timeline"])


def test_end_hung_ends_only_the_hung_job(node, ct, look, reset):
    hung = ct.plant("job", does="deadlock")
    healthy = ct.plant("job", does="serve")
    until_quiet(look, 1)
    assert "gpu_reset_live_jobs=end_hung" in reset(live_jobs="fail", hung_after=1)["advice"]
    assert reset(live_jobs="end_hung")["changed"] is False
    assert hung.alive
    answer = reset(live_jobs="end_hung", hung_after=1)
    assert answer["reason"] == "busy", answer
    assert not hung.alive, answer
    assert healthy.alive, answer
    assert "is idle" in answer["msg"]


def test_a_zombie_has_a_stack_too(ct, reset):
    ct.plant("zombie")
    (job,) = reset()["evidence"]["jobs"]
    assert job["state"] is None
    assert job["stacks"][0]["where"].endswith("in zombie")


@pytest.mark.thorough
def test_the_breaker_stops_a_run_that_finds_job_after_job_hung(lab):
    node = lab.node("pve2", gpus=4)
    jobs = [node.container(200 + gpu, gpus=[gpu]).plant("job", does="deadlock") for gpu in range(4)]
    asked = {"inventory": "pve2,", "gpu_reset_live_jobs": "end_hung", "gpu_reset_hung_after": 1}
    play = lab.play("reset_fleet.yml", vmid="all", **asked)
    assert play.status, play
    assert "4 of 4 containers have a hung job" in play.output
    assert all(job.alive for job in jobs)
    assert lab.play("reset_fleet.yml", vmid="200,201", **asked).status == 0
    assert [job.alive for job in jobs] == [False, False, True, True]
