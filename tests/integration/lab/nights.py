"""Seeded nights with the watchdog: the shell line of a run, what befalls it, and what befalls the passes."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Line:
    """A shell line around `{train}`. `{then}` is a command that must never run once we have ended the run."""

    text: str
    script: str = ""  # the content of job.sh
    seeds: int = 1  # trainings, one after the other
    hides_signals: bool = False  # neither the status nor the log shows that a signal has ended the trainer
    awaits_helpers: bool = False  # it would never end beside a helper
    stops_reading: bool = False  # its reader leaves after a thousand lines


_SWEEP = "for seed in 1 2; do SEED=$seed {train}; done"
LINES = {
    "plain": Line("{train}"),
    "then": Line("{train}; {then}"),
    "and": Line("cd . && {train} && {then}"),
    "or": Line("{train} || {{ {then}; exit 1; }}"),
    "tee": Line("{train} 2>&1 | tee train.log"),
    "tee_then": Line("{train} | tee -a train.log; {then}"),
    "head": Line("{train} 2>&1 | head -n 1000", stops_reading=True),
    "subshell_tee": Line("(cd . && exec {train}) | tee train.log"),
    "head_before": Line("yes | head -n 1 && {train} 2>&1 | tee train.log"),
    "own_log": Line("{train} >train.log 2>&1; {then}"),
    "nohup": Line("nohup {train} &"),
    "nohup_own_log": Line("nohup {train} >train.log 2>&1 &"),
    "nohup_tee": Line("nohup {train} 2>&1 | tee train.log &"),
    "wait": Line("{train} & wait", awaits_helpers=True),
    "wait_then": Line("{train} & wait $! && {then}"),
    "subshell": Line("({train}; {then}) &"),
    "beside_a_failure": Line("{train} & false"),
    "daemon": Line("setsid -f {train}", hides_signals=True),
    "script": Line("sh job.sh", script='{train}\n{then}\necho "Done at $(date)"\n'),
    "strict_script": Line("bash job.sh", script="set -euo pipefail\n{train} 2>&1 | tee train.log\n{then}\n"),
    "script_with_tee": Line("bash job.sh", script="{train} 2>&1 | tee train.log\n{then}\n", hides_signals=True),
    "script_with_a_trap": Line("bash job.sh", script="trap 'echo Caught' TERM\n{train}\n{then}\n"),
    "sweep": Line(_SWEEP, seeds=2),
    "sweep_in_a_script": Line("bash job.sh 2>&1 | tee train.log", script=_SWEEP + "\n{then}\n", seeds=2),
}
# Each goes before the line.
HELPERS = {
    "monitor": "{monitor} >gpu.log &",
    "loop": "while sleep 1; do date; done >dates.log &",
    "tensorboard": "{tensorboard} &",
    "web_page": "{web_page} &",
    "failure": "python3 -c 'raise OSError(\"the port is in use\")' &",
    "setsid": "setsid -f {daemon};",
    "double_fork": "(env -i {daemon} &);",
}

HEALTHY = ("trains", "rare_steps", "steps_in_a_thread", "save_in_a_thread", "serve", "unused_web_server")
HANGS = ("deadlock", "logging_thread", "dead_producer", "asyncio_event")
CRASHES = ("raises", "segfaults", "KILL")
PAUSES = ("STOP", "freeze")
REBOOTS = ("reboot", "shutdown")  # the second sends SIGTERM first, where the container has systemd
ENDS = ("finishes", "floods", "TERM", "INT")
STOPS = ("stopped", "reset")  # through the modules gpu_run and pct_gpu_reset


@dataclass(frozen=True)
class Night:
    fates: tuple[str, ...]  # one after the other, for as long as a trainer is there to meet them
    line: str = "plain"
    helpers: tuple[str, ...] = ()
    on_term: str = "die"
    user: str = "root"
    shell: str = "/bin/sh"
    systemd: bool = False
    retries: int = 1
    passes: int = 1  # at once
    pass_meanwhile: bool = False  # a pass is under way when a fate strikes
    kill: tuple[int, float] | None = None  # which module run of a pass is killed once, and after how many seconds
    taken: bool = False  # somebody else's job comes to its card before the last fate


def generate(seed: int) -> Night:
    dice = random.Random(seed)
    line = dice.choice(list(LINES))
    helpers = dice.sample(list(HELPERS), 0 if LINES[line].awaits_helpers else dice.choice([0, 1, 1, 2]))
    earlier = [dice.choice(dice.choice([HANGS, CRASHES, PAUSES, REBOOTS])) for _ in range(dice.choice([0, 0, 1]))]
    earlier += ["finishes"] * dice.randrange(LINES[line].seeds)
    last = dice.choice(dice.choice([HEALTHY, HANGS, HANGS, CRASHES, CRASHES, REBOOTS, ENDS, ENDS, STOPS]))
    module_run = dice.choice([0, 1, 1, 1, 2])
    is_taken = dice.random() < 0.12
    return Night(
        fates=(*earlier, last),
        line=line,
        helpers=tuple(helpers),
        on_term=dice.choice(["die", "save:0.3", "flag"]),
        user=dice.choice(["root", "alice"]),
        systemd=dice.random() < 0.25 or "shutdown" in (*earlier, last),
        retries=dice.choice([0, 1, 2, 2, 3]),
        passes=dice.choice([1, 1, 2, 3]),
        pass_meanwhile=dice.random() < 0.4 and not is_taken,
        kill=dice.choice([None, (module_run, round(dice.uniform(0.2, 5 if module_run == 1 else 1), 2))]),
        taken=is_taken,
        shell=dice.choice(["/bin/sh", "/bin/bash"]),
    )
