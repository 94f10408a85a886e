"""The time for which a job leaves its cards unused, measured across looks, and what is done about it."""

import json
import stat
import time

import pytest
from lab import stuck_or_not
from lab.containers import until
from lab.nodes import answer_of

NOTES = "/run/cleanslate-gpu/looks"


@pytest.fixture
def look(node):
    return lambda **options: node.call("gpu_holder_info", vmid=200, **options)["jobs"]


def until_unused(look, seconds):
    return until(lambda: all((job["unused_seconds"] or 0) >= seconds for job in look()), "unused cards")


def test_it_grows_for_stuck_programs_and_for_no_working_one(ct, look):
    stuck = ["logging_thread", "metrics_thread", "dead_producer", "asyncio_event", "unused_web_server"]
    working = ["answers_requests", "rare_steps", "save_in_a_thread", "slow_download", "upload_by_a_logger"]
    stuck_or_not.start_the_outside(ct)
    until(lambda: ":1FA8" in ct.sh("cat /proc/net/tcp"))
    for name in (*stuck, *working):
        ct.plant("job", does=name, log=f"/root/{name}.log")
    until(lambda: all(ct.path(f"/root/{name}.log").stat().st_size for name in (*stuck, *working)))
    found = stuck_or_not.watch(lambda: look(hung_after=1), [*stuck, *working], looks=3, pause=3)
    assert [name for name in stuck if not found[name][-1]["unused_seconds"]] == []
    assert [name for name in working if stuck_or_not.judged("working", found[name])[1] is False] == []


def test_a_note_is_roots_is_not_written_by_a_check_and_proves_nothing_once_damaged(node, ct, look):
    job = ct.plant("job", does="logging_thread")
    assert look(check=True)[0]["unused_seconds"] is None
    assert not node.path(NOTES).exists()
    until_unused(look, 1)
    (note,) = node.path(NOTES).iterdir()
    assert stat.S_IMODE(note.stat().st_mode) == 0o600
    whole = json.loads(note.read_text())
    for text in ('{"form', json.dumps({**whole, "boot_id": "other"}), json.dumps({**whole, "owners": [[job.pid, 1]]})):
        note.write_text(text)
        assert look()[0]["unused_seconds"] is None

    note.write_text(json.dumps({**whole, "unused": 1000}))
    for each in [node.start_module("gpu_holder_info", vmid=200) for _ in range(3)]:
        assert answer_of(each)["jobs"][0]["unused_seconds"] >= 1000
    node.kill(job.pid)
    until(lambda: not look())
    assert list(node.path(NOTES).iterdir()) == []


@pytest.mark.parametrize(("card", "work"), [({}, ("worked_ms", 1800)), ({"no_totals": 1}, ("was_busy", 1))])
def test_it_outlasts_a_snapshot_and_not_a_moments_work_on_the_card(node, ct, look, card, work):
    for name, value in card.items():
        node.nvml_fault(name, value)
    ct.plant("job", does="deadlock")
    until_unused(look, 3)
    node.sh("lxc-freeze -n 200; lxc-unfreeze -n 200")
    (job,) = look(hung_after=3)
    assert (job["state"], job["unused_seconds"] >= 3) == ("hung", True), job
    node.nvml_fault(*work)
    assert look()[0]["unused_seconds"] == 0


def test_end_idle_ends_the_unused_job_quickly_and_tells_its_owner(node, ct, look, reset):
    ct.as_alice("touch /home/alice/train.log")
    options = {"does": "logging_thread", "on_term": "flag", "uid": 1000, "log": "/home/alice/train.log"}
    idle, busy = ct.plant("job", **options), ct.plant("job", does="rare_steps", gpus=[1])
    assert "later look" in node.call("gpu_holder_info", vmid=200, gpus=0)["advice"]
    until(lambda: time.sleep(2) or any((job["unused_seconds"] or 0) > 5 for job in look()))
    assert not reset(live_jobs="end_idle")["changed"]
    assert not reset(live_jobs="end_idle", idle_after=5, keep="logging_thread")["changed"]

    time.sleep(2)
    answer = reset(live_jobs="end_idle", idle_after=5, grace=4, hung_grace=1)
    assert (answer["reason"], idle.alive, busy.alive) == ("busy", False, True), answer
    assert "hung_grace" in answer.steps
    assert "cleanslate.gpu ended this job" in ct.sh("tail -1 /home/alice/train.log")
    (entry,) = node.call("gpu_history_info", vmid=200)["history"]
    assert "unused" in entry["jobs"][0]["ended_because"]


def test_stalled_ranks_without_their_launcher_are_leftovers_and_working_ones_are_abandoned(node, ct, look, reset):
    stalled, training = ct.holder("job", does="deadlock"), ct.holder("job", does="rare_steps")
    for name, rank in (("stalled", stalled), ("training", training)):
        ct.write(f"/root/{name}.sh", f"exec {rank.command}")
        launcher = ct.plant("launcher", script=f"/root/{name}.sh")
        rank.wait()
        node.kill(launcher.pid)
    detached = ct.plant("job", does="deadlock")
    until(lambda: reset(live_jobs="fail", hung_after=2) and not stalled.alive)
    assert (training.alive, detached.alive) == (True, True)
    assert {"rare_steps" in job["command"]: job["abandoned"] for job in look()} == {True: True, False: False}


def test_the_runner_of_a_killed_server_goes_and_that_of_the_new_one_stays(node, ct, reset):
    old, new = ct.holder("job", does="serve"), ct.holder("job", does="serve")
    for name, runner in (("old", old), ("new", new)):
        start = f"subprocess.Popen({runner.argv!r}, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)"
        serve = "socket.create_server(('127.0.0.1', 0)).accept()"
        ct.write(f"/root/{name}.py", f"import socket, subprocess; runner = {start}; {serve}")
        ct.spawn("python3", f"/root/{name}.py")
        runner.wait()
    until(lambda: ct.sh("cat /proc/net/tcp").count(" 0A ") == 4)
    node.kill(node.parent_of(old.pid))
    answer = reset(live_jobs="fail")
    assert (answer["reason"], old.alive, new.alive) == ("busy", False, True), answer
