"""The roles in somebody's own play."""

import json

import pytest
from lab import extras
from lab.caches import plant_inductor
from lab.released import released
from lab.toolbox import PROJECT

ROLES = [f"cleanslate.gpu.{role}" for role in ("gpu_reset", "cache_purge", "gpu_verify")]
SHOW = {"debug": {"msg": "left {{ gpu_baseline_result.ready }} {{ gpu_baseline_result.containers | length }}"}}


def role(name, **keywords):
    return {"import_role": {"name": f"cleanslate.gpu.{name}"}, **keywords}


@pytest.fixture
def own(lab):
    def play(keywords, *arguments, env=None, then=(), **options):
        plays = [{"hosts": "all", "gather_facts": False, "vars": {"ansible_pipelining": True}, **keywords}, *then]
        environment = {"ANSIBLE_COLLECTIONS_PATH": str(PROJECT / "collections"), **(env or {})}
        return lab.play(lab.write("own.yml", json.dumps(plays)), *arguments, env=environment, **options)

    return play


@pytest.fixture(params=["pinned", "core-2.15"])
def program(request):
    return "ansible-playbook" if request.param == "pinned" else extras.ansible_playbook(request.param)


def test_the_roles_build_on_one_another(node, ct, own, program):
    cache = plant_inductor(ct, "/root/project")
    job = ct.plant("job", name="{{ 7 * 7 }}", env={"TORCHINDUCTOR_CACHE_DIR": "/root/project"})
    skipped = {"role": "cleanslate.gpu.gpu_status", "when": "false"}
    name = {"debug": {"msg": "held by {{ gpu_baseline_result.containers[0].holders[0].name }}"}}
    keywords = {"roles": [*ROLES, skipped], "tasks": [SHOW, name]}

    play = own(keywords, program=program, vmid=200)

    assert play.status == 0, play
    assert play.row["action"] == "signalled"
    assert play.row["ready"] is True
    assert not job.alive
    assert cache.present() == []
    assert "left True 1" in play.output
    assert "held by {{ 7 * 7 }}" in play.output


@pytest.mark.thorough
def test_a_role_that_is_called_after_a_rescued_failure_does_its_work(ct, own):
    job = ct.plant("job")
    tasks = [{"block": [role("gpu_reset")], "rescue": [SHOW]}, role("gpu_verify"), {"debug": {"msg": "launching"}}]
    play = own({"tasks": tasks}, vmid=200, gpu_reset_live_jobs="fail")
    assert play.status == 2, play
    assert job.alive
    assert play.row["reason"] == "dirty"
    assert "left False 1" in play.output
    assert "launching" not in play.output


@pytest.mark.thorough
def test_a_role_fails_under_a_condition_on_its_own_result(ct, own):
    verify = role("gpu_verify", when="gpu_baseline_result.ready", vars={"gpu_reset_expect_gpus": 8})
    play = own({"tasks": [role("gpu_reset"), verify]}, vmid=200)
    assert play.status == 2, play
    assert play.row["reason"] == "gpu_unhealthy", play


def test_a_role_that_ansible_refuses_leaves_no_green_report(lab, own):
    green = lab.write("green.json", json.dumps(released("report")))
    reset = role("gpu_reset", vars={"gpu_reset_html_report": str(green), "gpu_reset_shm": "maybe"})
    play = own({"tasks": [{"block": [reset], "rescue": [SHOW]}]}, vmid=200)
    assert "left False 0" in play.output, play
    assert play.report["ready"] is False


