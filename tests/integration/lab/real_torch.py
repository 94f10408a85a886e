"""Real PyTorch in a lab container, and the proof of the cache purge that both the CPU and the GPU test run."""

import json
import re
import subprocess

from .containers import until
from .toolbox import Unavailable

JOBS = "/usr/lib/lab/torch_jobs.py"
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
_CACHES = "/tmp/torchinductor_root /root/.triton"


class Torch:
    def __init__(self, python):
        facts = "[sys.executable, torch.__version__, sys.prefix, sys.base_prefix]"
        code = f"import json, sys, torch; print(json.dumps({facts}))"
        found = subprocess.run([python, "-c", code], capture_output=True, text=True)
        if found.returncode:
            raise Unavailable(f"{python} has no PyTorch; name one that has it in TORCH_PYTHON")
        self.python, self.version, *prefixes = json.loads(found.stdout)
        self.directories = sorted({prefix for prefix in prefixes if not f"{prefix}/".startswith("/usr/")})

    def container(self, node, sources=None, vmid=200, **options):
        """`sources` says where the node has each of `directories`, if not under the same path."""
        binds = [
            f"lxc.mount.entry: {source} {directory[1:]} none rbind,ro,create=dir 0 0"
            for source, directory in zip(sources or self.directories, self.directories)
        ]
        options.setdefault("hostname", "train" if vmid == 200 else f"train{vmid}")
        return node.container(vmid, lines=[*binds, *options.pop("lines", ())], **options)

    def start(self, container, *arguments, signs=None):
        container.sh("rm -f /root/up-*")
        container.spawn(self.python, *arguments, env={"HOME": "/root"}, log="/root/jobs.log")

        def is_up():
            return all(container.path(f"/root/up-{sign}").exists() for sign in signs or [arguments[1]])

        try:
            until(lambda: is_up() or not container.node.pids_of(self.python + " " + arguments[0]), seconds=90)
            until(is_up, seconds=10)
        except AssertionError:
            raise AssertionError(container.path("/root/jobs.log").read_text()[-1500:]) from None

    def prove_purge(self, container, device, purge, say=print):
        """`purge(mode)` returns the container's row."""

        def compiles():
            output = container.run(
                "env",
                "HOME=/root",
                "sh",
                "-c",
                '"$@" 2>&1',
                "-",
                self.python,
                JOBS,
                "compile_once",
                device,
                check=False,
            )
            return "compiled and ran" in output, (re.findall(r"\w*Error: .*", output) or [output[-300:]])[-1]

        def files():
            return container.sh(f"find {_CACHES} -type f 2>/dev/null || true").split()

        self.start(container, JOBS, "compile_twice", device)
        caches = purge("always")["caches"]
        assert caches, caches
        assert all(cache["state"] == "skipped" for cache in caches)
        container.sh("touch /root/go")
        until(container.path("/root/compiled-again").exists, "the second compile", 180)
        say(f"a live job's cache was skipped ({caches[0]['why']}), and it compiled again")
        until(lambda: not any(map(container.node.pids_of, (JOBS, "compile_worker"))), "the job to end")

        written = files()
        caches = purge("if_corrupt")["caches"]
        assert files() == written, caches
        assert {cache["why"] for cache in caches} == {"it is healthy"}
        # As a power cut leaves them. With its pickles emptied too, Inductor would compile anew and pass.
        container.run("truncate", "-s", "0", *(name for name in written if name.endswith((".py", ".main.so"))))
        worked, error = compiles()
        assert not worked
        say(f"{len(written)} healthy files were kept; with their code emptied, the next run failed: {error[:110]}")

        broken = purge("if_corrupt")["caches"]
        worked, error = compiles()
        assert worked, (error, broken)
        caches = purge("always")["caches"]
        assert files() == [], caches
        assert not any(cache["left"] for cache in caches)
        say(f"after if_corrupt the run passed; a full purge took all {sum(c['entries'] for c in caches)} files")
