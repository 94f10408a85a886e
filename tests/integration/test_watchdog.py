"""Runs that we launched, looked after with nobody there. Each test counts what the run's owner is told."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from lab import watchdog
from lab.containers import until
from lab.inbox import Inbox
from lab.toolbox import PROJECT
from lab.watchdog import then_healthy, told

CRASH = "python3 -c 'raise RuntimeError(\"CUDA out of memory\")'"


@pytest.fixture
def one_pass(node):
    return lambda **options: watchdog.one_pass(node, **options)[0]


@pytest.fixture
def pass_until(one_pass):
    """Make passes until one gives this reason, as a limit of unused time takes more than one."""

    def make(reason, **options):
        rows = []
        until(lambda: rows.append(one_pass(**options)) or rows[-1]["reason"] == reason, f"{reason}", 40)
        return rows[-1]

    return make


@pytest.fixture
def inbox():
    with Inbox() as server:
        yield server


def run_of(row):
    (run,) = row["runs"]
    return run


def until_hung(node):
    until(lambda: any(job["state"] == "hung" for job in node.call("gpu_holder_info", vmid=200, hung_after=1)["jobs"]))


def end(node, job, signal="KILL"):
    """End the job, and wait until its run's shell has reported."""
    node.kill(job.pids[-1], signal)
    until(
        lambda: any("exit" in path.read_text() for path in node.path("/var/lib/cleanslate-gpu/runs").glob("*/*.exit"))
    )
    until(lambda: not job.alive)


def keeps_running(one_pass, seconds=3, **options):
    """Return the states that passes see for longer than a limit of one second."""
    deadline = time.monotonic() + seconds
    states = set()
    while time.monotonic() < deadline:
        states |= {run["state"] for run in one_pass(idle_after=1, **options)["runs"]}
    return states


@pytest.mark.thorough
def test_the_night(lab, node, ct, launch, inbox):
    stuck = ct.holder("job", does="logging_thread")
    resumed = ct.holder("job", on_term="save:0")
    launch(then_healthy(stuck, resumed), stuck, retries=1, user="alice", name="bert", env={"KEY": "correct-horse"})
    night = {"gpu_reset_notify": inbox.url, "gpu_reset_idle_after": 2, "gpu_reset_grace": 1}
    quiet = lab.play("watchdog.yml", **{**night, "gpu_reset_idle_after": "30m"})
    assert quiet.status == 0, quiet
    assert quiet.row["reason"] == "running"
    assert "changed=0" in quiet.output

    until(lambda: node.call("gpu_holder_info", vmid=200)["jobs"][0]["unused_seconds"] >= 2)
    planned = lab.play("watchdog.yml", "--check", **night)
    assert "would start bert again" in planned.output
    assert stuck.alive
    assert inbox.messages == []

    inbox.status = 500
    acting = lab.play("watchdog.yml", "-vvv", **night)
    assert acting.status == 0, acting
    assert acting.row["reason"] == "launched"
    assert not stuck.alive
    assert resumed.alive
    steps = [step["step"] for step in acting.row["timeline"]]
    assert steps.index("retry") < steps.index("sigterm") < steps.index("claim")
    assert acting.row["seconds"] >= 5  # for which a new attempt is watched
    assert acting.row["runs"][0]["attempts"][0]["ended"]
    assert [gpu["claim"] for gpu in acting.row["gpus"]] == [None, None]
    assert "URL 1 has failed" in acting.output
    assert "hook-with-a-secret" not in acting.output
    assert "correct-horse" not in acting.output + json.dumps(acting.report)
    assert "KEY=correct-horse" in node.path(f"/proc/{resumed.pid}/environ").read_text()

    inbox.status = 200
    ct.sh("touch /root/checkpoint; chmod 666 /root/checkpoint")
    end(node, resumed, "TERM")  # it saves, and exits with 0
    for _ in range(2):
        done = lab.play("watchdog.yml", **night)
        assert done.status == 0, done
        assert done.row["reason"] == "finished"
    assert inbox.titles == ["the run bert was stuck, and was started again", "the run bert has finished"]
    for words in ("alice", "unused for", "in empty_queue", "attempt 2"):
        assert words in inbox.messages[0]["message"]


