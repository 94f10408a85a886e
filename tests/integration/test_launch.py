"""From the gate to a running job."""

import json
import shlex
import time

import pytest
from lab.containers import until
from lab.extras import busybox
from lab.toolbox import PROJECT

SECRET = "correct-horse"
# The shell that release 1.1.0 left above a run. It reads the run's script from its input.
KEEPER_OF_1_1_0 = """exec 3>&1 4<&0 </dev/null; set -C; exec >"$2" || exit; exec 2>&1; echo started >&3
"$1" -lic 'exec >&5 2>&1 5>&-; eval "$(cat <&4)"' 5>&1 3>&- >/dev/null 2>&1; echo "exit $?" >&3"""


@pytest.fixture
def launch(node):
    return lambda command, **options: node.call("pct_gpu_launch", vmid=200, command=command, **options)


@pytest.mark.as_shipped
def test_relaunch_replaces_a_hung_run_by_one_in_the_users_own_environment(lab, node, ct):
    old = ct.plant("job", does="deadlock")
    new = ct.holder("job")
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
    assert not old.alive
    assert new.alive
    assert node.used() == [1024, 1024]
    assert play.row["launch"]["node_pid"] == new.pid
    assert play.row["launch"]["used_mib"] == 2048
    log = ct.sh("cd /home/alice/work; cat train.log.1 train.log; stat -c %U train.log").splitlines()
    assert log == [
        "earlier",
        "uid=1000(alice) gid=1000(alice) groups=1000(alice),44(video)",
        "/home/alice/work",
        "alice",
    ]
    variables = node.path(f"/proc/{new.pid}/environ").read_text().split("\0")
    assert {f"HF_TOKEN={SECRET}", "RATE=0.1", "ACTIVE=llm", "HOME=/home/alice"} <= set(variables)
    assert not any(variable.startswith(("SSH_", "OF_THE")) for variable in variables)
    assert node.pids_of(SECRET) == []
    ignored = int(node.path(f"/proc/{new.pid}/status").read_text().split("SigIgn:")[1].split()[0], 16)
    assert ignored & 0x4007 == 0  # HUP, INT, QUIT and TERM

    again = lab.play("relaunch.yml", vmid=200, gpu_launch_command="echo giving up; exit 3")
    assert again.status, again
    assert "launch_failed): the run exited with status 3" in again.output
    assert not new.alive
    assert again.row["details"] == ["giving up"]
    assert node.call("gpu_memory_assert", vmid=200)["ready"]


@pytest.mark.thorough
def test_the_roles_launch_once_on_the_cards_that_have_passed(lab, node, ct):
    busy = ct.plant("job", gpus=[0])
    job = ct.holder("job")
    env = {"ANSIBLE_COLLECTIONS_PATH": str(PROJECT / "collections")}
    asked = {"vmid": 200, "gpu_reset_need_gpus": 1, "gpu_launch_command": job.command}

    def own(*roles):
        play = {"hosts": "all", "gather_facts": False, "roles": [f"cleanslate.gpu.{role}" for role in roles]}
        return lab.play(lab.write("own.yml", json.dumps([play])), env=env, **asked)

    planned = lab.play("relaunch.yml", "--check", **asked)
    assert planned.status == 0, planned
    assert "would launch holder as root in /root" in planned.output
    assert not job.pids
    assert own("gpu_verify", "gpu_launch").row["launch"]["gpus"] == [1]
    again = own("gpu_launch")
    assert again.status == 0, again
    assert again.row["changed"] is False, again
    assert job.pids == [job.pid], again
    assert busy.alive, again


def test_the_launch_takes_its_claimed_cards_and_is_idempotent(node, ct, launch, verify):
    job = ct.holder("job")
    verify(claim="bob", gpus=0), verify(claim="ann", need_gpus=1)
    assert launch(job.command)["reason"] == "claimed"
    assert launch(job.command, claim="ann", check=True)["changed"]
    assert not job.pids
    first = launch(job.command, claim="ann")
    second = launch(job.command, claim="ann")
    assert first["changed"] is True
    assert second["changed"] is False
    assert job.pids == [job.pid]
    assert node.used() == [0, 1024]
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
    assert answer["reason"] == "launch_failed"
    assert run["exit_status"] == status
    assert run["signal"] == signal
    assert run["log_tail"][-1] == last


