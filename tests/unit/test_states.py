"""A job's state from its signs: those recorded on a real card, and any others."""

import json
from pathlib import Path

import pytest
from ansible_collections.cleanslate.gpu.plugins.module_utils._hangs import stacks, wait_kinds
from ansible_collections.cleanslate.gpu.plugins.module_utils._hangs.signs import Member, Signs, Thread
from ansible_collections.cleanslate.gpu.plugins.module_utils._hangs.states import condition_of
from ansible_collections.cleanslate.gpu.plugins.module_utils._hangs.unused import Note
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.cards import Gauge
from hypothesis import given
from hypothesis import strategies as st
from reach import must_reach, reached

RECORDED = sorted((Path(__file__).parents[1] / "recorded/signs").glob("*.json"))


def load(path):
    def thread(fields):
        return Thread(**{**fields, "files": fields.get("files") and tuple(fields["files"])})

    plain = json.loads(path.read_text())
    members = [
        Member(**{**member, "threads": tuple(map(thread, member.get("threads", ())))}) for member in plain["members"]
    ]
    return Signs(**{**plain, "members": tuple(members), "gauges": tuple(Gauge(**gauge) for gauge in plain["gauges"])})


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.stem)
def test_a_real_cards_signs(path):
    assert condition_of(load(path), hung_after=1).state.value == path.stem.partition(".")[2]


def test_a_collective_is_hung_only_if_nccl_says_that_it_waits_and_a_rank_stays_away():
    signs = load(next(path for path in RECORDED if path.stem == "collective.hung"))
    assert condition_of(signs._replace(in_collective=False), 1).state.value == "unknown"
    spinning = tuple(member for member in signs.members if member.kernel or not member.holder)
    assert condition_of(signs._replace(members=spinning), 1).state.value == "unknown"


@pytest.mark.parametrize(
    ("times", "state", "quiet"),
    [
        pytest.param({}, "hung", 900, id="a first look"),
        pytest.param({"card_idle_seconds": 0, "sent_within": 300}, "stalled", 0, id="it has just sent work"),
        pytest.param({"card_idle_seconds": 3, "sent_within": 303}, "stalled", 0, id="and a look soon after"),
        pytest.param({"card_idle_seconds": 0, "sent_within": 5000}, "stalled", 900, id="the work may be older"),
        pytest.param({"card_idle_seconds": 3, "sent_within": 5003}, "hung", 900, id="and a look soon after that"),
        pytest.param({"card_idle_seconds": 700, "sent_within": 800, "stalled_seconds": 700}, "hung", 700, id="notes"),
    ],
)
def test_work_that_was_sent_outranks_what_the_threads_say(times, state, quiet):
    parked = Member((Thread("python3", wait_kinds.ITSELF, main=True, asleep=900),), holder=True)
    condition = condition_of(Signs(0.4, (parked,), (Gauge(0, 0, 17),)), 600, Note(None, **times))
    assert condition.state.value == state
    assert condition.quiet_seconds == quiet


@given(st.sampled_from(RECORDED), st.sets(st.sampled_from(["asleep", "files", "log", "busy", "power", "sm", "math"])))
def test_a_missing_sign_never_proves_more(path, missing):
    whole = load(path)

    def without(member):
        return member._replace(**dict.fromkeys(missing & set(member._fields)))

    members = tuple(member._replace(threads=tuple(map(without, member.threads))) for member in whole.members)
    less = whole._replace(members=members, gauges=tuple(map(without, whole.gauges)))
    less = less._replace(log_silence=None) if "log" in missing else less
    assert condition_of(less, 5).quiet_seconds <= max(condition_of(whole, 5).quiet_seconds, whole.seconds)


threads = st.builds(
    Thread,
    st.just("python3"),
    st.sampled_from(
        [wait_kinds.ITSELF] * 6
        + [wait_kinds.RUNS, wait_kinds.TIMER, wait_kinds.PEER, wait_kinds.DISK, wait_kinds.CLIENTS, wait_kinds.UNKNOWN]
    ),
    main=st.booleans(),
    faults=st.just(0),
    cpu=st.sampled_from([0, 0, 0, 1]),
    wakes=st.sampled_from([0, 0, 0, 9]),
    asleep=st.none() | st.integers(0, 1000),
    files=st.sampled_from([None, ("", ""), ("train.py", "train.py")]),
)
members = st.lists(threads, min_size=1, max_size=3).map(lambda drawn: Member(tuple(drawn), holder=True))


@must_reach(True, False)
@given(st.lists(members, min_size=1, max_size=2), st.sampled_from([0, 0, 0, 1]))
def test_a_job_is_stuck_only_if_every_thread_waits_for_it_and_no_longer_than_the_last_to_sleep(members, elsewhere):
    condition = condition_of(
        Signs(0.4, tuple(members), (Gauge(0, 0, 17),), ranks_elsewhere=elsewhere, log_silence=9999), 600
    )
    every = [thread for member in members for thread in member.threads]
    parked = all((thread.wait, thread.cpu, thread.wakes) == (wait_kinds.ITSELF, 0, 0) for thread in every)
    reached(condition.is_stuck)
    assert condition.is_stuck == (parked and not elsewhere)
    assert condition.quiet_seconds == (min(thread.asleep or 0 for thread in every) if condition.is_stuck else 0)


junk = st.none() | st.integers() | st.text(max_size=3) | st.lists(st.none(), max_size=1)


def mostly(fitting):
    return st.integers(0, 9).flatmap(lambda roll: junk if roll == 9 else fitting)


frames = st.fixed_dictionaries(
    {"filename": mostly(st.text()), "line": mostly(st.integers()), "name": mostly(st.text())}
)
dumped = st.fixed_dictionaries(
    {
        "thread_name": mostly(st.text()),
        "thread_id": mostly(st.integers()),
        "frames": mostly(st.lists(frames, max_size=2)),
    }
)


@must_reach("stacks", "none")
@given(mostly(st.lists(mostly(dumped), min_size=1, max_size=2)))
def test_any_output_of_py_spy_is_stacks_or_none(value):
    found = stacks.parse(json.dumps(value))
    reached("stacks" if found else "none")
    assert all(isinstance(stack.files[0], str) for stack in found or ())


def test_a_very_deep_stack_keeps_its_ends():
    deep = [{"filename": "/a.py", "line": line, "name": "f"} for line in range(5000)]
    (stack,) = stacks.parse(json.dumps([{"thread_name": "MainThread", "thread_id": 1, "frames": deep}]))
    assert stack.frames[0].line == 0
    assert stack.frames[-1].line == 4999
