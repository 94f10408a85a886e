"""From requests to calls, and from results to the report, on plain values."""

import pytest
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.advice import (
    Terminal,
    extra_vars,
    install,
    playbook,
)
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.errors import Reason, Refusal
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._input.request import make_request
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._modules import libraries
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._output import job_lines, report
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._output.advice import Adviser
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._planning import guards, rows
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._planning.calls import make_calls
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._planning.inventory import Inventory
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._planning.invocation import Invocation
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._planning.plan import make_plan
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._planning.progress import HostProgress
from hypothesis import given
from hypothesis import strategies as st


def guest(vmid, node="pve1", **more):
    return {"proxmox_vmid": vmid, "proxmox_node": node, **more}


def request(host, variables):
    return make_request(host, variables.get, lambda name: variables.get(f"gpu_reset_{name}"), {}, {})


def plan(hosts, shared=True):
    requests = {host: request(host, variables) for host, variables in hosts.items()}
    return make_calls(requests, Inventory({"all": list(hosts)}), shared=shared, launches=False)


def row(vmid, reason=None, **more):
    made = rows.blank("pve1", vmid, Refusal(reason or Reason.CLEAN, "because"))
    made["_handover"]["is_here"] = "moved_to" not in more
    return {**made, "ready": not reason, "refused": bool(reason), "cluster": "lab", **more}


def planned(name, hosts, number=0, earlier=()):
    """Each host's variables after the plan."""
    invocation = vars(Invocation(name, 0, number=number))
    groups = {"all": list(hosts)}
    checked = [
        {
            "host": host,
            "own_invocation": invocation,
            "request": vars(request(host, own)),
            "neighbours": {},
            "earlier": earlier,
        }
        for host, own in hosts.items()
    ]
    return [{"inventory_hostname": host, "groups": groups, "_gpu_plan": make_plan(checked, groups)} for host in hosts]


def answered(hosts, answer):
    """Register as the tasks do. `answer(call)` is the module's result, or None if the task never ran."""
    for host in hosts:
        results = [(call, answer(call)) for call in HostProgress(host).due()]
        host["_gpu_answer"] = {
            "results": [{"_gpu_call": call, **result} for call, result in results if result is not None]
        }
    return hosts


def report_of(hosts):
    progress = list(map(HostProgress, hosts))
    calls = [(host.invocation, call) for host in progress for call in host.calls()]
    invocation = progress[0].invocation
    entries = report.entries_of(calls, invocation, Inventory(hosts[0]["groups"]), Adviser(hosts[0], {}, {}))
    return report.build([entry.row for entry in entries], invocation, Terminal().spell)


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
    assert call.host == "pve1"
    assert call.vmids == ["200"]


def test_a_name_that_two_inventory_hosts_have_is_refused():
    with pytest.raises(Refusal, match="all named train"):
        plan(
            {host: {**guest(vmid), "proxmox_name": "train", "vmid": "train"} for host, vmid in (("a", 200), ("b", 201))}
        )


def test_a_host_whose_node_is_ambiguous_is_a_row():
    (call,) = plan({"pve1.east": {}, "pve1.west": {}, "a": guest(200)})
    assert "could be pve1.east or pve1.west" in call.rows["200"]["message"]


def test_a_host_without_a_node_that_was_not_asked_for_is_skipped():
    hosts = planned("prelaunch.yml", {"pve1": {"vmid": 200}, "wiki": {"vmid": 200, "proxmox_vmid": 300}})
    shown = report_of(answered(hosts, lambda _: {"containers": [row(200)]}))
    assert [container["state"] for container in shown["containers"]] == ["ready", "skipped"]


ANSWERS = {
    "ready": {"containers": [row(200)]},
    "refused": {"containers": [row(200, Reason.BUSY)]},
    "no row": {"containers": []},
    "died": {"failed": True, "msg": "timed out"},
    "lost": {"unreachable": True, "msg": "no route"},
    "skipped": {"skipped": True},
    "never ran": None,
}


@pytest.mark.parametrize("vmid", [200, "all", "train"])
@pytest.mark.parametrize("fate", ANSWERS)
def test_a_row_is_ready_only_if_the_module_says_so(fate, vmid):
    hosts = answered(planned("reset_fleet.yml", {"pve1": {"vmid": vmid}}), lambda _: ANSWERS[fate])
    assert report_of(hosts)["ready"] is (fate == "ready")


@given(st.sampled_from(list(ANSWERS)), st.sampled_from(list(ANSWERS)), st.sampled_from([200, "all", "train"]))
def test_a_verification_decides_whatever_an_earlier_role_found(before, after, vmid):
    (reset,) = answered(planned("gpu_reset", {"pve1": {"vmid": vmid}}), lambda _: ANSWERS[before])
    hosts = planned("gpu_verify", {"pve1": {"vmid": vmid}}, 1, list(map(vars, HostProgress(reset).calls())))
    assert report_of(answered(hosts, lambda _: ANSWERS[after]))["ready"] is (after == "ready")


def test_the_results_of_an_earlier_run_are_not_this_ones():
    (earlier,) = answered(planned("gpu_verify", {"pve1": {"vmid": 200}}), lambda _: ANSWERS["ready"])
    (later,) = planned("gpu_verify", {"pve1": {"vmid": 200}}, number=1)
    assert report_of([{**later, "_gpu_answer": earlier["_gpu_answer"]}])["ready"] is False


