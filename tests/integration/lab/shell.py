"""./dev lab: a shell in which ssh and Ansible reach a lab node."""

import os
import subprocess
import sys

from .core import Lab


def main():
    with Lab() as lab:
        lab.node("pve1").container(200, hostname="train").plant("zombie", mib=12_800)
        if not sys.argv[1:]:
            print("Try: ansible-playbook -i pve1, gpu_status.yml -e vmid=200")
            print(f"     ssh -F {lab.directory}/ssh/config pve1\nThe lab ends with this shell.")
        return subprocess.run(sys.argv[1:] or [os.environ.get("SHELL", "sh")], env=lab.environment()).returncode
