"""The shipped AWX data, run by ansible-runner as AWX would run it. No AWX server is involved."""

import json
import shutil
import subprocess

import ansible_runner
import jinja2
import pytest
import yaml
from lab.containers import until
from lab.toolbox import PROJECT

DATA = yaml.safe_load((PROJECT / "awx/import.yml").read_text())
TEMPLATES = {template["name"]: template for template in DATA["job_templates"]}
RIGHTS = ["VM.Audit", "VM.PowerMgmt", "VM.Console"]


class Awx:
    def __init__(self, lab, node, directory):
        self.lab, self.directory, self.token = lab, directory, node.cluster.api.token(RIGHTS)
        shutil.copytree(PROJECT, directory / "project", symlinks=True, ignore=shutil.ignore_patterns(".*", "tests"))
        (directory / "hosts").write_text("pve1\n")

    def credential(self):
        injectors, token = DATA["credential_types"][0]["injectors"], self.token
        file = self.directory / "injected"
        inputs = {
            "host": f"{token['api_host']}:{token['api_port']}",
            "user": token["api_user"],
            "token_id": token["api_token_id"],
            "token_secret": token["api_token_secret"],
            "ca_certificate": self.lab.clusters["lab"].api.ca_path.read_text(),
            "tower": {"filename": file},
        }
        file.write_text(jinja2.Template(injectors["file"]["template"]).render(inputs))
        return {name: jinja2.Template(value).render(inputs) for name, value in injectors["env"].items()}

    def launch(self, name, answers, **options):
        """Returns the status, the output and the artifacts."""
        template, events = TEMPLATES[name], []
        questions = template.get("related", {}).get("survey_spec", {}).get("spec", [])
        defaults = {question["variable"]: question.get("default", "") for question in questions}
        defaults |= {"awx_job_id": 42, "awx_job_template_name": name}
        job = ansible_runner.run(
            private_data_dir=str(self.directory),
            playbook=template["playbook"],
            inventory=str(self.directory / "hosts"),
            extravars={**defaults, **answers},
            envvars=self.lab.environment(**self.credential()),
            suppress_env_files=True,
            event_handler=events.append,
            settings={"pexpect_timeout": 0.2},
            quiet=True,
            **options,
        )
        assert self.token["api_token_secret"] not in json.dumps(events)
        final = [event["event_data"]["artifact_data"] for event in events if event["event"] == "playbook_on_stats"]
        return job.status, "\n".join(event.get("stdout", "") for event in events), (final or [{}])[0]

    def workflow(self, answers):
        """Returns whether its last job was green, all the output, and the gate's artifacts."""
        related = DATA["workflow_job_templates"][0]["related"]
        nodes = {node["identifier"]: node for node in related["workflow_nodes"]}
        asked = {question["variable"] for question in related["survey_spec"]["spec"]}
        assert asked >= set(answers)
        answers = {**answers, "awx_workflow_job_id": 41, "awx_workflow_job_name": "a workflow"}
        gate = nodes["prelaunch"]["unified_job_template"]["name"]
        status, output, artifacts = self.launch(gate, answers, verbosity=3)
        (edge,) = nodes["prelaunch"]["related"]["success_nodes" if status == "successful" else "failure_nodes"]
        following = self.launch(nodes[edge["identifier"]]["unified_job_template"]["name"], {**artifacts, **answers})
        return following[0] == "successful", output + following[1], artifacts


@pytest.fixture
def awx(lab, node, tmp_path):
    return Awx(lab, node, tmp_path)


def test_the_workflow_launches_on_the_claimed_card_and_is_red_otherwise(node, ct, awx):
    zombie, old, new = ct.plant("zombie", gpus=[1]), ct.plant("job", gpus=[0], name="{{ 7 * 7 }}"), ct.holder("job")
    answers = {"gpu_survey_vmid": "200", "gpu_survey_launch_command": new.command}

    green, output, artifacts = awx.workflow(answers)
    assert not green, output
    assert "pve1/200 is not ready: busy" in output
    assert "{{" not in json.dumps(artifacts)
    assert "with the variable `gpu_reset_live_jobs: end`" in output
    assert not zombie.alive
    assert not new.pids

    green, output, artifacts = awx.workflow({**answers, "gpu_survey_need_gpus": "1"})
    passed = artifacts["gpu_baseline"]["pve1/200"]
    assert green, output
    assert (passed["claim"], passed["cuda_visible_devices"][-2:]) == ("workflow-41", "01")
    assert old.alive
    assert new.alive
    assert node.used() == [1024, 1024]

    green, output, artifacts = awx.workflow({"gpu_survey_vmid": "#200"})
    assert not green
    assert artifacts["gpu_baseline_error"]["reason"] == "bad_input"
    assert "The run was refused (bad_input): vmid '#200'" in output


