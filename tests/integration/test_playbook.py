"""reset_training_node.yml and gpu_status.yml, run as a user runs them."""

import json
import os
import shutil
import subprocess

import pytest
from lab.caches import plant_inductor
from lab.toolbox import PROJECT

RESET = "reset_training_node.yml"


def test_every_kind_of_holder_ends_and_every_bystander_lives(lab):
    node = lab.node()
    ct = node.container(200)
    holders = [
        ct.plant("zombie", mib=12_800),
        ct.plant("orphan"),
        ct.plant("job", name="python"),
        ct.plant("init_only"),
        ct.plant("job", on_term="ignore"),
        ct.plant("stopped"),
    ]
    bystanders = [
        ct.plant("bystander", name="jupyter-lab"),
        ct.plant("monitor", name="nvidia-smi"),
        node.plant("monitor", name="nvidia-persiste"),
    ]
    cache = plant_inductor(ct, "/tmp/torchinductor_root")
    init = ct.init
    before = node.used()

    planned = lab.play(RESET, "--check", "--diff", vmid=200)
    assert planned.status == 0, planned
    assert planned.row["ready"] is False, planned
    assert planned.row["changed"] is True, planned
    assert "would send SIGTERM" in planned.output
    assert "would purge" in planned.output
    assert f"-pve1/200 GPU 0: {before[0]} MiB" in planned.output
    assert node.used() == before
    assert cache.present() == cache.files
    assert not node.path("/var/lib/cleanslate-gpu").exists()
    assert not node.path("/run/cleanslate-gpu").exists()

    play = lab.play(RESET, "-u", "root", "-e", "vmid=200")
    assert play.status == 0, play
    assert node.used() == [0] * 8
    assert [holder.kind for holder in holders if holder.alive] == []
    assert all(bystander.alive for bystander in bystanders)
    assert ct.init == init
    assert node.tasks() == []
    assert cache.present() == []
    assert ct.path("/root/checkpoint").read_text() == "complete\n"  # the stopped job was woken to save
    row = play.row
    assert play.report["schema"] == 1
    assert row["node"] == "pve1"
    assert row["vmid"] == 200
    assert row["ready"] is True
    assert row["reason"] == "clean"
    assert row["action"] == "signalled"
    assert [(gpu["index"], gpu["used_mib_before"], gpu["used_mib"]) for gpu in row["gpus"]] == [
        (index, mib, 0) for index, mib in enumerate(before)
    ]
    assert [(process["pid"], process["kind"]) for process in row["holders"]] == list(
        zip((holder.pid for holder in holders), ["zombie", "orphan", "job", "job", "job", "job"])
    )
    for shown in ("READY (clean)", str(before[0]), "zombie", "SIGKILL to", "local as root@pam", "if_corrupt"):
        assert shown in play.output

    again = lab.play(RESET, vmid="200")
    assert again.status == 0, again
    assert again.row["action"] == "none", again
    assert "changed=0" in again.output


def test_a_token_from_the_controllers_environment_restarts_and_stays_secret(lab, node, ct):
    token = node.cluster.api.token()
    environment = {
        "PROXMOX_HOST": f"127.0.0.1:{token['api_port']}",
        "PROXMOX_TOKEN_ID": "ops@pve!gpu",
        "PROXMOX_TOKEN_SECRET": token["api_token_secret"],
        "PROXMOX_CA_PATH": token["ca_path"],  # exists on the controller alone
    }
    ct.plant("stuck")
    bystander = ct.plant("bystander", name="jupyter-lab")
    init = ct.init

    play = lab.play(RESET, "-vvvv", vmid=200, env=environment)

    assert play.status == 0, play
    assert play.row["action"] == "restarted", play
    assert node.used() == [0, 0]
    assert ct.init not in (0, init)
    assert node.tasks() == [("vzstop", "ops@pve!gpu"), ("vzstart", "ops@pve!gpu")]
    assert {"name": "inside_reading", "result": "passed", "detail": "0 MiB, by NVML"} in play.row["checks"]
    assert bystander.pid in [process["pid"] for process in play.row["restart_ends"]]
    assert "https as ops@pve!gpu" in play.output
    stored = node.sh("cat $(find /var/lib/cleanslate-gpu /var/log -type f)")
    assert token["api_token_secret"] not in play.output + json.dumps(play.report) + stored


