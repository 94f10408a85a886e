"""The shipped AWX data, run by ansible-runner as AWX would run it. No AWX server is involved."""

import json
import re
import shutil
import subprocess

import ansible_runner
import jinja2
import pytest
import yaml
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.advice import playbook
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._output.advice import Adviser
from lab.containers import until
from lab.inbox import Inbox
from lab.toolbox import PROJECT

DATA = yaml.safe_load((PROJECT / "awx/import.yml").read_text())
TEMPLATES = {template["name"]: template for template in DATA["job_templates"]}
(WORKFLOW,) = DATA["workflow_job_templates"]
CREDENTIAL_TYPES = {kind["name"]: kind for kind in DATA["credential_types"]}
RIGHTS = ["VM.Audit", "VM.PowerMgmt", "VM.Console"]


def questions_of(template):
    return template.get("related", {}).get("survey_spec", {}).get("spec", [])


def variables_for(template, answers):
    """Return a job's extra variables. Raise ValueError where AWX's API would answer 400."""
    for question in questions_of(template):
        answer = answers.get(question["variable"])
        if question["required"] and (answer is None or len(answer) < question.get("min", 0)):
            raise ValueError(f"{question['variable']} is required")
    defaults = {question["variable"]: question.get("default", "") for question in questions_of(template)}
    return {**json.loads(template.get("extra_vars", "{}")), **defaults, **answers}


class Awx:
    def __init__(self, lab, node, directory):
        self.lab = lab
        self.directory = directory
        self.token = node.cluster.api.token(RIGHTS)
        shutil.copytree(PROJECT, directory / "project", symlinks=True, ignore=shutil.ignore_patterns(".*", "tests"))
        (directory / "hosts").write_text("pve1\n")
        self.attached = {}  # by template: the variables that its credentials inject
        self.secrets = [self.token["api_token_secret"]]

    def attach(self, template, credential_type, secret, **inputs):
        kind = CREDENTIAL_TYPES[credential_type]
        assert set(inputs) <= {field["id"] for field in kind["inputs"]["fields"] if field["secret"]}
        injectors = kind["injectors"]["extra_vars"]
        self.attached[template] = {name: jinja2.Template(value).render(inputs) for name, value in injectors.items()}
        self.secrets.append(secret)

    def credential(self):
        injectors = CREDENTIAL_TYPES["Proxmox API token"]["injectors"]
        token = self.token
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

    def launch(self, name, answers, cmdline="", **options):
        """Returns the status, the output and the artifacts."""
        template = TEMPLATES[name]
        events = []
        of_awx = {"awx_job_id": 42, "awx_job_template_name": name, **self.attached.get(name, {})}
        (self.directory / "variables.json").write_text(json.dumps({**of_awx, **variables_for(template, answers)}))
        job = ansible_runner.run(
            private_data_dir=str(self.directory),
            playbook=template["playbook"],
            inventory=str(self.directory / "hosts"),
            cmdline=f"-e @{self.directory}/variables.json {cmdline}",
            envvars=self.lab.environment(**self.credential()),
            suppress_env_files=True,
            event_handler=events.append,
            settings={"pexpect_timeout": 0.2},
            quiet=True,
            **options,
        )
        assert [secret for secret in self.secrets if secret in json.dumps(events)] == []
        final = [event["event_data"]["artifact_data"] for event in events if event["event"] == "playbook_on_stats"]
        return job.status, "\n".join(event.get("stdout", "") for event in events), (final or [{}])[0]

    def workflow(self, answers):
        """Returns whether its last job was green, all the output, and the gate's artifacts."""
        related = WORKFLOW["related"]
        nodes = {node["identifier"]: node for node in related["workflow_nodes"]}
        asked = {question["variable"] for question in related["survey_spec"]["spec"]}
        assert asked >= set(answers)
        answers = {**variables_for(WORKFLOW, answers), "awx_workflow_job_id": 41, "awx_workflow_job_name": "a workflow"}
        gate = nodes["prelaunch"]["unified_job_template"]["name"]
        status, output, artifacts = self.launch(gate, answers, verbosity=3)
        (edge,) = nodes["prelaunch"]["related"]["success_nodes" if status == "successful" else "failure_nodes"]
        following = self.launch(
            nodes[edge["identifier"]]["unified_job_template"]["name"], {**artifacts, **answers}, verbosity=3
        )
        return following[0] == "successful", output + following[1], artifacts


@pytest.fixture
def awx(lab, node, tmp_path):
    return Awx(lab, node, tmp_path)


@pytest.mark.thorough
def test_the_workflow_launches_on_the_claimed_card_and_is_red_otherwise(node, ct, awx):
    zombie = ct.plant("zombie", gpus=[1])
    old = ct.plant("job", gpus=[0], name="{{ 7 * 7 }}")
    new = ct.holder("job")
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
    assert passed["claim"] == "workflow-41"
    assert passed["cuda_visible_devices"][-2:] == "01"
    assert old.alive
    assert new.alive
    assert node.used() == [1024, 1024]

    green, output, artifacts = awx.workflow({"gpu_survey_vmid": "#200"})
    assert not green
    assert artifacts["gpu_baseline_error"]["reason"] == "bad_input"
    assert "The playbook was refused (bad_input): vmid '#200'" in output


