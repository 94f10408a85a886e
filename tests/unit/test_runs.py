"""What has become of a launched run, what a login gives it, and how people are told."""

import re
import socket

import pytest
from ansible_collections.cleanslate.gpu.plugins.module_utils._launch import fate, login
from ansible_collections.cleanslate.gpu.plugins.module_utils._launch.fate import Fate
from ansible_collections.cleanslate.gpu.plugins.module_utils._runs.runs import (
    BY_A_RESET,
    FOR_A_RETRY,
    Exit,
    Recipe,
    Run,
)
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._output import delivery, messages
from hypothesis import given
from hypothesis import strategies as st
from reach import must_reach, reached


def standing(exit, same_boot=True, **record):
    run = Run(200, Recipe("train", "alice", 1000, 1000, "/", "/"), **record)
    return fate.standing(run, exit, [], same_boot=same_boot, idle_after=1800)


exits = st.builds(Exit, st.just(False), st.booleans(), st.sampled_from([None, 0, 1, 130, 137, 143]), st.booleans())


@must_reach(Fate.CRASHED, Fate.FINISHED, Fate.ENDED, Fate.STUCK)
@given(exits, st.booleans(), st.sampled_from(["", "", "", BY_A_RESET, FOR_A_RETRY]))
def test_no_run_is_started_again_that_has_finished_or_was_ended_on_purpose(exit, same_boot, ended_by):
    found = standing(exit, same_boot, ended_by=ended_by)
    reached(found.fate)
    on_purpose = ended_by == BY_A_RESET or exit.signalled or exit.status in (130, 143)
    if not same_boot or (ended_by != FOR_A_RETRY and (on_purpose or exit.status == 0)):
        assert not found.needs_a_retry
    elif exit.status:
        assert found.needs_a_retry


def test_torchruns_status_1_after_ctrl_c_is_no_crash():
    crashed = standing(Exit(started=True, status=1))
    said = "torch.distributed.elastic.multiprocessing.api.SignalException: Process 7 got signal: 2"
    assert fate.after_reading(crashed, [said]).fate is Fate.ENDED
    assert fate.after_reading(crashed, ["ChildFailedError"]).fate is Fate.CRASHED


@pytest.mark.parametrize(("worked", "used"), [(3599, 2), (3600, 0)])
def test_an_hour_of_work_earns_the_retries_back(worked, used):
    assert standing(Exit(started=True, status=1, at=worked), retries_used=2).retries_used(now=99_999) == used


def test_limits_as_pam_reads_them():
    text = "alice soft nofile 8000\r\n* - nofile 2000 # all\n@ml hard memlock unlimited\nbob - nproc 1\n* soft as x\n"
    wanted = login.configured_limits(text, "alice", 1000, ["ml"], on_debian=True)
    assert wanted == {"nofile": ("8000", "2000"), "memlock": ("", "unlimited")}
    assert login.configured_limits(text, "root", 0, [], on_debian=True) == {}
    assert login.configured_limits(text, "root", 0, [], on_debian=False) == {"nofile": ("2000", "2000")}
    of_init = {"nofile": ("1024", "4096"), "memlock": ("64", "128")}
    assert login.prlimit_options(wanted, of_init, may_raise=False) == ["--nofile=2000:2000", "--memlock=64:128"]


@given(st.lists(st.sampled_from(["@here", "<!all>", "[a](b)", "https://x.example", "x.com", "*", "`", "\n", "a", " "])))
def test_a_jobs_name_is_no_mention_link_or_markup(pieces):
    assert not re.search(r"[@<>\[\]*`\n]|://|\.com|\.example", messages.inert("".join(pieces)))


def test_a_server_that_never_answers_is_a_warning_within_the_deadline(monkeypatch):
    monkeypatch.setattr(delivery, "_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"json://127.0.0.1:{silent.getsockname()[1]}/s3cret"
        sent = delivery.deliver([url], [(messages.Message("title", "body", "info"), [])])
    assert sent.arrived == [[]]
    assert "URL 1 has failed" in sent.warnings[0]
