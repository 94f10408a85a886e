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


class Awx:
    def __init__(self, lab, node, directory):
        self.lab, self.directory, self.token = lab, directory, node.cluster.api.token()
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
        defaults = {question["variable"]: question["default"] for question in questions if "default" in question}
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
        nodes = {node["identifier"]: node for node in DATA["workflow_job_templates"][0]["related"]["workflow_nodes"]}
        status, output, artifacts = self.launch(
            nodes["prelaunch"]["unified_job_template"]["name"], answers, verbosity=3
        )
        (edge,) = nodes["prelaunch"]["related"]["success_nodes" if status == "successful" else "failure_nodes"]
        following = self.launch(nodes[edge["identifier"]]["unified_job_template"]["name"], {**artifacts, **answers})
        assert following[0] == "successful", following[1]
        return artifacts, output + following[1]


@pytest.fixture
def awx(lab, node, tmp_path):
    return Awx(lab, node, tmp_path)


def test_the_workflow_launches_on_clean_cards_and_notifies_otherwise(node, awx):
    containers = [node.container(200 + gpu, gpus=[gpu]) for gpu in (0, 1)]
    zombie, job = containers[0].plant("zombie"), containers[1].plant("job", name="{{ 7 * 7 }}")

    artifacts, output = awx.workflow({"vmid": "200, 201"})
    assert artifacts["gpu_baseline_ready"] is False and "pve1/201 is not ready: busy" in output, output
    assert job.alive and not zombie.alive and "{{" not in json.dumps(artifacts)

    node.kill(job.pid)
    artifacts, output = awx.workflow({"vmid": "200, 201", "gpu_reset_cuda_probe": "true", "gpu_reset_expect_gpus": "1"})
    assert artifacts["gpu_baseline_ready"] is True and "not run: cuda_probe" in output, output
    assert "pve1/201: CUDA_VISIBLE_DEVICES=GPU-1ab00000-0000-4000-8000-000000000001" in output

    artifacts, output = awx.workflow({"vmid": "#200"})
    assert artifacts == {"gpu_baseline_ready": False, "gpu_baseline": {}}


def test_prelaunch_never_restarts_unasked(node, ct, awx):
    node.kill(ct.plant("stuck").pid)
    status, _, artifacts = awx.launch("GPU pre-launch", {"vmid": "200"})
    assert (status, artifacts["gpu_baseline"]["pve1/200"]["reason"], node.tasks()) == ("failed", "restart_needed", [])


@pytest.mark.parametrize("name", ["GPU reset", "GPU fleet reset"])
def test_a_check_job_changes_nothing(ct, awx, name):
    zombie = ct.plant("zombie")
    status, output, _ = awx.launch(name, {"vmid": "200"}, cmdline="--check")
    assert status == "successful" and "WOULD ACT" in output and zombie.alive, output


def test_a_job_cancelled_between_stop_and_start_leaves_the_container_up(node, ct, awx):
    init = ct.init
    ct.sh("echo weights >/dev/shm/model")
    node.proxmox_fault(stop_seconds=4)
    answers = {"vmid": "200", "gpu_reset_restart": "always"}
    status, _, _ = awx.launch("GPU reset", answers, cancel_callback=lambda: not node.is_alive(init))
    assert status == "canceled"
    until(lambda: not node.path("/run/cleanslate-gpu/shm-200").exists(), "the worker")
    assert ct.sh("cat /dev/shm/model") == "weights\n"


def test_the_execution_environment_has_the_libraries(lab, tmp_path):
    definition = PROJECT / "awx/execution-environment.yml"
    done = subprocess.run(["ansible-builder", "create", "-f", definition, "-c", tmp_path], **lab.process_options())
    assert done.returncode == 0, done.stdout
    assert "nvidia-ml-py" in (tmp_path / "_build/requirements.txt").read_text()
