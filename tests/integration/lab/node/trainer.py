"""A training loop for the campaign's nights. It takes holder.py's arguments, and meets the fate that it is sent.

It writes each start to the file `diary` in its folder, and reads its fate from `fate.PID` there.
"""

import ctypes
import fcntl
import itertools
import os
import signal
import sys
import time
from pathlib import Path

import habits
import holder

_STEP_SECONDS = 0.3


def is_the_only_one() -> bool:
    """Take a lock for the rest of this process's life, and return whether it was free."""
    try:
        fcntl.flock(os.open("trainer.lock", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def meet(fate: str) -> None:
    if fate == "finishes":
        sys.exit(0)
    elif fate == "raises":
        raise RuntimeError("CUDA out of memory")
    elif fate == "segfaults":
        ctypes.string_at(0)
    elif fate == "floods":
        print("a line\n" * 2000, flush=True)
    elif fate:
        getattr(habits, fate)()


def main() -> None:
    company = "alone" if is_the_only_one() else "twice"
    holder.take_cards(1024, listed=True)
    holder.handle_term()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # `&` has made it ignore the signal
    habits.small_step = holder.send_work
    pid = holder.node_pid()
    with open("diary", "a") as diary:
        print(pid, os.environ["GPU_LAUNCH_ATTEMPT"], os.environ.get("SEED", 1), company, file=diary)
    fate = Path(f"fate.{pid}")
    for step in itertools.count(1):
        holder.send_work()
        print("step", step, flush=True)
        time.sleep(_STEP_SECONDS)
        if fate.exists():
            meet(fate.read_text())


main()
