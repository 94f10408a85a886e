"""Claims, and gates that need only some of the cards."""

from collections import Counter

import pytest
from lab.containers import until
from lab.nodes import answer_of


@pytest.fixture
def node(lab):
    return lab.node("pve1")


def cards(answer):
    return [int(uuid[-12:]) for uuid in answer["cuda_visible_devices"].split(",")]


def test_twenty_gates_at_once_never_share_a_card(node, ct):
    node.container(201)
    modules = ("pct_gpu_reset", "gpu_memory_assert")
    gates = [node.start_module(modules[n % 3 > 0], vmid=200 + n % 2, claim=f"run{n}", need_gpus=1) for n in range(20)]
    answers = [answer_of(gate) for gate in gates]
    assert Counter(answer["reason"] for answer in answers) == {"clean": 8, "claimed": 12}, answers
    assert sorted(card for answer in answers if answer["ready"] for card in cards(answer)) == list(range(8))


def test_a_claim_is_renewed_shown_and_ended_by_the_job_that_takes_the_card(node, ct, reset, verify):
    assert verify(claim="ann", check=True)["ready"]
    assert verify()["ready"]
    assert verify(claim="ann")["changed"] is True
    assert verify(claim="ann")["changed"] is False
    for other in (reset(restart="always"), verify(claim="bob"), reset(check=True)):
        assert other["reason"] == "claimed", other
        assert "by ann in container 200, for " in other["msg"]
    assert node.tasks() == []
    job = ct.plant("job", gpus=[0])
    status = node.call("gpu_holder_info", vmid=200)
    assert [gpu["state"] for gpu in status["gpus"]] == ["idle", *["claimed"] * 7]
    node.kill(job.pid)
    until(lambda: not job.alive)
    assert cards(verify(need_gpus=1)) == [0]


@pytest.mark.parametrize("module", ["pct_gpu_reset", "gpu_memory_assert"])
def test_another_gate_waits_until_the_claim_has_run_out(node, ct, verify, module):
    verify(claim="ann", claim_seconds=3)
    answer = node.call(module, vmid=200, claim="bob", **{"live_jobs": "wait"} if "reset" in module else {"wait": 60})
    assert answer["ready"], answer
    assert answer["claim"] == "bob"


def test_a_failed_gate_leaves_no_claim(ct, verify):
    assert verify(claim="ann", expect_gpus=9)["reason"] == "gpu_unhealthy"
    assert verify()["ready"]
    assert verify(claim="{{ x }}")["reason"] == "bad_input"


def test_some_cards_are_the_closest_free_ones_and_no_live_job_is_ended(lab, node, ct, reset):
    job = ct.plant("job", gpus=[0])
    zombie = ct.plant("zombie", gpus=[2, 3])
    ct.plant("job", gpus=[4], name="other")
    node.nvml_fault("recovery", gpu=6)
    play = lab.play("prelaunch.yml", vmid=200, gpu_reset_need_gpus=2, gpu_reset_claim="ann", gpu_reset_live_jobs="end")
    assert play.status == 0, play
    assert cards(play.row) == [2, 3], play
    assert job.alive, play
    assert not zombie.alive, play
    assert [gpu["index"] for gpu in play.row["gpus"] if gpu["claim"]] == [
        2,
        3,
    ]
    assert "CUDA_VISIBLE_DEVICES=" in play.output
    assert cards(reset(need_gpus=2, claim="ann")) == [2, 3]
    assert cards(reset(need_gpus=2)) == [5, 7]
    answer = reset(need_gpus=4)
    assert answer["reason"] == "claimed", answer
    assert job.alive
    for words in ("GPU 0 has 1024 MiB, for python3", "GPU 1 is free", "GPU 2 is claimed by ann", "GPU 6: the driver"):
        assert words in answer["msg"]
    assert reset(need_gpus=9)["reason"] == "bad_input"


def test_a_job_that_only_touches_a_card_does_not_stand_in_the_way(node, ct, verify):
    ct.plant("job", gpus=[0], touches="0,1,2,3,4,5,6,7")
    assert verify(need_gpus=7)["ready"]
    assert verify(need_gpus=8)["reason"] == "busy"


def test_two_containers_under_one_name_get_a_card_each(lab):
    node = lab.node("pve1", gpus=2)
    node.container(200), node.container(201)
    answer = node.call("pct_gpu_reset", vmid="200,201", need_gpus=1, claim="sweep", then={"gpu_memory_assert": {}})
    assert [cards(row) for row in answer["containers"]] == [[0], [1]]
