"""Without root on the node: ssh into the container, and an API token."""

import pytest
from lab.caches import plant_inductor

RESET = "reset_training_node.yml"


@pytest.fixture
def token(node):
    return node.cluster.api.token(path="/vms/200")


@pytest.fixture
def play(lab, ct, token):
    inventory = {ct.name: ct.open_ssh()}
    login = {f"gpu_reset_{name}": value for name, value in token.items()}
    return lambda *arguments, **variables: lab.play(RESET, *arguments, inventory=inventory, **{**login, **variables})


def test_holders_end_caches_go_and_the_token_stays_outside(node, ct, play, token):
    holders = [ct.plant("zombie"), ct.plant("orphan"), ct.plant("job", on_term="save:0.2")]
    monitor = ct.plant("monitor")
    cache = plant_inductor(ct, "/tmp/torchinductor_root")
    assert play("--check").row["plan"]
    assert all(holder.alive for holder in holders)

    done = play(ansible_pipelining=False, env={"ANSIBLE_KEEP_REMOTE_FILES": "1"})

    assert done.status == 0, done
    assert done.row["node"] == "pve1", done
    assert done.row["vmid"] == 200, done
    assert done.row["action"] == "signalled", done
    assert node.used() == [0, 0]
    assert monitor.alive
    assert cache.present() == []
    assert node.tasks() == []
    assert "inside as ops@pve!gpu" in done.output
    payloads = ct.sh("cat /root/.ansible/tmp/*/*")
    assert "gpu_release" in payloads
    assert token["api_token_secret"] not in payloads


@pytest.mark.thorough
def test_the_restart_is_opt_in_and_refused_if_it_would_lose_dev_shm(node, ct, play):
    ct.plant("stuck")
    ct.sh("touch /dev/shm/model")
    init = ct.init

    assert play().row["reason"] == "restart_needed"
    refused = play(gpu_reset_remote_restart="Yes")
    assert refused.row["reason"] == "restart_unsafe", refused
    assert "gpu_reset_shm=discard" in refused.output
    planned = play("--check", gpu_reset_remote_restart=True, gpu_reset_shm="discard")
    assert planned.status == 0, planned
    assert planned.row["plan"] == ["would restart the container through the API"], planned
    assert ct.init == init, planned

    done = play(gpu_reset_remote_restart=True, gpu_reset_shm="discard")
    assert done.status == 0, done
    assert done.row["action"] == "restarted", done
    assert done.row["ready"] is True, done
    assert ct.init not in (0, init)
    assert node.used() == [0, 0]
    assert node.tasks() == [("vzstop", "ops@pve!gpu"), ("vzstart", "ops@pve!gpu")]


@pytest.mark.parametrize(("obstacle", "reason"), [("tag", "held"), ("rights", "api_error")])
def test_the_api_is_asked_before_anything_ends(node, ct, play, obstacle, reason):
    job = ct.plant("job")
    ct.configure("tags: gpu-hold" if obstacle == "tag" else "")
    weak = node.cluster.api.token(["VM.Audit"], identity="ops@pve!weak")
    refused = play(**{f"gpu_reset_{name}": value for name, value in weak.items()} if obstacle == "rights" else {})
    assert refused.status == 2, refused
    assert refused.row["reason"] == reason, refused
    assert job.alive, refused


@pytest.mark.thorough
@pytest.mark.parametrize("lines", [["[pve:pending]", "memory: 64"], ["lock: backup"]])
def test_the_checks_that_the_token_allows(node, ct, play, lines):
    ct.configure(*lines)
    refused = play(gpu_reset_restart="always", gpu_reset_remote_restart=True, gpu_reset_timeout=2)
    assert refused.row["reason"] == "restart_unsafe", refused
    assert node.tasks() == []


@pytest.mark.thorough
def test_a_neighbours_memory_is_no_pass_and_causes_no_restart(node, ct, play):
    theirs = node.container(201).plant("job")
    failed = play(gpu_reset_remote_restart=True)
    assert failed.status == 2, failed
    assert failed.row["reason"] == "unowned_memory", failed
    assert theirs.alive, failed
    assert node.tasks() == [], failed