def test_a_crash_is_started_again_only_while_it_has_retries(lab, node, ct, launch, one_pass):
    job = ct.holder("job")
    end(node, launch(job.command, job))
    status = lab.play("gpu_status.yml", vmid=200)
    assert "RUN CRASHED" in status.output
    assert "it was ended by SIGKILL" in status.output

    assert one_pass()["reason"] == "gave_up"
    assert one_pass(retries=1)["reason"] == "launched"
    end(node, job)
    assert [one_pass(retries=1)["reason"] for _ in range(2)] == ["gave_up", "gave_up"]
    assert len(job.pids) == 2
    assert told(node) == ["gave_up", "started_again", "gave_up"]


def test_a_hung_run_without_a_retry_is_not_ended_and_its_own_number_stays(node, ct, launch, one_pass):
    job = ct.holder("job", does="deadlock")
    launch(job.command, job, retries=0)
    until_hung(node)
    assert one_pass(retries=5)["reason"] == "gave_up"
    assert job.alive
    assert told(node) == ["gave_up"]


@pytest.mark.parametrize(
    "line",
    [
        "{job} 2>&1 | tee /tmp/log",
        "nohup {job} &",
        "{job} & sleep 1 & wait",
        "sleep 1000 & {job}",
        "{job} | tee /tmp/log; true",
        "(exec {job}) | tee /tmp/log",
        "sleep 1000 & {job} >/tmp/log 2>&1; true",
        "last=$(yes | head -1) && {job} | tee /tmp/log",
        pytest.param("cd /tmp && {job} & cd / && true & sleep 2", marks=pytest.mark.thorough),
        pytest.param("{job} | cat &", marks=pytest.mark.thorough),
    ],
)
def test_no_shell_line_hides_a_crash(node, ct, launch, pass_until, line):
    job = ct.holder("job")
    launch(line.format(job=job.command), job)
    node.call("gpu_run_info", vmid=200, _role={"watches": True})
    node.kill(job.pid)
    assert run_of(pass_until("gave_up"))["state"] == "crashed"


def test_a_background_job_is_heard_if_the_users_shell_is_bash(node, ct, launch, pass_until):
    ct.sh("sed -i s,/bin/sh,/bin/bash, /etc/passwd")
    job = ct.holder("job")
    launch(f"sleep 1000 & {job.command} & readlink /proc/self/fd/0", job)
    node.kill(job.pid)
    run = run_of(pass_until("gave_up"))
    assert run["exit_status"] == 137
    assert run["log_tail"][0] == "/dev/null"


def test_a_script_that_hides_the_status_has_crashed_if_its_log_ends_in_an_error(node, ct, launch, one_pass, pass_until):
    job = ct.holder("job", lifetime=3)
    ct.write("/root/job.sh", f'{job.command}\n{CRASH}\necho "All done at $(date)"\n')
    launch("sh job.sh", job)
    one_pass()
    run = run_of(pass_until("gave_up"))
    assert run["exit_status"] == 0
    assert "RuntimeError: CUDA out of memory" in run["error"]


@pytest.mark.parametrize(
    ("line", "signal", "state"),
    [
        ("./job.sh -c config.yml", "KILL", "crashed"),
        pytest.param("./job.sh -i data", "TERM", "ended", marks=pytest.mark.thorough),
        pytest.param("bash -o errtrace job.sh -c config.yml", "KILL", "crashed", marks=pytest.mark.thorough),
    ],
)
def test_a_script_is_known_however_it_was_started(node, ct, launch, one_pass, line, signal, state):
    job = ct.holder("job")
    ct.write("/root/job.sh", f"#!/bin/bash\n{job.command}\necho training over\n", "755")
    launch(line, job)
    one_pass()
    end(node, job, signal)
    until(lambda: run_of(one_pass())["state"] != "running")
    assert run_of(one_pass())["state"] == state


@pytest.mark.parametrize(
    ("last_words", "reason", "events"),
    [
        (CRASH, "launched", ["started_again"]),
        pytest.param("true", "finished", ["finished"], marks=pytest.mark.thorough),
    ],
)
def test_status_0_waits_for_the_log_of_a_container_that_is_down(node, ct, launch, one_pass, last_words, reason, events):
    first = ct.holder("job", on_term="save:0")
    second = ct.holder("job")
    line = f'[ "$GPU_LAUNCH_ATTEMPT" = 2 ] && exec {second.command}; {first.command}; {last_words}; true'
    launch(line, first, retries=1)
    end(node, first, "TERM")
    ct.stop()
    assert run_of(one_pass())["state"] == "paused"
    assert told(node) == []

    ct.start()
    assert one_pass()["reason"] == reason
    assert told(node) == events


