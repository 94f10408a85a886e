"""The jobs that the caller names stay, and the result says so."""

import pytest
from lab.caches import plant_inductor


@pytest.mark.parametrize(
    "choice",
    [{"keep": "user:alice"}, {"keep": [{"user": 1000}]}, {"keep": "nothing, role=serve"}, {"only": "role=train"}],
)
def test_a_kept_job_stays_whole_and_the_row_has_its_memory(node, ct, reset, verify, choice):
    kept = ct.plant("job", gpus=[0], role="serve", uid=1000, workers=1, mib=4096)
    hung, zombie = ct.plant("job", role="train"), ct.plant("zombie", uid=1000)
    planned = reset(check=True, **choice)
    assert sorted(each["node_pid"] for each in planned["ends"]) == [hung.pid, zombie.pid] and not planned["failed"]
    for answer in (reset(**choice), verify(**choice)):
        assert (answer["ready"], answer["reason"], answer["failed"]) == (True, "kept", False), answer
        assert [gpu["used_mib"] for gpu in answer["gpus"]] == node.used() == [4096, 0] and "clean" not in answer["msg"]
    assert all(map(node.is_alive, kept.pids)) and not reset(**choice)["changed"]
    assert verify()["reason"] == "dirty"


def test_a_unit_is_kept_with_its_cache_through_the_playbook(lab, node):
    ct = node.container(200, systemd=True)
    kept, hung = ct.holder("job", torch=1), ct.plant("job")
    ct.unit("serve", kept.command)
    kept.wait()
    cache = plant_inductor(ct, "/tmp/torchinductor_root")
    play = lab.play("reset_training_node.yml", "-e", "gpu_reset_keep=unit:serve,olama", vmid=200)
    assert play.status == 0 and "READY (kept): 2048 MiB stay on GPU 0,1" in play.output, play
    assert kept.alive and not hung.alive and cache.present() == cache.files
    assert "keep: olama matches no job; what runs is: " in play.output and kept.argv[3] in play.output


@pytest.mark.parametrize(("place", "name"), [("container", "container:201"), ("node", "Container: node")])
def test_a_card_can_be_shared(node, ct, reset, place, name):
    neighbour = (node.container(201) if place == "container" else node).plant("job", gpus=[1])
    ct.plant("orphan")
    answer = reset(keep=name)
    assert (answer["reason"], node.used(), neighbour.alive) == ("kept", [0, 1024], True), answer
    assert reset(keep="container:202")["reason"] == "foreign_holder"


def test_a_kept_job_forbids_a_restart_and_excuses_no_other_memory(node, ct, reset, verify):
    kept = ct.plant("job", gpus=[0], role="serve")
    with node.leak(0, 600):
        answer = verify(keep="serve")
        assert answer["reason"] == "unowned_memory" and answer["gpus"][0]["used_mib"] == 1624, answer
    ct.plant("stuck", gpus=[1])
    answer = reset(keep="serve")
    assert answer["reason"] == "busy" and "forbids the restart" in answer["msg"], answer
    assert kept.alive and node.tasks() == []


def test_a_wrong_name_is_refused_before_any_signal(ct, reset):
    zombie = ct.plant("zombie")
    for choice in ({"keep": "usr:alice"}, {"keep": "user:ann"}, {"only": "user:ann"}, {"only": "container:201"}):
        assert (reset(**choice)["reason"], zombie.alive) == ("bad_input", True)
