"""Ending real jobs well, and seeing that they stay gone."""

import json
import time

import pytest
from lab.containers import until


def loop(planted, pause=0.2):
    return f"while true; do {planted.command}; sleep {pause}; done"


def test_owners_save_while_their_workers_and_launcher_are_left_alone(node, ct, reset):
    ranks = [ct.holder("job", gpus=[gpu], workers=2, on_term="save:1", checkpoint=f"/root/rank{gpu}") for gpu in (0, 1)]
    ct.spawn("sh", "-c", f"{ranks[0].command} & {ranks[1].command} & wait; touch /root/launcher-finished")
    for rank in ranks:
        rank.wait()
    answer = reset()
    assert answer["ready"] and "sigkill" not in answer.steps, answer
    assert [ct.path(f"/root/rank{gpu}").read_text() for gpu in (0, 1)] == ["complete\n"] * 2
    assert ct.path("/root/launcher-finished").exists() and not any(rank.alive for rank in ranks)
    assert sorted(holder["kind"] for holder in answer["holders"]) == ["job"] * 2 + ["worker"] * 4


@pytest.mark.parametrize("restarts", [0, 3])
def test_a_launcher_that_has_started_cuda_itself_is_signalled_last(node, ct, reset, restarts):
    rank = ct.holder("job", workers=2, on_term="save:0.5", slow_after="/root/checkpoint")
    ct.write("/root/rank.sh", f"exec {rank.command}")
    launcher = ct.plant("launcher", script="/root/rank.sh", restarts=restarts)
    rank.wait()
    assert reset(live_jobs="fail")["reason"] == "busy" and launcher.alive
    answer = reset()
    assert answer["ready"] and [holder["kind"] for holder in answer["holders"][:2]] == ["launcher", "job"], answer
    assert ct.path("/root/checkpoint").read_text() == "complete\n" and node.pids_of("holder.py") == []


@pytest.mark.parametrize("manner", ["save", "write"])
def test_neither_logging_nor_endless_writing_keeps_a_job_and_its_open_files_are_named(ct, reset, manner):
    job = ct.plant("job", on_term=f"{manner}:600", log="/root/log")
    answer = reset(grace=0.4)
    assert answer["ready"] and "sigkill" in answer.steps and not job.alive, answer
    assert "/root/checkpoint" in answer.warnings and "/root/log" not in answer.warnings


@pytest.mark.parametrize(("pause", "imports"), [(0, 0), (0.2, 30), (3, 0)])
def test_a_script_that_starts_the_job_again_is_ended_too(node, ct, reset, pause, imports):
    job = ct.holder("job")
    ct.write("/root/imports", "0")
    ct.write("/root/train.sh", f"exec {job.command} imports=$(cat /root/imports)")
    ct.spawn("sh", "-c", f"while true; do sh -c 'sh /root/train.sh; exit'; sleep {pause}; done")
    job.wait()
    ct.write("/root/imports", str(imports))
    answer = reset()
    assert answer["ready"] and "relaunch" in answer.steps, answer
    assert node.pids_of("train.sh") == node.pids_of("holder.py") == [] and node.used() == [0, 0]


def test_a_parent_that_does_not_relaunch_lives(node, ct, reset):
    job, evaluation = ct.holder("job"), ct.holder("bystander")
    ct.spawn("sh", "-c", f"{job.command}; {evaluation.command}; true")
    job.wait()
    assert reset()["ready"]
    assert evaluation.wait().alive and node.pids_of("; true")


@pytest.mark.parametrize("launcher", ["bash", "tmux: server"])
def test_a_spared_launcher_is_named_and_lives(node, ct, reset, launcher):
    job = ct.holder("job")
    if launcher == "bash":
        ct.write("/root/typed", loop(job))
        ct.spawn("sh", "-c", "exec bash --norc -i </root/typed")
    else:
        ct.spawn("sh", "-c", f"printf '{launcher}' >/proc/self/comm; {loop(job)}")
    job.wait()
    parent = int(node.path(f"/proc/{job.pid}/stat").read_text().split()[3])
    answer = reset()
    assert answer["reason"] == "respawning" and f"{launcher} (pid {parent})" in answer["msg"], answer
    assert node.is_alive(parent) and node.tasks() == []


def test_jupyter_and_the_kernel_that_it_starts_anew_live(node, ct, reset):
    kernel = ct.holder("job")
    ct.write("/root/kernel", f"[ -e /root/ran ] && sleep 1000; touch /root/ran; {kernel.command}; exit")
    ct.write("/root/jupyter-lab", "while true; do sh /root/kernel; done")
    ct.spawn("sh", "/root/jupyter-lab")
    kernel.wait()
    answer = reset()
    assert answer["ready"] and node.pids_of("jupyter-lab") and until(lambda: node.pids_of("sleep 1000")), answer


def test_a_run_without_a_context_is_a_warning_unless_a_pattern_names_it(ct, reset):
    loading, notebook = ct.plant("bystander", torch=1, script="train.py"), ct.plant("bystander", torch=1)
    answer = reset()
    assert answer["ready"] and not answer["changed"] and f"(pid {loading.pid})" in answer.warnings, answer
    assert not reset(end_pattern=r"train\.py", live_jobs="fail")["changed"]
    assert reset(end_pattern=r"train\.py")["changed"]
    assert not loading.alive and notebook.alive


def test_a_slow_release_is_waited_for(node, ct, reset):
    ct.plant("slow", seconds=4)
    answer = reset()
    assert (answer["ready"], answer["action"], node.tasks()) == (True, "signalled", []), answer
    assert "to release memory" in json.dumps(answer["timeline"])