@pytest.mark.thorough
def test_a_variable_wins_over_module_defaults_and_the_rest_of_them_hold(node, ct, own, program):
    spared = ct.plant("job", gpus=[0])
    other = ct.plant("job", gpus=[1])
    defaults = {
        "group/cleanslate.gpu.proxmox": node.cluster.api.token(),
        "cleanslate.gpu.pct_gpu_reset": {"live_jobs": "fail", "gpus": 1},
    }
    keywords = {"module_defaults": defaults, "roles": ROLES[:1]}
    environment = {"PROXMOX_TOKEN_SECRET": "that-of-the-inventory"}

    play = own(keywords, "-vv", program=program, vmid=200, gpu_reset_live_jobs="end", env=environment)

    assert spared.alive, play
    assert not other.alive, play
    assert play.row["identity"] == "ops@pve!gpu"
    assert defaults["group/cleanslate.gpu.proxmox"]["api_token_secret"] not in play.output


@pytest.mark.thorough
@pytest.mark.parametrize(
    "how",
    [
        {"serial": 1},
        *(pytest.param({"strategy": name}, marks=pytest.mark.thorough) for name in ("free", "host_pinned")),
    ],
    ids=str,
)
def test_the_count_and_the_report_cover_the_whole_play(lab, own, how):
    jobs = [lab.node(f"pve{at}", gpus=2).container(200 + at).plant("job") for at in (1, 2, 3)]
    inventory = {f"pve{at}": {"container": 200 + at} for at in (1, 2, 3)}
    keywords = {**how, "vars": {"vmid": "{{ container }}", "ansible_pipelining": True}, "roles": [ROLES[0], ROLES[2]]}

    refused = own(keywords, "-f", "2", inventory=inventory)
    assert all(job.alive for job in jobs), refused
    assert "no live job was ended" in refused.report["error"]["message"]

    play = own(keywords, "-f", "2", inventory=inventory, gpu_reset_confirm=5)
    assert play.status == 0, play
    assert [(row["vmid"], row["action"], row["ready"]) for row in play.rows] == [
        (200 + at, "signalled", True) for at in (1, 2, 3)
    ]


@pytest.mark.thorough
def test_under_serial_the_confirmation_is_a_ceiling_and_a_refusal_says_what_was_ended(lab, own):
    jobs = [lab.node(f"pve{at}", gpus=2).container(200 + at).plant("job") for at in (1, 2)]
    keywords = {"serial": 1, "pre_tasks": [{"set_fact": {"vmid": "{{ container }}"}}], "roles": ROLES[:1]}
    play = own(keywords, inventory={f"pve{at}": {"container": 200 + at} for at in (1, 2)}, gpu_reset_confirm=1)
    assert [job.alive for job in jobs] == [False, True], play
    assert "live jobs were already ended in pve1/201" in play.report["error"]["message"]
    assert "gpu_reset_confirm=2" in play.report["error"]["advice"]


def test_a_role_that_is_given_the_modules_own_names_ends_no_job(ct, own):
    job = ct.plant("job")
    included = {"include_role": {"name": ROLES[0]}, "vars": {"live_jobs": "fail", "keep": "x"}}
    play = own({"tasks": [included]}, vmid=200)
    assert play.status == 2, play
    assert job.alive, play
    assert "did you mean gpu_reset_live_jobs" in play.output


def test_our_playbooks_count_under_any_strategy(lab):
    jobs = [lab.node(f"pve{at}", gpus=2).container(200 + at).plant("job") for at in (1, 2)]
    environment = {"ANSIBLE_STRATEGY": "host_pinned"}
    play = lab.play("reset_training_node.yml", "-f", "1", inventory="pve1,pve2", vmid="all", env=environment)
    assert all(job.alive for job in jobs), play


def test_the_targets_and_the_report_are_roles_of_their_own(ct, own):
    ct.plant("zombie")
    roles = [{"role": f"cleanslate.gpu.{name}", "tags": "gpu"} for name in ("gpu_targets", "gpu_status", "gpu_report")]
    later = {"hosts": "localhost", "gather_facts": False, "roles": roles[2:]}
    play = own({"roles": roles}, "--tags", "gpu", then=[later], vmid=200)
    assert play.status == 0, play
    assert play.row["reason"] == "dirty", play
    assert play.output.count("NOT READY (dirty)") == 3
