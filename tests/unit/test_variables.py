"""The gpu_reset_* variables: as people type them, and the same in each place that names them."""

import contextlib
from pathlib import Path

import pytest
import yaml
from ansible_collections.cleanslate.gpu.plugins.module_utils._model import inputs
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.errors import Reason, Refusal
from ansible_collections.cleanslate.gpu.plugins.module_utils._request.option import DURATION
from ansible_collections.cleanslate.gpu.plugins.module_utils._request.specs import ALL_OPTIONS, OPTIONS, parse_options
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._input import settings as _settings
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._input import slips, survey
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._output.report import ROW_KEYS
from hypothesis import given
from hypothesis import strategies as st

PROJECT = Path(__file__).parents[2]
NARROWING = ("only", "gpus", "match_tags", "match_names", "spare_newer_than", "need_gpus", "live_jobs", "restart")


def resolve(**settings):
    return _settings.resolve(settings.get, {"restart": "never"})


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("cuda_probe", "Yes", True),
        ("cuda_probe", " false ", False),
        ("grace", "45", 45),
        ("grace", "5m", 300),
        ("verify_wait", "1H 30 min", 5400),
        ("restart", "If-Needed", "if_needed"),
        ("grace", "", 30),
        ("purge_kinds", "Inductor, vllm", ["inductor", "vllm"]),
        ("purge_paths", "/my data, /b", ["/my data", "/b"]),
        ("match_names", "train[12]", ["train[12]"]),
        ("max_fail_percent", "10%", 10),
        ("batch", "25%", "25%"),
        ("canary", "0", 0),
    ],
)
def test_variables_as_people_type_them(name, typed, value):
    assert resolve(**{name: typed})[name] == value


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        *((name, "nan") for name in ("grace", "verify_wait", "purge_shm_min_age", "max_fail_percent", "batch")),
        *((name, "25%") for name in ("grace", "tolerance_mib", "confirm")),
        ("grace", "5ms"),
        ("grace", "1:30"),
        ("grace", -1),
        ("grace", True),
        ("timeout", "8d"),
        ("confirm", True),
        ("confirm", "yes"),
        ("restart", False),
        ("batch", 0),
        ("batch", "0%"),
        ("batch", "150%"),
        ("end_pattern", "("),
        ("gpus", "3-0"),
        *((name, empty) for name in NARROWING for empty in ("", " ", [], ",")),
        ("only", "train.py --devices=0,1"),
    ],
)
def test_ambiguous_variables_are_refused_by_name(name, typed):
    with pytest.raises(Refusal, match=name):
        resolve(**{name: typed})


@given(st.integers(0, 99), st.integers(0, 59), st.integers(0, 59), st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_parts(hours, minutes, seconds, gap):
    assert inputs.parse_seconds(f"{hours}h{gap}{minutes}{gap}m{seconds}s", "x") == hours * 3600 + minutes * 60 + seconds


def test_a_range_of_cards():
    assert inputs.parse_gpus("0, 2-4,3", "gpus") == ("0", "2", "3", "4")


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        *((name, "gpu_reset_restart") for name in ("gpu_reset_restrat", "gpu_rest_restart", "GPU_RESET_RESTART")),
        *((name, "gpu_reset_live_jobs") for name in ("gpu-reset-live-jobs", "gpu_reset_jobs_live", "gpu_reset_live")),
        ("gpu_reset_gpu", "gpu_reset_gpus"),
        ("gpu_reset_vmid", "vmid"),
        *((name, "gpu_launch_user") for name in ("gpu_launch_usr", "gpu_launch_username", "gpu_reset_launch_user")),
        ("gpu_launch_cmd", "gpu_launch_command"),
        *((name, "gpu_run_state") for name in ("gpu_run_sate", "gpu_runs_state", "gpu_run_stat", "gpu_run_status")),
    ],
)
def test_a_misspelt_variable(name, meant):
    with pytest.raises(Refusal) as refused:
        slips.refuse_misspelt({name: "fail"})
    assert refused.value.plain_advice == f"did you mean {meant}?"