def test_a_reset_names_a_run_that_is_between_two_jobs(node, ct, launch, one_pass, reset):
    job = ct.holder("job", on_term="save:0")
    launch(f"{job.command}; sleep 1000", job, name="stages")
    one_pass()
    node.kill(job.pid, "TERM")
    until(lambda: not job.alive)
    answer = reset()
    assert answer["ready"]
    assert "the run stages is alive without a card, and may take GPU 0,1 again" in answer.warnings


@pytest.mark.parametrize("line", ["sleep 1000 & {job}", "{job}; yes | head -1", "sleep 1000 & {job}; kill %1"])
def test_a_run_has_finished_whatever_it_leaves_behind(node, ct, launch, one_pass, pass_until, line):
    job = ct.holder("job", lifetime=3)
    launch(line.format(job=job.command), job, retries=1)
    one_pass()
    pass_until("finished")
    assert keeps_running(one_pass, 2) == {"finished"}
    assert told(node) == ["finished"]


@pytest.mark.parametrize("line", ["{job} & false", "(sleep 1; false) & {job}"])
def test_a_helper_that_fails_at_the_launch_neither_ends_nor_repeats_the_training(node, ct, one_pass, pass_until, line):
    job = ct.holder("job", does="rare_steps", on_term="save:0")
    launched = node.call("pct_gpu_launch", vmid=200, command=line.format(job=job.command), retries=1)
    assert launched["reason"] == "launched", launched
    assert keeps_running(one_pass, 1, hung_after=600) == {"running"}
    node.kill(job.pid, "TERM")
    pass_until("finished")
    assert len(job.pids) == 1


def test_a_stuck_run_is_ended_whole_and_no_member_starts_anything_new(node, ct, launch, pass_until):
    stuck = ct.holder("job", does="deadlock", on_term="save:0")
    resumed = ct.holder("job")
    monitor = ct.holder("monitor")
    ct.sh("touch /root/last.ckpt")
    line = f"setsid -f {monitor.command}; ({then_healthy(stuck, resumed)}); mv last.ckpt final.pt"
    launch(line, stuck, retries=1)
    pass_until("launched")
    assert ct.path("/root/last.ckpt").exists()
    assert [node.is_alive(pid) for pid in monitor.pids] == [False, True]
    assert told(node) == ["started_again"]


@pytest.mark.thorough
def test_a_pass_that_dies_in_the_grace_lets_no_member_go_on(node, ct, launch, one_pass):
    stuck = ct.holder("job", does="deadlock", on_term="write:3")
    resumed = ct.holder("job")
    ct.sh("touch /root/last.ckpt")
    launch(f"({then_healthy(stuck, resumed)}); mv last.ckpt final.pt", stuck, retries=1)
    until_hung(node)
    with ThreadPoolExecutor() as pool:
        dying = pool.submit(watchdog.one_pass, node, grace=30)
        until(ct.path("/root/checkpoint").exists)
        node.kill(node.pids_of("modules.gpu_run")[0])
        assert dying.result() == []
    until(lambda: not stuck.alive)
    assert one_pass()["reason"] == "launched"
    assert ct.path("/root/last.ckpt").exists()
    assert told(node) == ["started_again"]


def test_a_run_that_recovers_after_an_interrupted_pass_is_judged_afresh(node, ct, launch, one_pass):
    job = ct.holder("job", does="rare_steps")
    launch(job.command, job, retries=1)
    record = node.path("/var/lib/cleanslate-gpu/runs/200/holder.json")
    record.write_text(record.read_text().replace('"retry_begun": false', '"retry_begun": true'))
    assert one_pass(hung_after=600)["reason"] == "running"
    assert job.alive
    end(node, job, "TERM")
    assert run_of(one_pass())["state"] == "ended"


def test_a_run_that_hangs_without_a_card_is_stuck(node, ct, launch, pass_until):
    stuck = ct.holder("bystander", does="deadlock")
    resumed = ct.holder("job")
    launch(f"while sleep 1; do date; done & {then_healthy(stuck, resumed)}", stuck, retries=1)
    pass_until("launched", idle_after=2)
    assert not stuck.alive
    assert resumed.alive


