"""./dev demo: a zombie holds 100 GB in an 8-GPU lab container, and the real playbook gets it back."""

import subprocess

from .core import Lab


def main():
    with Lab() as lab:
        node = lab.node("pve1")
        container = node.container(200, hostname="train")
        container.plant("zombie", mib=12_800)
        jupyter = container.plant("bystander", name="jupyter-lab")
        monitor = container.plant("monitor", name="nvidia-smi")
        container.write(f"/tmp/torchinductor_root/ab/cab{'q' * 49}.main.so", b"\0" * 76_080)
        print(f"Lab node pve1, container 200. The ledger has, in MiB: {node.used()}")
        print("\n$ ansible-playbook -i pve1, -u root reset_training_node.yml -e vmid=200", flush=True)
        command = lab.command("reset_training_node.yml", "-u", "root", "-e", "vmid=200")
        status = subprocess.run(command, **{**lab.process_options(), "stdout": None}).returncode
        print(f"The ledger has {node.used()}. Jupyter lives: {jupyter.alive}. The monitor lives: {monitor.alive}.")
        return int(bool(status) or any(node.used()) or not (jupyter.alive and monitor.alive))
