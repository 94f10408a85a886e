"""The time for which a job leaves its cards unused, measured across looks, and what is done about it."""

import json
import re
import stat
import time

import pytest
from lab import stuck_or_not
from lab.containers import until
from lab.nodes import answer_of
from lab.released import released

NOTES = "/run/cleanslate-gpu/looks"
DRIVER_FILE = "/var/lib/cleanslate-gpu/driver.json"


@pytest.fixture
def look(node):
    return lambda **options: node.call("gpu_holder_info", vmid=200, **options)["jobs"]


def until_unused(look, seconds):
    return until(lambda: all((job["unused_seconds"] or 0) >= seconds for job in look()), "unused cards")


def poke(ct):
    """Have `steps_when_poked` take one step."""
    ct.sh(": >/root/poke")
    until(lambda: not ct.path("/root/poke").exists(), "the step")


def cardless(node, holder, workers=()):
    """Return the findings of a job that has only these processes, and no card."""
    options = json.dumps({"ANSIBLE_MODULE_ARGS": {"vmid": 200, "hung_after": 1}})
    paths = "PYTHONPATH=/run/project/collections:/run/site"
    pids = " ".join(map(str, [holder, *workers]))
    command = [paths, f"PIDS={pids}", "python3", "-B", "/usr/lib/lab/cardless.py"]
    return json.loads(node.run(*command, stdin=options.encode()))


def test_it_grows_for_stuck_programs_and_for_no_working_one(node):
    known = stuck_or_not.truths(
        stuck=[
            *("logging_thread", "metrics_thread", "dead_producer", "asyncio_event", "stirs_a_large_mapping"),
            *("crashed_beside_a_monitor", "beside_a_monitors_loop", "beside_a_logger"),
        ],
        twin=stuck_or_not.TWINS,
        waiting=["unused_web_server", "sleeps_beside_its_server"],
        working=[
            *("answers_requests", "rare_steps", "save_in_a_thread", "slow_download", "upload_by_a_logger"),
            *("asks_a_judge", "asks_on_one_connection"),
        ],
        stepping=stuck_or_not.STEPPING,
    )
    stuck_or_not.plant(node, known)
    found = stuck_or_not.watch(lambda: node.call("gpu_holder_info", vmid="all", hung_after=1), known, looks=3, pause=3)
    wrong = [name for name, truth in known.items() if not stuck_or_not.is_right(truth, found[name], idle_after=3)]
    stuck_or_not.show(known, found)
    assert wrong == []


def test_a_note_is_roots_is_not_written_by_a_check_and_proves_nothing_once_damaged(node, ct, look):
    job = ct.plant("job", does="logging_thread")
    assert look(check=True)[0]["unused_seconds"] is None
    assert not node.path(NOTES).exists()
    until_unused(look, 1)
    (note,) = node.path(NOTES).iterdir()
    assert stat.S_IMODE(note.stat().st_mode) == 0o600
    whole = json.loads(note.read_text())
    old = {**released("note"), "boot_id": whole["boot_id"], "owners": whole["owners"]}
    others = [{**whole, "boot_id": "other"}, {**whole, "owners": [[job.pid, 1]]}, old, []]
    for text in ('{"form', *map(json.dumps, others)):
        note.write_text(text)
        assert look()[0]["unused_seconds"] is None

    note.write_text(json.dumps({**whole, "times": {"unused_seconds": 1000}}))
    for started in [node.start_module("gpu_holder_info", vmid=200) for _ in range(3)]:
        assert answer_of(started)["jobs"][0]["unused_seconds"] >= 1000
    node.kill(job.pid)
    until(lambda: not look())
    assert list(node.path(NOTES).iterdir()) == []


def test_it_outlasts_a_snapshot_and_not_one_small_step(node, ct, look):
    ct.plant("job", does="steps_when_poked")
    until_unused(look, 3)
    node.sh("lxc-freeze -n 200; lxc-unfreeze -n 200")
    (job,) = look(hung_after=3)
    assert job["state"] == "hung"
    assert job["unused_seconds"] >= 3

    poke(ct)
    (job,) = look(hung_after=1)
    assert job["state"] == "stalled"
    assert job["card_idle_seconds"] == 0
    assert job["unused_seconds"] == 0


def test_a_kernel_that_runs_on_is_work_and_a_neighbours_is_not(node, ct, look):
    computing = ct.plant("job", does="logging_thread", gpus=[0])
    ct.plant("job", does="empty_queue", gpus=[0])
    for name, value in {"utilisation": 100, "watts": 600, "kernel_of": computing.pid}.items():
        node.nvml_fault(name, value, gpu=0)
    until(lambda: all(job["card_idle_seconds"] for job in look()), "idle cards")
    busy, stuck = until(lambda: (jobs := look())[1]["unused_seconds"] and jobs, "unused time")
    assert busy["unused_seconds"] == 0
    assert "empty_queue" in stuck["command"]