@pytest.mark.parametrize(
    "line", ["{counts}; {job}", "until [ -e /data ]; do sleep 0.5; done; {job}", "sleep 1000; {job}"]
)
def test_a_run_that_prepares_without_a_card_is_not_stuck(node, ct, one_pass, line):
    command = line.format(counts=ct.holder("bystander", does="count").command, job=ct.holder("job").command)
    node.call("pct_gpu_launch", vmid=200, command=command, wait=0, retries=1)
    assert keeps_running(one_pass) == {"running"}


@pytest.mark.parametrize(("last_line", "state"), [("pass", "finished"), ("raise ValueError", "crashed")])
def test_a_thread_that_blocks_pythons_exit_does_not_hide_how_the_program_ended(
    node, ct, launch, one_pass, last_line, state
):
    job = ct.holder("job")
    program = f"""
import sys, threading
sys.path.insert(0, "/usr/lib/lab")
import holder
holder.take_cards(1024, listed=True), holder.born()
threading.Thread(target=threading.Event().wait).start()
{last_line}
"""
    ct.write("/root/train.py", program)
    launch(" ".join(["python3 -S train.py", *job.argv[3:]]), job)
    run = until(lambda: (run := run_of(one_pass()))["state"] != "running" and run)
    assert run["state"] == state
    assert "still holds its cards" in run["why"]
    assert job.alive


@pytest.mark.parametrize("how", ["SIGSTOP", "freeze"])
def test_a_paused_run_is_left_alone(node, ct, launch, one_pass, how):
    job = ct.holder("job", does="rare_steps")
    launch(job.command, job, retries=1)
    node.kill(job.pid, "STOP") if how == "SIGSTOP" else node.run("lxc-freeze", "-n", "200")
    assert keeps_running(one_pass, stacks=False) == {"paused"}
    node.kill(job.pid, "CONT") if how == "SIGSTOP" else node.run("lxc-unfreeze", "-n", "200")
    assert one_pass(idle_after=2)["reason"] == "running"
    assert told(node) == []


@pytest.mark.parametrize("systemd", [False, True])
def test_a_run_comes_back_after_its_container_and_its_node_have_restarted(node, launch, one_pass, systemd):
    ct = node.container(200, systemd=systemd)
    job = ct.holder("job", on_term="save:0")
    launch(job.command, job, retries=1)
    if systemd:  # as its shutdown does; the job then exits with 0
        node.kill(node.sh("cat /sys/fs/cgroup/lxc/200/ns/gpu-run.holder/cgroup.procs").replace("\n", " "), "TERM")
        until(lambda: not job.alive)
    ct.stop()
    node.sh("rm -rf /run/cleanslate-gpu")
    for _ in range(2):
        waiting = one_pass()
        assert waiting["reason"] == "container_stopped"
    assert run_of(waiting)["state"] == "interrupted"
    assert ct.init == 0

    ct.start()
    assert one_pass()["reason"] == "launched"
    assert told(node) == ["blocked", "started_again"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("line", "has_finished", "reason"),
    [
        ("nohup {job} &", False, "launched"),
        ("nohup {job} &", True, "finished"),
        pytest.param("setsid -f {job}", False, "launched", marks=pytest.mark.thorough),
    ],
)
def test_a_status_that_the_training_has_outlived_does_not_hide_a_reboot(
    node, ct, launch, one_pass, line, has_finished, reason
):
    job = ct.holder("job", on_term="save:0")
    launch(line.format(job=job.command), job, retries=1)
    until(lambda: run_of(one_pass())["exit_status"] == 0)
    if has_finished:
        node.kill(job.pid, "TERM")
        until(lambda: not node.pids_of("count=4096"), "the end of the run's shell")
    ct.stop()
    ct.start()
    assert one_pass()["reason"] == reason


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("line", "has_finished", "reason"), [("{job} & wait", False, "launched"), ("sleep 1000 & {job}", True, "no_run")]
)
def test_a_shutdowns_sigterm_interrupts_only_a_training_that_had_not_finished(
    node, ct, launch, one_pass, line, has_finished, reason
):
    job = ct.holder("job", on_term="save:0" if has_finished else "flag")
    launch(line.format(job=job.command), job, retries=1)
    one_pass()
    reports = node.path("/var/lib/cleanslate-gpu/runs/200/holder.exit")
    if has_finished:
        end(node, job, "TERM")
    node.kill(node.sh("cat /sys/fs/cgroup/lxc/200/ns/gpu-run.holder/cgroup.procs").replace("\n", " "), "TERM")
    until(lambda: ("signalled" if has_finished else "exit") in reports.read_text(), "the shell's report")
    ct.stop()
    ct.start()
    assert one_pass()["reason"] == reason


