"""Ending a job: whole, with its grace, and so that it stays gone."""

import json
import shlex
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
    assert answer["ready"], answer
    assert "sigkill" not in answer.steps
    assert [ct.path(f"/root/rank{gpu}").read_text() for gpu in (0, 1)] == ["complete\n"] * 2
    assert ct.path("/root/launcher-finished").exists()
    assert not any(rank.alive for rank in ranks)
    assert sorted(holder["kind"] for holder in answer["holders"]) == ["job"] * 2 + ["worker"] * 4


@pytest.mark.parametrize("restarts", [0, 3])
def test_a_launcher_that_has_started_cuda_itself_is_signalled_last(node, ct, reset, restarts):
    rank = ct.holder("job", workers=2, on_term="save:0.5", slow_after="/root/checkpoint")
    ct.write("/root/rank.sh", f"exec {rank.command}")
    launcher = ct.plant("launcher", script="/root/rank.sh", restarts=restarts)
    rank.wait()
    assert reset(live_jobs="fail")["reason"] == "busy"
    assert launcher.alive
    answer = reset()
    assert answer["ready"], answer
    assert [holder["kind"] for holder in answer["holders"][:2]] == ["launcher", "job"]
    assert ct.path("/root/checkpoint").read_text() == "complete\n"
    assert node.pids_of("holder.py") == []


@pytest.mark.parametrize("manner", ["save", "write"])
def test_neither_logging_nor_endless_writing_keeps_a_job_and_its_open_files_are_named(ct, reset, manner):
    job = ct.plant("job", on_term=f"{manner}:600", log="/root/log")
    answer = reset(grace=0.4)
    assert answer["ready"], answer
    assert "sigkill" in answer.steps
    assert not job.alive
    assert "/root/checkpoint" in answer.warnings
    assert "/root/log" not in answer.warnings


@pytest.mark.parametrize(("pause", "imports"), [(0, 0), pytest.param(0.2, 30, marks=pytest.mark.thorough), (3, 0)])
def test_a_script_that_starts_the_job_again_is_ended_too(node, ct, reset, pause, imports):
    job = ct.holder("job")
    ct.write("/root/imports", "0")
    ct.write("/root/train.sh", f"exec {job.command} imports=$(cat /root/imports)")
    ct.spawn("sh", "-c", f"while true; do sh -c 'sh /root/train.sh; exit'; sleep {pause}; done")
    job.wait()
    ct.write("/root/imports", str(imports))
    answer = reset()
    assert answer["ready"], answer
    assert "relaunch" in answer.steps
    assert node.pids_of("train.sh") == node.pids_of("holder.py") == []
    assert node.used() == [0, 0]


def test_a_parent_that_does_not_relaunch_lives(node, ct, reset):
    job = ct.holder("job")
    evaluation = ct.holder("bystander")
    ct.spawn("sh", "-c", f"{job.command}; {evaluation.command}; true")
    job.wait()
    assert reset()["ready"]
    assert evaluation.wait().alive
    assert node.pids_of("; true")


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
    assert answer["reason"] == "respawning", answer
    assert f"{launcher} (pid {parent})" in answer["msg"]
    assert node.is_alive(parent)
    assert node.tasks() == []


def test_jupyter_and_the_kernel_that_it_starts_anew_live(node, ct, reset):
    kernel = ct.holder("job")
    ct.write("/root/kernel", f"[ -e /root/ran ] && sleep 1000; touch /root/ran; {kernel.command}; exit")
    ct.write("/root/jupyter-lab", "while true; do sh /root/kernel; done")
    ct.spawn("sh", "/root/jupyter-lab")
    kernel.wait()
    answer = reset()
    assert answer["ready"], answer
    assert node.pids_of("jupyter-lab")
    assert until(lambda: node.pids_of("sleep 1000"))


def test_a_run_without_a_context_is_a_warning_unless_a_pattern_names_it(ct, reset):
    loading = ct.plant("bystander", torch=1, script="train.py")
    notebook = ct.plant("bystander", torch=1)
    answer = reset()
    assert answer["ready"], answer
    assert not answer["changed"]
    assert f"(pid {loading.pid})" in answer.warnings
    assert not reset(end_pattern=r"train\.py", live_jobs="fail")["changed"]
    assert reset(end_pattern=r"train\.py")["changed"]
    assert not loading.alive
    assert notebook.alive


