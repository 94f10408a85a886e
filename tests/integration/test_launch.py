"""From the gate to a running job."""

import json

import pytest
from lab.toolbox import PROJECT

SECRET = "correct-horse"


@pytest.fixture
def launch(node):
    return lambda command, **options: node.call("pct_gpu_launch", vmid=200, command=command, **options)


@pytest.mark.as_shipped
def test_relaunch_replaces_a_hung_run_by_one_in_the_users_own_environment(lab, node, ct):
    old, new = ct.plant("job", does="deadlock"), ct.holder("job")
    ct.sh("sed -i '/^alice/s,/bin/sh,/bin/bash,' /etc/passwd; echo video:x:44:alice >>/etc/group")
    ct.as_alice("cd /home/alice; mkdir work; echo earlier >work/train.log; echo '. ~/.bashrc' >.profile")
    ct.write("/home/alice/.bashrc", "case $- in *i*) ;; *) return;; esac\nconda() { export ACTIVE=$2; }\n")
    play = lab.play(
        "relaunch.yml",
        "-vvv",
        vmid=200,
        env={"OF_THE_CONTROLLER": "1"},
        gpu_launch_command=f"conda activate llm && id && pwd && exec {new.command}",
        gpu_launch_user="alice",
        gpu_launch_chdir="work",
        gpu_launch_log="train.log",
        gpu_launch_env={"HF_TOKEN": SECRET, "RATE": 0.1},
    )
    assert play.status == 0, play
    assert "RUNNING (launched)" in play.output
    assert SECRET not in play.output
    assert (old.alive, new.alive, node.used()) == (False, True, [1024, 1024])
    assert (play.row["launch"]["node_pid"], play.row["launch"]["used_mib"]) == (new.pid, 2048)
    log = ct.sh("cd /home/alice/work; cat train.log.1 train.log; stat -c %U train.log").splitlines()
    assert log == [
        "earlier",
        "uid=1000(alice) gid=1000(alice) groups=1000(alice),44(video)",
        "/home/alice/work",
        "alice",
    ]
    variables = node.path(f"/proc/{new.pid}/environ").read_text().split("\0")
    assert {f"HF_TOKEN={SECRET}", "RATE=0.1", "ACTIVE=llm", "HOME=/home/alice"} <= set(variables)
    assert not any(each.startswith(("SSH_", "OF_THE")) for each in variables)
    assert node.pids_of(SECRET) == []
    ignored = int(node.path(f"/proc/{new.pid}/status").read_text().split("SigIgn:")[1].split()[0], 16)
    assert ignored & 0x4007 == 0  # HUP, INT, QUIT and TERM

    again = lab.play("relaunch.yml", vmid=200, gpu_launch_command="echo giving up; exit 3")
    assert again.status, again
    assert "launch_failed): the run exited with status 3" in again.output
    assert not new.alive
    assert again.row["details"] == ["giving up"]
    assert node.call("gpu_memory_assert", vmid=200)["ready"]


def test_the_roles_launch_once_on_the_cards_that_have_passed(lab, node, ct):
    busy, job = ct.plant("job", gpus=[0]), ct.holder("job")
    env = {"ANSIBLE_COLLECTIONS_PATH": str(PROJECT / "collections")}
    asked = {"vmid": 200, "gpu_reset_need_gpus": 1, "gpu_launch_command": job.command}

    def own(*roles):
        play = {"hosts": "all", "gather_facts": False, "roles": [f"cleanslate.gpu.{role}" for role in roles]}
        return lab.play(lab.write("own.yml", json.dumps([play])), env=env, **asked)

    planned = lab.play("relaunch.yml", "--check", **asked)
    assert planned.status == 0, planned
    assert "would launch as root in /root" in planned.output
    assert not job.pids
    assert own("gpu_verify", "gpu_launch").row["launch"]["gpus"] == [1]
    again = own("gpu_launch")
    assert (again.status, again.row["changed"], job.pids, busy.alive) == (0, False, [job.pid], True), again


def test_the_launch_takes_its_claimed_cards_and_is_idempotent(node, ct, launch, verify):
    job = ct.holder("job")
    verify(claim="bob", gpus=0), verify(claim="ann", need_gpus=1)
    assert launch(job.command)["reason"] == "claimed"
    assert launch(job.command, claim="ann", check=True)["changed"]
    assert not job.pids
    first, second = launch(job.command, claim="ann"), launch(job.command, claim="ann")
    assert (first["changed"], second["changed"], job.pids, node.used()) == (True, False, [job.pid], [0, 1024])
    assert second["launch"] == {**first["launch"], "state": "already_running"}


@pytest.mark.parametrize(
    ("command", "status", "signal", "last"),
    [
        ("python3 -c 'import nothing'", 1, None, "ModuleNotFoundError: No module named 'nothing'"),
        ("echo $API_KEY; kill -KILL $$", 137, "SIGKILL", "********"),
        ("echo done; {job}", 0, None, "done"),
    ],
)
def test_a_run_that_dies_is_told(ct, launch, command, status, signal, last):
    answer = launch(command.format(job=ct.holder("job", lifetime=1).command), env={"API_KEY": SECRET})
    run = answer["launch"]
    assert (answer["reason"], run["exit_status"], run["signal"], run["log_tail"][-1]) == (
        "launch_failed",
        status,
        signal,
        last,
    )


def test_a_slow_run_is_left_running_and_one_in_the_background_is_found(node, ct, launch):
    slow, detached = ct.holder("job", imports=1000), ct.holder("job")
    answer = launch(slow.command, wait=1)
    assert answer["reason"] == "launch_failed"
    assert "left running" in answer["msg"]
    assert node.pids_of(slow.argv[-2])
    assert launch(f"setsid nohup {detached.command} &")["launch"]["node_pid"] == detached.pid


def test_bad_input_is_refused_before_the_old_job_is_ended(lab, node, ct, launch, reset):
    old, asked = ct.plant("job"), {"command": "true", "user": "alice", "chdir": None, "log": None}
    ct.as_alice("ln -s /etc /home/alice/logs")
    wrongs = [{"user": "ann"}, {"chdir": "/nowhere"}, {"log": "/etc/log"}, {"log": "/dev/null"}, {"command": ""}]
    for wrong in (*wrongs, {"user": "root", "log": "/home/alice/logs/passwd"}):
        answer = reset(then={"pct_gpu_launch": {**asked, **wrong}})
        assert answer["reason"] == "bad_input", answer
        assert f"gpu_launch_{list(wrong)[-1]}" in answer["msg"]
    assert launch("true", env={"A B": "1"})["reason"] == "bad_input"
    token = {f"gpu_reset_{name}": value for name, value in node.cluster.api.token().items()}
    play = lab.play("relaunch.yml", vmid=200, gpu_launch_command="true", **token)
    assert play.row["reason"] == "api_error", play
    assert "--privs VM.Console;" in play.output
    assert old.alive