def test_without_its_count_a_run_may_end_no_live_job():
    (host,) = planned("gpu_reset", {"pve1": {"vmid": "200,201"}})
    assert HostProgress(host).due()[0]["role"]["confirmed"] == []


@pytest.mark.parametrize(("asked", "followed"), [({}, ["pve2"]), ({"vmid": "all"}, []), ({"vmid": 200}, [])])
def test_a_moved_container_is_followed_unless_its_node_is_asked_anyway(asked, followed):
    moved = {"containers": [row(200, Reason.BAD_INPUT, moved_to="pve2")]}
    first, _ = answered(planned("prelaunch.yml", {"pve1": {"vmid": 200}, "pve2": asked}), lambda _: moved)
    assert [call["host"] for call in HostProgress(first).due_elsewhere()] == followed


def test_a_moved_container_that_its_new_node_does_not_report_still_fails():
    answers = {"pve1": [row(200, Reason.BAD_INPUT, moved_to="pve2")], "pve2": [row(201)]}
    hosts = planned("prelaunch.yml", {"pve1": {"vmid": 200}, "pve2": {"vmid": "all"}})
    assert report_of(answered(hosts, lambda call: {"containers": answers[call["host"]]}))["ready"] is False


@pytest.mark.parametrize(
    ("reasons", "action", "stops"),
    [
        ("clean clean clean unkillable", "signalled", False),
        ("clean clean unkillable", "signalled", True),
        ("unowned_memory", "none", False),
        ("unowned_memory", "restarted", True),
        ("busy busy", "signalled", False),
        ("", "none", False),
    ],
)
def test_the_breaker_counts_only_harm_that_we_may_have_done(reasons, action, stops):
    done = [row(200, None if reason == "clean" else Reason(reason), action=action) for reason in reasons.split()]
    assert bool(guards.breaker(done, 25)) is stops


@pytest.mark.parametrize(("tried", "hung", "stops"), [(1, 1, False), (2, 2, True), (8, 2, False), (8, 3, True)])
def test_the_breaker_stops_at_job_after_job_hung(tried, hung, stops):
    done = [row(200) for _ in range(tried)]
    for result in done[:hung]:
        result["_handover"]["ends_hung_job"] = True
    assert bool(guards.breaker(done, 25)) is stops


def count_of(live_jobs, confirm, **kind_of_play):
    """Return what the count makes of one node that has this many containers with a live job."""
    settings = {"confirm": confirm, "max_fail_percent": 25}
    invocation = Invocation("reset_fleet.yml", 0, settings=settings, **kind_of_play)
    (call,) = plan({"pve1": {"vmid": "all"}})
    call.rows = {str(vmid): row(vmid, name=f"ct{vmid}", gpus=[{"index": 0}]) for vmid in range(200, 210)}
    for counted_row in list(call.rows.values())[:live_jobs]:
        counted_row["_handover"]["ends_live_job"] = True
    survey = {"host": "pve1", "invocation": vars(invocation), "calls": [vars(call)]}
    return guards.count([survey], survey)


@pytest.mark.parametrize(
    ("live_jobs", "confirm", "kind_of_play", "is_allowed"),
    [
        (0, None, {}, True),
        (1, None, {}, True),
        (2, None, {}, False),
        (2, 2, {}, True),
        (2, 3, {}, False),
        (3, 2, {}, False),
        (0, None, {"sliced": True}, True),
        (1, None, {"sliced": True}, False),
        (1, 1, {"sliced": True}, True),
        (1, None, {"in_turns": True}, False),
        (2, 3, {"in_turns": True}, True),
        (4, 3, {"in_turns": True}, False),
    ],
)
def test_several_live_jobs_need_their_number_confirmed(live_jobs, confirm, kind_of_play, is_allowed):
    count = count_of(live_jobs, confirm, **kind_of_play)
    assert len(count["confirmed"]) == live_jobs
    if is_allowed:
        assert not count["error"]
    else:
        assert count["error"]["reason"] == "busy"
        assert extra_vars(gpu_reset_confirm=live_jobs) in count["error"]["advice"]


@given(st.permutations(["hung", "stalled", *["idle"] * 9]))
def test_no_number_of_idle_jobs_hides_a_stuck_one(states):
    jobs = [{"state": state, "live": True, "pids": []} for state in states]
    assert [job["state"] for job in job_lines.worth_showing({"jobs": jobs}, 1)] == ["hung", "stalled"]


@pytest.mark.parametrize(
    ("advice", "under_awx"),
    [
        (
            ["add ", extra_vars(gpu_reset_confirm=3), " to end them"],
            "add the variable `gpu_reset_confirm: 3` to end them",
        ),
        ([playbook("reset_training_node.yml", vmid=200)], 'the template "GPU reset" (with the variable `vmid: 200`)'),
        (
            [install("proxmoxer")],
            "add proxmoxer to the execution environment",
        ),
    ],
)
def test_advice_fits_awx(advice, under_awx):
    assert Adviser({"awx_job_id": 7, "groups": {"all": []}}, {}, {}).spell(advice) == under_awx


def test_a_library_that_the_controller_lacks_is_left_to_the_target():
    assert libraries.packed(["no_such_library"]) == libraries.packed([])