@pytest.mark.parametrize("how", ["TERM", "INT", "reset"])
def test_a_run_that_was_ended_on_purpose_is_left_ended(node, ct, launch, one_pass, reset, how):
    job = ct.holder("job", on_term="ignore" if how == "reset" else "die")
    launch(job.command, job, retries=3)
    if how == "reset":
        assert reset(grace=0)["ready"]
    else:
        end(node, job, how)
    assert run_of(one_pass())["state"] == "ended"
    ct.stop(), ct.start()
    assert one_pass()["reason"] == "no_run"
    assert len(job.pids) == 1
    assert told(node) == ["ended"]


@pytest.mark.thorough
def test_a_reset_that_ends_one_of_a_runs_jobs_leaves_the_run_watched(node, ct, launch, one_pass, reset):
    train = ct.holder("job", role="train")
    evaluate = ct.holder("job", role="eval")
    launch(f"{evaluate.command} & {train.command}", train, retries=1)
    evaluate.wait()
    assert reset(only="role=eval")["reason"] == "kept"
    assert train.alive
    end(node, train)
    assert one_pass()["reason"] == "launched"


def test_a_reset_ends_a_run_whole(node, ct, launch, reset):
    job = ct.holder("job", on_term="save:0")
    helper = ct.holder("bystander")
    launch(f"{helper.command} & {job.command}; touch /root/went-on", job)
    helper.wait()
    assert helper.pid in [process["node_pid"] for process in reset(check=True)["ends"]]
    assert reset()["ready"]
    assert not helper.alive
    assert not ct.path("/root/went-on").exists()
    assert "complete" in ct.path("/root/checkpoint").read_text()


def test_servers_and_ranks_with_peers_elsewhere_are_never_ended_for_lying_unused(node, ct, launch, one_pass):
    server = ct.holder("job", does="sleeps_beside_its_server")
    rank = ct.holder("job", does="logging_thread")
    launch(server.command, server, retries=1, gpus=0)
    launch(rank.command, rank, retries=1, gpus=1, env={"RANK": 0, "WORLD_SIZE": 16})
    other = ct.plant("job", does="deadlock")
    assert keeps_running(one_pass, 4) == {"running"}
    assert all(job.alive for job in (server, rank, other))


def test_one_trainer_beside_a_server_makes_a_training_run(node, ct, launch, pass_until):
    server = ct.holder("job", does="serve")
    trainer = ct.holder("job", does="logging_thread")
    launch(f"{server.command} & {trainer.command}", trainer)
    assert run_of(pass_until("gave_up", idle_after=1))["state"] == "stuck"


@pytest.mark.parametrize(
    "variables",
    [
        {"NODE_RANK": 1, "MASTER_ADDR": "10.0.0.1"},  # Lightning's own launcher
        {"RANK": 0, "WORLD_SIZE": 4, "LOCAL_SIZE": 2},  # DeepSpeed
    ],
)
def test_a_job_with_ranks_elsewhere_is_never_started_again_by_halves(node, ct, launch, one_pass, variables):
    job = ct.holder("job")
    launch(job.command, job, retries=1, env=variables)
    one_pass()
    end(node, job)
    assert "one half" in one_pass()["message"]
    assert len(job.pids) == 1
    assert told(node) == ["blocked"]


def test_a_blocked_retry_spends_nothing_and_is_given_up_after_an_hour(node, ct, launch, one_pass, verify):
    job = ct.holder("job")
    end(node, launch(job.command, job, retries=1))
    assert verify(claim="bob")["ready"]
    assert one_pass()["reason"] == "claimed"
    other = ct.plant("job", does="deadlock")
    until_hung(node)
    blocked = one_pass()
    assert blocked["reason"] == "busy"
    assert run_of(blocked)["retries_left"] == 1
    assert other.alive

    path = node.path("/var/lib/cleanslate-gpu/runs/200/holder.json")
    record = json.loads(path.read_text())
    record["attempt"]["due_since"] -= 3600
    path.write_text(json.dumps(record))
    node.kill(other.pid)
    assert one_pass()["reason"] == "gave_up"
    assert told(node) == ["blocked", "gave_up"]


