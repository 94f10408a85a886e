"""What people do with a run: list it, see it, stop it, start it again and forget it. And what the node keeps of it."""

import json
import shutil

import pytest
from lab import watchdog
from lab.containers import until
from lab.toolbox import PROJECT
from lab.watchdog import told


@pytest.fixture
def wish(node):
    return lambda state, **options: node.call("gpu_run", **{"vmid": 200, "name": "bert", "state": state, **options})


def runs(node, **options):
    return node.call("gpu_run_info", vmid=200, **options)["runs"]


@pytest.mark.thorough
def test_the_playbook_lists_shows_stops_and_starts_a_run(lab, node, ct, launch):
    bert = ct.holder("job", on_term="save:0.5")
    other = ct.holder("job")
    launch(f"echo step 7; exec {bert.command}", bert, name="bert", gpus=0, retries=2)
    launch(other.command, other, gpus=1)

    listed = lab.play("gpu_runs.yml")
    assert listed.status == 0, listed
    line = next(line.split() for line in listed.output.splitlines() if " bert " in line)
    assert line[:7] == ["pve1/200", "bert", "root", "running", "1", "2", "0"]
    assert line[-2:] == ["step", "7"]

    assert "would stop bert" in lab.play("gpu_runs.yml", "--check", gpu_run="bert", gpu_run_state="stopped").output
    assert bert.alive
    stopped = lab.play("gpu_runs.yml", gpu_run="bert", gpu_run_state="stopped")
    assert stopped.status == 0, stopped
    assert "complete" in ct.path("/root/checkpoint").read_text()
    assert node.used() == [0, 1024]

    started = lab.play("gpu_runs.yml", gpu_run="bert", gpu_run_state="started", gpu_launch_retries=5)
    assert started.status == 0, started
    assert "5 retries left" in started.output
    assert "with gpu_runs.yml, as root@pam" in started.output
    assert node.used() == [1024, 1024]
    assert len(other.pids) == 1
    assert told(node) == ["ended"]


@pytest.mark.thorough
def test_each_state_is_idempotent(node, ct, launch, wish):
    job = ct.holder("job")
    launch(job.command, job, name="bert")
    assert not wish("started")["changed"]
    for state, alive in (("stopped", False), ("started", True), ("absent", False)):
        assert [wish(state)["changed"] for _ in range(2)] == [True, False], state
        assert job.alive is alive
    assert runs(node) == []


def test_a_restart_ends_nothing_if_the_run_could_not_start(node, ct, launch, wish):
    job = ct.holder("job")
    ct.sh("mkdir /root/work")
    launch(job.command, job, name="bert", chdir="work")
    assert wish("restarted")["reason"] == "launched"
    ct.sh("rmdir /root/work")
    assert wish("restarted")["reason"] == "bad_input"
    assert [node.is_alive(pid) for pid in job.pids] == [False, True]


@pytest.mark.thorough
def test_a_name_that_fits_no_run_or_several_is_refused_with_the_list(lab, node):
    jobs = []
    for gpu in range(2):
        jobs.append(node.container(200 + gpu, gpus=[gpu]).holder("job"))
        node.call("pct_gpu_launch", vmid=200 + gpu, command=jobs[-1].command, name="bert", wait=0)
    for name in ("bert", "brt"):
        play = lab.play("gpu_runs.yml", gpu_run=name, gpu_run_state="stopped")
        assert play.status, play
        assert "bert in pve1/200, bert in pve1/201" in play.report["error"]["message"]
    assert lab.play("gpu_runs.yml", "-e", "gpu_run=", gpu_run_state="stopped").status
    assert all(job.wait().alive for job in jobs)


def test_a_launch_does_not_take_the_name_of_a_run_that_it_keeps(lab, node, ct, launch):
    kept = ct.holder("job", role="kept")
    other = ct.plant("job", gpus=[1])
    launch(kept.command, kept, name="bert", gpus=0)
    play = lab.play("relaunch.yml", vmid=200, gpu_run="bert", gpu_launch_command="true", gpu_reset_keep="role=kept")
    assert "a run named bert is running there" in play.row["message"]
    assert other.alive


def test_the_status_names_a_healthy_run_and_advises_nothing(lab, node, ct, launch):
    job = ct.holder("job", does="rare_steps")
    launch(job.command, job, name="bert")
    status = lab.play("gpu_status.yml", vmid=200)
    assert status.row["reason"] == "dirty"
    assert "bert  attempt 1" in status.output
    assert "NOT READY" not in status.output
    assert "reset_training_node" not in status.output


def test_a_record_is_roots_alone_and_goes_a_week_after_its_run(node, ct, launch, wish):
    job = ct.holder("job")
    launch(job.command, job, name="bert")
    path = node.path("/var/lib/cleanslate-gpu/runs/200/bert.json")
    assert path.stat().st_mode & 0o077 == 0
    wish("stopped")
    record = json.loads(path.read_text())
    path.write_text(json.dumps({**record, "unwanted_since": record["unwanted_since"] - 7 * 24 * 3600}))
    assert runs(node) == []
    assert list(path.parent.iterdir()) == []


