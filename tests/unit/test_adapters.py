"""The adapters, on real processes."""

import contextlib
import os
import re
import signal
import subprocess
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.cleanslate.gpu.plugins.module_utils._hangs import sampling
from ansible_collections.cleanslate.gpu.plugins.module_utils._linux import children, procfs
from ansible_collections.cleanslate.gpu.plugins.module_utils._linux.reading import read_each
from ansible_collections.cleanslate.gpu.plugins.module_utils._linux.signals import Pidfds
from ansible_collections.cleanslate.gpu.plugins.module_utils._nvidia import scan


@pytest.fixture
def sleeper():
    with subprocess.Popen(
        ["sh", "-c", "trap '' TERM; echo; read line"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        yield process


def test_a_process_is_read_and_its_end_is_no_error(sleeper):
    process = scan.read_process(sleeper.pid)
    assert process.ppid == os.getpid()
    assert process.argv[0] == "sh"
    assert process.ignores_term
    assert process.mapped == frozenset()
    sleeper.communicate()
    assert scan.read_process(sleeper.pid) is None


def before_reading(monkeypatch, path, event):
    read = procfs.read_or_raise
    events = {path: event}

    def read_afterwards(path, *limit):
        events.pop(path, lambda: None)()
        return read(path, *limit)

    monkeypatch.setattr(procfs, "read_or_raise", read_afterwards)


@pytest.mark.parametrize("reaped", [True, False])
@pytest.mark.parametrize("file", ["maps", "cgroup", "cmdline"])
def test_a_process_that_ends_while_it_is_read_is_gone(sleeper, monkeypatch, file, reaped):
    def end():
        sleeper.kill()
        sleeper.wait() if reaped else os.waitid(os.P_PID, sleeper.pid, os.WEXITED | os.WNOWAIT)

    before_reading(monkeypatch, f"/proc/{sleeper.pid}/{file}", end)
    assert scan.read_process(sleeper.pid) is None


def test_a_process_that_runs_another_program_while_it_is_read_is_that_program(monkeypatch):
    def go_on():
        shell.stdin.write(b"go\nechoed\n")
        shell.stdout.readline()

    command = ["sh", "-c", "read line; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as shell:
        before_reading(monkeypatch, f"/proc/{shell.pid}/cmdline", go_on)
        process = scan.read_process(shell.pid)
    assert process.name == "cat"
    assert process.argv == ("cat",)


def test_pidfds_refuse_a_later_owner_of_the_pid(sleeper):
    process = scan.read_process(sleeper.pid)
    with contextlib.closing(Pidfds()) as pidfds:
        assert not pidfds.take(replace(process, start=process.start - 1))
        assert pidfds.take(process)
        assert pidfds.alive([process]) == [process]
        pidfds.send([process], signal.SIGKILL)
        assert pidfds.alive([process], wait=60) == []


def test_a_thread_that_was_moved_as_it_fell_asleep_still_shows_since_when():
    first, *others = os.sched_getaffinity(0)
    woken = threading.Event()
    began = time.monotonic()
    moved = None

    def work_and_sleep():
        os.sched_setaffinity(0, {first})
        sum(range(200_000))
        woken.wait()

    with contextlib.ExitStack() as stack:
        stack.callback(woken.set)
        rival = stack.enter_context(subprocess.Popen(["taskset", "-c", str(first), "sh", "-c", "while :; do :; done"]))
        stack.callback(rival.kill)
        for _ in range(200 if others else 0):
            (thread := threading.Thread(target=work_and_sleep)).start()
            task = Path(f"/proc/self/task/{thread.native_id}")
            while ") S " not in (task / "stat").read_text():
                pass
            os.sched_setaffinity(thread.native_id, others)
            if re.search(r"exec_start +: +0\.0+\n", (task / "sched").read_text()):
                moved = thread.native_id
                break
        if moved is None:
            pytest.skip("this kernel forgets no such time")
        time.sleep(1)
        asleep = sampling.SchedulerClocks().asleep(os.getpid(), sampling.counters_of(os.getpid()).threads[moved])
    assert 0 < asleep <= time.monotonic() - began + 0.1


def test_a_read_that_hangs_costs_only_its_own_pid():
    release = threading.Event()
    assert read_each([1, 2, 3], lambda pid: pid if pid != 2 else release.wait()) == ({1: 1, 3: 3}, {2})
    release.set()


def test_a_child_that_hangs_fails_or_crashes():
    with pytest.raises(children.NoAnswer, match="no answer"):
        children.call_all([lambda: time.sleep(100)], 0.1)
    with pytest.raises(children.NoAnswer, match="crashed"):
        children.call_all([lambda: os._exit(1)], 60)
    with pytest.raises(FileNotFoundError):
        children.call_all([lambda: os.stat("/nowhere")], 60)


def test_a_command_gets_no_environment_and_cannot_flood_or_outstay(monkeypatch):
    monkeypatch.setenv("PROXMOX_TOKEN_SECRET", "x")
    assert "PROXMOX" not in children.run(["env"], 60).output
    flood = children.run(["yes"], 0.3)
    assert flood.status is None
    assert len(flood.output) <= 1 << 24
