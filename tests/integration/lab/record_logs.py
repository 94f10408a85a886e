"""Record how real trainers end, into tests/recorded/logs. It needs torch, lightning and accelerate."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LOGS = Path(__file__).parents[2] / "recorded/logs"
PLAIN = """
import os, sys, time
print("pid", os.getpid(), flush=True)
time.sleep(3)
if sys.argv[1] == "crash" and os.environ.get("RANK", "1") == "1":
    raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
time.sleep(0 if sys.argv[1] == "finish" else 60)
"""
LIGHTNING = """
import os, sys, time, lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def training_step(self, batch, index):
        if index == 2:
            print("pid", os.getpid(), flush=True)
        if index == 5 and sys.argv[1] == "crash":
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        time.sleep(0.2)
        return self.layer(batch).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
steps = 8 if sys.argv[1] == "finish" else 300
lightning.Trainer(max_epochs=1, logger=False).fit(Model(), torch.utils.data.DataLoader(torch.ones(steps, 1)))
"""
LAUNCHERS = {
    "torchrun": (["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"], PLAIN, 2),
    "accelerate": (["-m", "accelerate.commands.launch", "--cpu", "--num_processes=1"], PLAIN, 1),
    "lightning": ([], LIGHTNING, 1),
}
# What happens, who gets which signal, and the true state afterwards.
ENDS = {
    "finish": (None, None, "finished"),
    "crash": (None, None, "crashed"),
    "term-ranks": ("ranks", signal.SIGTERM, "ended"),
    "int-ranks": ("ranks", signal.SIGINT, "ended"),
    "term-launcher": ("launcher", signal.SIGTERM, "ended"),
}


def record(program, end, folder):
    launcher, script, count = LAUNCHERS[program]
    whom, number, state = ENDS[end]
    log = folder / "log"
    (folder / "train.py").write_text(script)
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, *launcher, "train.py", end], cwd=folder, stdout=output, stderr=output
        )
    while len(ranks := re.findall(r"pid (\d+)", log.read_text())) < count:
        time.sleep(0.1)
    for pid in {"ranks": ranks, "launcher": [process.pid], None: []}[whom]:
        os.kill(int(pid), number)
    status = process.wait()
    text = log.read_bytes().decode().replace(sys.prefix, "/opt/venv").replace(sys.base_prefix, "/usr")
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.replace(str(folder), "/home/alice").split("\n")]
    shown = "\n".join(lines[-200:]).replace(os.uname().nodename, "train")
    (LOGS / f"{program}-{end}.{status if status >= 0 else 128 - status}.{state}.log").write_text(shown)


if __name__ == "__main__":
    LOGS.mkdir(exist_ok=True)
    for name in LAUNCHERS:
        for ending in ENDS:
            if ending != "term-launcher" or name == "torchrun":
                with tempfile.TemporaryDirectory() as temporary:
                    record(name, ending, Path(temporary))
