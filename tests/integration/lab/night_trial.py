"""One night, played out and judged: a launched run meets its fates, and passes come, overlap and are killed.

The oracle knows what it has done to the run. It reads the trainers' diary, /proc, the files, and the messages.
"""

import contextlib
import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from .containers import until
from .nights import CRASHES, ENDS, HANGS, HELPERS, LINES, PAUSES, REBOOTS, STOPS, Night
from .nodes import Node
from .watchdog import one_pass, told

_FOLDER = "/home/alice"
_IDLE_AFTER = 4
_GRACE = 3
_NOTICES = ("will_be_ended", "lingers", "idles")  # they tell of no change
_POWER_OFF = signal.SIGRTMIN + 14  # systemd then sends SIGTERM to every process, and later SIGKILL


class Training(NamedTuple):
    """One line of the diary that node/trainer.py writes."""

    pid: int
    attempt: int
    seed: int
    is_alone: bool


class NightTrial:
    def __init__(self, node: Node, night: Night, patience: float = 90) -> None:
        """The node has the product as its one bind. The passes have `patience` seconds for a run that is down."""
        self.node = node
        self.night = night
        self.patience = patience
        self.line = LINES[night.line]
        self.answers: list[dict[str, Any]] = []
        self.broken: list[tuple[int, str]] = []
        self.ct = node.container(200, gpus=[0, 1], systemd=night.systemd)
        self._folder = self.ct.rootfs / _FOLDER.lstrip("/")
        self._helpers = {
            "monitor": self.ct.holder("monitor", does="prints_tables"),
            "tensorboard": self.ct.holder("bystander", name="tensorboard", does="unused_web_server"),
            "web_page": self.ct.holder("bystander", does="unused_web_server"),
            "daemon": self.ct.holder("bystander"),
        }
        self._kill = night.kill
        self._has_killed = False
        self._is_taken = False  # a stranger's job on the run's card blocks its retry
        self._messages_before = 0
        self._plant_others()

    def run(self) -> list[tuple[int, str]]:
        """Return the promises that were broken, each with what was seen."""
        self._launch()
        for position, fate in enumerate(self.night.fates, 1):
            if self.broken or not self._play(fate, is_last=position == len(self.night.fates)):
                break
        diary = self._diary()
        attempts = [training.attempt for training in diary if training.seed == 1]
        self._expect(3, all(other.alive for other in self._others), "another job was ended")
        self._expect(7, all(training.is_alone for training in diary), f"the run was there twice: {diary}")
        self._expect(7, len(set(attempts)) == len(attempts), f"an attempt was started twice: {diary}")
        self._expect(2, max(attempts) <= 1 + self.night.retries, f"it had more attempts than it may: {diary}")
        return self.broken

    def _plant_others(self) -> None:
        self._others = [self.ct.plant("job", does="deadlock", gpus=[1]), self.ct.plant("bystander")]
        if self._is_taken:
            self._others.append(self.ct.plant("job", gpus=[0]))

    def _launch(self) -> None:
        night = self.night
        options = self.ct.holder("job", gpus=[0], on_term=night.on_term, checkpoint="checkpoint").argv[3:]
        words = {name: helper.command for name, helper in self._helpers.items()}
        words["train"] = shlex.join(["python3", "-S", "/usr/lib/lab/trainer.py", *options])
        words["then"] = "touch went-on.$GPU_LAUNCH_ATTEMPT"
        self.ct.sh(f"sed -i s,/bin/sh,{night.shell}, /etc/passwd; chmod 777 /root")  # a habit saves there
        self.ct.write(f"{_FOLDER}/job.sh", self.line.script.format(**words))
        command = " ".join([*(HELPERS[name] for name in night.helpers), self.line.text]).format(**words)
        answer = self._call(
            "pct_gpu_launch",
            command=command,
            name="train",
            user=night.user,
            chdir=_FOLDER,
            gpus=0,
            retries=night.retries,
        )
        assert answer["reason"] == "launched", answer

    def _play(self, fate: str, *, is_last: bool) -> bool:
        """Let the newest trainer meet the fate, and judge what the passes do. Return whether a trainer still works."""
        trainer = self._diary()[-1]
        members = self._members()
        if is_last and self.night.taken and fate != "reset":
            # A job that a pass sees beside the living run shares the card with it, and blocks no retry.
            self._is_taken = fate not in HANGS
            self._others.append(self.ct.plant("job", gpus=[0]))
        self._messages_before = len(told(self.node))
        with ThreadPoolExecutor() as pool:
            meanwhile = [pool.submit(self._one_pass) for _ in range(self.night.pass_meanwhile)]
            time.sleep(0.5 * len(meanwhile))
            self._strike(fate, trainer)
            for made in meanwhile:
                made.result()
        is_fatal = self._is_fatal(fate)
        if fate in STOPS:
            self._judge_our_ending(trainer, members)
            return self._judge_an_end(trainer, [["ended"]])
        if fate in (*HANGS, *REBOOTS):
            return self._judge_a_retry(fate, trainer, members)
        if not is_fatal:
            return self._judge_health(fate, trainer)
        if trainer.seed < self.line.seeds:
            until(lambda: self._diary()[-1] != trainer, "the sweep's next training")
            return self._judge_health(fate, self._diary()[-1])
        if fate == "raises" or (fate in CRASHES and not self.line.hides_signals):
            return self._judge_a_retry(fate, trainer, members)
        return self._judge_an_end(trainer, [["finished"]] if fate == "finishes" else [["finished"], ["ended"]])

    def _is_fatal(self, fate: str) -> bool:
        """Tell whether the trainer exits when it meets the fate."""
        survives = {"TERM": self.night.on_term == "flag", "floods": not self.line.stops_reading}
        return fate in (*CRASHES, *ENDS) and not survives.get(fate)

    def _strike(self, fate: str, trainer: Training) -> None:
        if fate.isupper():
            self.node.kill(trainer.pid, fate)
        elif fate == "freeze":
            self.node.run("lxc-freeze", "-n", "200")
        elif fate in REBOOTS:
            self._reboot(gently=fate == "shutdown")
        elif fate == "stopped":
            self._call("gpu_run", name="train", state="stopped", grace=_GRACE)
        elif fate == "reset":
            self._call("pct_gpu_reset", gpus=0, grace=_GRACE)
        elif fate != "trains":
            (self._folder / "draft").write_text(fate)
            (self._folder / "draft").rename(self._folder / f"fate.{trainer.pid}")
        if self._is_fatal(fate):
            until(lambda: not self.node.is_alive(trainer.pid), "the trainer's exit")

    def _reboot(self, *, gently: bool) -> None:
        if gently:
            self.node.kill(self.ct.init, _POWER_OFF)
            deadline = time.monotonic() + _GRACE
            until(lambda: not self.ct.init or time.monotonic() > deadline)
        if self.ct.init:
            with contextlib.suppress(AssertionError):  # it has just gone down by itself
                self.ct.stop()
        until(lambda: not self.ct.init, "the container's stop")
        self.ct.start()
        self._plant_others()

    def _judge_health(self, fate: str, trainer: Training) -> bool:
        helpers = self._living_helpers()
        self._make_passes()
        if fate == "STOP":
            self.node.kill(trainer.pid, "CONT")
        elif fate == "freeze":
            self.node.run("lxc-unfreeze", "-n", "200")
        if fate in PAUSES:
            self._passes_at_once()
        self._expect(3, self.node.is_alive(trainer.pid), "a healthy run was ended")
        self._expect(3, helpers <= self._living_helpers(), "a helper of a healthy run was ended")
        self._expect(2, self._diary()[-1] == trainer, "a healthy run was started again")
        self._expect(11, not self._messages(), f"the owner of a healthy run was told {self._messages()}")
        return True

    def _judge_an_end(self, trainer: Training, right_messages: list[list[str]]) -> bool:
        self._make_passes()
        self._expect(2, self._diary()[-1] == trainer, "a run that had finished or was ended was started again")
        self._expect(11, self._messages() in right_messages, f"of its end, the owner was told {self._messages()}")
        return False

    def _judge_a_retry(self, fate: str, trainer: Training, members: set[int]) -> bool:
        last_words = {"started_again", "gave_up", "finished", "ended", *["blocked"] * self._is_taken}
        self._make_passes(done=lambda: not last_words.isdisjoint(self._messages()))
        self._passes_at_once()
        retries_left = self.night.retries + 1 - trainer.attempt
        newest = self._diary()[-1]
        messages = self._messages()
        if not retries_left or self._is_taken:
            self._expect(2, newest == trainer, "it was started again with no retry left, or on somebody's card")
            self._expect(3, fate not in HANGS or self.node.is_alive(trainer.pid), "it was ended, and not for a retry")
            self._expect(11, messages == ["blocked" if retries_left else "gave_up"], f"the owner was told {messages}")
            return False
        if fate in REBOOTS and self.night.pass_meanwhile and messages[:1] == ["blocked"]:
            del messages[0]  # that pass has found the container stopped
        if self._has_killed and retries_left == 1 and newest == trainer and messages == ["gave_up"]:
            return False  # the pass has died between spending the last retry and the start
        if self._has_killed and messages[:1] == ["retry_failed"]:
            del messages[0]
        self._expect(0, newest != trainer and self.node.is_alive(newest.pid), "the run was not started again")
        self._expect(2, len(self._diary()) <= self._diary().index(trainer) + 2, "it was started again more than once")
        self._expect(11, messages == ["started_again"], f"of the retry, the owner was told {messages}")
        if fate in HANGS:
            self._judge_our_ending(trainer, members)
        self._expect(7, not any(map(self.node.is_alive, members)), "a member of the attempt before has outlived it")
        return True

    def _judge_our_ending(self, trainer: Training, members: set[int]) -> None:
        checkpoint = self._folder / "checkpoint"
        has_saved = checkpoint.exists() and checkpoint.read_text() == "complete\n"
        later_seeds = [
            later for later in self._diary() if later.attempt == trainer.attempt and later.seed > trainer.seed
        ]
        went_on = later_seeds or (self._folder / f"went-on.{trainer.attempt}").exists()
        self._expect(4, not went_on, "the run's line went on after we had ended its trainer")
        self._expect(4, has_saved or not self.night.on_term.startswith("save"), "a checkpoint was cut")
        self._expect(0, not any(map(self.node.is_alive, members)), "a member has outlived the end of its run")

    def _make_passes(self, done: Callable[[], bool] | None = None) -> None:
        """Make passes until `done`; without that, until they have had the time to take any run for unused."""
        self._passes_at_once()
        deadline = time.monotonic() + (self.patience if done else _IDLE_AFTER + 1)
        is_over = False
        while not (is_over or (done and done())):
            time.sleep(1.5)
            is_over = time.monotonic() > deadline
            self._passes_at_once()
        if self._has_killed and not done:
            self._passes_at_once()

    def _passes_at_once(self) -> None:
        with ThreadPoolExecutor() as pool:
            for made in [pool.submit(self._one_pass) for _ in range(self.night.passes)]:
                made.result()

    def _one_pass(self) -> None:
        processes = []

        def started(process: subprocess.Popen[bytes]) -> None:
            kill = self._kill
            if kill and kill[0] == len(processes):
                self._kill = None
                threading.Timer(kill[1], self._kill_module, [process]).start()
            processes.append(process)

        options = {"source": self.node.bound[0], "idle_after": _IDLE_AFTER, "grace": _GRACE}
        rows = one_pass(self.node, started=started, **options)
        self.answers += [{**row, "msg": row["message"]} for row in rows] or [{"reason": "killed", "msg": ""}]

    def _kill_module(self, process: subprocess.Popen[bytes]) -> None:
        """Kill the module, which is the only child of the process that has entered the node."""
        with contextlib.suppress(OSError):
            if process.poll() is None:
                for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
                    self._has_killed = True
                    os.kill(int(pid), signal.SIGKILL)

    def _diary(self) -> list[Training]:
        entries = map(str.split, (self._folder / "diary").read_text().splitlines())
        return [Training(int(pid), int(attempt), int(seed), word == "alone") for pid, attempt, seed, word in entries]

    def _members(self) -> set[int]:
        """Return the run's processes, by what they have inherited and by the births of its helpers."""
        found = self._living_helpers()
        for entry in self.node.path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if b"GPU_LAUNCH_ATTEMPT=" in (entry / "environ").read_bytes():
                    found.add(int(entry.name))
        return found

    def _living_helpers(self) -> set[int]:
        return {pid for helper in self._helpers.values() for pid in helper.pids if self.node.is_alive(pid)}

    def _messages(self) -> list[str]:
        """Return the kinds of the messages since the last fate struck."""
        return [kind for kind in told(self.node)[self._messages_before :] if kind not in _NOTICES]

    def _call(self, module: str, **options: Any) -> dict[str, Any]:
        self.answers.append(self.node.call(module, source=self.node.bound[0], vmid=200, **options))
        return self.answers[-1]

    def _expect(self, promise: int, holds: object, seen: str) -> None:
        """Note a broken promise. Promise 0 is the watchdog's purpose: a run that can be brought back is."""
        if not holds:
            self.broken.append((promise, seen))
