"""Nothing that we do cuts a save that a plain `kill`, or a little patience, would have allowed."""

import pytest
from lab.containers import WHOLE_SAVE, until
from lab.nodes import answer_of

SINK = """
import socket
client, _ = socket.create_server(("127.0.0.1", 9000)).accept()
while client.recv(1 << 20):
    pass
"""
COMPUTES_FIRST = """
import holder, os, saves, signal, sys, time
if "worker" in sys.argv:
    holder.take_cards(1024, listed=True)
    if os.fork():
        holder.idle()
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if "worker" not in sys.argv:
    holder.take_cards(1024, listed=True)
holder.born()
while not os.path.exists("/run/begin"):
    sum(range(100_000))
end = time.monotonic() + 4
while time.monotonic() < end:
    sum(range(100_000))
saves.write("/root/checkpoint", 0.2)
os._exit(0)
"""


@pytest.mark.parametrize("manner", ["write", "mmap", "redirect"])
def test_the_grace_stretches_while_a_checkpoint_is_written(ct, reset, manner):
    ct.plant("job", on_term=f"{manner}:3", log="/root/log")
    answer = reset(grace=1.5)
    assert answer["ready"], answer
    assert "sigkill" not in answer.steps
    assert ct.path("/root/checkpoint").read_text().endswith("complete\n")


@pytest.mark.parametrize("path", ["/root/epoch3.pt", "/root/state"])
@pytest.mark.parametrize("manner", ["under_way", "deaf"])
def test_a_save_that_is_under_way_is_waited_for(ct, reset, manner, path):
    ct.plant("saver", saves=manner, checkpoint=path)
    answer = reset(grace=1)
    assert answer["ready"], answer
    assert ct.path(path).stat().st_size == WHOLE_SAVE
    assert "incomplete" not in answer.warnings


@pytest.mark.parametrize("manner", ["in_a_child", "upload", "through_the_parent", "through_a_parent_that_joins"])
@pytest.mark.parametrize("wrapper", ["exec {}", "while true; do {}; done"])
def test_a_save_that_sigterm_begins_is_whole(ct, reset, manner, wrapper):
    job = ct.holder("saver", saves=manner)
    ct.spawn("python3", "-c", SINK)
    ct.spawn("sh", "-c", wrapper.format(job.command))
    job.wait()
    answer = reset(grace=1.5 if manner == "upload" else 30)
    assert answer["ready"], answer
    assert ct.path("/root/checkpoint").stat().st_size == WHOLE_SAVE


@pytest.mark.parametrize("log", ["train.log", "metrics", "events.out.tfevents.1"])
def test_a_log_that_grows_delays_nothing(ct, reset, log):
    ct.write("/root/log.sh", f"exec 3>/root/{log}; while :; do echo loss 0.1 >&3; echo loss 0.1; sleep 0.05; done")
    ct.plant("job", starts="/root/log.sh", log="/root/output")
    until(ct.path(f"/root/{log}").exists)
    answer = reset()
    assert answer["ready"], answer
    assert "wait" not in answer.steps


@pytest.mark.parametrize(
    "writer",
    [
        "exec 3>/root/model.pt; echo half >&3; exec sleep 1000",
        "exec cat /dev/urandom /dev/zero | (head -c 9999; sleep 1000) >/root/model.pt",
    ],
)
def test_a_file_that_a_worker_has_half_written_is_named(ct, reset, writer):
    ct.write("/root/save.sh", writer)
    ct.plant("job", starts="/root/save.sh")
    until(lambda: ct.path("/root/model.pt").exists() and ct.path("/root/model.pt").stat().st_size)
    answer = reset(grace=0.1)
    assert answer["ready"], answer
    assert "so maybe incomplete: /root/model.pt" in answer.warnings


def test_a_program_without_a_card_finishes_its_save_before_a_restart(ct, reset):
    ct.spawn("python3", "-c", "import saves; saves.write('/root/tokens.npy', 3)", env={"PYTHONPATH": "/usr/lib/lab"})
    until(ct.path("/root/tokens.npy").exists)
    assert reset(restart="always")["ready"]
    assert ct.path("/root/tokens.npy").stat().st_size == WHOLE_SAVE


@pytest.mark.parametrize("who", ["owner", "worker"])
def test_a_process_that_ignores_sigterm_gets_the_grace_while_it_computes(node, ct, who):
    job = ct.holder("job")
    ct.spawn("python3", "-c", COMPUTES_FIRST, *job.argv[3:], who, env={"PYTHONPATH": "/usr/lib/lab"})
    job.wait()
    module = node.start_module("pct_gpu_reset", vmid=200)
    until(node.path("/var/lib/cleanslate-gpu/history").exists, "the first signal")
    ct.write("/run/begin")
    answer = answer_of(module)
    assert answer["ready"], answer
    assert "sigkill" not in answer.steps
    assert ct.path("/root/checkpoint").stat().st_size == WHOLE_SAVE


def test_computing_does_not_stretch_the_grace(ct, reset):
    job = ct.holder("job")
    ct.spawn("python3", "-c", COMPUTES_FIRST, *job.argv[3:], env={"PYTHONPATH": "/usr/lib/lab"})
    job.wait()
    answer = reset(grace=2)
    assert answer["ready"], answer
    assert "sigkill" in answer.steps
    assert "still writing" not in repr(answer)


def test_the_last_line_goes_into_a_log_and_never_into_data(node, ct, reset):
    outputs = [">results.jsonl 2>gen.log", ">table.csv 2>&1", "| tee samples.txt >/dev/null"]
    for output in outputs:
        job = ct.holder("job", does="deadlock")
        ct.spawn("sh", "-c", f"cd /root; exec {job.command} {output}")
        job.wait()
    until(lambda: [job["state"] for job in reset(check=True, hung_after=1)["jobs"]] == ["hung"] * len(outputs))
    assert reset(live_jobs="end_hung", hung_after=1)["ready"]
    for data in ("results.jsonl", "table.csv", "samples.txt"):
        assert ct.path(f"/root/{data}").read_text() == "step 1\n"
    assert "cleanslate.gpu ended this job" in ct.path("/root/gen.log").read_text()
