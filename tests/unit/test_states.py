"""A job's state from its signs: those recorded on a real card, and any others."""

import json
from pathlib import Path

import pytest
from ansible_collections.cleanslate.gpu.plugins.module_utils._hangs import signs as waits
from ansible_collections.cleanslate.gpu.plugins.module_utils._hangs import stacks
from ansible_collections.cleanslate.gpu.plugins.module_utils._hangs.signs import Member, Signs, Thread
from ansible_collections.cleanslate.gpu.plugins.module_utils._hangs.states import judge
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.cards import Gauge
from hypothesis import given
from hypothesis import strategies as st

RECORDED = sorted((Path(__file__).parents[1] / "recorded/signs").glob("*.json"))


def load(path):
    plain = json.loads(path.read_text())
    members = [
        Member(
            **{
                **each,
                "threads": tuple(
                    Thread(**{**t, "files": t.get("files") and tuple(t["files"])}) for t in each["threads"]
                ),
            }
        )
        for each in plain["members"]
    ]
    return Signs(**{**plain, "members": tuple(members), "gauges": tuple(Gauge(**each) for each in plain["gauges"])})


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.stem)
def test_a_real_cards_signs(path):
    assert judge(load(path), hung_after=1).state.value == path.stem.partition(".")[2]


@given(st.sampled_from(RECORDED), st.sets(st.sampled_from(["asleep", "files", "log", "busy", "power", "sm", "math"])))
def test_a_missing_sign_never_proves_more(path, missing):
    whole = load(path)

    def without(each):
        return each._replace(**dict.fromkeys(missing & set(each._fields)))

    members = tuple(each._replace(threads=tuple(map(without, each.threads))) for each in whole.members)
    less = whole._replace(members=members, gauges=tuple(map(without, whole.gauges)))
    less = less._replace(log_silence=None) if "log" in missing else less
    assert judge(less, 5).quiet_seconds <= max(judge(whole, 5).quiet_seconds, whole.seconds)


threads = st.builds(
    Thread,
    st.just("python3"),
    st.sampled_from(
        [waits.ITSELF] * 6 + [waits.RUNS, waits.TIMER, waits.PEER, waits.DISK, waits.CLIENTS, waits.UNKNOWN]
    ),
    main=st.booleans(),
    faults=st.just(0),
    cpu=st.sampled_from([0, 0, 0, 1]),
    wakes=st.sampled_from([0, 0, 0, 9]),
    asleep=st.none() | st.integers(0, 1000),
    files=st.sampled_from([None, ("", ""), ("train.py", "train.py")]),
)
members = st.lists(threads, min_size=1, max_size=3).map(lambda each: Member(tuple(each), holder=True))


@given(st.lists(members, min_size=1, max_size=2), st.integers(0, 1))
def test_a_job_is_stuck_only_if_every_thread_waits_for_it_and_no_longer_than_the_last_to_sleep(members, elsewhere):
    condition = judge(Signs(0.4, tuple(members), (Gauge(0, 0, 17),), ranks_elsewhere=elsewhere, log_silence=9999), 600)
    every = [thread for member in members for thread in member.threads]
    parked = all((thread.wait, thread.cpu, thread.wakes) == (waits.ITSELF, 0, 0) for thread in every)
    assert condition.is_stuck == (parked and not elsewhere)
    assert condition.quiet_seconds == (min(thread.asleep or 0 for thread in every) if condition.is_stuck else 0)


@given(
    st.recursive(
        st.none() | st.integers() | st.text(max_size=3),
        lambda inner: (
            st.lists(inner, max_size=2)
            | st.dictionaries(
                st.sampled_from(["thread_name", "thread_id", "frames", "filename", "line", "name"]), inner
            )
        ),
    )
)
def test_any_output_of_py_spy_is_stacks_or_none(value):
    found = stacks.parse(json.dumps(value))
    assert found is None or all(isinstance(stack.files[0], str) for stack in found)
