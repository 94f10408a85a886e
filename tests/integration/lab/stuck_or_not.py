"""Stuck programs and healthy ones, looked at again and again: ./dev bench hangs, and a case of ./dev gpu-test."""

import time

# Of node/habits.py. None of them uses its card, so they can share one.
STUCK = [
    "deadlock",
    "empty_queue",
    "silent_child",
    "own_connection",
    "progress_bar",
    "pool",
    "trickle",
    "logging_thread",
    "metrics_thread",
    "tracebacks",
    "dead_producer",
    "asyncio_event",
    "pipeline",
    "spin",
    "dead_mount",
]
WAITING = ["serve", "unused_web_server", "message_server", "on_cue", "alarm", "sleep_in_a_thread"]
WORKING = [
    "answers_requests",
    "answers_in_threads",
    "rare_steps",
    "silent_steps",
    "tokenise",
    "count",
    "compile_in_a_child",
    "save_in_a_thread",
    "slow_download",
    "upload_by_a_logger",
]
HUNG_AFTER, IDLE_AFTER, PAUSE = 5, 10, 4


def start_the_outside(ct):
    ct.spawn("python3", "-c", "import sys; sys.path[:0] = ['/usr/lib/lab']; import habits; habits.the_outside()")


def watch(look, names, looks=4, pause=PAUSE):
    """Return each program's rows, one for each look. A name is a word of its command line, or follows `does=`."""
    found = {name: [] for name in names}
    for number in range(looks):
        time.sleep(pause if number else 0)
        for job in look():
            for name in found.keys() & set(job["command"].replace("does=", "").split()):
                found[name].append(job)
    return found


def judged(truth, rows):
    """Return what was seen in words, and whether that is right."""
    hung, unused = (
        any(row["state"] == "hung" for row in rows),
        max((row["unused_seconds"] or 0 for row in rows), default=0),
    )
    if truth == "stuck":
        right = bool(rows) and (rows[-1]["state"] == "hung" or (rows[-1]["unused_seconds"] or 0) >= IDLE_AFTER)
    else:
        right = bool(rows) and not hung and (truth == "waiting" or not unused)
    states = "/".join(dict.fromkeys(str(row["state"]) for row in rows))
    return f"{states}, unused for {[row['unused_seconds'] for row in rows]} s", right


def show(truths, found):
    """Print a line for each, and return the names of those that were misjudged."""
    wrong = []
    for name, rows in found.items():
        words, right = judged(truths[name], rows)
        print(
            f"  {name:<28}{truths[name]:<9}{words}{'' if right else '  WRONG: ' + str([r['why'] for r in rows[-1:]])}",
            flush=True,
        )
        wrong += [] if right else [name]
    return wrong


def truths(stuck=(), waiting=(), working=()):
    return {**dict.fromkeys(stuck, "stuck"), **dict.fromkeys(waiting, "waiting"), **dict.fromkeys(working, "working")}