def test_a_slow_release_is_waited_for(node, ct, reset):
    ct.plant("slow", seconds=4)
    answer = reset()
    assert answer["ready"] is True, answer
    assert answer["action"] == "signalled", answer
    assert node.tasks() == [], answer
    assert "to release memory" in json.dumps(answer["timeline"])


def test_a_slow_release_behind_an_orphan_is_waited_for_too(node, ct, reset):
    """Once it has closed the card, only the memory gives it away, and at first the orphan explains that."""
    ct.plant("orphan")
    node.kill(ct.plant("slow", seconds=8).pid)
    answer = reset()
    assert answer["ready"] is True, answer
    assert answer["action"] == "signalled", answer
    assert node.tasks() == [], answer


def test_a_release_that_goes_on_for_ever_escalates_at_its_limit(ct, reset):
    ct.plant("slow", seconds=70)
    answer = reset(release_wait=2)
    assert answer["ready"] is True, answer
    assert answer["action"] == "restarted", answer
    assert "out_of_time" in answer.steps


@pytest.mark.parametrize("kind", ["stuck", "exiting"])
def test_a_stuck_holder_is_told_from_a_slow_one_also_on_the_next_run(node, ct, reset, kind):
    ct.plant(kind)
    first = reset(restart="never", release_wait=600)
    assert first["reason"] == "restart_needed", first
    assert "stuck" in first.steps
    planned = reset(check=True, live_jobs="fail")
    assert planned["plan"][0].startswith("would restart"), planned
    assert planned["holders"][0]["kind"] == "exiting"
    assert node.tasks() == []
    assert reset(live_jobs="fail")["action"] == "restarted"


def test_fail_leaves_live_jobs_and_their_workers_but_not_leftovers(ct, reset):
    live = ct.plant("job", workers=2)
    leftovers = [ct.plant("orphan"), ct.plant("zombie")]
    assert reset(live_jobs="fail", check=True)["reason"] == "busy"
    assert all(leftover.alive for leftover in leftovers)
    answer = reset(live_jobs="fail")
    assert answer["reason"] == "busy", answer
    assert answer["changed"] is True, answer
    assert all(map(ct.node.is_alive, live.pids))
    assert not any(leftover.alive for leftover in leftovers)


def test_wait_lets_a_job_finish_and_then_clears_what_it_left(node, ct, reset):
    job = ct.plant("job", lifetime=3, workers=1, on_term="save:0")
    answer = reset(live_jobs="wait")
    assert answer["ready"], answer
    assert not job.alive
    assert not ct.path("/root/checkpoint").exists()
    endless = ct.plant("job")
    assert reset(live_jobs="wait", timeout=1)["reason"] == "busy"
    assert endless.alive


def test_a_held_container_is_left_alone(node, reset, purge):
    zombie = node.container(200, tags="team-a;GPU-Hold").plant("zombie")
    assert reset(restart="always")["reason"] == "held"
    assert purge()["reason"] == "held"
    assert zombie.alive


def test_a_job_newer_than_the_request_is_spared(node, ct, reset):
    old = ct.holder("job", gpus=[0])
    ct.spawn("sh", "-c", loop(old))
    old.wait()
    requested = time.time() + 0.05  # a process's start is known to 10 ms
    until(lambda: time.time() > requested + 0.05)
    next_run = ct.plant("job", gpus=[1])
    answer = reset(spare_newer_than=requested)
    assert answer["reason"] == "busy", answer
    assert next_run.alive
    assert node.used() == [0, 1024]
    assert node.pids_of("while true") == []


def test_only_the_chosen_cards_are_reset(node, ct, reset):
    chosen = ct.plant("job", gpus=[0])
    other = ct.plant("job", gpus=[1])
    assert reset(gpus=[7])["reason"] == "bad_input"
    answer = reset(gpus="0")
    assert answer["ready"], answer
    assert len(answer["gpus"]) == 1
    assert not chosen.alive
    assert other.alive
    ct.plant("stuck", gpus=[0])
    assert reset(gpus="0")["reason"] == "busy"
    assert other.alive


