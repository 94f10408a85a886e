"""A manager is asked to stop one program, and never gets a signal."""

import shlex
import shutil

import pytest
from lab import managers
from lab.caches import plant_inductor
from lab.containers import until
from lab.nodes import answer_of


@pytest.fixture
def node(lab):
    return lab.node("pve1", gpus=2, managers=True)


@pytest.mark.parametrize("manager", ["supervisord", "supervisord as alice", "pm2", "docker", "podman"])
def test_only_the_jobs_program_is_stopped_and_can_be_started_again(node, reset, manager):
    if manager == "pm2" and not shutil.which("npm"):
        pytest.skip("pm2 needs npm")
    name, _, user = manager.partition(" as ")
    ct = node.container(200, privileged=name in ("docker", "podman"))
    checkpoint = "/home/alice/checkpoint" if user else "/root/checkpoint"
    # Its save takes longer than supervisord or pm2 would wait.
    job = ct.holder("job", workers=1, on_term="save:2", checkpoint=checkpoint)
    board = ct.holder("bystander")
    command = f"/bin/sh -c {shlex.quote(job.command + '; exit 1')}" if user else job.command
    getattr(managers, name)(ct, command, board.command, *filter(None, [user]))
    job.wait(), board.wait()
    daemon = node.parent_of(board.pid)

    planned = reset(check=True)
    assert [(stop["manager"], stop["program"]) for stop in planned["stops"]] == [(name, "train")], planned.warnings
    assert {daemon, board.pid}.isdisjoint(process["node_pid"] for process in planned["ends"])
    assert job.alive

    answer = reset()
    assert answer["ready"], answer
    assert ct.path(checkpoint).read_text() == "complete\n"
    assert board.pids == [board.pid]
    assert board.alive
    assert node.is_alive(daemon)
    assert not job.alive
    assert not reset()["changed"]
    assert name != "supervisord" or len(job.pids) == 2
    node.sh(answer["stops"][0]["start_again"] + " </dev/null >/dev/null 2>&1")
    until(lambda: job.alive, "the job to run again")


@pytest.mark.thorough
def test_a_docker_job_without_a_handler_gets_no_grace_and_its_own_cache_is_purged(lab, node):
    ct = node.container(200, privileged=True)
    job = ct.holder("job")
    board = ct.holder("bystander")
    mounted = plant_inductor(ct, "/srv/volume/compiled")
    namesake = plant_inductor(ct, "/cache/compiled")
    managers.docker(
        ct, job.command, board.command, "-v", "/srv/volume:/cache", "-e", "TORCHINDUCTOR_CACHE_DIR=/cache/compiled"
    )
    job.wait()
    play = lab.play("reset_training_node.yml", vmid=200, gpu_reset_grace=600)
    assert play.status == 0, play
    assert "docker start train" in play.output
    assert not any("to save" in event["detail"] for event in play.row["timeline"])
    assert mounted.present() == []
    assert namesake.present() == namesake.files


def test_a_manager_that_cannot_be_asked_is_watched(node, ct, reset):
    job = ct.holder("job")
    board = ct.holder("bystander")
    managers.supervisord(ct, job.command, board.command)
    job.wait()
    ct.sh("chown 1000 /root/my.conf")  # its plugins would run as root
    answer = reset()
    assert answer["reason"] == "respawning", answer
    assert "supervisord" in answer["msg"]
    assert board.alive
    assert "another user could replace /root/my.conf" in answer.warnings


def test_a_program_that_starts_during_the_reset_is_left_for_the_next_run(node, ct, reset):
    old = ct.plant("job", on_term="save:600")
    job = ct.holder("job")
    board = ct.holder("bystander")
    running = node.start_module("pct_gpu_reset", vmid=200, grace=600)
    until(ct.path("/root/checkpoint").exists, "the old job's save")
    managers.supervisord(ct, job.command, board.command)
    job.wait(), board.wait()
    node.kill(old.pid)
    answer = answer_of(running)
    assert answer["reason"] == "respawning", answer
    assert job.alive, answer
    assert "took the card during the reset" in answer["msg"]
    assert "Next: run again" in answer["msg"]
    assert reset()["ready"] is True
    assert not job.alive
    assert board.alive


