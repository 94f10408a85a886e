"""./dev demo: the real playbooks in an 8-GPU lab container. They clear its cards, and see a run through a night."""

import re
import shlex
import subprocess
import time

from . import story
from .containers import Container, until
from .core import Lab
from .inbox import Inbox
from .toolbox import PROJECT

_IDLE_AFTER = 8
_RUN = """\
gpu_run: finetune
gpu_launch_command: python3 finetune.py
gpu_launch_user: alice
gpu_launch_log: run.log
gpu_launch_retries: 3
"""
_INVENTORY = """\
pve1 ansible_user=root

[all:vars]
# Seconds, so that the night is short. The defaults are 30 minutes, 10 minutes and 30 seconds.
gpu_reset_idle_after={idle_after}
gpu_reset_hung_after={gpu_reset_hung_after}
gpu_reset_grace={gpu_reset_grace}
gpu_reset_notify={url}
"""
_SUMMARY = re.compile(r"^TASK \[[^\n]*Report\][^\n]*\n(.*?)^ok: ", re.MULTILINE | re.DOTALL)


class Terminal:
    """Types commands in a folder that has the project's playbooks, shows what comes of them, and checks facts."""

    def __init__(self, lab: Lab, inbox: Inbox) -> None:
        self.failures: list[str] = []
        self._inbox = inbox
        self._folder = lab.directory / "clone"
        self._options = {**lab.process_options(), "cwd": self._folder}
        self._folder.mkdir()
        for path in (*PROJECT.glob("*.yml"), *(PROJECT / name for name in ("collections", "playbooks", "roles"))):
            (self._folder / path.name).symlink_to(path)

    def say(self, text: str) -> None:
        print(f"\n# {text}", flush=True)

    def write(self, name: str, content: str) -> None:
        (self._folder / name).write_text(content)
        print(f"$ cat {name}\n{content}", end="", flush=True)

    def play(self, arguments: str) -> None:
        """Run a playbook, and show its summary and its messages. If it fails, show all of its output."""
        command = f"ansible-playbook -i hosts {arguments}"
        print(f"$ {command}", flush=True)
        earlier_messages = len(self._inbox.messages)
        done = subprocess.run(shlex.split(command), **self._options)
        summary = _SUMMARY.search(done.stdout)
        print(summary[1].strip("\n") if summary and not done.returncode else done.stdout)
        for message in self._inbox.messages[earlier_messages:]:
            print("\nA message arrives:", message["title"], *message["message"].splitlines(), sep="\n    ")
        if done.returncode:
            self.failures.append(f"{command} exits with 0")

    def check(self, fact: str, holds: object) -> None:
        print(f"[{'true' if holds else 'FALSE'}] {fact}", flush=True)
        if not holds:
            self.failures.append(fact)


def main() -> int:
    with Lab() as lab, Inbox() as inbox:
        ct = lab.node("pve1").container(200, hostname="train")
        story.furnish(ct)
        terminal = Terminal(lab, inbox)
        terminal.say("A lab node with container 200. Of each playbook's output, only the summary is shown.")
        terminal.say(
            "The lines in brackets are the lab's own checks, by the kernel's ledger of the cards and the logs."
        )
        terminal.write("hosts", _INVENTORY.format(idle_after=_IDLE_AFTER, url=inbox.url, **story.SETTINGS))
        _clear_the_cards(terminal, ct)
        _play_the_night(terminal, ct)
        _look_in_the_morning(terminal, ct, inbox)
    for failure in terminal.failures:
        print(f"It is not true that {failure}.")
    return int(bool(terminal.failures))


def _clear_the_cards(terminal: Terminal, ct: Container) -> None:
    terminal.say("In the evening, a hung torchrun holds all eight cards.")
    jupyter = ct.plant("bystander", name="jupyter-lab")
    story.hang(ct)
    terminal.check(f"every card has memory in use: {ct.node.used()} MiB", all(ct.node.used()))
    terminal.play("reset_training_node.yml -e vmid=200")
    terminal.check(f"no card has memory in use: {ct.node.used()} MiB", not any(ct.node.used()))
    terminal.check("Jupyter still runs in the container", jupyter.alive)


def _play_the_night(terminal: Terminal, ct: Container) -> None:
    terminal.say("Alice starts her next run. A timer would type watchdog.yml every five minutes.")
    terminal.write("run.yml", _RUN)
    terminal.play("relaunch.yml -e vmid=200 -e @run.yml")

    terminal.say("It hangs, while a thread keeps logging. One look proves nothing.")
    _cue(ct, 1, "no batch")
    until(lambda: "still alive" in ct.path("/home/alice/run.log").read_text(), "the hang")
    terminal.play("watchdog.yml")
    terminal.say("By the next pass, its cards have lain unused for too long.")
    time.sleep(_IDLE_AFTER)
    terminal.play("watchdog.yml")

    terminal.say("Later it runs out of memory.")
    _cue(ct, 2, "a long batch")
    until(lambda: not any(ct.node.used()), "the crash")
    terminal.play("watchdog.yml")

    terminal.say("A backup stops the container, and starts it again.")
    ct.stop()
    ct.start()
    terminal.play("watchdog.yml")

    terminal.say("Towards morning, it finishes.")
    _cue(ct, 4, "the last batch")
    until(lambda: not any(ct.node.used()), "the run to finish")
    terminal.play("watchdog.yml")


def _look_in_the_morning(terminal: Terminal, ct: Container, inbox: Inbox) -> None:
    terminal.say("Alice looks what has become of her run.")
    terminal.play("gpu_runs.yml")
    print()
    terminal.play("gpu_runs.yml -e gpu_run=finetune")
    print()
    logs = [ct.path(f"/home/alice/run.log{ending}") for ending in (".1", ".2", ".3", "")]
    texts = [log.read_text() if log.exists() else "" for log in logs]
    steps = [[int(step) for step in re.findall(r"^step (\d+)$", text, re.MULTILINE)] for text in texts]
    spans = ", ".join(f"{own[0]}-{own[-1]}" for own in steps if own)
    # A step that was cut off before its checkpoint is taken again.
    has_resumed = all(steps) and all(later[0] - earlier[-1] in (0, 1) for earlier, later in zip(steps, steps[1:]))
    terminal.check(f"each of four attempts went on where the last had stopped: steps {spans}", has_resumed)
    terminal.check("the last attempt has saved the model", "The model is saved." in texts[-1])
    terminal.check("no card has memory in use", not any(ct.node.used()))
    news = [message for message in inbox.messages if "finetune" in message["title"]]
    words = ("was stuck", "has crashed", "was interrupted", "has finished")
    is_told = len(news) == len(words) and all(word in message["title"] for word, message in zip(words, news))
    terminal.check("one message each has told of the hang, the crash, the reboot and the finish", is_told)
    terminal.check("the message about the crash has its error", is_told and "CUDA out of memory" in news[1]["message"])


def _cue(ct: Container, attempt: int, batch: str) -> None:
    """Have the loader of that attempt of finetune.py come upon this batch."""
    ct.write(f"/home/alice/cue.{attempt}", batch)
