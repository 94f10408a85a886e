"""The gpu_reset_* variables: as people type them, and the same in each place that names them."""

import contextlib
from pathlib import Path

import pytest
import yaml
from ansible_collections.cleanslate.gpu.plugins.module_utils._model import inputs
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.errors import Reason, Refusal
from ansible_collections.cleanslate.gpu.plugins.module_utils._request.specs import SPECS
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._input import settings as _settings
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._input import slips, survey
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._output.report import ROW_KEYS
from hypothesis import given
from hypothesis import strategies as st
from jinja2.nativetypes import NativeEnvironment

PROJECT = Path(__file__).parents[2]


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
        *((name, empty) for name in inputs.LIMITS for empty in ("", " ", [], ",")),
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
    assert inputs.parse_gpus("0, 2-4,3") == ("0", "2", "3", "4")


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        *((name, "gpu_reset_restart") for name in ("gpu_reset_restrat", "gpu_rest_restart", "GPU_RESET_RESTART")),
        *((name, "gpu_reset_live_jobs") for name in ("gpu-reset-live-jobs", "gpu_reset_jobs_live", "gpu_reset_live")),
        ("gpu_reset_gpu", "gpu_reset_gpus"),
        ("gpu_reset_vmid", "vmid"),
        *((name, "gpu_launch_user") for name in ("gpu_launch_usr", "gpu_launch_username", "gpu_reset_launch_user")),
        ("gpu_launch_cmd", "gpu_launch_command"),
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


@pytest.mark.parametrize("role", [path.parents[1] for path in PROJECT.glob("roles/*/meta/argument_specs.yml")], ids=str)
def test_a_roles_defaults_are_those_of_its_argument_spec(role):
    options = yaml.safe_load((role / "meta/argument_specs.yml").read_text())["argument_specs"]["main"]["options"]
    declared = {name: option.get("default") for name, option in options.items() if name != "vmid"}
    text = (role / "defaults/main.yml").read_text() if declared else "{}"
    defaults = {
        name: NativeEnvironment().from_string(value).render(_gpu_defaults={}, lookup=lambda *_: "")
        if isinstance(value, str)
        else value
        for name, value in yaml.safe_load(text).items()
    }
    assert defaults == declared


@pytest.mark.parametrize("module", SPECS)
def test_each_option_has_a_role_variable_with_the_same_default(module):
    public = {name: option for name, option in SPECS[module].items() if name not in ("vmid", "then") and name[0] != "_"}
    if module == "gpu_release":
        del public["live_jobs"]  # it matters there whether it is given
    if module == "gpu_run":
        del public["restart"]  # the playbooks that use it set their own default
    if module == "pct_gpu_launch":  # a run gets these only if they are set
        public = {name: option for name, option in public.items() if name not in _settings.OWN_LIMITS}
    declared = {name: _settings.DECLARED[_settings.setting_of(module, name)].get("default") for name in public}
    assert declared == {name: option.get("default") for name, option in public.items()}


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
    returns = [yaml.safe_load(text.split('RETURN = r"""')[1].split('"""')[0]) for text in texts if "_cards" in text]
    for key in {key for each in returns for key in each}:
        assert len({each[key]["description"] for each in returns if key in each}) == 1, key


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
