"""A job goes whole or stays whole, and is not READY while it is coming."""

import shlex

import pytest
from lab.containers import until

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
    assert (
        sweep in [each["node_pid"] for each in planned["ends"]] and planned["jobs"][0]["launcher"]["node_pid"] == sweep
    )
    assert planned["jobs"][0]["log"] == ("/root/log" if "tee" in script else None)
    answer = reset()
    assert answer["ready"] and node.pids_of(name) == node.pids_of("holder.py") == node.pids_of("sleep 40") == [], answer


def test_a_launcher_that_looks_only_now_and_then_ends_too(node, ct, reset):
    rank = ct.holder("job")
    ct.write("/root/rank.sh", f"exec {rank.command}")
    launcher = ct.plant("launcher", script="/root/rank.sh", restarts=5, interval=30)
    rank.wait()
    assert reset()["ready"] and not launcher.alive and len(rank.pids) == 1


def two_ranks(ct, seconds):
    quick, saver = ct.holder("job"), ct.holder("job", workers=1, on_term=f"save:{seconds}")
    ct.write("/root/rank.sh", f"[ $RANK = 0 ] && exec {quick.command}; exec {saver.command}")
    launcher = ct.plant("launcher", script="/root/rank.sh", ranks=2)
    return launcher, quick.wait(), saver.wait()


def test_a_rank_saves_although_another_has_exited(ct, reset):
    launcher, _, _ = two_ranks(ct, 1)
    answer = reset()
    assert answer["ready"] and ct.path("/root/checkpoint").read_text() == "complete\n", answer
    (job,) = answer["jobs"]
    assert (len(job["pids"]), job["pids"][0]["node_pid"], job["used_mib"]) == (4, launcher.pid, 4096)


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
    assert answer["ready"] and "left to finish, now with sh /root/upload.sh" in answer.warnings, answer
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
    assert (answer["reason"], run.wait().alive, node.tasks()) == (reason, True, []), answer


@pytest.mark.parametrize("title", [{}, {"title": "VLLM::EngineCore"}])
def test_spawned_workers_without_their_parent_are_leftovers(node, ct, reset, title):
    dead, restarted = ct.plant("engine", workers=2, **title), ct.plant("engine", workers=2, **title)
    detached = ct.plant("job", name="nohup")
    node.kill(dead.pid)
    answer = reset(live_jobs="fail")
    assert sorted(job["kind"] for job in answer["jobs"] if job["live"]) == ["job"] * 3 and answer["reason"] == "busy"
    assert not dead.alive and all(map(node.is_alive, (*restarted.pids, detached.pid))), answer


def test_a_spared_job_keeps_a_parent_that_looks_like_an_orphan(node, ct, reset):
    job = ct.holder("job", workers=1)
    ct.write("/root/start.sh", f"exec {job.command}")
    parent = ct.plant("orphan", child_starts="/root/start.sh")
    job.wait()
    answer = reset(live_jobs="fail")
    assert (answer["reason"], answer["changed"], parent.alive, len(answer["jobs"])) == ("busy", False, True, 1), answer


@pytest.mark.parametrize("entrypoint", ["{job}", "/usr/bin/tini -- {job}", "/bin/sh /root/entry.sh"])
def test_an_entrypoint_that_a_start_would_bring_back_is_refused(node, reset, entrypoint):
    ct = node.container(200, start=False)
    job = ct.holder("job")
    (ct.rootfs / "root/entry.sh").write_text(f"#!/bin/sh\n{job.command}\necho done\n")
    ct.configure(f"entrypoint: {entrypoint.format(job=job.command)}")
    ct.start()
    job.wait()
    answer = reset()
    assert (answer["reason"], job.alive, node.tasks()) == ("respawning", True, []) and "entrypoint" in answer["msg"]


def test_an_entrypoint_saves_and_its_container_runs_afterwards(node, reset, login):
    ct = node.container(200, start=False)
    job = ct.holder("job", on_term="save:1")
    script = f"if [ -e /root/checkpoint ]; then exec tini -- sleep infinity; fi; exec {job.command}"
    (ct.rootfs / "root/entry.sh").write_text(script)
    ct.configure("entrypoint: /bin/sh /root/entry.sh")
    ct.start()
    job.wait()
    ct.sh("echo weights >/dev/shm/model")
    assert reset(restart="never", **login)["reason"] == "restart_needed" and job.alive
    answer = reset(**login)
    assert (answer["ready"], answer["action"]) == (True, "restarted"), answer
    assert ct.sh("cat /root/checkpoint /dev/shm/model") == "complete\nweights\n"


def test_a_frozen_job_is_refused_by_name_until_its_save_is_given_up(node, ct, reset):
    job = ct.plant("job", on_term="save:0")
    node.sh(f"cd /sys/fs/cgroup/lxc/200/ns; mkdir cold; echo {job.pid} >cold/cgroup.procs; echo 1 >cold/cgroup.freeze")
    until(lambda: "frozen 1" in node.sh("cat /sys/fs/cgroup/lxc/200/ns/cold/cgroup.events"))
    answer = reset()
    assert (answer["reason"], job.alive) == ("busy", True) and "frozen" in answer["msg"], answer
    assert reset(grace=0)["ready"]


def test_memory_that_was_passed_as_a_descriptor_needs_no_restart(node, ct, reset):
    monitor, importer, job = ct.plant("monitor"), ct.plant("importer"), ct.plant("job")
    assert [each["node_pid"] for each in reset(check=True)["ends"]] == [job.pid, importer.pid]
    answer = reset()
    assert (answer["ready"], answer["action"], importer.alive, monitor.alive) == (True, "signalled", False, True), (
        answer
    )