def test_a_busy_card_proves_nothing_about_a_client_of_mps(node, ct, look):
    ct.plant("job", does="logging_thread", gpus=[0])
    server = node.plant("job", gpus=[0])
    for name, value in {"mps": 1, "utilisation": 100, "watts": 600, "kernel_of": server.pid}.items():
        node.nvml_fault(name, value, gpu=0)
    (job,) = until(lambda: [job for job in look() if (job["card_idle_seconds"] or 0) >= 2], "an idle card")
    assert job["unused_seconds"] is None
    assert "whether an earlier kernel of it still runs" in job["why"]


def test_a_process_without_a_context_sends_nothing_however_busy_its_card_is(node, ct, look):
    node.nvml_fault("utilisation", 100)
    ct.plant("init_only", does="logging_thread")
    until_unused(look, 1)
    assert look()[0]["card_idle_seconds"] >= 1


def test_another_driver_proves_nothing_until_the_sign_has_changed_under_it(node, ct, look):
    node.nvml_fault("newer_driver")
    ct.plant("job", does="steps_when_poked")
    look()
    (job,) = look()
    assert job["card_idle_seconds"] is None
    assert job["unused_seconds"] is None
    assert "under driver 590.44.01" in job["why"]

    poke(ct)
    look(check=True)
    assert not node.path(DRIVER_FILE).exists()
    look()
    remembered = json.loads(node.path(DRIVER_FILE).read_text())
    assert remembered["format"] == 1
    node.sh("rm -r /run/cleanslate-gpu")  # as a reboot does
    until_unused(look, 1)

    node.write(DRIVER_FILE, json.dumps(remembered).replace("590.44.01", "590.10"))
    assert look()[0]["card_idle_seconds"] is None


@pytest.mark.parametrize(("sign", "why"), [("still", "under driver"), ("missing", "cannot be read")])
def test_a_working_job_is_not_ended_where_the_sign_fails(node, ct, look, reset, sign, why):
    node.nvml_fault("newer_driver", int(sign == "still"))
    job = ct.plant("job", does="steps_in_a_thread", sign=sign)
    look()
    time.sleep(1)
    answer = reset(live_jobs="end_idle", idle_after=1)
    assert job.alive
    assert answer["jobs"][0]["card_idle_seconds"] is None
    assert why in answer["jobs"][0]["why"]


@pytest.mark.parametrize("pause", ["SIGSTOP", "freeze"])
def test_a_paused_job_is_not_unused_and_its_count_starts_again(node, ct, look, pause):
    job = ct.plant("job", does="deadlock")
    stop, resume = {
        "SIGSTOP": (f"kill -STOP {job.pid}", f"kill -CONT {job.pid}"),
        "freeze": ("lxc-freeze -n 200", "lxc-unfreeze -n 200"),
    }[pause]
    until_unused(look, 1)
    node.sh(stop)
    assert look(stacks=False)[0]["unused_seconds"] is None
    assert look(stacks=False)[0]["unused_seconds"] is None
    node.sh(resume)
    (row,) = look()
    assert row["unused_seconds"] == 0
    assert row["card_idle_seconds"] >= 1
    until_unused(look, 1)


def test_a_job_that_may_not_be_ended_is_told_with_its_place(lab, ct, look, tmp_path):
    ct.plant("job", does="polls_a_lock")
    assert "measured from this look on" in look()[0]["why"]
    assert not look()[0]["idles"]
    files = {"gpu_reset_html_report": str(tmp_path / "gpu.html"), "gpu_reset_metrics": str(tmp_path / "gpu.prom")}
    play = lab.play("gpu_status.yml", vmid=200, gpu_reset_idle_after=1, **files)
    (job,) = play.row["jobs"]
    assert job["idles"]
    assert job["unused_seconds"] == 0
    for text in (play.output, (tmp_path / "gpu.html").read_text().partition("<pre>")[0]):
        assert "no work sent to its cards for" in text
        assert "in polls_a_lock" in text
    metrics = dict(re.findall(r"^cleanslate_gpu_(\w+){.*} (\S+)$", (tmp_path / "gpu.prom").read_text(), re.MULTILINE))
    assert metrics["idling_jobs"] == "1"
    assert metrics["job_card_idle_seconds"] == str(job["card_idle_seconds"])


@pytest.mark.parametrize(("does", "state"), [("count", "working"), ("sleep_in_a_thread", "idle"), ("deadlock", "hung")])
def test_a_job_without_a_card_has_a_state_and_unused_time(node, ct, does, state):
    node.nvml_fault("newer_driver")
    node.nvml_fault("utilisation", 100)
    process = ct.plant("bystander", does=does)
    cardless(node, process.pid)
    time.sleep(1)
    found = until(lambda: (found := cardless(node, process.pid))["state"] == state and found, state, 20)
    assert found["card_idle_seconds"] is None
    assert found["unused_seconds"] is not None
    assert (found["unused_seconds"] == 0) == (state == "working")


