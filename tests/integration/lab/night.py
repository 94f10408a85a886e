"""The campaign's watchdog kinds: a launched run meets its fate, and passes come, overlap and are killed.

The oracle reads the run's births and /proc. No healthy run may be ended, and no run may be there twice.
"""

import random
import time
from dataclasses import dataclass

from .containers import until
from .nodes import answer_of
from .watchdog import start_pass, then_healthy

HEALTHY = ("rare_steps", "serve", "save_in_a_thread", "unused_web_server")
STUCK = ("deadlock", "logging_thread", "dead_producer", "asyncio_event")
ENDINGS = ("KILL", "TERM", "finished", "reset")
_IDLE_AFTER = 4


@dataclass(frozen=True)
class Night:
    fate: str
    retries: int = 1
    passes: int = 1  # at once
    kill_after: float = 0  # seconds, for a pass before the others; 0 for none
    taken: bool = False  # somebody else's job has come to its card


def generate(seed):
    dice = random.Random(seed)
    return Night(
        fate=dice.choice([*HEALTHY, *STUCK, *STUCK, *ENDINGS, "KILL", "KILL"]),
        retries=dice.choice([0, 1, 1, 2]),
        passes=dice.choice([1, 2, 3]),
        kill_after=dice.choice([0, round(dice.uniform(0.3, 5), 2), round(dice.uniform(0.3, 5), 2)]),
        taken=dice.random() < 0.15,
    )


class NightTrial:
    def __init__(self, node, night):
        self.node, self.night, self.answers, self.broken = node, night, [], []
        self.ct = node.container(200, gpus=[0, 1])
        habit = {"does": night.fate, "on_term": "flag"} if night.fate not in ENDINGS else {}
        self.first = self.ct.holder("job", **habit, **({"lifetime": 2} if night.fate == "finished" else {}))
        self.later = self.ct.holder("job", does="rare_steps")
        self.others = [self.ct.plant("job", does="deadlock", gpus=[1]), self.ct.plant("bystander")]

    def run(self):
        night, node = self.night, self.node
        command = then_healthy(self.first, self.later)
        self._call("pct_gpu_launch", command=command, wait=0, gpus=0, retries=night.retries)
        self.first.wait()
        self._meet_its_fate()
        if night.taken:
            self.others.append(self.ct.plant("job", gpus=[0]))
        if night.kill_after:
            killed = self._start_pass()
            time.sleep(night.kill_after)
            node.kill(" ".join(map(str, node.pids_of("modules.pct_gpu_reset")[:1])))
            killed.communicate()
        for _ in range(2):
            self.answers += map(answer_of, [self._start_pass() for _ in range(night.passes)])
        self._judge()
        return self.broken

    def _meet_its_fate(self):
        fate = self.night.fate
        if fate in ("KILL", "TERM"):
            self.node.kill(self.first.pid, fate)
        if fate == "reset":
            self._call("pct_gpu_reset", gpus=0)
        if fate in ENDINGS:
            until(lambda: not self.node.pids_of("count=4096"), "the run's end")
            return
        for _ in range(2 if fate in HEALTHY else 8):
            time.sleep(_IDLE_AFTER / 2 + 0.5)
            (job,) = (job for job in self._call("gpu_holder_info", gpus=0)["jobs"] if job["gpus"] == [0])
            if (job["unused_seconds"] or 0) >= _IDLE_AFTER:
                break

    def _judge(self):
        night, copies = self.night, [*self.first.pids, *self.later.pids]
        due = night.fate in (*STUCK, "KILL") and night.retries and not night.taken
        alive = [pid for pid in copies if self.node.is_alive(pid)]
        self._expect(3, all(each.alive for each in self.others), "another job was ended")
        self._expect(7, len(alive) <= 1 and len(self.later.pids) <= 1, f"the run was there twice: {copies}")
        if due:
            self._expect(0, self.later.alive, "the run was not started again")
        else:
            self._expect(2, not self.later.pids, "the run was started again without cause")
            self._expect(3, self.first.alive or night.fate in ENDINGS, "a run was ended, and not to start it again")

    def _start_pass(self):
        return start_pass(self.node, source=self.node.bound[0], idle_after=_IDLE_AFTER)

    def _call(self, module, **options):
        return self.node.call(module, source=self.node.bound[0], vmid=200, **options)

    def _expect(self, promise, holds, seen):
        if not holds:
            self.broken.append((promise, seen))