def test_a_slow_run_is_left_running_and_one_in_the_background_is_found(node, ct, launch):
    slow = ct.holder("job", imports=1000)
    detached = ct.holder("job")
    answer = launch(slow.command, wait=1, gpus=0)
    assert answer["reason"] == "launch_failed"
    assert "left running" in answer["msg"]
    assert node.pids_of(slow.argv[-2])
    assert launch(f"setsid nohup {detached.command} &", gpus=1)["launch"]["node_pid"] == detached.pid


def test_bad_input_is_refused_before_the_old_job_is_ended(lab, node, ct, launch, reset):
    old = ct.plant("job")
    asked = {"command": "true", "user": "alice", "chdir": None, "log": None}
    ct.as_alice("ln -s /etc /home/alice/logs")
    wrongs = [{"user": "ann"}, {"chdir": "/nowhere"}, {"log": "/etc/log"}, {"log": "/dev/null"}, {"command": ""}]
    wrongs.append({"log": "x" * 300})
    for wrong in (*wrongs, {"user": "root", "log": "/home/alice/logs/passwd"}):
        answer = reset(then={"pct_gpu_launch": {**asked, **wrong}})
        assert answer["reason"] == "bad_input", answer
        assert f"gpu_launch_{list(wrong)[-1]}" in answer["msg"]
    ct.give_cards_to_root_alone()
    assert "mode=0666" in reset(then={"pct_gpu_launch": asked})["advice"]
    assert launch("true", env={"A B": "1"})["reason"] == "bad_input"
    token = {f"gpu_reset_{name}": value for name, value in node.cluster.api.token().items()}
    play = lab.play("relaunch.yml", vmid=200, gpu_launch_command="true", **token)
    assert play.row["reason"] == "api_error", play
    assert "--privs VM.Console;" in play.output
    assert old.alive


@pytest.mark.parametrize("some", [{}, {"need_gpus": 1}])
def test_a_second_relaunch_leaves_one_run_whose_claim_lasts_until_it_is_ended(node, ct, reset, verify, some):
    slow = ct.holder("job", imports=1000)
    for _ in range(2):
        reset(then={"pct_gpu_launch": {"command": slow.command, "wait": 0}}, claim_seconds=1, **some)
        assert len(node.pids_of("count=4096")) == 1  # the node has one such process for each run
    time.sleep(1)
    assert verify(claim="bob")["reason"] == "claimed"
    assert reset()["ready"]
    assert node.pids_of(slow.argv[-2]) == []


def test_a_launch_that_is_interrupted_does_not_stand_in_its_own_way(node, ct, reset):
    job = ct.holder("job")
    relaunch = {"then": {"pct_gpu_launch": {"command": job.command}}}
    first = node.start_module("pct_gpu_reset", vmid=200, **relaunch)
    until(node.path("/run/cleanslate-gpu/claims.json").exists)
    node.kill(node.pids_of("modules.pct_gpu_reset")[0])
    first.communicate()
    assert reset(**relaunch)["reason"] == "launched"
    assert sum(map(node.is_alive, job.pids)) == 1


def test_a_run_gets_what_a_login_gets_and_not_a_kept_jobs_card(node, ct, reset):
    kept = ct.plant("job", gpus=[0], role="colleague")
    job = ct.holder("job")
    ct.write("/etc/environment", 'HF_HOME="/data/my hf"\r\n')
    ct.write("/etc/security/limits.conf", "* soft nofile 4000\n@alice hard nproc 500\n")
    reset(keep="role=colleague", then={"pct_gpu_launch": {"command": job.command, "user": "alice", "wait": 0}})
    process = node.path(f"/proc/{job.wait().pid}")
    assert "HF_HOME=/data/my hf" in (process / "environ").read_text().split("\0")
    limits = " ".join((process / "limits").read_text().split())
    assert "open files 4000 " in limits
    assert "processes 500 500 " in limits
    assert kept.alive
    assert node.used() == [1024, 1024]
    assert node.sh("stat -c %a /var/lib/cleanslate-gpu/runs/200/*.json").strip() == "600"


