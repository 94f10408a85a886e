"""Any input that the controller accepts means the same on the node as it would if a module were given it directly."""

import json

import pytest
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.errors import Refusal
from ansible_collections.cleanslate.gpu.plugins.module_utils._request.request import Request
from ansible_collections.cleanslate.gpu.plugins.module_utils._request.specs import SPECS
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._input.request import make_request
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._planning import arguments
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._planning.calls import make_calls
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._planning.inventory import Inventory
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._planning.invocation import Invocation
from hypothesis import assume, given
from hypothesis import strategies as st

PIECES = [
    "text:",
    "optional:",
    "user:",
    "container:",
    "/opt/train",
    "//",
    ":",
    "200",
    "a",
    " ",
    ",",
    "'",
    '"',
    "[",
    "]",
]
TEXT = (
    st.lists(st.sampled_from([*PIECES, "{{", "\r\n", "é", "="]), min_size=1, max_size=5).map("".join).filter(str.strip)
)
SELECTORS = st.one_of(TEXT, st.lists(st.one_of(TEXT, st.fixed_dictionaries({"user": TEXT})), min_size=1, max_size=3))
DURATION = st.sampled_from([5, 0.5, "90", "10m", "1h 30min"])
OPTIONS = {
    "keep": SELECTORS,
    "only": SELECTORS,
    "gpus": st.sampled_from([0, "0", "0, 1", [1, "2"], "1-3"]),
    "grace": DURATION,
    "end_pattern": TEXT,
    "boot_command": TEXT,
    "claim": st.sampled_from(["ann", " sweep 7 "]),
    "spare_newer_than": st.sampled_from([1700000000, "2026-01-31T14:00:00Z"]),
}
LAUNCH = {
    "command": TEXT,
    "chdir": TEXT,
    "log": TEXT,
    "wait": DURATION,
    "env": st.dictionaries(st.sampled_from(["A", "B"]), st.one_of(TEXT, st.integers(0, 9), st.booleans())),
}


def on_the_node(options):
    """Return the request that a module makes of these options, after Ansible has sent and checked them."""
    checked = ArgumentSpecValidator(SPECS["pct_gpu_reset"]).validate(json.loads(json.dumps(options)))
    assert checked.error_messages == []
    return Request.parse(checked.validated_parameters, check_mode=False)


def through_the_controller(options, launch):
    settings = {**options, **{f"launch_{name}": value for name, value in launch.items()}}
    request = make_request("pve1", {"vmid": 200}.get, settings.get, {}, {})
    (call,) = make_calls({"pve1": request}, Inventory({"all": ["pve1"]}), shared=True, launches=True)
    invocation = Invocation("relaunch.yml", 0, then=["gpu_memory_assert", "pct_gpu_launch"])
    sent = arguments.of_call(call, invocation, None, counting=False)["options"]
    sent["then"]["pct_gpu_launch"].update(request.launch)
    return on_the_node(sent)


@pytest.mark.parametrize("name", [*OPTIONS, *LAUNCH])
@given(st.data())
def test_an_accepted_value_means_the_same_on_the_node(name, data):
    options = {name: data.draw(OPTIONS[name])} if name in OPTIONS else {}
    launch = {name: data.draw(LAUNCH[name])} if name in LAUNCH else {}
    try:
        sent = through_the_controller(options, launch)
    except Refusal:
        assume(False)
    direct = on_the_node({"vmid": 200, **options, "then": {"pct_gpu_launch": launch}})
    assert sent.cards == direct.cards
    assert sent.release == direct.release
    assert sent.restart == direct.restart
    assert sent.checks == direct.checks
    assert sent.launch == direct.launch