def test_a_user_unit_is_stopped(node, reset):
    ct = node.container(200, systemd=True, privileged=True)
    job = ct.holder("job")
    as_alice = managers.user_manager(ct)
    unit = f"[Unit]\nDefaultDependencies=no\n[Service]\nExecStart={job.command}\nRestart=always\nRestartSec=10\n"
    ct.write("/home/alice/.config/systemd/user/train.service", unit)
    as_alice("systemctl --user daemon-reload; systemctl --user start train")
    job.wait()
    answer = reset()
    assert answer["ready"], answer
    assert answer["jobs"][0]["user"] == "alice"
    assert as_alice("systemctl --user show -P SubState train") in ("dead\n", "failed\n")
    node.sh(answer["stops"][0]["start_again"])
    until(lambda: job.alive)


@pytest.mark.parametrize("wrapper", ["{}", "{}; exit 1", "while true; do {}; done"])
def test_a_unit_that_requires_the_jobs_lives_on(node, reset, wrapper):
    ct = node.container(200, systemd=True)
    job = ct.holder("job", workers=1, on_term="save:0.5")
    board = ct.holder("bystander")
    command = job.command if wrapper == "{}" else f"/bin/sh -c {shlex.quote(wrapper.format(job.command))}"
    ct.unit("train", command, "Restart=always", "RestartSec=0")
    ct.unit("board", board.command, "[Unit]", "Requires=train.service", "After=train.service")
    job.wait(), board.wait()
    answer = reset()
    assert answer["ready"], answer
    assert "unit" in answer.steps
    assert until(lambda: ct.run("systemctl", "is-active", "train", check=False).strip() in ("inactive", "failed"))
    assert len(job.pids) == 2
    assert board.pids == [board.pid]
    assert board.alive
    assert ct.path("/root/checkpoint").read_text() == "complete\n"


@pytest.mark.parametrize(("on_term", "lives"), [("die", True), ("ignore", False)])
def test_the_other_processes_of_a_unit_that_remains(node, reset, on_term, lives):
    ct = node.container(200, systemd=True)
    job = ct.holder("job", on_term=on_term)
    board = ct.holder("bystander")
    command = f"/bin/sh -c 'setsid -f {board.command}; exec {job.command}'"
    ct.unit("train", command, "RemainAfterExit=yes", "Restart=on-failure", "RestartSec=5")
    job.wait(), board.wait()
    answer = reset()
    assert answer["ready"], answer
    assert f"if the job does not exit cleanly: python3 (pid {board.pid})" in answer.warnings
    until(lambda: ct.sh("systemctl show -P SubState train").strip() in (["exited"] if lives else ["dead", "failed"]))
    assert board.alive is lives


def test_a_unit_that_would_take_a_kept_job_along_is_not_touched(node, reset):
    ct = node.container(200, systemd=True)
    job = ct.holder("job")
    kept = ct.holder("job", role="colleague")
    ct.unit("train", f"/bin/sh -c 'setsid -f {kept.command}; exec {job.command}'")
    job.wait(), kept.wait()
    answer = reset(keep="colleague")
    assert answer["reason"] == "busy", answer
    assert job.alive, answer
    assert kept.alive, answer


def test_a_unit_that_only_has_a_job_in_it_keeps_running(node, reset):
    ct = node.container(200, systemd=True)
    job = ct.holder("job")
    ct.unit("login", f"/bin/sh -c 'setsid -f {job.command}; exec sleep 1000'")
    job.wait()
    assert reset()["ready"]
    assert ct.run("systemctl", "is-active", "login") == "active\n"


def test_a_home_made_daemon_with_a_web_page_is_named_and_lives(node, ct, reset):
    job = ct.holder("job")
    daemon = f"""
import itertools, socket, subprocess, time
page = socket.create_server(("127.0.0.1", 8080))
for attempt in itertools.count():
    subprocess.run({job.argv!r} + [f"attempt={{attempt}}"])
    time.sleep(3)
"""
    ct.write("/root/keeper.py", daemon)
    ct.spawn("python3", "/root/keeper.py")
    pid = node.parent_of(job.wait().pid)
    answer = reset()
    assert answer["reason"] == "respawning", answer
    assert "/root/keeper.py" in answer["msg"]
    assert node.is_alive(pid)
    assert answer["jobs"][0]["manager"]["node_pid"] == pid