def test_same_starts_a_job_again_with_each_argument_its_user_folder_and_variables(lab, node, ct):
    job = ct.holder("job")
    odd = ["a b", "$(touch /tmp/ran)", "it's", ""]
    ct.as_alice(
        f"mkdir /home/alice/w; cd /home/alice/w; RATE='1 2' setsid -f {job.command} {shlex.join(odd)} >log 2>&1"
    )

    def how_it_runs(pid):
        process = node.path(f"/proc/{pid}")
        rate = [variable for variable in (process / "environ").read_text().split("\0") if variable.startswith("RATE")]
        return (process / "cmdline").read_text(), process.stat().st_uid, (process / "cwd").readlink(), rate

    before = how_it_runs(job.wait().pid)
    play = lab.play("relaunch.yml", vmid=200, gpu_launch_same="Yes")
    assert play.status == 0, play
    assert [node.is_alive(pid) for pid in job.pids] == [False, True], play
    assert how_it_runs(job.pids[1]) == before
    assert not ct.path("/tmp/ran").exists()


def test_same_is_refused_before_anything_ends_unless_one_job_of_nobodys_is_meant(node, reset):
    ct = node.container(200, systemd=True)
    same = {"then": {"pct_gpu_launch": {"same": True}}}
    assert "there is none" in reset(**same)["msg"]
    managed = ct.holder("job", role="managed")
    titled = ct.plant("engine", workers=1, title="VLLM::Worker")
    ct.unit("train", managed.command)
    managed.wait()
    assert "there are 2" in reset(**same)["msg"]
    assert "systemctl restart train" in reset(only="role=managed", **same)["advice"]
    ct.write("/root/gone.py", f"import subprocess; subprocess.run({(orphaned := ct.holder('job')).argv})")
    ct.spawn("python3", "/root/gone.py")
    orphaned.wait(), ct.sh("rm /root/gone.py")
    assert "cannot be started again" in reset(only="gone.py", **same)["msg"]
    assert managed.alive
    assert titled.alive
    assert orphaned.alive


def variables_of(node, pid):
    return dict(line.split("=", 1) for line in node.path(f"/proc/{pid}/environ").read_text().split("\0") if line)


@pytest.mark.parametrize(
    "line", [pytest.param("{}", marks=pytest.mark.thorough), "conda activate llm && {} | tee -a train.log"]
)
def test_same_starts_a_run_again_that_release_1_1_0_launched(node, ct, reset, line):
    job = ct.holder("job")
    mark = "cleanslate-launch-0123456789abcdef"
    ct.write("/home/alice/.profile", "conda() { export ACTIVE=$2; }\n")
    script = ["exec 4<&-", "export -f conda", "export RATE=0.1", "cd /home/alice || exit"]
    script.append(f"exec /bin/bash -c {shlex.quote(line.format(job.command))}")
    ct.write("/root/script", "\n".join(script))
    argv = ["env", "HOME=/home/alice", f"CLEANSLATE_GPU_LAUNCH={mark}", "setsid", "-f", "setpriv", "--reuid=1000"]
    argv += ["--regid=1000", "--init-groups", "/bin/sh", "-c", KEEPER_OF_1_1_0, mark, "/bin/bash", "/home/alice/log"]
    ct.sh(f"{shlex.join(argv)} </root/script >/dev/null 2>&1")
    before = variables_of(node, job.wait().pid)

    answer = reset(then={"pct_gpu_launch": {"same": True}})

    assert answer["reason"] == "launched", answer
    assert [node.is_alive(pid) for pid in job.pids] == [False, True]
    assert answer["launch"]["user"] == "alice"
    after = variables_of(node, job.pids[1])
    assert after["RATE"] == "0.1"
    assert after.get("ACTIVE") == before.get("ACTIVE")


