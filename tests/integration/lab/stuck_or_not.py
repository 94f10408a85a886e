"""Stuck programs and healthy ones, looked at again and again: ./dev bench hangs, and a case of ./dev gpu-test."""

import time

from .containers import until

# Of node/habits.py.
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
    "crashed_beside_a_monitor",
    "beside_a_monitors_loop",
    "beside_a_logger",
]
# Stuck too, but each has a healthy twin. They must be told, and never ended.
TWINS = ["retries_a_503", "polls_a_lock", "polls_a_lock_in_a_pool", "prints_without_workers"]
WAITING = [
    "serve",
    "unused_web_server",
    "sleeps_beside_its_server",
    "message_server",
    "on_cue",
    "alarm",
    "sleep_in_a_thread",
]
STEPPING = ["steps_in_a_thread", "steps_on_a_timed_get"]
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
    "asks_a_judge",
    "asks_on_one_connection",
]
# They share a container with the outside. Its connections would be a doubt about any thread that ticks there.
ON_THE_NETWORK = {
    "metrics_thread",
    "beside_a_logger",
    "retries_a_503",
    "answers_requests",
    "answers_in_threads",
    "slow_download",
    "upload_by_a_logger",
    "asks_a_judge",
    "asks_on_one_connection",
    "rewards_from_a_judge",
    "retries_with_urllib3",
}
HUNG_AFTER = 5
IDLE_AFTER = 10
PAUSE = 4


def truths(**names_by_truth):
    return {name: truth for truth, names in names_by_truth.items() for name in names}


def of_habits():
    return truths(stuck=STUCK, twin=TWINS, waiting=WAITING, working=WORKING, stepping=STEPPING)


def start_the_outside(ct):
    ct.spawn("python3", "-c", "import sys; sys.path[:0] = ['/usr/lib/lab']; import habits; habits.the_outside()")
    until(lambda: ":1FA8" in ct.sh("cat /proc/net/tcp"), "the outside")


def plant(node, names):
    """Start these habits on the stand-in cards, in two new containers."""
    quiet = node.container(200)
    talkative = node.container(201)
    start_the_outside(talkative)
    logs = []
    for name in names:
        ct = talkative if name in ON_THE_NETWORK else quiet
        ct.plant("job", does=name, log=f"/root/{name}.log")
        logs.append(ct.path(f"/root/{name}.log"))
    until(lambda: all(log.stat().st_size for log in logs), "the first steps")


def watch(look, names, looks=4, pause=PAUSE):
    """Return each program's rows, one for each look. A name is a word of its command line, or follows `does=`."""
    found = {name: [] for name in names}
    for number in range(looks):
        time.sleep(pause if number else 0)
        for job in (job for row in look()["containers"] for job in row["jobs"]):
            for name in found.keys() & set(job["command"].replace("does=", "").split()):
                found[name].append(job)
    return found


def is_right(truth, rows, idle_after=IDLE_AFTER):
    if len(rows) < 2:
        return False
    hung = any(row["state"] == "hung" for row in rows)
    spared = not hung and not any(row["unused_seconds"] for row in rows)
    told = (rows[-1]["card_idle_seconds"] or 0) >= idle_after
    unused = (rows[-1]["unused_seconds"] or 0) >= idle_after
    return {
        "stuck": told and (unused or rows[-1]["state"] == "hung"),
        "twin": told and spared,
        "waiting": told and unused and not hung,
        "working": spared,
        "stepping": spared and all(row["card_idle_seconds"] == 0 for row in rows[1:]),
    }[truth]


def show(truths, found):
    """Print a line for each program, and return the names of those that were misjudged."""
    wrong = [name for name, rows in found.items() if not is_right(truths[name], rows)]
    for name, rows in found.items():
        states = "/".join(dict.fromkeys(str(row["state"]) for row in rows))
        idle = [row["card_idle_seconds"] for row in rows]
        unused = [row["unused_seconds"] for row in rows]
        remark = f"  WRONG: {[row['why'] for row in rows[-1:]]}" if name in wrong else ""
        print(f"  {name:<28}{truths[name]:<9}{states}, card idle {idle}, unused {unused}{remark}", flush=True)
    return wrong
