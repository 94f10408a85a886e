"""From requests to calls, and from results to the report, on plain values."""

import pytest
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.errors import Reason, Refusal
from ansible_collections.cleanslate.gpu.plugins.module_utils._outcome.outcome import Outcome
from ansible_collections.cleanslate.gpu.plugins.plugin_utils import _awx, _libraries, _moves, _report, _rollout, _steps
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._plan import Inventory, make_calls
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._request import make_request
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._run import Part, Run
from hypothesis import given
from hypothesis import strategies as st


def guest(vmid, node="pve1", **more):
    return {"proxmox_vmid": vmid, "proxmox_node": node, **more}


def plan(hosts, shared=True):
    requests = {
        host: make_request(host, variables.get, lambda name, own=variables: own.get(f"gpu_reset_{name}"), {}, {})
        for host, variables in hosts.items()
    }
    return make_calls(requests, Inventory({"all": list(hosts)}), shared=shared)


def row(vmid, reason=None, **more):
    outcome = Outcome("pve1", vmid)
    outcome.handover.is_here = "moved_to" not in more
    outcome.finish(reason and Refusal(reason, "because"))
    return {**outcome.as_dict(with_handover=True), "cluster": "lab", **more}


def run_through(part, answer):
    """Take each step as the roles do. `answer(step, item)` is the item's result, or None if the task never ran."""
    results = {}
    for step in part.run.kind.steps:
        answers = [(item, answer(step, item)) for item in _steps.items(part, step, results)]
        results[step] = {"results": [{"_gpu_call": item, **each} for item, each in answers if each is not None]}
    return _steps.advanced(part, results)


def report_of(part, hosts=("pve1",)):
    entries = _report.entries_of(part.calls, part.run, Inventory({"all": hosts}))
    return _report.build([entry.row for entry in entries], part.run, 0)


def test_containers_with_equal_settings_share_a_call():
    calls = plan({"pve1": {}, "a": guest(200), "b": guest(201), "c": guest(202, gpu_reset_grace=5)})
    assert [(call.caller, call.host, call.vmids) for call in calls] == [
        ("a", "pve1", ["200", "201"]),
        ("c", "pve1", ["202"]),
    ]


def test_all_leaves_out_a_container_with_settings_of_its_own():
    _, everything = plan({"pve1": {"vmid": "all"}, "a": guest(200, gpu_reset_live_jobs="fail")})
    assert everything.exclude == ["200"]


def test_in_a_users_play_each_host_calls_for_itself_with_the_containers_settings():
    calls = plan({"pve1": {"vmid": 200}, "a": guest(200, gpu_reset_live_jobs="fail")}, shared=False)
    assert [(call.caller, call.settings["live_jobs"]) for call in calls] == [("a", "fail"), ("pve1", "fail")]


def test_a_name_that_the_inventory_knows_is_asked_of_its_own_node_alone():
    hosts = {"pve1": {}, "pve2": {}, "train": guest(200), "other": guest(201)}
    (call,) = plan({host: {**variables, "vmid": "Train"} for host, variables in hosts.items()})
    assert (call.host, call.vmids) == ("pve1", ["200"])


def test_a_name_that_two_inventory_hosts_have_is_refused():
    with pytest.raises(Refusal, match="all named train"):
        plan(
            {host: {**guest(vmid), "proxmox_name": "train", "vmid": "train"} for host, vmid in (("a", 200), ("b", 201))}
        )


def test_a_host_whose_node_is_ambiguous_is_a_row():
    (call,) = plan({"pve1.east": {}, "pve1.west": {}, "a": guest(200)})
    assert "could be pve1.east or pve1.west" in call.rows["200"]["message"]


def test_a_host_without_a_node_that_was_not_asked_for_is_skipped():
    calls = plan({"pve1": {"vmid": 200}, "wiki": {"vmid": 200, "proxmox_vmid": 300}})
    part = run_through(Part(Run("prelaunch.yml", 0), calls), lambda *_: {"containers": [row(200)]})
    assert [each["state"] for each in report_of(part)["containers"]] == ["ready", "skipped"]


ANSWERS = {
    "ready": {"containers": [row(200)]},
    "refused": {"containers": [row(200, Reason.BUSY)]},
    "no row": {"containers": []},
    "died": {"failed": True, "msg": "timed out"},
    "lost": {"unreachable": True, "msg": "no route"},
    "skipped": {"skipped": True},
    "never ran": None,
}