@pytest.mark.thorough
def test_a_user_starts_sees_and_stops_a_run_with_secrets_from_credentials(node, ct, awx):
    job = ct.holder("job")
    (awx.directory / "hosts").write_text("pve1 gpu_launch_retries=5\n")
    awx.attach("GPU launch", "GPU launch variables", "correct-horse", variables='{"KEY": "correct-horse"}')
    answers = {
        "vmid": "200",
        "launch_command": job.command,
        "run": "bert",
        "launch_user": "alice",
        "launch_retries": "2",
    }

    green, output, _ = awx.workflow({f"gpu_survey_{name}": answer for name, answer in answers.items()})
    assert green, output
    assert "KEY=correct-horse" in node.path(f"/proc/{job.pid}/environ").read_text()

    status, output, _ = awx.launch("GPU runs", {"gpu_survey_run": "bert"})
    assert status == "successful", output
    assert "2 retries left" in output
    assert job.alive

    with Inbox() as inbox:
        awx.attach("GPU runs", "GPU messages", "hook-with-a-secret", urls_by_user=json.dumps({"alice": inbox.url}))
        stop = {"gpu_survey_run": "bert", "gpu_survey_run_state": "stopped"}
        status, output, _ = awx.launch("GPU runs", stop, verbosity=3)
    assert status == "successful", output
    assert not job.alive
    assert inbox.titles == ["the run bert was ended"]


def test_the_workflow_never_takes_its_containers_from_the_inventory(ct, awx):
    job = ct.holder("job")
    (awx.directory / "hosts").write_text("pve1 vmid=all\n")
    for blank in ({}, {"gpu_survey_vmid": ""}):
        with pytest.raises(ValueError, match="gpu_survey_vmid"):
            awx.workflow(blank)

    green, output, _ = awx.workflow({"gpu_survey_vmid": " ", "gpu_survey_launch_command": job.command})
    assert not green
    assert "no container is named" in output
    assert not job.pids


def test_each_playbook_that_advice_can_name_has_what_awx_is_told_to_run():
    adviser = Adviser({"awx_job_id": 7, "groups": {"all": []}}, {}, {})
    for path in (PROJECT / "playbooks").glob("*.yml"):
        kind, name = re.fullmatch(r'the (template|workflow) "(.*)"', adviser.spell([playbook(path.name)])).groups()
        if kind == "workflow":
            assert name == WORKFLOW["name"]
        else:
            assert path.name in (PROJECT / TEMPLATES[name]["playbook"]).read_text()


def test_the_launch_step_alone_points_to_the_workflow(ct, awx):
    status, output, _ = awx.launch("GPU launch", {"vmid": "200", "gpu_launch_command": "true"})
    assert status == "failed"
    assert 'the workflow "GPU gate and launch"' in output


def test_an_import_neither_makes_nor_enables_the_schedule():
    (schedule,) = yaml.safe_load((PROJECT / "awx/schedule.yml").read_text())["schedules"]
    assert schedule["unified_job_template"] == TEMPLATES["GPU watchdog"]["natural_key"]
    assert "schedules" not in json.dumps(DATA)
    assert TEMPLATES["GPU watchdog"]["timeout"]


def test_an_unanswered_survey_leaves_it_to_the_inventory(node, awx):
    node.kill(node.container(200, gpus=[0]).plant("stuck").pid)
    other = node.container(201, gpus=[1]).plant("job")
    (awx.directory / "hosts").write_text("pve1 vmid=200 gpu_reset_restart=never\n")
    status, _, artifacts = awx.launch("GPU reset", {})
    assert status == "failed"
    assert node.tasks() == []
    assert other.alive
    assert {key: row["reason"] for key, row in artifacts["gpu_baseline"].items()} == {"pve1/200": "restart_needed"}


@pytest.mark.thorough
def test_a_slice_ends_no_job_unconfirmed_and_vouches_only_for_its_own(node, ct, awx):
    job = ct.plant("job")
    answers = {"vmid": "200", "awx_workflow_job_name": "GPU reset"}
    assert awx.launch("GPU reset", answers)[0] == "failed"
    assert job.alive
    status, _, artifacts = awx.launch("GPU reset", {**answers, "gpu_survey_confirm": "1"})
    assert status == "successful"
    assert list(artifacts) == ["gpu_baseline_slice_42"]
    node.container(201)
    status, output, _ = awx.launch("GPU launch", {**artifacts, "vmid": "201", "gpu_launch_command": "true"})
    assert status == "failed", output
    assert "no gate has passed this container" in output


def test_prelaunch_never_restarts_unasked(node, ct, awx):
    node.kill(ct.plant("stuck").pid)
    status, _, artifacts = awx.launch("GPU pre-launch", {"gpu_survey_vmid": "200"})
    assert status == "failed"
    assert artifacts["gpu_baseline"]["pve1/200"]["reason"] == "restart_needed"
    assert node.tasks() == []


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
def test_the_watchdog_and_the_history_need_no_variable(node, ct, awx):
    job = ct.holder("job")
    node.call("pct_gpu_launch", vmid=200, command=job.command, wait=0)
    job.wait()
    status, output, _ = awx.launch("GPU watchdog", {})
    assert status == "successful", output
    assert "RUNNING (running)" in output
    assert "the run holder was launched" in awx.launch("GPU history", {})[1]


def test_the_execution_environment_has_the_libraries(lab, tmp_path):
    definition = PROJECT / "awx/execution-environment.yml"
    done = subprocess.run(["ansible-builder", "create", "-f", definition, "-c", tmp_path], **lab.process_options())
    assert done.returncode == 0, done.stdout
    assert "nvidia-ml-py" in (tmp_path / "_build/requirements.txt").read_text()