def test_a_slow_release_behind_an_orphan_is_waited_for_too(node, ct, reset):
    """Once it has closed the card, only the memory gives it away, and at first the orphan explains that."""
    ct.plant("orphan")
    node.kill(ct.plant("slow", seconds=8).pid)
    answer = reset()
    assert (answer["ready"], answer["action"], node.tasks()) == (True, "signalled", []), answer


def test_a_release_that_goes_on_for_ever_escalates_at_its_limit(ct, reset):
    ct.plant("slow", seconds=70)
    answer = reset(release_wait=2)
    assert (answer["ready"], answer["action"]) == (True, "restarted") and "out_of_time" in answer.steps, answer


@pytest.mark.parametrize("kind", ["stuck", "exiting"])
def test_a_stuck_holder_is_told_from_a_slow_one_also_on_the_next_run(node, ct, reset, kind):
    ct.plant(kind)
    first = reset(restart="never", release_wait=600)
    assert first["reason"] == "restart_needed" and "stuck" in first.steps, first
    planned = reset(check=True, live_jobs="fail")
    assert planned["plan"][0].startswith("would restart") and planned["holders"][0]["kind"] == "exiting", planned
    assert node.tasks() == []
    assert reset(live_jobs="fail")["action"] == "restarted"


def test_fail_leaves_live_jobs_and_their_workers_but_not_leftovers(ct, reset):
    live, leftovers = ct.plant("job", workers=2), [ct.plant("orphan"), ct.plant("zombie")]
    assert reset(live_jobs="fail", check=True)["reason"] == "busy"
    assert all(leftover.alive for leftover in leftovers)
    answer = reset(live_jobs="fail")
    assert (answer["reason"], answer["changed"]) == ("busy", True), answer
    assert all(map(ct.node.is_alive, live.pids)) and not any(leftover.alive for leftover in leftovers)


def test_wait_lets_a_job_finish_and_then_clears_what_it_left(node, ct, reset):
    job = ct.plant("job", lifetime=3, workers=1, on_term="save:0")
    answer = reset(live_jobs="wait")
    assert answer["ready"] and not job.alive and not ct.path("/root/checkpoint").exists(), answer
    endless = ct.plant("job")
    assert reset(live_jobs="wait", timeout=1)["reason"] == "busy" and endless.alive


def test_a_held_container_is_left_alone(node, reset, purge):
    zombie = node.container(200, tags="team-a;GPU-Hold").plant("zombie")
    assert (reset(restart="always")["reason"], purge()["reason"], zombie.alive) == ("held", "held", True)


def test_a_job_newer_than_the_request_is_spared(node, ct, reset):
    old = ct.holder("job", gpus=[0])
    ct.spawn("sh", "-c", loop(old))
    old.wait()
    requested = time.time() + 0.05  # a process's start is known to 10 ms
    until(lambda: time.time() > requested + 0.05)
    next_run = ct.plant("job", gpus=[1])
    answer = reset(spare_newer_than=requested)
    assert answer["reason"] == "busy" and next_run.alive and node.used() == [0, 1024], answer
    assert node.pids_of("while true") == []


def test_only_the_chosen_cards_are_reset(node, ct, reset):
    chosen, other = ct.plant("job", gpus=[0]), ct.plant("job", gpus=[1])
    assert reset(gpus=[7])["reason"] == "bad_input"
    answer = reset(gpus="0")
    assert answer["ready"] and len(answer["gpus"]) == 1 and not chosen.alive and other.alive, answer
    ct.plant("stuck", gpus=[0])
    assert reset(gpus="0")["reason"] == "busy" and other.alive


def test_a_spared_job_protects_the_launcher_that_it_shares(node, ct, reset):
    ended, kept = ct.holder("job", gpus=[0]), ct.holder("job", gpus=[1])
    ct.spawn("sh", "-c", f"{kept.command} & {loop(ended)}")
    ended.wait(), kept.wait()
    answer = reset(gpus=[0])
    assert answer["reason"] == "respawning" and kept.alive and node.pids_of("while true"), answer


def test_the_evidence_is_recorded_masked_bounded_and_private(node, ct, reset):
    job = ct.holder("stuck", uid=1000, token="hunter2", mib=2048)
    ct.spawn("sh", "-c", f"{job.command}; true", env={"HF_TOKEN": "environment-secret"}, log="/root/train.log")
    job.wait()
    inner_pid = int(node.path(f"/proc/{job.pid}/status").read_text().split("NSpid:")[1].split()[1])
    node.sh("d=/var/lib/cleanslate-gpu/history/200; mkdir -p $d; cd $d; touch -d '1 year ago' notes.json")
    for year, age in ((2001, "91 days"), (2002, "1 day")):
        names = " ".join(f"{year}0101T0000{second}.000Z.json" for second in range(10, 40))
        node.sh(f"cd /var/lib/cleanslate-gpu/history/200; touch -d '{age} ago' {names}")

    answer = reset(restart="never")

    launcher, holder = [each for each in answer["evidence"]["processes"] if "holder.py" in each["command"]]
    assert (holder["pid"], holder["container_pid"], holder["ppid"]) == (job.pid, inner_pid, launcher["pid"])
    assert (holder["user"], holder["uid"], holder["stdout"]) == ("alice", 1000, "/root/train.log")
    assert holder["gpu_mib"] == {"0": 2048, "1": 2048} and holder["age_seconds"] >= 0
    assert any("request_wait" in thread["wchan"] and "fuse" in str(thread["stack"]) for thread in holder["threads"])
    stored = node.path(answer["evidence_file"])
    assert json.loads(stored.read_text())["processes"] == answer["evidence"]["processes"]
    assert (stored.stat().st_mode & 0o777, len(list(stored.parent.iterdir()))) == (0o600, 32)  # not the old ones
    assert not any(secret in stored.read_text() + str(dict(answer)) for secret in ("hunter2", "environment-secret"))