@given(
    st.fixed_dictionaries({step: st.sampled_from(list(ANSWERS)) for step in ("reset", "purge", "verify")}), st.data()
)
def test_a_row_is_ready_only_if_every_step_says_so(fates, data):
    calls = plan({"pve1": {"vmid": data.draw(st.sampled_from([200, "all", "train"]))}})
    part = run_through(Part(Run("reset_fleet.yml", 0), calls), lambda step, _: ANSWERS[fates[step]])
    assert report_of(part)["ready"] is (set(fates.values()) == {"ready"})


@given(st.sampled_from(list(ANSWERS)), st.sampled_from(list(ANSWERS)), st.sampled_from([200, "all", "train"]))
def test_a_verification_decides_whatever_an_earlier_role_found(before, after, vmid):
    reset = run_through(Part(Run("gpu_reset", 0), plan({"pve1": {"vmid": vmid}})), lambda *_: ANSWERS[before])
    calls = _steps.continued(plan({"pve1": {"vmid": vmid}}), reset.calls)
    part = run_through(Part(Run("gpu_verify", 0, number=1), calls), lambda *_: ANSWERS[after])
    assert report_of(part)["ready"] is (after == "ready")


def test_the_results_of_an_earlier_run_are_not_this_ones():
    calls = plan({"pve1": {"vmid": 200}})
    (item,) = _steps.items(Part(Run("gpu_verify", 0), calls), "verify", {})
    stale = {"verify": {"results": [{"_gpu_call": item, **ANSWERS["ready"]}]}}
    assert report_of(_steps.advanced(Part(Run("gpu_verify", 0, number=1), calls), stale))["ready"] is False


def test_without_its_count_a_run_may_end_no_live_job():
    part = Part(Run("gpu_reset", 0, needs_count=True), plan({"pve1": {"vmid": "200,201"}}))
    assert _steps.items(part, "reset", {})[0]["role"]["confirmed"] == []


@pytest.mark.parametrize(("planned", "followed"), [({}, ["pve2"]), ({"pve2": ["all"]}, []), ({"pve2": ["200"]}, [])])
def test_a_moved_container_is_followed_unless_its_node_is_asked_anyway(planned, followed):
    moved = {"containers": [row(200, Reason.BAD_INPUT, moved_to="pve2")]}
    part = run_through(Part(Run("prelaunch.yml", 0), plan({"pve1": {"vmid": 200}})), lambda *_: moved)
    assert [call.host for call in _moves.follow(part.calls, planned, Inventory({}))] == followed


def test_a_moved_container_that_its_new_node_does_not_report_still_fails():
    answers = {"pve1": [row(200, Reason.BAD_INPUT, moved_to="pve2")], "pve2": [row(201)]}
    part = Part(Run("prelaunch.yml", 0), plan({"pve1": {"vmid": 200}, "pve2": {"vmid": "all"}}))
    part = run_through(part, lambda _, item: {"containers": answers[item["host"]]})
    assert report_of(part, ["pve1", "pve2"])["ready"] is False


@pytest.mark.parametrize(
    ("reasons", "stops"),
    [("clean clean clean unkillable", False), ("clean clean unkillable", True), ("busy busy", False), ("", False)],
)
def test_the_breaker(reasons, stops):
    rows = [row(200, None if reason == "clean" else Reason(reason)) for reason in reasons.split()]
    assert bool(_rollout.breaker(*_rollout.tally(rows), 25)) is stops


@pytest.mark.parametrize(("tried", "hung", "stops"), [(1, 1, False), (2, 2, True), (8, 2, False), (8, 3, True)])
def test_the_breaker_stops_at_job_after_job_hung(tried, hung, stops):
    assert bool(_rollout.breaker(tried, 0, hung, 25)) is stops


@pytest.mark.parametrize(
    ("advice", "under_awx"),
    [
        ("add -e gpu_reset_confirm=3 to end them", "add the variable `gpu_reset_confirm: 3` to end them"),
        ("reset_training_node.yml -e vmid=200 starts it", 'the template "GPU reset" (variable `vmid: 200`) starts it'),
        (
            "on the controller: pip install proxmoxer (with pipx: pipx inject a b)",
            "add proxmoxer to the execution environment",
        ),
    ],
)
def test_advice_fits_awx(advice, under_awx):
    assert _awx.advice(advice) == under_awx


def test_a_library_that_the_controller_lacks_is_left_to_the_target():
    assert _libraries.packed(["no_such_library"]) == _libraries.packed([])
