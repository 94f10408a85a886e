"""The scene of the demo and the manual: alice's eight-rank run hangs, as rank 5 waits for a batch that never comes.

The processes, their stacks and their waits are real. A few lines stand in for PyTorch.
"""

import time

from .containers import until

SETTINGS = {"gpu_reset_hung_after": 5, "gpu_reset_grace": 4}  # in place of ten minutes and 30 s
_HOLDER = """import os, sys
sys.path.insert(0, "/usr/lib/lab")
sys.argv[1:] = {arguments}
import holder
"""
_FILES = {
    "/opt/bin/torchrun": "#!/usr/bin/python3\n"
    + _HOLDER.format(arguments='["launcher", "minors=0", "ranks=8", "script=/opt/bin/rank"]')
    + "holder.main()\n",
    "/opt/bin/rank": """export LOCAL_RANK=$RANK LOCAL_WORLD_SIZE=8 WORLD_SIZE=$((8 * ${NNODES:-1}))
RANK=$((RANK + 8 * ${NODE_RANK:-0})) PYTHONPATH=/opt/site-packages exec python3 -u train.py
""",
    "/opt/bin/ollama": "#!/usr/bin/python3\n"
    + _HOLDER.format(arguments='["job", "minors=6", "mib=9216", "does=serve", "tag=ollama"]')
    + "holder.main()\n",
    "/opt/site-packages/collectives.py": 'import os\nos.environ.pop("CUDA_VISIBLE_DEVICES", None)\n'
    + _HOLDER.format(arguments='["job", f"minors={int(os.environ[\'LOCAL_RANK\']) ^ 1}", "on_term=flag", "tag=rank"]')
    + """import threading
holder.take_cards(12288, listed=True), holder.handle_term(), holder.born()
def all_reduce(data):
    threading.Event().wait()
""",
    "/home/alice/finetune.py": _HOLDER.format(arguments='["job", "minors=0", "on_term=flag", "tag=finetune"]')
    + """import itertools, pathlib, queue, threading, time
holder.take_cards(12288, listed=True), holder.handle_term(), holder.born()
checkpoint, cue = pathlib.Path("last.ckpt"), pathlib.Path(f"cue.{os.environ['GPU_LAUNCH_ATTEMPT']}")

def heartbeat():
    while True:
        print("still alive", flush=True)
        time.sleep(3)

def fetch():
    news = cue.read_text() if cue.exists() else ""
    if news == "no batch":
        threading.Thread(target=heartbeat, daemon=True).start()
        queue.Queue().get()
    return news

def forward(batch):
    holder.send_work()
    if batch == "a long batch":
        raise RuntimeError("CUDA out of memory. Tried to allocate 20.00 GiB")

for step in itertools.count(int(checkpoint.read_text()) + 1 if checkpoint.exists() else 1):
    if (batch := fetch()) == "the last batch":
        break
    forward(batch)
    print("step", step, flush=True)
    pathlib.Path("next.ckpt").write_text(str(step))
    os.rename("next.ckpt", checkpoint)
    time.sleep(2)
print("The model is saved.")
""",
    "/home/alice/loader.py": "import queue" + "\n" * 29 + "def fetch():\n    return queue.Queue().get()\n",
    "/home/alice/train.py": "import os, collectives, loader"
    + "\n" * 85
    + """def step():
    batch = loader.fetch() if int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 3 else 0
    collectives.all_reduce(batch)
print("step 4711")
step()
""",
}


def furnish(ct):
    for path, text in _FILES.items():
        ct.write(path, text, "755")
    ct.write("/home/alice/.profile", "PATH=/opt/bin:$PATH\n")


def hang(ct):
    births = ct.node.path("/dev/.gpu/born/rank")
    births.unlink(missing_ok=True)
    ct.as_alice("cd /home/alice; setsid -f /opt/bin/torchrun train.py </dev/null >train.log 2>&1")
    until(lambda: births.exists() and len(births.read_text().split()) == 8, "the ranks")
    time.sleep(SETTINGS["gpu_reset_hung_after"] + 1)


def serve(ct):
    ct.spawn("/opt/bin/ollama", "runner")
    until(lambda: ct.node.used()[7] >= 9216)