def test_an_unanswered_survey_leaves_it_to_the_inventory(node, awx):
    node.kill(node.container(200, gpus=[0]).plant("stuck").pid)
    other = node.container(201, gpus=[1]).plant("job")
    (awx.directory / "hosts").write_text("pve1 vmid=200 gpu_reset_restart=never\n")
    status, _, artifacts = awx.launch("GPU reset", {})
    assert (status, node.tasks(), other.alive) == ("failed", [], True)
    assert {key: row["reason"] for key, row in artifacts["gpu_baseline"].items()} == {"pve1/200": "restart_needed"}


@pytest.mark.thorough
def test_a_slice_ends_no_job_unconfirmed_and_vouches_only_for_its_own(node, ct, awx):
    job, answers = ct.plant("job"), {"vmid": "200", "awx_workflow_job_name": "GPU reset"}
    assert awx.launch("GPU reset", answers)[0] == "failed"
    assert job.alive
    status, _, artifacts = awx.launch("GPU reset", {**answers, "gpu_survey_confirm": "1"})
    assert (status, list(artifacts)) == ("successful", ["gpu_baseline_slice_42"])
    node.container(201)
    status, output, _ = awx.launch("GPU launch", {**artifacts, "vmid": "201", "gpu_launch_command": "true"})
    assert status == "failed", output
    assert "no gate has passed this container" in output


def test_prelaunch_never_restarts_unasked(node, ct, awx):
    node.kill(ct.plant("stuck").pid)
    status, _, artifacts = awx.launch("GPU pre-launch", {"gpu_survey_vmid": "200"})
    assert (status, artifacts["gpu_baseline"]["pve1/200"]["reason"], node.tasks()) == ("failed", "restart_needed", [])


@pytest.mark.parametrize("name", ["GPU reset", "GPU fleet reset"])
def test_a_check_job_changes_nothing(ct, awx, name):
    zombie = ct.plant("zombie")
    status, output, _ = awx.launch(name, {"vmid": "200"}, cmdline="--check")
    assert status == "successful", output
    assert "WOULD ACT" in output
    assert zombie.alive


def test_a_job_cancelled_between_stop_and_start_leaves_the_container_up(node, ct, awx):
    init = ct.init
    ct.sh("echo weights >/dev/shm/model")
    node.proxmox_fault(stop_seconds=4)
    answers = {"vmid": "200", "gpu_reset_restart": "always"}
    status, _, _ = awx.launch("GPU reset", answers, cancel_callback=lambda: not node.is_alive(init))
    assert status == "canceled"
    until(lambda: not node.path("/run/cleanslate-gpu/shm-200").exists(), "the worker")
    assert ct.sh("cat /dev/shm/model") == "weights\n"


@pytest.mark.thorough
def test_the_watchdogs_template_has_a_schedule_and_is_green_over_a_healthy_run(node, ct, awx):
    job = ct.holder("job")
    node.call("pct_gpu_launch", vmid=200, command=job.command, wait=0)
    job.wait()
    status, output, _ = awx.launch("GPU watchdog", {"vmid": "200"})
    assert status == "successful", output
    assert "RUNNING (running)" in output
    assert "FREQ=MINUTELY" in TEMPLATES["GPU watchdog"]["related"]["schedules"][0]["rrule"]


def test_the_execution_environment_has_the_libraries(lab, tmp_path):
    definition = PROJECT / "awx/execution-environment.yml"
    done = subprocess.run(["ansible-builder", "create", "-f", definition, "-c", tmp_path], **lab.process_options())
    assert done.returncode == 0, done.stdout
    assert "nvidia-ml-py" in (tmp_path / "_build/requirements.txt").read_text()
