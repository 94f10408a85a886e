"""Variables, the rollout's guards, and the formats that later releases must still read."""

import json
from pathlib import Path

import pytest
import yaml
from ansible_collections.cleanslate.gpu.plugins.module_utils._core.errors import Reason, Refusal
from ansible_collections.cleanslate.gpu.plugins.module_utils._options import SPECS
from ansible_collections.cleanslate.gpu.plugins.module_utils._steps.journal import Journal
from ansible_collections.cleanslate.gpu.plugins.module_utils._system import procfs, state
from ansible_collections.cleanslate.gpu.plugins.plugin_utils import _bundle, _payload, _rollout, _settings

PROJECT = Path(__file__).parents[2]


def resolve(**variables):
    return _settings.resolve(
        {f"gpu_reset_{name}": value for name, value in variables.items()}.get, {"restart": "never"}
    )


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("cuda_probe", "Yes", True),
        ("cuda_probe", " false ", False),
        ("grace", "45", 45),
        ("restart", "If-Needed", "if_needed"),
        ("restart", "", "never"),
        ("purge_kinds", "Inductor, vllm", ["inductor", "vllm"]),
        ("purge_paths", "/my data, /b", ["/my data", "/b"]),
        ("match_names", "train[12]", ["train[12]"]),
        ("max_fail_percent", "10%", 10),
    ],
)
def test_variables_as_people_type_them(name, typed, value):
    assert resolve(**{name: typed})[name] == value


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("grace", "5m"),
        ("grace", -1),
        ("confirm", True),
        ("confirm", "yes"),
        ("restart", False),
        ("batch", 0),
        ("end_pattern", "("),
        ("gpus", "0-3"),
    ],
)
def test_ambiguous_variables_are_refused_by_name(name, typed):
    with pytest.raises(Refusal, match=name):
        resolve(**{name: typed})


@pytest.mark.parametrize("name", ["gpu_reset_restrat", "gpu_rest_restart", "GPU_RESET_RESTART"])
def test_a_misspelt_variable(name):
    with pytest.raises(Refusal) as refused:
        _settings.refuse_misspelt({name: "never", "gpu_runtime": 1})
    assert refused.value.advice == "did you mean gpu_reset_restart?"


@pytest.mark.parametrize("module", SPECS)
def test_each_option_has_a_role_variable_with_the_same_default(module):
    names = {name: name for name in _settings.DECLARED}
    variable_of = _settings.options_for(module, names)
    assert set(SPECS[module]) - set(variable_of) <= {"vmid", "_controller"}
    for option, name in variable_of.items():
        assert _settings.DECLARED[name].get("default") == SPECS[module][option].get("default"), option


@pytest.mark.parametrize(
    ("reasons", "stops"),
    [("clean clean clean unkillable", False), ("clean clean unkillable", True), ("busy busy", False), ("", False)],
)
def test_the_breaker(reasons, stops):
    rows = [{"reason": reason, "refused": reason != "clean", "skippable": False} for reason in reasons.split()]
    assert bool(_rollout.breaker(rows, 25)) is stops


def test_a_library_that_the_controller_lacks_is_left_to_the_target():
    assert _bundle._sources("no_such_library") == {} and "proxmoxer.backends.local" in _bundle._sources("proxmoxer")


def test_an_option_that_looks_like_the_payloads_zip_file_stays_text():
    options = json.dumps({"path": "x\nzip_data='UEsDBAo='", "other": '\n    ZIPDATA = """UEsDBAo='})
    payload = f"main(\nparams={options!r},\n)".encode()
    assert _payload.with_bytecode(payload) == payload


def test_a_journal_of_format_1_opens_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "STATE_DIRECTORY", str(tmp_path))
    stored = {
        "format": 1,
        "vmid": 200,
        "boot_id": procfs.boot_id(),
        "phase": "starting",
        "identity": "ci@pve!gpu",
        "old_init": [4711, 99],
        "after": None,
        "events": [[1769868000.0, "stopped", "the container is down"]],
        "warnings": [],
        "failure": ["container_stopped", "it is DOWN", "pct start 200", ["log"]],
        "futile": {"GPU-0": 4096},
    }
    state.write_json(f"{tmp_path}/journal/200.json", stored)
    assert vars(Journal.load(200)) == stored and Journal.load(200).refusal.reason is Reason.CONTAINER_STOPPED
    (tmp_path / "journal/200.json").write_text(json.dumps({**stored, "format": 2}))
    with pytest.raises(Refusal, match="newer release"):
        Journal.load(200)


def test_the_manual_has_every_reason_code():
    manual = (PROJECT / "docs/reasons.md").read_text()
    assert [reason.value for reason in Reason if f"`{reason.value}`" not in manual] == []


def test_each_survey_asks_for_a_real_variable_with_valid_answers():
    templates = yaml.safe_load((PROJECT / "awx/import.yml").read_text())["job_templates"]
    for template in templates:
        assert (PROJECT / template["playbook"]).exists()
        for question in template.get("related", {}).get("survey_spec", {}).get("spec", ()):
            assert {"type", "question_name", "variable", "required"} <= set(question)
            _settings.refuse_misspelt({question["variable"]: ""})
            for answer in question.get("choices", ()):
                _settings.resolve({question["variable"]: answer}.get, {})