def test_the_terminal_shows_whom_it_waits_for_while_it_waits(lab, node, ct):
    job = ct.plant("job", on_term="save:600")
    screen, terminal = os.openpty()
    options = {**lab.process_options(), "stdout": terminal}
    with subprocess.Popen(lab.command(RESET, vmid=200, gpu_reset_grace=120), **options) as run, open(screen) as lines:
        os.close(terminal)
        line = next(line for line in lines if "waiting up to" in line)
        assert job.alive
        assert f"pve1/200: waiting up to 120 s for python3 (pid {job.pid})" in line
        node.kill(job.pid)
        assert any("READY" in line for line in lines)
        assert run.wait() == 0


def test_each_wrong_target_gets_its_own_message(lab, node):
    other = lab.node("pve2", gpus=2)
    other.container(205, start=False)
    node.virtual_machine(201)
    node.container(202, start=False)
    job = node.container(203, gpus=[]).plant("bystander")
    node.container(204, start=False, template=1)

    play = lab.play(RESET, vmid="201, 202 203,204,205,999")

    assert play.status == 2, play
    assert job.alive
    assert node.tasks() == []
    assert [(row["reason"], row["message"]) for row in play.rows] == [
        ("bad_input", "201 is a virtual machine, not a container"),
        ("container_stopped", "container 202 is stopped"),
        ("no_gpu", "container 203 has no NVIDIA GPU"),
        ("bad_input", "204 is a template"),
        ("bad_input", "container 205 is on node pve2, not on pve1"),
        ("bad_input", "there is no container 999"),
    ]
    assert all(row["message"] in play.output and row["advice"] in play.output for row in play.rows)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"vmid": "20"}, "vmid '20' is not a container id"),
        ({}, "/reset_training_node.yml -e vmid=200"),
        ({"vmid": 200, "gpu_reset_live_job": "fail"}, "did you mean gpu_reset_live_jobs?"),
        ({"vmid": 200, "gpu_reset_restart": "no"}, "must be one of if_needed, never, always"),
        ({"vmid": 200, "gpu_reset_api_token_id": "gpu"}, "credentials lack api_host and api_token_secret"),
    ],
)
def test_a_slip_is_refused_before_anything_changes(lab, ct, variables, expected):
    job = ct.plant("job")
    play = lab.play(RESET, **variables)
    assert play.status == 2, play
    assert play.report["error"]["reason"] == "bad_input", play
    assert play.report["ready"] is False, play
    assert expected in play.output
    assert "Traceback" not in play.output
    assert job.alive
    assert list((lab.directory / "ansible/tmp").iterdir()) == []


@pytest.mark.parametrize(("inventory", "limit"), [(None, []), ("pve1", []), (None, ["--limit", "pve1"])])
def test_no_inventory_fails_and_shows_the_command(lab, inventory, limit):
    play = lab.play(RESET, *limit, inventory=inventory, vmid=200)
    assert play.status != 0
    assert "ansible-playbook -i pve1, -u root reset_training_node.yml -e vmid=200" in play.output
    assert play.report["ready"] is False
    assert play.report["error"]["reason"] == "bad_input"


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("playbook", "ending"),
    [(RESET, {}), pytest.param("reset_fleet.yml", {"gpu_reset_live_jobs": "end"}, marks=pytest.mark.thorough)],
)
def test_live_jobs_in_several_containers_need_their_count(lab, node, playbook, ending):
    containers = [node.container(200, gpus=[0]), lab.node("pve2", gpus=2).container(201), node.container(202, gpus=[1])]
    jobs = [container.plant("job") for container in containers[:2]]
    leftover = containers[2].plant("zombie")
    inventory = {"pve1": {}, "pve2": {}, **{container.name: container.variables for container in containers}}

    for confirm in ({}, {"gpu_reset_confirm": 3}):
        refused = lab.play(playbook, inventory=inventory, **ending, **confirm)
        assert refused.status == 2, refused
        assert "-e gpu_reset_confirm=2" in refused.output
        assert "pve1/200, pve2/201" in refused.output
        assert all(planted.alive for planted in (*jobs, leftover))

    play = lab.play(playbook, inventory=inventory, gpu_reset_confirm="2", **ending)
    assert play.status == 0, play
    assert [row["vmid"] for row in play.rows] == [200, 202, 201]
    assert not any(planted.alive for planted in (*jobs, leftover))


