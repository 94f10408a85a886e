"""Where a run on several machines hangs: NCCL's word, and the stacks of all machines together."""

import json
from pathlib import Path

import pytest
from ansible_collections.cleanslate.gpu.plugins.module_utils._hangs import nccl, unused
from ansible_collections.cleanslate.gpu.plugins.module_utils._observation.relatives import rank_of
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._output import across
from hypothesis import given
from hypothesis import strategies as st

RECORDED = Path(__file__).parents[1] / "recorded/nccl"  # from NCCL 2.28.9 on an H200
GROUPS = "    0  1  2  8  16  16  RUNNING  MISMATCH\n    1  2  1  8   8  16  RUNNING  MISMATCH\n"
DIFFERENT = "  Communicator ranks have different AllReduce operation counts\n"


@pytest.mark.parametrize(("name", "missing"), [("healthy", ()), ("rank_1_behind", (1,)), ("rank_1_silent", (1,))])
def test_real_answers_of_nccl(name, missing):
    trouble = nccl.parse((RECORDED / f"{name}.txt").read_text())
    assert trouble.missing_ranks == missing
    assert bool(trouble.account) == bool(missing)


def test_several_ranks_are_behind_and_those_of_a_smaller_group_are_not_named():
    whole = "  14 ranks have launched up to operation 9\n  Rank 0 -- GPU 0\n"
    whole += "  2 ranks have launched up to operation 8\n  Rank 12 -- GPU 4\n  Rank 13 -- GPU 5\n"
    half = "  7 ranks have launched up to operation 3\n  Rank 5 has not launched any operations -- GPU 5\n"
    status = f"{GROUPS}\n#0-0 (a1) MISMATCH\n{DIFFERENT}{whole}\n#1-1 (b2) MISMATCH\n{DIFFERENT}{half}\n"
    assert nccl.parse(status).missing_ranks == (12, 13)


def test_counts_that_move_on_are_no_trouble(monkeypatch):
    first = (RECORDED / "rank_1_behind.txt").read_text()
    answers = iter([first, first.replace("operation 4", "operation 5"), first, first])
    monkeypatch.setattr(nccl, "_status", lambda ranks: next(answers))
    assert nccl.ask([]) == nccl.Trouble()
    assert nccl.ask([]).missing_ranks == (1,)


@given(st.lists(st.sampled_from([*GROUPS.split("\n"), "#0-0 (a) MISMATCH", DIFFERENT, " Rank 1", " " + "9" * 5000])))
def test_no_answer_breaks_the_parser(lines):
    assert set(nccl.parse("\n".join(lines) + "\n").missing_ranks) <= {1}


def job(**ranks_by_place):
    common = {"thread": "main", "main": True, "holder": True, "own_code": True}
    stacks = [
        {**common, "ranks": list(ranks), "pids": [100 + rank for rank in ranks], "where": where, "frames": [where]}
        for where, ranks in ranks_by_place.items()
    ]
    return {"stacks": stacks}


def test_the_odd_rank_stands_out_with_its_machine():
    jobs = {"pve1/200": [job(reduce=range(8))], "pve2/201": [job(reduce=[8, 9, 10, 11, 12, 14, 15], fetch=[13])]}
    assert across.stacks(jobs) == ["ranks 0-12,14,15    reduce", "rank 13 (pve2/201)  fetch"]


def test_ranks_that_each_machine_counts_from_0_are_not_merged():
    jobs = {"pve1/200": [job(reduce=[0, 1])], "pve2/201": [job(reduce=[0, 1])]}
    assert across.stacks(jobs) == ["4 processes (pve1/200, pve2/201)  reduce"]


@pytest.mark.parametrize(
    ("variables", "is_spread"),
    [
        ({"NODE_RANK": "0", "MASTER_ADDR": "10.0.0.1"}, True),  # Lightning's first process
        ({"NODE_RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "4"}, True),
        ({"NODE_RANK": "0", "LOCAL_RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}, False),
        ({"RANK": "0", "WORLD_SIZE": "4", "LOCAL_SIZE": "2"}, True),  # DeepSpeed
        ({"RANK": "0", "WORLD_SIZE": "4", "LOCAL_SIZE": "4", "MASTER_ADDR": "10.0.0.1"}, False),
        ({"RANK": "0", "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2"}, True),  # torchrun
    ],
)
def test_each_launchers_ranks_elsewhere_are_seen(variables, is_spread):
    rank = rank_of(variables)
    assert bool(rank and rank.some_elsewhere) == is_spread


def test_a_rank_that_waits_for_another_machine_gathers_unused_time():
    """Its main thread spins, and PyTorch's monitor keeps talking to the store."""
    looks = [json.loads(line) for line in (RECORDED / "totals_of_a_waiting_rank.jsonl").read_text().splitlines()]
    note = None
    for look in looks:
        totals = unused.Totals(**{**look, "mains": [unused.MainThread(*main) for main in look["mains"]]})
        note = unused.advanced(note, totals, trusts_sign=True)
    assert note.unused_seconds == pytest.approx(looks[-1]["at"] - looks[0]["at"])
