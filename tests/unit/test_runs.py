"""How a run has ended, what it is called, and when it has earned its retries back."""

from pathlib import Path

import pytest
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.runs import RunState
from ansible_collections.cleanslate.gpu.plugins.module_utils._runs import endings, naming
from ansible_collections.cleanslate.gpu.plugins.module_utils._runs.endings import Exit, LogEnd
from ansible_collections.cleanslate.gpu.plugins.module_utils._runs.record import Attempt, Recipe, Run
from ansible_collections.cleanslate.gpu.plugins.module_utils._runs.standing import (
    Activity,
    EffectiveLimits,
    Sight,
    judge,
)
from hypothesis import given
from hypothesis import strategies as st

LOGS = Path(__file__).parents[1] / "recorded/logs"
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9, in {frame}\n    step()\nValueError: no'


def run_with(**attempt):
    return Run(200, "train", Recipe("train", "alice", 1000, 1000, "/", "/"), attempt=Attempt(**attempt))


@pytest.mark.parametrize("path", sorted(LOGS.iterdir()), ids=lambda path: path.name)
def test_the_logs_of_real_programs(path):
    """Each file is named PROGRAM.STATUS.STATE.log. tests/integration/lab/record_logs.py has made them."""
    _, status, state, _ = path.name.split(".")
    lines = [line for line in path.read_text().splitlines() if line.strip()]
    sight = Sight(exit=Exit(status=int(status)), log_end=endings.read_log_end(lines))
    assert judge(run_with(), sight, EffectiveLimits(), 0).state.value == state
    if state == "crashed":
        assert "CUDA out of memory" in "\n".join(endings.error_lines(lines))
        assert endings.read_log_end(lines) is LogEnd.ERROR  # so it is a crash even if a script hides the status


@pytest.mark.parametrize(
    ("log", "end"),
    [
        (TRACEBACK.format(frame="<module>"), LogEnd.ERROR),
        (TRACEBACK.format(frame="<module>") + "\nwandb: Find logs at: wandb/run\nAll done at 10:00", LogEnd.ERROR),
        (TRACEBACK.format(frame="<module>") + "\nsaved the model", LogEnd.NOTHING),
        (TRACEBACK.format(frame="upload"), LogEnd.NOTHING),
        ("Exception ignored in: <function x>\n" + TRACEBACK.format(frame="<module>"), LogEnd.NOTHING),
        ("job.sh: line 3:  4711 Killed                  python train.py", LogEnd.ERROR),
        ("bash: 4711 Segmentation fault      python train.py\n     4712 Done          | tee log", LogEnd.ERROR),
        ("bash: line 1:  4711 Broken pipe      cat data\n      4712 Killed        | python train.py", LogEnd.ERROR),
        ("[ERROR] [launch.py:325:sigkill_handler] ['python', 'train.py'] exits with return code = -15", LogEnd.ASKED),
        ("KeyboardInterrupt", LogEnd.ASKED),
        ("", LogEnd.NOTHING),
    ],
)
def test_the_end_of_a_log(log, end):
    assert endings.read_log_end(log.splitlines(), endings.echoes_of(['echo "All done at $(date)"'])) is end


def test_a_broken_pipe_into_head_is_no_error():
    lines = TRACEBACK.format(frame="<module>").replace("ValueError", "BrokenPipeError").splitlines()
    assert endings.read_log_end(lines, is_cut_short=endings.is_cut_short("train | head -5")) is LogEnd.NOTHING
    assert endings.read_log_end(lines, is_cut_short=endings.is_cut_short("train || head log")) is LogEnd.ERROR


@pytest.mark.parametrize(
    ("reports", "status"),
    [
        ("started\n", None),
        ("started\nexit 141\n", 0),
        ("started\nbackground 143\nexit 0\n", 0),
        ("started\nexit 0\nbackground 143\n", 143),
        ("started\nexit 0\nbackground 143\nbackground 1\nexit 0\n", 1),
        ("started\nexit 2\nbackground 127\n", 2),
    ],
)
def test_the_status_is_the_foregrounds_or_a_failed_background_jobs(reports, status):
    assert endings.parse_exit(reports, 0, awaited=False).deciding_status(()) == status


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("source env.sh && torchrun --nproc-per-node 8 src/train.py --config a.py | tee log", "train"),
        ("python monitor.py & python -u finetune.py", "finetune"),
        ("cd /data; python -m llm.pretrain", "llm.pretrain"),
        ("nohup ./sweep.sh &", "sweep"),
        ("vllm serve llama", "vllm"),
        ("$(evil)/../", "evil"),
    ],
)
def test_a_run_is_named_after_its_script(command, name):
    assert naming.name_in(command) == name


@given(st.text())
def test_any_command_gives_a_name_that_is_safe_in_a_path(command):
    name = naming.free_name(naming.name_in(command), ["run"])
    assert name[0].isalnum()
    assert name.isascii()
    assert "/" not in name
    assert len(name) <= 64


@pytest.mark.parametrize(("unused", "left"), [(1800, 2), (4000, 0)])
def test_an_hour_of_work_earns_the_retries_back(unused, left):
    run = run_with()
    run.retries_used = 2
    standing = judge(run, Sight([Activity(has_card=True, unused_seconds=unused)]), EffectiveLimits(retries=2), 7000)
    assert standing.state is RunState.STUCK
    assert standing.retries_left == left