def test_a_retry_needs_and_claims_only_the_cards_that_the_run_has_used(node, ct, launch, one_pass):
    job = ct.holder("job", gpus=[0])
    launch(f"unset CUDA_VISIBLE_DEVICES; exec {job.command}", job, retries=1)
    one_pass()
    colleague = ct.plant("job", gpus=[1])
    end(node, job)
    assert one_pass()["reason"] == "launched"
    assert colleague.alive
    assert [gpu["claim"] for gpu in node.call("gpu_holder_info", vmid=200)["gpus"]] == [None, None]


def test_a_cancelled_launch_holds_a_spare_card_only_for_a_while(node, ct, launch, verify):
    job = ct.holder("job", gpus=[0])
    launch(f"unset CUDA_VISIBLE_DEVICES; exec {job.command}", job)
    spare = node.call("gpu_holder_info", vmid=200)["gpus"][1]
    assert spare["claim"]["seconds_left"] <= 300


def test_a_retry_that_dies_at_once_says_so(node, ct, launch, one_pass):
    job = ct.holder("job")
    end(node, launch(f'[ "$GPU_LAUNCH_ATTEMPT" = 1 ] && exec {job.command}; {CRASH}', job, retries=2))
    assert [one_pass()["reason"] for _ in range(3)] == ["launch_failed", "launch_failed", "gave_up"]
    assert told(node) == ["retry_failed", "gave_up"]


def test_a_replacement_takes_the_place_of_a_run_that_is_down(node, ct, launch, one_pass):
    old = ct.holder("job")
    new = ct.holder("job", lifetime=1)
    end(node, launch(old.command, old, retries=1))
    launch(new.command, new)
    until(lambda: one_pass()["reason"] == "finished")
    assert len(old.pids) == 1
    assert told(node) == ["ended", "finished"]


def test_one_command_with_other_variables_is_another_run(node, ct, launch):
    job = ct.holder("job")
    for seed in (0, 1, 1):
        launch(job.command, job, env={"SEED": seed}, gpus=seed)
        until(lambda seed=seed: len(job.pids) == seed + 1)
    assert [run["name"] for run in node.call("gpu_run_info", vmid=200)["runs"]] == ["holder-2", "holder"]
    assert node.used() == [1024, 1024]


def test_a_user_cannot_join_a_run(node, ct, launch, one_pass, pass_until):
    job = ct.holder("job", lifetime=3)
    launch(job.command, job, retries=1)
    imitator = ct.holder("job", does="deadlock")
    line = f"echo 0 >/sys/fs/cgroup/gpu-run.holder/cgroup.procs; exec {imitator.command}"
    ct.spawn("setpriv", "--reuid=1000", "sh", "-c", line, env={"CLEANSLATE_GPU_LAUNCH": "cleanslate-launch-holder"})
    imitator.wait()
    one_pass()
    pass_until("finished")
    assert imitator.alive
    assert len(job.pids) == 1


@pytest.mark.thorough
def test_the_limits_of_a_launch_stay_with_the_run(lab, node, ct, pass_until):
    stuck = ct.holder("job", does="logging_thread")
    resumed = ct.holder("job")
    run = {"gpu_launch_command": then_healthy(stuck, resumed), "gpu_launch_retries": 1, "gpu_reset_idle_after": 1}
    assert lab.play("relaunch.yml", vmid=200, **run).status == 0
    pass_until("launched", idle_after=1800)


@pytest.mark.parametrize(("keep", "reason"), [("logging_thread", "busy"), ("loging_thread", "bad_input")])
def test_keep_and_a_slip_in_it_both_spare_a_stuck_run(node, ct, launch, pass_until, keep, reason):
    job = ct.holder("job", does="logging_thread")
    launch(job.command, job, retries=1)
    pass_until(reason, idle_after=1, keep=keep)
    assert job.alive
    assert told(node) == ["blocked"]


def test_two_passes_at_once_give_one_run_and_one_message(node, ct, launch):
    stuck = ct.holder("job", does="deadlock", on_term="flag")
    resumed = ct.holder("job")
    launch(then_healthy(stuck, resumed), stuck, retries=2)
    until_hung(node)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: watchdog.one_pass(node), range(2)))
    assert not stuck.alive
    assert len(resumed.pids) == 1
    assert told(node) == ["started_again"]


