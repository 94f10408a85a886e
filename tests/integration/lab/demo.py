"""./dev demo: a night in an 8-GPU lab container. A run hangs, and the real playbooks bring it back."""

import re
import time

from . import story
from .containers import until
from .core import Lab
from .inbox import Inbox

RUN = {"gpu_launch_command": "python3 finetune.py", "gpu_launch_user": "alice", "gpu_launch_retries": 2}
IDLE_AFTER = 8


def main():
    with Lab() as lab, Inbox() as inbox:
        node = lab.node("pve1")
        story.furnish(ct := node.container(200, hostname="train"))
        jupyter = ct.plant("bystander", name="jupyter-lab")

        def play(when, playbook, **variables):
            print(f"\n# {when}\n$ ansible-playbook -i pve1, -u root {playbook} -e vmid=200", flush=True)
            told, settings = len(inbox.messages), {**story.SETTINGS, "gpu_reset_idle_after": IDLE_AFTER}
            done = lab.play(playbook, quiet=True, vmid=200, gpu_reset_notify=inbox.url, **settings, **variables)
            summary = re.search(r"^pve1/200 train .*?(?=^Report: )", done.output, re.MULTILINE | re.DOTALL)
            print(summary[0].rstrip() if summary and not done.status else done.output)
            for message in inbox.messages[told:]:
                print("\nA message arrives:", message["title"], *message["message"].splitlines(), sep="\n  | ")
            return done.row["reason"]

        print(f"Lab node pve1, container 200. Here {IDLE_AFTER} s of unused cards count as stuck, not 30 minutes.")
        reasons = [play("In the evening, alice starts her run.", "relaunch.yml", gpu_launch_log="run.log", **RUN)]
        reasons.append(play("It hangs, while a thread keeps logging. One look proves nothing.", "watchdog.yml"))
        time.sleep(IDLE_AFTER)
        reasons.append(play("The next pass has measured how long its cards lay unused.", "watchdog.yml"))
        until(lambda: not any(node.used()), "the run to finish")
        reasons.append(play("By morning it has finished.", "watchdog.yml"))
        reasons.append(play("The next pass leaves it, and tells nobody again.", "watchdog.yml"))

        steps = [re.findall(r"step (\d+)", ct.sh(f"cat /home/alice/{name}")) for name in ("run.log.1", "run.log")]
        print(f"\nIts logs have the steps {','.join(steps[0])} and then {','.join(steps[1])}.")
        print(f"The cards' ledger has {node.used()} MiB. Jupyter lives: {jupyter.alive}.")
        as_told = reasons == ["launched", "running", "launched", "finished", "finished"] and len(inbox.messages) == 2
        return int(not (as_told and jupyter.alive and [*map(int, steps[0] + steps[1])] == [*range(1, 13)]))