def test_same_on_a_host_whose_pid_1_cannot_be_read_tells_a_plain_job_from_a_sandboxed_one(node):
    """Without CAP_SYS_PTRACE, not even root may look into a process that has it."""
    confined = ["setpriv", "--bounding-set=-sys_ptrace"]
    plain = node.holder("job", role="plain", gpus=[0])
    sandboxed = node.holder("job", role="sandboxed", gpus=[1])
    node.spawn(*confined, *plain.argv)
    node.spawn(*confined, "unshare", "--net", *sandboxed.argv)
    plain.wait()
    sandboxed.wait()
    assert node.run(*confined, "readlink", "/proc/1/ns/mnt", check=False) == ""

    def relaunch(only):
        module = "ansible_collections.cleanslate.gpu.plugins.modules.gpu_release"
        asked = {"ANSIBLE_MODULE_ARGS": {"only": only, "then": {"pct_gpu_launch": {"same": True, "wait": 0}}}}
        python = ["env", "PYTHONPATH=/run/project/collections:/run/site", "python3", "-B", "-m", module]
        return json.loads(node.run(*confined, *python, stdin=json.dumps(asked).encode(), check=False))

    assert "in a sandbox" in relaunch("role=sandboxed")["msg"]
    answer = relaunch("role=plain")
    assert answer["changed"], answer["msg"]
    until(lambda: len(plain.pids) == 2, "the new run")
    assert sandboxed.alive


@pytest.mark.parametrize("tool", ["setsid", "setpriv"])
def test_a_tool_of_busybox_is_refused_before_the_old_job_is_ended(ct, reset, tool):
    old = ct.plant("job")
    ct.sh("mount -t tmpfs -o mode=755 none /usr/local/sbin")
    ct.write(f"/usr/local/sbin/{tool}", busybox().read_bytes(), "755")
    answer = reset(then={"pct_gpu_launch": {"command": ct.holder("job").command}})
    assert answer["reason"] == "bad_input", answer
    assert "util-linux" in answer["advice"]
    assert old.alive


@pytest.mark.parametrize(
    "line", ["lxc.environment.runtime: PATH=/opt/conda/bin:/usr/bin", "env: A=1\0PATH=/opt/conda/bin:/usr/bin\0B=2"]
)
def test_a_run_finds_the_programs_of_an_oci_image_after_those_that_its_login_puts_first(ct, launch, line):
    ct.configure(line)
    for path in ("/opt/conda/bin/python3", "/opt/conda/bin/pip", "/opt/venv/bin/pip"):
        ct.write(path, "#!/bin/sh\n", "755")
    ct.write("/etc/profile", "export PATH=/usr/local/bin:/usr/bin:/bin\n")  # as Debian's does
    ct.write("/root/.profile", "PATH=/opt/venv/bin:$PATH\n")
    answer = launch("command -v python3; command -v pip")
    assert answer["launch"]["log_tail"] == ["/opt/conda/bin/python3", "/opt/venv/bin/pip"]


@pytest.mark.parametrize(("system", "applies"), [("debian_version", False), ("redhat-release", True)])
def test_a_limit_for_everybody_skips_root_only_on_debian(ct, launch, system, applies):
    ct.write(f"/etc/{system}", "12\n")
    ct.write("/etc/security/limits.conf", "* soft nofile 777\n")
    assert (launch("ulimit -Sn")["launch"]["log_tail"] == ["777"]) is applies


def test_a_run_gets_the_variables_that_pam_reads_from_etc_environment(ct, launch):
    lines = ['V1="/a:\\', "/b:\\  ", "", "# no part of it", '  /c"', "# V2=none \\", "V3=x # note \\", "V4=y"]
    ct.write("/etc/environment", "\n".join(lines) + "\n")
    ct.write("/etc/security/pam_env.conf")
    ct.sh("echo session required pam_env.so >>/etc/pam.d/other")
    show = 'echo "[$V1]" "[$V2]" $V3 "[$V4]"'
    by_pam = ct.run("runuser", "-c", show, "root").splitlines()
    assert "/b:" in by_pam[0]
    assert launch(show)["launch"]["log_tail"] == by_pam
