"""Other releases of Ansible, and other collections, fetched once into .dev/."""

import contextlib
import fcntl
import glob
import os
import shutil
import subprocess
import sys
import zipfile
from unittest import SkipTest

from . import toolbox
from .toolbox import PROJECT

DEV = PROJECT / ".dev"
ANSIBLE_PACKAGE = "ansible==12.3.0"
_PIP_OF_ANSIBLE_TEST = "24.2"
RELEASES = {
    "core-2.15": ("ansible-core==2.15.*", (11, 10, 9)),
    "core-2.16.3": ("ansible-core==2.16.3", (11, 12, 10)),
    "core-2.21": ("ansible-core==2.21.*", (13, 12)),
    "core-newest": ("ansible-core>=2.22", (14, 13)),
}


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
        missing = not (lock.seek(0, os.SEEK_END) and (DEV / name).exists())
        yield missing
        lock.write("made\n" * missing)
        lock.flush()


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


def ansible_playbook(name):
    """That program of another release of Ansible. The test is skipped if the Python for it is absent."""
    requirement, minors = RELEASES[name]
    python = find_python(*minors)
    if python is None:
        raise SkipTest(f"{requirement} needs Python 3.{minors[-1]}")
    return environment(name, python, requirement, "apprise", "-r", PROJECT / "requirements.txt") / "ansible-playbook"


def with_lowest_versions():
    """An ansible-playbook beside the oldest release of each library that the docs allow."""
    pins = [line.replace(">=", "==") for line in (PROJECT / "requirements.txt").read_text().split()]
    return environment("lowest", sys.executable, "ansible-core==2.15.0", "apprise==1.2.0", *pins) / "ansible-playbook"


@contextlib.contextmanager
def home_for_ansible_test():
    """Yield the variables under which ansible-test sets its tools up in .dev/, from pip's index alone.

    It would download get-pip.py for each of its virtual environments, unless its cache has such a script.
    """
    home = DEV / "sanity"
    with _once(home.name):
        script = home / ".ansible/test/cache/get_pip_{}.py".format(_PIP_OF_ANSIBLE_TEST.replace(".", "_"))
        script.parent.mkdir(parents=True, exist_ok=True)
        script.write_text("import ensurepip\nensurepip.bootstrap()\n")
        settings = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
        yield {"HOME": str(home), **settings}


def other_collections():
    """A collections path with community.proxmox and ansible.posix, from the `ansible` package."""
    target = DEV / "collections"
    with _once(target.name) as missing:
        if missing:
            _pip(sys.executable, "download", "--no-deps", "--dest", target, ANSIBLE_PACKAGE)
            (wheel,) = target.glob("*.whl")
            wanted = ("ansible_collections/community/proxmox/", "ansible_collections/ansible/posix/")
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(target, [name for name in archive.namelist() if name.startswith(wanted)])
            wheel.unlink()
    return target


def promtool():
    """Debian's build, which needs none of its package's dependencies."""
    with _once("prometheus") as missing:
        if missing:
            toolbox.fetch_alone("prometheus", DEV / "prometheus")
    return DEV / "prometheus/usr/bin/promtool"


def busybox():
    """Debian's build, which needs only the C library."""
    with _once("busybox") as missing:
        if missing:
            toolbox.fetch_alone("busybox", DEV / "busybox")
    return next((DEV / "busybox").glob("**/bin/busybox"))
