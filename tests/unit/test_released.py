"""What earlier releases offered and stored. The files in tests/released/ are their own output, and never change."""

import json
from pathlib import Path

import pytest
import reference
import yaml
from ansible_collections.cleanslate.gpu.plugins.module_utils._claims import claims
from ansible_collections.cleanslate.gpu.plugins.module_utils._history import history, past
from ansible_collections.cleanslate.gpu.plugins.module_utils._linux import procfs, state, store
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.errors import Reason, Refusal
from ansible_collections.cleanslate.gpu.plugins.module_utils._restart.journal import Journal
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._output import page, summary
from lab.released import released

PROJECT = Path(__file__).parents[2]
INTERFACE = released("interface")


@pytest.fixture(scope="module")
def modules():
    return dict(reference.documentation("module", list(INTERFACE["modules"])))


@pytest.fixture(scope="module")
def roles():
    return dict(reference.documentation("role", list(INTERFACE["roles"])))


@pytest.fixture
def node_state(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "STATE_DIRECTORY", str(tmp_path))
    monkeypatch.setattr(state, "RUN_DIRECTORY", str(tmp_path))
    return tmp_path


def narrowed(then, now):
    """The options that no longer take all that they took, or mean something else when left out."""
    return [
        name
        for name, old in then.items()
        if (new := now.get(name)) is None
        or new["type"] not in (old["type"], "raw")
        or new.get("default") != old.get("default")
        or not set(old.get("choices", ())) <= set(new.get("choices", ()))
        or ("choices" in new and "choices" not in old)
    ] + [name for name, new in now.items() if new.get("required") and not then.get(name, {}).get("required")]


@pytest.mark.parametrize("name", INTERFACE["modules"])
def test_a_module_keeps_its_options(modules, name):
    # Where it cannot see a hold, gpu_release ends a live job only if it is told to. The changelog has the upgrade step.
    known = ["live_jobs"] if name == "gpu_release" else []
    assert narrowed(INTERFACE["modules"][name]["options"], modules[name]["doc"]["options"]) == known


@pytest.mark.parametrize("name", INTERFACE["modules"])
def test_a_module_keeps_its_return_keys(modules, name):
    assert set(INTERFACE["modules"][name]["returns"]) <= set(modules[name]["return"])


@pytest.mark.parametrize("name", INTERFACE["roles"])
def test_a_role_keeps_its_variables(roles, name):
    assert narrowed(INTERFACE["roles"][name], roles[name]["entry_points"]["main"]["options"]) == []


@pytest.mark.parametrize("name", INTERFACE["playbooks"])
@pytest.mark.parametrize("folder", [".", "playbooks"])
def test_a_playbook_keeps_its_name(folder, name):
    assert (PROJECT / folder / f"{name}.yml").is_file()


def test_the_action_group_keeps_its_modules():
    groups = yaml.safe_load((PROJECT / "meta/runtime.yml").read_text())["action_groups"]
    assert set(INTERFACE["action_groups"]["proxmox"]) <= set(groups["proxmox"])


def test_the_reason_codes_stay():
    assert set(INTERFACE["reasons"]) <= {reason.value for reason in Reason}


def test_its_journal_opens_whole(node_state):
    stored = {**released("journal"), "boot_id": procfs.boot_id()}
    write_json(f"{node_state}/journal/200.json", stored)
    journal = Journal.load(200)
    journal.save()
    saved = json.loads((node_state / "journal/200.json").read_text())
    del stored["after"]  # which becomes the list `known`
    assert {key: saved[key] for key in stored} == stored
    assert journal.refusal.reason is Reason.CONTAINER_STOPPED


def test_a_journal_of_a_later_release_is_refused(node_state):
    later = {**released("journal"), "boot_id": procfs.boot_id(), "format": 2}
    write_json(f"{node_state}/journal/200.json", later)
    with pytest.raises(Refusal, match="newer release"):
        Journal.load(200)


def test_its_history_stays_beside_a_new_entry(node_state):
    old = node_state / "history/200/20260131T140000.000Z.json"
    write_json(str(old), released("history"))
    history.write(200, {})
    assert json.loads(old.read_text()) == released("history")


@pytest.mark.parametrize("show", [page.page, lambda report: summary.of_report(report, [])])
def test_its_report_can_still_be_shown(show):
    assert "pve1/200 train200  READY (clean)" in show(released("report"))


def test_a_key_that_this_release_does_not_know_is_ignored(node_state):
    stored = {**released("journal"), "boot_id": procfs.boot_id(), "of_a_later_release": 1}
    write_json(f"{node_state}/journal/200.json", stored)
    assert Journal.load(200).phase == stored["phase"] != "done"


def test_the_claims_that_had_no_format_number_open_whole_and_get_one(node_state):
    write_json(f"{node_state}/claims.json", released("claims"))
    with claims.editing() as standing:
        standing["GPU-new"] = next(iter(standing.values()))
    saved = json.loads((node_state / "claims.json").read_text())
    del saved["claims"]["GPU-new"]
    assert saved == {"format": 1, "claims": released("claims")}


@pytest.mark.parametrize("text", ['{"GPU-0": {"na', "[]", '{"GPU-0": 1}'])
def test_a_damaged_file_counts_as_missing_and_is_named(node_state, text):
    (node_state / "claims.json").write_text(text)
    assert claims.load() == {}
    assert f"{node_state}/claims.json" in store.damaged


def test_a_file_of_a_newer_format_is_refused_by_its_path(node_state):
    (node_state / "claims.json").write_text('{"format": 2, "claims": {}}')
    with pytest.raises(Refusal, match=f"{node_state}/claims.json"):
        claims.load()


def with_holders(*holders):
    entry = released("history")
    first = next(process for process in entry["processes"] if process["kind"])
    return {
        **entry,
        "gpus": [{"index": 0, "used_mib": 3000}],
        "processes": [{**first, **process} for process in holders],
    }


def test_an_entry_that_does_not_say_which_job_was_spared_claims_neither():
    entry = with_holders({"kind": "job", "gpu_mib": {"0": 1000}}, {"kind": "orphan", "gpu_mib": {}})
    jobs = past.event("file", entry)["jobs"]
    assert [(job["kind"], job["ended"], job["used_mib"]) for job in jobs] == [
        ("job", None, 1000),
        ("orphan", True, 2000),
    ]


def write_json(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content))
