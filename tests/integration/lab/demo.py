"""./dev demo: a run hangs in an 8-GPU lab container. The real playbooks show where, and get the cards back."""

import subprocess

from . import story
from .core import Lab


def main():
    with Lab() as lab:
        node = lab.node("pve1")
        container = node.container(200, hostname="train")
        jupyter = container.plant("bystander", name="jupyter-lab")
        print("Lab node pve1, container 200. A run starts, and hangs. Here 5 s of that count as hung, not ten minutes.")
        story.furnish(container)
        story.hang(container)
        print(f"The cards' ledger has, in MiB: {node.used()}")
        statuses = []
        for playbook in ("gpu_status.yml", "reset_training_node.yml"):
            print(f"\n$ ansible-playbook -i pve1, -u root {playbook} -e vmid=200", flush=True)
            command = lab.command(playbook, "-u", "root", "-e", "vmid=200", **story.SETTINGS)
            options = lab.process_options({"ANSIBLE_DISPLAY_OK_HOSTS": "no", "ANSIBLE_DISPLAY_SKIPPED_HOSTS": "no"})
            statuses.append(subprocess.run(command, **{**options, "stdout": None}).returncode)
        print(f"The ledger has {node.used()}. Jupyter lives: {jupyter.alive}.")
        return int(any(statuses) or any(node.used()) or not jupyter.alive)
