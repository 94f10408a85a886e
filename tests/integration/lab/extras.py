"""Other releases of Ansible, and community.proxmox, fetched once into .dev/."""

import contextlib
import fcntl
import glob
import os
import shutil
import subprocess
import sys
import zipfile

from .toolbox import PROJECT

DEV = PROJECT / ".dev"
ANSIBLE_PACKAGE = "ansible==12.3.0"


def find_python(*minors):
    """The first of these Python 3 releases that this machine has."""
    for minor in minors:
        if sys.version_info.minor == minor:
            return os.path.realpath(sys.executable)
        managed = glob.glob(os.path.expanduser(f"~/.pyenv/versions/3.{minor}.*/bin/python3"))
        for path in filter(None, [*managed, shutil.which(f"python3.{minor}")]):
            if subprocess.run([path, "-c", ""], capture_output=True).returncode == 0:
                return path
    return None


@contextlib.contextmanager
def _once(name):
    with open(DEV / f"{name}.lock", "a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        missing = not (lock.tell() and (DEV / name).exists())
        yield missing
        lock.write("made\n" * missing)


def _pip(python, *arguments):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    done = subprocess.run([python, "-m", "pip", *arguments], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr


def environment(name, python, *requirements):
    """The bin directory of a virtual environment with these packages."""
    with _once(name) as missing:
        if missing:
            subprocess.run([python, "-m", "venv", "--clear", DEV / name], check=True)
            _pip(DEV / name / "bin/python", "install", *requirements)
    return DEV / name / "bin"


def community_proxmox():
    """A collections path with community.proxmox, from the `ansible` package."""
    target = DEV / "community"
    with _once(target.name) as missing:
        if missing:
            _pip(sys.executable, "download", "--no-deps", "--dest", target, ANSIBLE_PACKAGE)
            (wheel,) = target.glob("*.whl")
            with zipfile.ZipFile(wheel) as archive:
                ours = [
                    name for name in archive.namelist() if name.startswith("ansible_collections/community/proxmox/")
                ]
                archive.extractall(target, ours)
            wheel.unlink()
    return target
