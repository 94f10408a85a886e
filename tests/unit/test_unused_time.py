"""A card's idle time and a job's unused time, from the totals of two looks."""

import pytest
from ansible_collections.cleanslate.gpu.plugins.module_utils._hangs.unused import MainThread, Note, Totals, advanced
from ansible_collections.cleanslate.gpu.plugins.module_utils._nvidia import channels
from hypothesis import given
from hypothesis import strategies as st
from reach import must_reach, reached

PARKED = MainThread(1)
TICKING = MainThread(1, ticks=True)
SPINNING = MainThread(1, runs=True, ticks=True, spin=7)
STILL_SPINNING = SPINNING._replace(runnable_seconds=300)
AWAKE = {"wakes": {"9": 150}, "askers": ["9"]}


def look(at, main=PARKED, **more):
    return Totals(**{"at": at, "sign": {"1:a": 0}, "mains": [main], "wakes": {}, "sockets": {}, **more})


@pytest.mark.parametrize(
    ("before", "now", "unused"),
    [
        pytest.param(look(0), look(300, moved=9000, thread_cpu_seconds=1, **AWAKE), 400, id="a thread logs"),
        pytest.param(look(0, TICKING), look(300, TICKING._replace(wakes=300, cpu_seconds=0.2)), 400, id="a timed get"),
        pytest.param(look(0, TICKING), look(300, TICKING._replace(wakes=300, cpu_seconds=3)), 0, id="it gets items"),
        pytest.param(look(0, SPINNING), look(300, STILL_SPINNING), 400, id="a spin"),
        pytest.param(look(0, SPINNING), look(300, STILL_SPINNING._replace(faults=10**5)), 0, id="tokens"),
        pytest.param(look(0, SPINNING), look(300, STILL_SPINNING._replace(spin=8)), 0, id="evaluation"),
        pytest.param(look(0), look(300, polls=True, thread_cpu_seconds=300, opened=1, **AWAKE), 400, id="NCCL polls"),
        pytest.param(look(0), look(300, polls=True, opened=150, **AWAKE), 0, id="while a rank asks a judge"),
        pytest.param(look(0, wakes={"9": 1}), look(300, PARKED._replace(wakes=2), wakes={"9": 3}), 400, id="a freeze"),
        pytest.param(look(0, wakes={"1": 0}), look(300, PARKED._replace(wakes=1), wakes={"1": 1}), 0, id="a request"),
        pytest.param(look(0), look(90_000), 90_100, id="a day apart"),
        pytest.param(look(0), look(300, sign={"1:a": 1}), 0, id="one step"),
        pytest.param(look(0), look(300, sign=None), None, id="no sign"),
        pytest.param(look(0, computes=True), look(300), 0, id="a kernel has ended meanwhile"),
        pytest.param(look(0), look(300, computes=None), 400, id="a neighbour has begun to work"),
        pytest.param(look(0), look(300, paused=True), None, id="stopped"),
        pytest.param(look(0, paused=True), look(300), 0, id="no longer stopped"),
        pytest.param(look(0), look(300, helper_cpu_seconds=200), 0, id="a compiler"),
        pytest.param(look(0), look(300, sockets={"a": 10 << 20}), 0, id="an upload"),
        pytest.param(look(0), look(300, sockets={"a": 99}, services=["a"], **AWAKE), 0, id="an answer"),
        pytest.param(look(0), look(300, sockets={"a": 99}, services=["a"]), 400, id="a known logger's answer"),
        pytest.param(look(0), look(300, opened=1, **AWAKE), 0, id="an answer on a closed connection"),
        pytest.param(look(0), look(300, opened=50), 400, id="somebody else's connections"),
        pytest.param(look(0), look(300, moved=20 << 20), 0, id="a thread reads"),
        pytest.param(look(0), look(300, moved=20 << 20, children=[1]), 400, id="a monitor starts again and again"),
        pytest.param(look(0), look(300, faults=243 * 100, has_a_monitor=True), 400, id="nvidia-smi -l 3"),
        pytest.param(look(0), look(300, moved=200 << 20, children=[1]), 0, id="children copy files"),
        pytest.param(look(0), look(300, checkpoint_bytes=1), 0, id="a slow save"),
        pytest.param(look(300), look(299), 100, id="overtaken"),
    ],
)
def test_between_two_looks(before, now, unused):
    assert advanced(Note(before, 100, 100), now, trusts_sign=True).unused_seconds == unused


def test_a_load_that_may_be_its_own_proves_no_unused_time():
    note = advanced(Note(look(0, computes=None)), look(300, computes=None), trusts_sign=True)
    assert note.card_idle_seconds == 300
    assert note.unused_seconds is None


def test_only_a_change_of_content_shows_that_a_driver_has_the_sign():
    assert channels.shows_work({"1:a": 0}, {"1:a": 1})
    assert not channels.shows_work({"1:a": 0}, {"1:a": 0, "1:b": 1})


intervals = st.tuples(st.integers(1, 9000), st.sampled_from([None, None, None, "card", "main", "kernel"]))


@must_reach("grown", "only the card is idle", "begun anew", "untrusted")
@given(st.lists(intervals, min_size=1, max_size=8), st.booleans())
def test_each_time_is_that_since_the_last_work_of_its_kind(intervals, trusted):
    now = look(0)
    note = advanced(None, now, trusts_sign=trusted)
    last_send = last_work = 0
    for seconds, work in intervals:
        computed = now.computes
        main = PARKED._replace(wakes=now.mains[0].wakes + (work == "main"))
        now = look(now.at + seconds, main, sign={"1:a": now.sign["1:a"] + (work == "card")}, computes=work == "kernel")
        last_send = now.at if work == "card" else last_send
        last_work = now.at if work or computed else last_work
        note = advanced(note, now, trusts_sign=trusted)
        if trusted:
            reached(
                "grown" if note.unused_seconds else "only the card is idle" if note.card_idle_seconds else "begun anew"
            )
            assert note.card_idle_seconds == now.at - last_send
            assert note.unused_seconds == now.at - last_work
        else:
            reached("untrusted")
            assert not note.card_idle_seconds
            assert not note.unused_seconds