def test_a_spared_job_protects_the_launcher_that_it_shares(node, ct, reset):
    ended = ct.holder("job", gpus=[0])
    kept = ct.holder("job", gpus=[1])
    ct.spawn("sh", "-c", f"{kept.command} & {loop(ended)}")
    ended.wait(), kept.wait()
    answer = reset(gpus=[0])
    assert answer["reason"] == "respawning", answer
    assert kept.alive
    assert node.pids_of("while true")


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

    launcher, holder = [process for process in answer["evidence"]["processes"] if "holder.py" in process["command"]]
    assert holder["pid"] == job.pid
    assert holder["container_pid"] == inner_pid
    assert holder["ppid"] == launcher["pid"]
    assert holder["user"] == "alice"
    assert holder["uid"] == 1000
    assert holder["stdout"] == "/root/train.log"
    assert holder["gpu_mib"] == {"0": 2048, "1": 2048}
    assert holder["age_seconds"] >= 0
    assert any("request_wait" in thread["wchan"] and "fuse" in str(thread["stack"]) for thread in holder["threads"])
    stored = node.path(answer["evidence_file"])
    assert json.loads(stored.read_text())["processes"] == answer["evidence"]["processes"]
    assert stored.stat().st_mode & 0o777 == 0o600
    assert len(list(stored.parent.iterdir())) == 32  # not the old ones
    assert not any(secret in stored.read_text() + str(dict(answer)) for secret in ("hunter2", "environment-secret"))


_AGENT = """
import itertools, subprocess, time
for trial in itertools.count():
    subprocess.run({argv!r} + [f"rate={{trial}}"])
    time.sleep({pause})
"""


@pytest.fixture
def node(lab):
    return lab.node("pve1", gpus=2, managers=True)


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("sweep.sh", "for rate in 1 2 3; do\n  {command} rate=$rate 2>&1 | tee -a /root/log\n  sleep 40\ndone"),
        ("sweep.sh", "{command} rate=1\n{command} rate=2\n"),
        ("sweep.py", _AGENT.replace("{pause}", "3")),
    ],
)
def test_a_sweep_ends_with_its_trial(node, ct, reset, name, script):
    job = ct.holder("job")
    ct.write(f"/root/{name}", script.format(command=job.command, argv=job.argv))
    ct.spawn("bash" if name.endswith("sh") else "python3", f"/root/{name}")
    job.wait()
    (sweep,) = node.pids_of(name)
    planned = reset(check=True)
    assert sweep in [process["node_pid"] for process in planned["ends"]]
    assert planned["jobs"][0]["launcher"]["node_pid"] == sweep
    assert planned["jobs"][0]["log"] == ("/root/log" if "tee" in script else None)
    answer = reset()
    assert answer["ready"], answer
    assert node.pids_of(name) == node.pids_of("holder.py") == node.pids_of("sleep 40") == []


def test_a_launcher_that_looks_only_now_and_then_ends_too(node, ct, reset):
    rank = ct.holder("job")
    ct.write("/root/rank.sh", f"exec {rank.command}")
    launcher = ct.plant("launcher", script="/root/rank.sh", restarts=5, interval=30)
    rank.wait()
    assert reset()["ready"]
    assert not launcher.alive
    assert len(rank.pids) == 1


def two_ranks(ct, seconds):
    quick = ct.holder("job")
    saver = ct.holder("job", workers=1, on_term=f"save:{seconds}")
    ct.write("/root/rank.sh", f"[ $RANK = 0 ] && exec {quick.command}; exec {saver.command}")
    launcher = ct.plant("launcher", script="/root/rank.sh", ranks=2)
    return launcher, quick.wait(), saver.wait()


def test_a_rank_saves_although_another_has_exited(ct, reset):
    launcher, _, _ = two_ranks(ct, 1)
    answer = reset()
    assert answer["ready"], answer
    assert ct.path("/root/checkpoint").read_text() == "complete\n"
    (job,) = answer["jobs"]
    assert len(job["pids"]) == 4
    assert job["pids"][0]["node_pid"] == launcher.pid
    assert job["used_mib"] == 4096