@pytest.mark.parametrize(
    "name",
    [
        "gpu_reset_done",
        "gpu_reset_result",
        "gpu_reset_enabled",
        "gpu_reset_ready",
        "gpu_launch_result",
        "gpu_runtime",
        "gpu_node",
    ],
)
def test_a_variable_of_the_users_own_is_no_slip(name):
    assert slips.refuse_misspelt({name: True}) is None


def test_a_cut_value_is_not_shown_beside_a_secret():
    with pytest.raises(Refusal) as refused:
        slips.refuse_cut_value(["gpu_reset_api_password=correct horse"])
    assert "horse" not in refused.value.message


def test_a_bare_name_is_the_users_own_once_ours_is_set():
    extra = {"gpus": 1, "live-jobs": "fail", "model": "x"}
    assert slips.unprefixed(extra, [], lambda setting: setting == "gpus") == {"live-jobs": "live_jobs"}


@pytest.mark.parametrize("module", OPTIONS)
def test_each_option_has_a_role_variable(module):
    public = [name for name in OPTIONS[module] if name not in ("vmid", "then") and not name.startswith("_")]
    assert {_settings.setting_of(module, name) for name in public} <= {*resolve(), *_settings.ENVIRONMENT}


@pytest.mark.parametrize("module", OPTIONS)
def test_options_of_one_name_are_parsed_alike_in_all_modules(module):
    def rules(options):
        return {name: (options[name].kind, options[name].bounds, options[name].narrows) for name in OPTIONS[module]}

    assert rules(OPTIONS[module]) == rules(ALL_OPTIONS)


@pytest.mark.parametrize("name", [name for name, option in ALL_OPTIONS.items() if option.kind == DURATION])
def test_every_duration_takes_a_unit_and_has_a_limit(name):
    assert parse_options({name: "2m"})[name] == 120
    with pytest.raises(Refusal, match=name):
        parse_options({name: "8d"})


@pytest.mark.parametrize(
    ("typed", "is_cut"),
    [
        ("gpu_launch_command=./run.sh model=llama", True),
        ("gpu_reset_only=train.py --lr=1", True),
        ("vmid=200, 201", True),
        ("gpu_launch_command='./run.sh model=llama' mine=1", False),
        ("gpu_launch_command=./run.sh vmid=200", False),
        ("vmid=200 model=llama", False),
    ],
)
def test_a_value_that_ansible_cuts_at_a_space(typed, is_cut):
    with pytest.raises(Refusal, match="cuts") if is_cut else contextlib.nullcontext():
        slips.refuse_cut_value([typed])


@pytest.mark.parametrize(("page", "names"), [("reasons", [reason.value for reason in Reason]), ("report", ROW_KEYS)])
def test_the_manual_has_every_name(page, names):
    manual = (PROJECT / f"docs/{page}.md").read_text()
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_the_modules_describe_a_returned_key_alike():
    texts = (path.read_text() for path in PROJECT.glob("plugins/modules/[!_]*.py"))
    returns = [
        yaml.safe_load(text.split('RETURN = r"""')[1].split('"""')[0]) for text in texts if "_options.jobs" in text
    ]
    for key in {key for returned in returns for key in returned}:
        assert len({returned[key]["description"] for returned in returns if key in returned}) == 1, key


def test_each_survey_asks_for_a_real_variable_with_valid_answers():
    shipped = yaml.safe_load((PROJECT / "awx/import.yml").read_text())
    assert "inventory" not in shipped  # an import would erase its variables
    for template in (*shipped["job_templates"], *shipped["workflow_job_templates"]):
        assert (PROJECT / template.get("playbook", "")).exists()
        assert template["ask_variables_on_launch"]
        assert template["ask_limit_on_launch"]
        for question in template.get("related", {}).get("survey_spec", {}).get("spec", ()):
            setting = question["variable"].removeprefix(survey.PREFIX)
            assert {"type", "question_name", "variable", "required"} <= set(question)
            assert setting in ("vmid", *_settings.DECLARED)
            assert not survey.is_answer(question.get("default"))
            for answer in filter(survey.is_answer, question.get("choices", ())):
                resolve(**{setting: answer})