@pytest.mark.parametrize("sign", ["new root folder", "task"])
def test_a_new_container_of_the_same_id_has_no_runs(node, ct, launch, sign):
    job = ct.holder("job")
    launch(job.command, job, retries=1)
    ct.stop()
    if sign == "task":
        until(lambda: ct.task("vzcreate") or runs(node) == [])
        ct.start()
    else:
        shutil.rmtree(ct.rootfs)
        node.container(200)
    assert watchdog.one_pass(node)[0]["reason"] == "no_run"
    assert len(job.pids) == 1


def test_the_owner_is_told_when_the_container_has_moved_away(lab):
    node = lab.node("pve1", gpus=2)
    other = lab.node("pve2", gpus=2)
    ct = node.container(200)
    job = ct.holder("job")
    node.call("pct_gpu_launch", vmid=200, command=job.command, wait=0, retries=1)
    ct.stop()
    node.cluster.register(200, other, "lxc")
    for _ in range(2):
        watchdog.one_pass(node)
    assert told(node) == ["ended"]


@pytest.mark.parametrize(("content", "reason"), [("{broken", "no_run"), ('{"format": 3}', "cannot_verify")])
def test_a_damaged_record_is_warned_of_and_a_newer_one_refused(node, ct, content, reason):
    node.write("/var/lib/cleanslate-gpu/runs/200/bert.json", content)
    answer = node.call("gpu_run_info", vmid=200)
    assert answer["reason"] == reason
    assert "runs/200/bert.json" in answer.warnings + answer["msg"]


@pytest.mark.thorough
@pytest.mark.parametrize("folder", ["/run", "/var/lib"])
def test_with_a_full_disk_the_reset_works_and_a_relaunch_is_refused_first(node, ct, launch, reset, folder):
    job = ct.holder("job", gpus=[0])
    launch(f"unset CUDA_VISIBLE_DEVICES; exec {job.command}", job, retries=1)
    node.sh(f"mount -o remount,size=$(($(df -k --output=used {folder} | tail -1) + 64))k {folder}")
    node.run("dd", "if=/dev/zero", f"of={folder}/filler", check=False)
    refused = reset(then={"pct_gpu_launch": {"command": job.command}})
    assert f"{folder} of pve1 is full" in refused["msg"]
    assert job.alive
    assert reset()["ready"]
    assert node.used() == [0, 0]
    assert watchdog.one_pass(node)[0]["reason"] == "no_run"


def test_without_a_cgroup_a_run_is_its_head_with_its_session(node, ct, launch, wish):
    node.sh("echo 1 >/sys/fs/cgroup/lxc/200/ns/cgroup.max.descendants")
    job = ct.holder("job")
    launch(f"sh -c '{job.command} &'", job, name="bert")
    assert "gpu-run" not in node.path(f"/proc/{job.pid}/cgroup").read_text()
    assert runs(node)[0]["state"] == "running"
    assert wish("stopped")["changed"]
    assert not job.alive


def test_a_run_that_release_1_2_launched_is_still_watched(lab):
    """tests/released/run.json is the record as that release wrote it."""
    node = lab.node(gpus=2)
    ct = node.container(200)
    job = ct.holder("job")
    record = json.loads((PROJECT / "tests/released/run.json").read_text())
    ct.write("/root/train.sh", f"exec {job.command}")
    mark = "cleanslate-launch-7da4fe7bb113acf8"
    keeper = '"$@"; echo "exit $?" >/tmp/status'
    ct.spawn("sh", "-c", keeper, mark, "sh", "/root/train.sh", env={"CLEANSLATE_GPU_LAUNCH": mark})
    job.wait()
    init_start = int(node.path(f"/proc/{ct.init}/stat").read_text().rpartition(")")[2].split()[19])
    node.write(f"/run/cleanslate-gpu/runs/200/{mark}.json", json.dumps({**record, "boot": [ct.init, init_start]}))
    node.write(f"/run/cleanslate-gpu/runs/200/{mark}.exit", "started\n")

    (run,) = watchdog.one_pass(node)[0]["runs"]
    assert [run["name"], run["state"], run["retries_left"]] == ["train", "running", 2]
    node.kill(job.pid)
    until(ct.path("/tmp/status").exists)
    node.write(f"/run/cleanslate-gpu/runs/200/{mark}.exit", "started\n" + ct.path("/tmp/status").read_text())
    assert watchdog.one_pass(node)[0]["reason"] == "launched"
    assert "SEED=7" in node.path(f"/proc/{job.pids[1]}/environ").read_text()


@pytest.mark.thorough
def test_a_start_that_is_blocked_fails_also_for_a_run_that_was_given_up(lab, node, ct, launch):
    job = ct.holder("job")
    launch(job.command, job, name="bert")
    node.kill(job.pid)
    until(lambda: node.call("gpu_run_info", vmid=200)["runs"][0]["gave_up"])
    ct.plant("job")

    play = lab.play("gpu_runs.yml", gpu_run="bert", gpu_run_state="started")

    assert play.status == 2, play
    assert play.row["reason"] == "busy"
    assert len(job.pids) == 1
