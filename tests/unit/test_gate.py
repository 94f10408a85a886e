"""Which cards a gate may have, and whether a container can use them, on plain values."""

from dataclasses import replace

import pytest
from ansible_collections.cleanslate.gpu.plugins.module_utils._claims.claims import still_valid
from ansible_collections.cleanslate.gpu.plugins.module_utils._gate import choice, fitness
from ansible_collections.cleanslate.gpu.plugins.module_utils._jobs.policy import Policy
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.cards import MIB, Card, Claim, ClaimOwner
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.errors import Reason
from ansible_collections.cleanslate.gpu.plugins.module_utils._nvidia.devices import DeviceNode
from ansible_collections.cleanslate.gpu.plugins.module_utils._proxmox.guest_config import GuestConfig
from ansible_collections.cleanslate.gpu.plugins.module_utils._reset.decide import Attempts, Step, next_step_among_claims
from hypothesis import given
from hypothesis import strategies as st
from reach import must_reach, reached
from values import cuda, observe

OURS = ClaimOwner("ann", 200)
CLAIMS = {"ours": OURS, "claimed": ClaimOwner("bob", 200), "same name": ClaimOwner("ann", 201)}
USABLE = ("free", "ours")


def machine(kinds):
    """A card of each kind."""
    taken = {at: kind for at, kind in enumerate(kinds) if kind in ("busy", "leftover")}
    processes = [
        cuda(20 + at, opened=frozenset({at}), mapped=frozenset({at}), leader_dead=kind == "leftover")
        for at, kind in taken.items()
    ]
    cards = [
        Card(at, f"GPU-{at}", at, used_bytes=0, faults=("lost",) if kind == "lost" else ())
        for at, kind in enumerate(kinds)
    ]
    cards = [
        replace(card, used_bytes=1000 * MIB, clients={20 + card.minor: None}) if card.minor in taken else card
        for card in cards
    ]
    claims = {f"GPU-{at}": Claim(CLAIMS[kind], 100, 0, []) for at, kind in enumerate(kinds) if kind in CLAIMS}
    return replace(observe(processes, cards=tuple(cards)), claims=claims)


any_cards = st.lists(st.sampled_from(["free", "busy", "leftover", "lost", *CLAIMS]), min_size=1, max_size=4)


@must_reach(None, Reason.BUSY, Reason.CLAIMED, Reason.DIRTY, Reason.GPU_UNHEALTHY, Reason.BAD_INPUT)
@given(any_cards, st.integers(1, 3))
def test_a_gate_passes_on_enough_free_cards_and_blames_a_wait_only_if_that_would_help(kinds, need):
    seen = machine(kinds)
    free = [at for at, kind in enumerate(kinds) if kind in USABLE]
    lack = choice.shortage(seen, 4, OURS, need)
    reached(lack and lack.reason)
    assert [card.index for card in choice.free(seen, 4, OURS)] == free
    assert (lack is None) == (len(free) >= need)
    if lack:
        waiting_helps = sum(kind not in ("leftover", "lost") for kind in kinds) >= need
        assert (lack.reason in (Reason.BUSY, Reason.CLAIMED)) == waiting_helps


@must_reach(Step.RELEASE, Step.VERIFY, Step.WAIT)
@given(any_cards, st.integers(1, 3))
def test_a_reset_for_some_cards_clears_leftovers_first_and_verifies_only_enough(kinds, need):
    step = next_step_among_claims(machine(kinds), Policy("wait"), Attempts(), OURS, need)
    reached(step)
    assert (step is Step.RELEASE) == ("leftover" in kinds)
    assert step is not Step.VERIFY or sum(kind in USABLE for kind in kinds) >= need


@pytest.mark.parametrize(
    ("settled", "clients", "now", "ended"),
    [(5, {}, 10, False), (5, {}, 100, True), (5, {7: 1}, 10, False), (5, {8: 1}, 10, True), (None, {8: 1}, 10, False)],
)
def test_a_claim_ends_with_its_time_or_a_new_job_but_not_with_its_own_probe(settled, clients, now, ended):
    left = still_valid({"GPU-0": Claim(OURS, 100, settled, [7])}, {"GPU-0": Card(0, "GPU-0", 0, clients=clients)}, now)
    assert ("GPU-0" not in left) is ended


DEVICES = {"nvidia0": DeviceNode(195, 0), "nvidiactl": DeviceNode(195, 255), "nvidia-uvm": DeviceNode(239, 0)}


@pytest.mark.parametrize("name", DEVICES)
@pytest.mark.parametrize(
    ("node", "problem"), [(None, "is missing"), (DeviceNode(), "a plain file"), (DeviceNode(1, 3), "1:3")]
)
def test_each_wrong_device_is_named_with_its_cure(name, node, problem):
    devices = {key: value for key, value in {**DEVICES, name: node}.items() if value}
    refusal = fitness.device_refusal(machine(["free"]), devices, GuestConfig(), 239)
    assert refusal.message.startswith(f"/dev/{name} ")
    assert problem in refusal.message
    assert f"add `devN: /dev/{name}`" in refusal.plain_advice


def test_sound_devices_and_cards_pass():
    seen = machine(["free"])
    assert fitness.device_refusal(seen, DEVICES, GuestConfig(), 239) is None
    assert fitness.health_refusal(seen, expect_gpus=1) is None
    assert "expect_gpus is 2" in fitness.health_refusal(seen, expect_gpus=2).message


def test_a_device_rule_for_another_major_is_shown_with_the_right_one():
    config = GuestConfig.parse("lxc.cgroup2.devices.allow: c 195:* rwm\nlxc.cgroup2.devices.allow: c 510:* rwm")
    refusal = fitness.denial_refusal(["nvidia-uvm"], DEVICES, config)
    assert refusal.message.endswith("its config has `lxc.cgroup2.devices.allow: c 510:* rwm`")
    assert "c 239:* rwm" in refusal.plain_advice