def test_a_shell_and_its_monitors_lie_unused_whatever_the_trainer_below_it_does(node, ct, look):
    trainer = ct.holder("job", does="tokenise")
    board = ct.holder("bystander", does="answers_in_threads")
    smi = ct.holder("monitor", does="prints_tables")
    ct.write("/root/smi", "#!/usr/bin/python3 -S\nimport json; print('0 %' * 600)", "755")
    loop = "while true; do /root/smi; date; sleep 3; done"
    ct.spawn("sh", "-c", f"{smi.command} | tee /root/smi.log & {loop} & {board.command} & {trainer.command}; true")
    trainer.wait()
    board.wait()
    shell = node.parent_of(trainer.pid)

    def look_at_the_shell():
        members = map(int, node.sh("cat /sys/fs/cgroup/lxc/200/ns/cgroup.procs").split())
        return cardless(node, shell, [pid for pid in members if pid > shell and pid != trainer.pid])

    until(lambda: (look_at_the_shell()["unused_seconds"] or 0) >= 7, "two rounds of the loop", 30)
    until(lambda: look()[0]["unused_seconds"] == 0, "the trainer's work")


def test_a_cardless_job_does_not_take_the_note_of_a_real_one(node, ct, look):
    job = ct.plant("job", does="deadlock")
    until_unused(look, 1)
    assert cardless(node, job.pid)["unused_seconds"] is None
    assert look()[0]["unused_seconds"] >= 1


def test_a_server_may_sleep_while_a_thread_listens_and_a_trainer_or_a_rank_is_none(node, ct):
    server = ct.plant("job", does="sleeps_beside_its_server")
    trainer = ct.plant("job", does="metrics_thread")
    rank = ct.plant("job", does="sleeps_beside_its_server", env={"RANK": 0, "WORLD_SIZE": 2})
    until(lambda: ct.sh("cat /proc/net/tcp").count(" 0A ") == 3, "three listeners")
    assert until(lambda: cardless(node, server.pid)["serves"], "the server", 20)
    assert not cardless(node, trainer.pid)["serves"]
    assert not cardless(node, rank.pid)["serves"]


def test_end_idle_ends_the_unused_job_quickly_and_tells_its_owner(node, ct, look, reset):
    ct.as_alice("touch /home/alice/train.log")
    options = {"does": "logging_thread", "on_term": "flag", "uid": 1000, "log": "/home/alice/train.log"}
    idle = ct.plant("job", **options)
    busy = ct.plant("job", does="rare_steps", gpus=[1])
    assert "later look" in node.call("gpu_memory_assert", vmid=200, gpus=0)["advice"]
    until(lambda: time.sleep(2) or any((job["unused_seconds"] or 0) > 5 for job in look()))
    assert not reset(live_jobs="end_idle")["changed"]
    assert not reset(live_jobs="end_idle", idle_after=5, keep="logging_thread")["changed"]

    time.sleep(2)
    answer = reset(live_jobs="end_idle", idle_after=5, grace=4, hung_grace=1)
    assert answer["reason"] == "busy", answer
    assert not idle.alive, answer
    assert busy.alive, answer
    assert "hung_grace" in answer.steps
    assert "cleanslate.gpu ended this job" in ct.sh("tail -1 /home/alice/train.log")
    (entry,) = node.call("gpu_history_info", vmid=200)["history"]
    assert "unused" in entry["jobs"][0]["ended_because"]


def test_stalled_ranks_without_their_launcher_are_leftovers_and_working_ones_are_abandoned(node, ct, look, reset):
    stalled = ct.holder("job", does="deadlock")
    training = ct.holder("job", does="rare_steps")
    for name, rank in (("stalled", stalled), ("training", training)):
        ct.write(f"/root/{name}.sh", f"exec {rank.command}")
        launcher = ct.plant("launcher", script=f"/root/{name}.sh")
        rank.wait()
        node.kill(launcher.pid)
    detached = ct.plant("job", does="deadlock")
    until(lambda: reset(live_jobs="fail", hung_after=2) and not stalled.alive)
    assert training.alive
    assert detached.alive
    assert {"rare_steps" in job["command"]: job["abandoned"] for job in look()} == {True: True, False: False}


def test_the_runner_of_a_killed_server_goes_and_that_of_the_new_one_stays(node, ct, reset):
    old = ct.holder("job", does="serve")
    new = ct.holder("job", does="serve")
    for name, runner in (("old", old), ("new", new)):
        start = f"subprocess.Popen({runner.argv!r}, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)"
        serve = "socket.create_server(('127.0.0.1', 0)).accept()"
        ct.write(f"/root/{name}.py", f"import socket, subprocess; runner = {start}; {serve}")
        ct.spawn("python3", f"/root/{name}.py")
        runner.wait()
    until(lambda: ct.sh("cat /proc/net/tcp").count(" 0A ") == 4)
    node.kill(node.parent_of(old.pid))
    answer = reset(live_jobs="fail")
    assert answer["reason"] == "busy", answer
    assert not old.alive, answer
    assert new.alive, answer