DEBUGGER = """
import ctypes, os, sys
ptrace, pid = ctypes.CDLL(None).ptrace, int(sys.argv[1])
ptrace(0x4206, pid, 0, 0)  # PTRACE_SEIZE
while os.WIFSTOPPED(status := os.waitpid(pid, 0)[1]):
    ptrace(7, pid, 0, os.WSTOPSIG(status))  # PTRACE_CONT
"""


def test_the_time_limit_of_a_launcher_is_named_if_a_rank_cannot_be_traced(node, ct, reset):
    _, rank, _ = two_ranks(ct, 0)
    node.spawn("python3", "-c", DEBUGGER, str(rank.pid))
    until(lambda: "TracerPid:\t0" not in node.path(f"/proc/{rank.pid}/status").read_text())
    assert f"(pid {rank.pid}) could not be traced: once a rank has exited" in reset().warnings


def test_nothing_stays_hidden_if_we_die(node, ct):
    launcher, quick, _ = two_ranks(ct, 600)
    module = node.start_module("pct_gpu_reset", vmid=200)
    until(lambda: not quick.alive, "the first rank's exit")
    assert launcher.alive
    node.kill(node.pids_of("modules.pct_gpu_reset")[0])
    module.communicate()
    until(lambda: not launcher.alive, "the launcher to run on, and to see its rank's exit")


def test_a_build_goes_with_its_job_and_a_service_does_not(node, ct, reset):
    ct.write("/root/build.ninja", "rule cc\n  command = touch /root/compiling; sleep 1001\nbuild a.o: cc\n")
    board = (
        "import socket, time; page = socket.create_server(('127.0.0.1', 6006)); open('/root/up', 'w'); time.sleep(1002)"
    )
    ct.write("/root/start.sh", f"python3 -c {shlex.quote(board)} & setsid sleep 1003 & exec ninja -C /root")
    ct.plant("job", starts="/root/start.sh")
    until(lambda: ct.path("/root/compiling").exists() and ct.path("/root/up").exists())
    assert reset()["ready"]
    assert [bool(node.pids_of(text)) for text in ("ninja", "sleep 1001", "(1002)", "sleep 1003")] == [0, 0, 1, 1]


def test_a_script_is_left_to_upload_and_is_named(node, ct, reset):
    job = ct.holder("job")
    ct.write("/root/upload.sh", "until [ -e /root/done ]; do sleep 0.1; done; touch /root/uploaded")
    ct.write("/root/run.sh", f"echo holder.py\n{job.command}\nsleep 1\nfor part in a; do sh /root/upload.sh; done\n")
    ct.spawn("sh", "/root/run.sh")
    job.wait()
    answer = reset()
    assert answer["ready"], answer
    assert "left to finish, now with sh /root/upload.sh" in answer.warnings
    ct.write("/root/done")
    until(ct.path("/root/uploaded").exists)


@pytest.mark.parametrize(
    ("where", "options", "reason"),
    [(200, {"live_jobs": "fail"}, "busy"), (201, {"restart": "always"}, "foreign_holder")],
)
def test_a_run_that_is_still_importing_is_waited_for(node, ct, reset, where, options, reason):
    host = ct if where == 200 else node.container(201, gpus=[1])
    run = host.holder("job", torch=1, computes=4)
    host.spawn(*run.argv)
    until(lambda: list(host.path("/run").glob("libtorch*")))
    answer = reset(**options)
    assert answer["reason"] == reason, answer
    assert run.wait().alive, answer
    assert node.tasks() == [], answer


@pytest.mark.parametrize("title", [{}, {"title": "VLLM::EngineCore"}])
def test_spawned_workers_without_their_parent_are_leftovers(node, ct, reset, title):
    dead = ct.plant("engine", workers=2, **title)
    restarted = ct.plant("engine", workers=2, **title)
    detached = ct.plant("job", name="nohup")
    node.kill(dead.pid)
    answer = reset(live_jobs="fail")
    assert sorted(job["kind"] for job in answer["jobs"] if job["live"]) == ["job"] * 3
    assert answer["reason"] == "busy"
    assert not dead.alive, answer
    assert all(map(node.is_alive, (*restarted.pids, detached.pid)))