@pytest.mark.parametrize("server", ["python3 -u -m jupyterlab --ip=0.0.0.0", "./ollama serve"])
def test_a_server_outlives_its_child(node, ct, reset, server):
    child = ct.holder("job")
    program = f"#!/usr/bin/python3\nimport subprocess, time\nsubprocess.run({child.argv!r})\ntime.sleep(1000)\n"
    ct.write("/root/jupyterlab.py", program), ct.write("/root/ollama", program, "755")
    ct.spawn("sh", "-c", f"cd /root; exec {server}")
    pid = node.parent_of(child.wait().pid)
    answer = reset()
    assert answer["ready"], answer
    assert node.is_alive(pid)
    assert [process["node_pid"] for process in answer["ends"]] == [child.pid]


def test_cron_is_left_alone_and_named(node, ct, reset):
    job = ct.holder("job")
    ct.write("/etc/cron.d/train", f"* * * * * root flock -n /run/train.lock {job.command} &\n")
    ct.sh("ln -s /run /var/run; mkdir -p /var/spool/cron/crontabs; cron")
    ct.spawn("flock", "-n", "/run/train.lock", *job.argv)  # as its next minute would
    job.wait()
    answer = reset(check=True)
    assert "cron is left alone, and may start" in answer.warnings
    assert all(e["name"] != "cron" for e in answer["ends"])


def test_pm2_stops_the_right_app_beside_one_that_is_named_like_its_id(node, ct, reset):
    if not shutil.which("npm"):
        pytest.skip("pm2 needs npm")
    job = ct.holder("job")
    board = ct.holder("bystander")
    managers.pm2_apps(
        ct, managers.pm2_app("1", board.command), managers.pm2_app("train", job.command, cron_restart="0 3 * * *")
    )
    job.wait(), board.wait()

    answer = reset()

    assert answer["ready"] is True, answer
    assert not job.alive, answer
    assert board.pids == [board.pid], answer
    assert board.alive, answer
    assert answer["stops"][0]["start_again"].endswith("start train")
    assert "cron_restart is left alone, and may start train again" in answer.warnings


def test_a_stop_that_fails_without_a_word_is_no_stop(node, reset):
    ct = node.container(200, systemd=True)
    job = ct.holder("job")
    ct.unit("train", job.command, "Restart=always", "RestartSec=100")
    job.wait()
    ct.write(
        "/root/systemctl", '#!/bin/sh\ncase " $* " in *" stop "*) exit 1;; esac\nexec /run/systemctl "$@"\n', "755"
    )
    ct.sh("cp /usr/bin/systemctl /run; mount --bind /root/systemctl /usr/bin/systemctl")
    answer = reset()
    assert answer["reason"] == "respawning", answer
    assert answer["stops"][0]["stopped"] is False, answer


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_an_engine_is_asked_about_a_job_in_the_hosts_pid_namespace(node, reset, engine):
    ct = node.container(200, privileged=True)
    job = ct.holder("job")
    board = ct.holder("bystander")
    getattr(managers, engine)(ct, job.command, board.command, "--pid=host")
    job.wait()
    answer = reset()
    assert answer["ready"] is True, answer
    assert [stop["stopped"] for stop in answer["stops"]] == [True], answer
    assert ct.run(engine, "inspect", "--format={{.State.Running}}", "train") == "false\n"


@pytest.mark.parametrize("start", ["supervisord --config=/root/env/etc/supervisord.conf", "/root/env/bin/supervisord"])
def test_supervisord_is_found_as_it_finds_its_own_config(ct, reset, start):
    job = ct.holder("job")
    board = ct.holder("bystander")
    ct.write("/root/env/etc/supervisord.conf", managers.supervisord_config(job.command, board.command))
    ct.sh(f"mkdir /root/env/bin; cp /usr/bin/supervisor[dc]* /root/env/bin; {start}")
    job.wait()
    answer = reset()
    assert answer["ready"] is True, answer
    assert [stop["program"] for stop in answer["stops"]] == ["train"], answer