def test_a_job_that_only_names_is_watched_from_then_on(node, ct, one_pass):
    job = ct.plant("job", does="deadlock", gpus=[0], role="mine")
    other = ct.plant("job", does="deadlock", gpus=[1])
    until(lambda: one_pass(only="role=mine")["reason"] == "gave_up")
    assert run_of(one_pass(retries=1))["action"] == "restarted"
    assert [node.is_alive(pid) for pid in job.pids] == [False, True]
    assert other.alive


def test_the_end_of_a_job_that_was_started_by_hand_is_told(node, ct, one_pass):
    job = ct.plant("job", role="mine")
    one_pass(only="role=mine", retries=1)
    node.kill(job.pid)
    until(lambda: one_pass(retries=1)["reason"] == "no_run")
    assert told(node) == ["ended"]


def four_runs(lab, **habit):
    node = lab.node("pve1", gpus=4)
    jobs = []
    for gpu in range(4):
        jobs.append(node.container(200 + gpu, gpus=[gpu]).holder("job", **habit))
        node.call("pct_gpu_launch", vmid=200 + gpu, command=jobs[-1].command, wait=0, retries=1)
    return node, [job.wait() for job in jobs]


@pytest.mark.thorough
def test_runs_that_crash_at_once_are_each_started_again(lab):
    node, jobs = four_runs(lab)
    for job in jobs:
        node.kill(job.pid)
    play = lab.play("watchdog.yml")
    assert play.status == 0, play
    assert [len(job.pids) for job in jobs] == [2] * 4


@pytest.mark.thorough
def test_runs_that_hang_at_once_trip_the_breaker_and_their_owners_are_told(lab):
    node, jobs = four_runs(lab, does="deadlock")
    time.sleep(2)
    play = lab.play("watchdog.yml", gpu_reset_hung_after=1)
    assert play.status, play
    assert "4 of 4 runs are stuck" in play.output
    assert all(job.alive for job in jobs)
    assert [told(node, 200 + gpu) for gpu in range(4)] == [["blocked"]] * 4


@pytest.mark.thorough
@pytest.mark.as_shipped
def test_a_pass_sends_py_spy_only_for_a_job_at_rest_and_loses_no_message_by_it(lab, node, ct, launch, inbox):
    def module_runs(**variables):
        return lab.play("watchdog.yml", "-vvv", **variables).output.count("modules/gpu_run_info.py")

    def take_a_step():
        ct.sh("touch /root/poke")
        until(lambda: not ct.path("/root/poke").exists())

    job = ct.holder("job", does="steps_when_poked")
    short = ct.holder("job")
    launch(job.command, job, gpus=0)
    end(node, launch(short.command, short, gpus=1), "TERM")
    watchdog.one_pass(node, hung_after=600)
    assert module_runs(gpu_reset_notify=inbox.url) == 2
    assert inbox.titles == ["the run holder-2 was ended"]
    take_a_step()
    assert module_runs() == 1


def test_a_pass_that_is_refused_still_tells_of_a_run_that_is_down(lab, node, ct, launch, inbox):
    job = ct.holder("job")
    end(node, launch(job.command, job, retries=1))
    play = lab.play("watchdog.yml", gpu_reset_notify=inbox.url, gpu_reset_grase=5)
    assert play.report["error"]["reason"] == "bad_input"
    assert len(job.pids) == 1
    assert ["gpu_reset_grase" in message["message"] for message in inbox.messages] == [True]


def test_any_playbook_that_acts_tells_once_and_a_bad_url_is_refused_first(lab, node, ct, inbox):
    job = ct.plant("job", does="deadlock")
    asked = {"vmid": 200, "gpu_reset_hung_after": 1}
    until_hung(node)
    refused = lab.play("reset_training_node.yml", gpu_reset_notify=f"{inbox.url},nosuch://s3cret", **asked)
    assert refused.report["error"]["reason"] == "bad_input"
    assert job.alive
    assert "s3cret" not in refused.output
    node.nvml_fault("recovery", gpu=1)
    for _ in range(2):
        lab.play("reset_training_node.yml", gpu_reset_notify=inbox.url, **asked)
    assert inbox.titles == ["a job was ended", "a card is lost"]


@pytest.mark.thorough
def test_the_timer_under_real_systemd_starts_a_run_again_that_outlives_the_pass(node):
    binds = {"/run/project": "opt/project", "/run/site": "opt/site"}
    lines = [f"lxc.mount.entry: {source} {point} none bind,ro,create=dir" for source, point in binds.items()]
    ct = node.container(200, systemd=True, privileged=True, lines=lines)
    top = "/opt/cleanslate-gpu"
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
