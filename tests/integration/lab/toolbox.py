"""What a node has beyond this machine's /usr, kept in the project's folder. Nothing is installed or started."""

import compileall
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parents[2]
TOOLS = PROJECT / ".dev" / "lab"
DRIVER = "580.178.04"
PACKAGES = [
    "lxc",
    "liblxc1",
    "liblxc-common",
    "tini",
    "openssh-server",
    "openssh-client",
    "python3-requests",
    "systemd",
    "iproute2",
]
MANAGERS = ["supervisor", "cron", "docker.io", "podman", "runc", "ninja-build"]
MANAGERS += ["ipython3", "vim-tiny", "task-spooler", "python3-celery", "jupyter-server", "python3-ipykernel"]
PM2 = "pm2@7.0.4"


class Unavailable(Exception):
    """This machine cannot run the lab."""


def cgroup_root():
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    return next((Path(fields[1]) for fields in mounts if fields[2] == "cgroup2"), None)


def require_machine():
    filesystems = Path("/proc/filesystems").read_text().split() if sys.platform == "linux" else []
    needs = {
        "Linux": sys.platform == "linux",
        "root (try sudo)": os.geteuid() == 0,
        "a writable cgroup v2 mount": filesystems and os.access(cgroup_root() or "/nowhere", os.W_OK),
        "overlayfs (modprobe overlay)": "overlay" in filesystems,
        "FUSE (modprobe fuse)": "fuse" in filesystems,
        "user namespaces": os.path.exists("/proc/self/ns/user"),
        "Debian's or Ubuntu's apt-get and dpkg": shutil.which("apt-get") and shutil.which("dpkg"),
        "/usr/bin/python3": os.path.exists("/usr/bin/python3"),
        **{program: shutil.which(program) for program in ("gcc", "unshare", "nsenter", "setpriv")},
    }
    missing = [need for need, present in needs.items() if not present]
    if missing:
        raise Unavailable(f"the lab needs {', '.join(missing)}")
    if subprocess.run(["unshare", "--pid", "--mount", "--cgroup", "--net", "--fork", "true"]).returncode:
        raise Unavailable("the lab needs the right to make namespaces (CAP_SYS_ADMIN)")


def prepare(managers=False):
    require_machine()
    TOOLS.mkdir(parents=True, exist_ok=True)
    with open(TOOLS / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _build("packages", " ".join(PACKAGES).encode(), lambda usr: _unpack(usr, TOOLS / "debs", PACKAGES))
        if managers:
            _build("managers", " ".join([*MANAGERS, PM2]).encode(), _install_managers)
        sources = b"".join(path.read_bytes() for path in sorted((HERE / "node").iterdir()) if path.is_file())
        _build("proxmox", sources, _install_proxmox)
        _build("nvml", sources, _compile_nvml)
        _build("shortcuts", sources, _install_shortcuts)
        compileall.compile_dir(PROJECT / "plugins", quiet=2)  # for the tests that call a module without Ansible


def _build(name, inputs, make):
    stamp = TOOLS / f"{name}.stamp"
    digest = hashlib.sha256(inputs).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        shutil.rmtree(TOOLS / name, ignore_errors=True)
        (TOOLS / name).mkdir()
        make(TOOLS / name)
        stamp.write_text(digest)


def _install_managers(usr):
    _unpack(usr, usr / "debs", MANAGERS)
    shutil.rmtree(usr / "debs")
    if shutil.which("npm"):
        install = ["npm", "install", "--global", "--ignore-scripts", "--no-audit", "--no-fund", f"--prefix={usr}", PM2]
        subprocess.run([*install, f"--cache={TOOLS}/npm"], check=True, capture_output=True)
        shutil.rmtree(TOOLS / "npm")


def fetch_alone(package, tree):
    """Unpack one package, without its dependencies."""
    shutil.rmtree(tree, ignore_errors=True)
    tree.mkdir()
    _download(tree / "debs", [package, "--reinstall"])
    subprocess.run(["dpkg", "-x", *(tree / "debs").glob(f"{package}_*.deb"), tree], check=True)
    shutil.rmtree(tree / "debs")


def _unpack(usr, debs, packages):
    if not debs.exists():
        _download(debs, packages)
    for deb in sorted(debs.glob("*.deb")):
        tree = TOOLS / "unpacked"
        subprocess.run(["dpkg", "-x", deb, tree], check=True)
        for name in ("usr", "bin", "sbin", "lib"):
            if (tree / name).is_dir() and not (tree / name).is_symlink():
                target = usr if name == "usr" else usr / name
                subprocess.run(["cp", "-a", "-T", "--remove-destination", tree / name, target], check=True)
        shutil.rmtree(tree)
    compileall.compile_dir(usr / "lib/python3", quiet=2)


def _download(debs, packages):
    """The packages, and whatever they need that this machine lacks."""
    apt = debs.with_suffix(".apt")
    for directory in ("lists/partial", "archives/partial"):
        (apt / directory).mkdir(parents=True, exist_ok=True)
    private = [
        f"-oDir::State::Lists={apt}/lists",
        f"-oDir::Cache={apt}",
        "-oDebug::NoLocking=1",
        "-oAPT::Sandbox::User=root",
    ]
    wanted = ["install", "-y", "--download-only", "--no-install-recommends", "--no-upgrade", *packages]
    for arguments in (["update"], wanted):
        done = subprocess.run(["apt-get", "-qq", *private, *arguments], capture_output=True, text=True)
        if done.returncode:
            raise Unavailable(f"apt-get could not fetch the lab's packages: {done.stderr.strip()}")
    (apt / "archives").rename(debs)
    shutil.rmtree(apt)


def _install_proxmox(usr):
    shutil.copytree(HERE / "node", usr / "lib/lab", ignore=shutil.ignore_patterns("__pycache__"))
    subprocess.run(["/usr/bin/python3", "-m", "compileall", "-q", usr / "lib/lab"], check=True)
    for path, function in (("bin/pvesh", "pvesh"), ("sbin/pct", "pct"), ("bin/lab-api", "api")):
        program = usr / path
        program.parent.mkdir(exist_ok=True)
        program.write_text(
            f"#!/usr/bin/python3 -S\nimport sys\nsys.path.insert(0, '/usr/lib/lab')\n"
            f"import commands\ncommands.{function}()\n"
        )
        program.chmod(0o755)


def _install_shortcuts(usr):
    packages = usr / "lib/python3/dist-packages"
    packages.mkdir(parents=True), (usr / "bin").mkdir()
    shutil.copy(HERE / "node/compiled_once.py", packages)
    (packages / "lab.pth").write_text("import compiled_once\n")
    shutil.copy(shutil.which("py-spy", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}"), usr / "bin")


def _compile_nvml(usr):
    library = usr / f"lib/{os.uname().machine}-linux-gnu/libnvidia-ml.so.{DRIVER}"
    library.parent.mkdir(parents=True)
    subprocess.run(["gcc", "-shared", "-fPIC", "-O1", "-Wall", "-o", library, HERE / "node/nvml.c"], check=True)
    library.with_name("libnvidia-ml.so.1").symlink_to(library.name)