def test_a_spared_job_keeps_a_parent_that_looks_like_an_orphan(node, ct, reset):
    job = ct.holder("job", workers=1)
    ct.write("/root/start.sh", f"exec {job.command}")
    parent = ct.plant("orphan", child_starts="/root/start.sh")
    job.wait()
    answer = reset(live_jobs="fail")
    assert answer["reason"] == "busy", answer
    assert answer["changed"] is False, answer
    assert parent.alive, answer
    assert len(answer["jobs"]) == 1, answer


@pytest.mark.parametrize("entrypoint", ["{job}", "/usr/bin/tini -- {job}", "/bin/sh /root/entry.sh"])
def test_an_entrypoint_that_a_start_would_bring_back_is_refused(node, reset, entrypoint):
    ct = node.container(200, start=False)
    job = ct.holder("job")
    (ct.rootfs / "root/entry.sh").write_text(f"#!/bin/sh\n{job.command}\necho done\n")
    ct.configure(f"entrypoint: {entrypoint.format(job=job.command)}")
    ct.start()
    job.wait()
    answer = reset()
    assert answer["reason"] == "respawning"
    assert job.alive
    assert node.tasks() == []
    assert "entrypoint" in answer["msg"]


def test_an_entrypoint_saves_and_its_container_runs_afterwards(node, reset, login):
    ct = node.container(200, start=False)
    job = ct.holder("job", on_term="save:1")
    script = f"if [ -e /root/checkpoint ]; then exec tini -- sleep infinity; fi; exec {job.command}"
    (ct.rootfs / "root/entry.sh").write_text(script)
    ct.configure("entrypoint: /bin/sh /root/entry.sh")
    ct.start()
    job.wait()
    ct.sh("echo weights >/dev/shm/model")
    assert reset(restart="never", **login)["reason"] == "restart_needed"
    assert job.alive
    answer = reset(**login)
    assert answer["ready"] is True, answer
    assert answer["action"] == "restarted", answer
    assert ct.sh("cat /root/checkpoint /dev/shm/model") == "complete\nweights\n"


def test_a_frozen_job_is_refused_by_name_until_its_save_is_given_up(node, ct, reset):
    job = ct.plant("job", on_term="save:0")
    node.sh(f"cd /sys/fs/cgroup/lxc/200/ns; mkdir cold; echo {job.pid} >cold/cgroup.procs; echo 1 >cold/cgroup.freeze")
    until(lambda: "frozen 1" in node.sh("cat /sys/fs/cgroup/lxc/200/ns/cold/cgroup.events"))
    answer = reset()
    assert answer["reason"] == "busy", answer
    assert job.alive, answer
    assert "frozen" in answer["msg"]
    assert reset(grace=0)["ready"]


def test_memory_that_was_passed_as_a_descriptor_needs_no_restart(node, ct, reset):
    monitor = ct.plant("monitor")
    importer = ct.plant("importer")
    job = ct.plant("job")
    assert [process["node_pid"] for process in reset(check=True)["ends"]] == [job.pid, importer.pid]
    answer = reset()
    assert answer["ready"] is True, answer
    assert answer["action"] == "signalled", answer
    assert not importer.alive, answer
    assert monitor.alive, answer


@pytest.mark.parametrize("where", ["beside it", "on the node"])
def test_a_quick_return_that_no_ancestor_in_the_container_brings_is_respawning(node, ct, reset, where):
    job = ct.holder("job")
    if where == "beside it":
        ct.spawn(*job.argv), job.wait()
        gone = f"[ ! -e /dev/.gpu/proc/{job.pid} ]"
        ct.write("/root/guard.sh", f"until {gone}; do sleep 0.5; done; sleep 0.3; exec {job.command}")
        ct.spawn("sh", "/root/guard.sh")
    else:
        node.spawn("sh", "-c", f"for try in 1 2; do lxc-attach -n 200 -- {job.command}; sleep 0.5; done")
        job.wait()
    assert reset(then={"gpu_memory_assert": {}})["reason"] == "respawning"
