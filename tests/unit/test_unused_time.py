"""Unused time, from the totals of two looks."""

import pytest
from ansible_collections.cleanslate.gpu.plugins.module_utils._hangs import wait_kinds
from ansible_collections.cleanslate.gpu.plugins.module_utils._hangs.unused import (
    CardTotals,
    MainThread,
    Note,
    Totals,
    advanced,
)
from hypothesis import given
from hypothesis import strategies as st
from reach import must_reach, reached

PARKED, TICKING, SPINNING = (
    MainThread(wait_kinds.ITSELF),
    MainThread(wait_kinds.POLLS, timed=True),
    MainThread(wait_kinds.RUNS, spin=7),
)
NAPPING = MainThread(wait_kinds.TIMER, timed=True, naps=True)
NO_TOTALS = CardTotals(used=False)
POLLING = CardTotals(idle_seconds=0, joules=0, watts=120, used=True, polls=True)


def look(at, main=PARKED, card=None, **more):
    return Totals(
        at, [main], [card or CardTotals(idle_seconds=at, used=False)], **{"sleepers": {}, "sockets": {}, **more}
    )


@pytest.mark.parametrize(
    ("before", "now", "unused"),
    [
        pytest.param(look(0), look(300, moved=9000, thread_cpu_seconds=1), 400, id="a thread logs"),
        pytest.param(look(0, TICKING), look(300, TICKING._replace(wakes=300, cpu_seconds=0.03)), 400, id="a timed get"),
        pytest.param(look(0, SPINNING), look(300, SPINNING._replace(runnable_seconds=300)), 400, id="a spin"),
        pytest.param(look(0, card=POLLING), look(300, card=POLLING._replace(joules=36_000)), 400, id="NCCL polls"),
        pytest.param(
            look(0, sleepers={"9": 1}), look(300, PARKED._replace(wakes=2), sleepers={"9": 3}), 400, id="a freeze"
        ),
        pytest.param(look(0, card=NO_TOTALS), look(300, card=NO_TOTALS), 400, id="no totals"),
        pytest.param(look(0, card=NO_TOTALS), look(601, card=NO_TOTALS), None, id="no totals, far apart"),
        pytest.param(
            look(0), look(601, card=CardTotals(5, shared=True, used=False)), None, id="a neighbour, far apart"
        ),
        pytest.param(look(0), look(300, card=CardTotals(298.2, used=False)), 0, id="one step"),
        pytest.param(look(0), look(300, card=CardTotals(1, used=False)), 0, id="the driver was loaded anew"),
        pytest.param(
            look(0, card=POLLING), look(300, card=POLLING._replace(joules=50_000)), 0, id="steps between polls"
        ),
        pytest.param(look(0), look(300, PARKED._replace(wakes=1)), 0, id="one request"),
        pytest.param(look(0), look(300, helper_cpu_seconds=200), 0, id="a compiler"),
        pytest.param(look(0), look(300, sockets={"a": 10 << 20}), 0, id="an upload"),
        pytest.param(look(0), look(300, checkpoint_bytes=1), 0, id="a slow save"),
        pytest.param(
            look(0, SPINNING), look(300, SPINNING._replace(runnable_seconds=300, faults=10**5)), 0, id="tokens"
        ),
        pytest.param(look(0, SPINNING), look(300, SPINNING._replace(runnable_seconds=300, spin=8)), 0, id="evaluation"),
        pytest.param(look(0, NAPPING), look(300, NAPPING._replace(wakes=150, cpu_seconds=0.01)), 400, id="only sleeps"),
        pytest.param(
            look(0, NAPPING), look(300, NAPPING._replace(wakes=150, cpu_seconds=0.045)), 0, id="small kernels"
        ),
        pytest.param(look(300), look(299), 100, id="overtaken"),
    ],
)
def test_between_two_looks(before, now, unused):
    assert advanced(Note(before, 100), now).unused_seconds == unused


@must_reach("grown", "begun anew")
@given(st.lists(st.tuples(st.integers(1, 900), st.sampled_from([None, None, "card", "main"])), min_size=1, max_size=8))
def test_it_is_never_more_than_the_time_since_the_last_work(intervals):
    note, at, idle, wakes, truth = advanced(None, look(0)), 0, 0, 0, 0
    for seconds, work in intervals:
        at, idle, wakes = at + seconds, idle + seconds - (work == "card"), wakes + (work == "main")
        truth = 0 if work else truth + seconds
        note = advanced(note, look(at, PARKED._replace(wakes=wakes), CardTotals(idle, used=False)))
        reached("grown" if truth else "begun anew")
        assert note.unused_seconds == truth