def test_status_lists_holders_as_text_and_changes_nothing(lab, node, ct):
    hostile = ct.plant("job", name="\x1b[2J{{7*7}}", note="{{ lookup('pipe', 'id') }}$(id)\udcff", api_key="hunter2")
    monitor = ct.plant("monitor", name="nvtop")
    node.container(201, start=False)

    play = lab.play("gpu_status.yml", vmid="all")

    assert play.status == 0, play
    assert hostile.alive
    assert "changed=0" in play.output
    dirty, stopped = play.rows
    assert dirty["reason"] == "dirty"
    assert dirty["ready"] is False
    assert stopped["state"] == "skipped"
    assert dirty["holders"][0]["name"] == "\\x1b[2J{{7*7}}"
    assert "{{ lookup('pipe', 'id') }}$(id)\\udcff api_key=********" in dirty["holders"][0]["command"]
    assert [process["pid"] for process in dirty["monitors"]] == [monitor.pid]
    assert "\x1b" not in play.output
    assert "uid=0" not in play.output
    assert "hunter2" not in play.output


def test_a_module_takes_its_credentials_from_module_defaults(lab, node, ct):
    job = ct.plant("job")
    tasks = [
        {"cleanslate.gpu.gpu_holder_info": {"vmid": 200}, "register": "seen"},
        {"assert": {"that": [f"seen.holders[0].pid == {job.pid}", "seen.backend == 'https'"]}},
    ]
    defaults = {"group/cleanslate.gpu.proxmox": node.cluster.api.token()}
    own = [{"hosts": "all", "gather_facts": False, "module_defaults": defaults, "tasks": tasks}]
    play = lab.play(
        lab.write("own.yml", json.dumps(own)), env={"ANSIBLE_COLLECTIONS_PATH": str(PROJECT / "collections")}
    )
    assert play.status == 0, play


@pytest.mark.thorough
@pytest.mark.parametrize("source", ["clone", "tarball", "git"])
def test_it_runs_from_a_clone_of_any_name_and_installed(lab, node, ct, tmp_path, source):
    clone = tmp_path / "some name"
    shutil.copytree(PROJECT, clone, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    environment = {"ANSIBLE_COLLECTIONS_PATH": str(tmp_path / "installed")}

    def run(*command):
        done = subprocess.run(command, **{**lab.process_options(environment), "cwd": clone})
        assert done.returncode == 0, done.stdout

    if source == "tarball":
        run("ansible-galaxy", "collection", "build", "--output-path", tmp_path)
        run("ansible-galaxy", "collection", "install", *tmp_path.glob("*.tar.gz"))
        installed = tmp_path / "installed/ansible_collections/cleanslate/gpu"
        assert not any((installed / name).exists() for name in ("tests", "dev", "collections"))
    if source == "git":
        clone = clone.rename(tmp_path / "repository")
        run("sh", "-c", "git init -q && git add -A && git -c user.name=lab -c user.email=lab@pve1 commit -qm all")
        run("ansible-galaxy", "collection", "install", f"git+file://{clone}")
    ct.plant("zombie")

    playbook = clone / RESET if source == "clone" else "cleanslate.gpu.reset_training_node"
    play = lab.play(playbook, vmid=200, env=environment)
    assert play.status == 0, play
    assert node.used() == [0, 0]
