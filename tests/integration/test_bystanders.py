"""What a person works in, and what only looks like a relaunch, outlives the job."""

import pytest
from lab.containers import until

CONSOLE = "import subprocess, shlex\nwhile True: subprocess.run(shlex.split(input('> ')))"
CELERY = """
import sys, celery
app = celery.Celery("tasks", broker="filesystem://")
app.conf.broker_transport_options = dict.fromkeys(("data_folder_in", "data_folder_out"), "/root/queue")

@app.task
def embed(argv):
    sys.path.append("/usr/lib/lab")
    sys.argv = argv
    import holder
    holder.take_cards(1024, True)
    holder.born()
"""


@pytest.fixture
def node(lab):
    return lab.node("pve1", gpus=2, managers=True)


@pytest.mark.parametrize(
    ("program", "line", "foreseen"),
    [
        (["ipython3", "--simple-prompt"], "!{}", True),
        (["/root/my-editor", "-u", "NONE"], ":!{}", True),
        (["python3", "/root/console.py"], "{}", False),
        (["bash", "/root/menu.sh"], "go", False),
    ],
    ids=["ipython", "vim by another name", "a home-made console", "a menu"],
)
def test_what_a_person_uses_at_a_terminal_stays(node, ct, reset, program, line, foreseen):
    job = ct.holder("job")
    ct.sh("cp /usr/bin/vim.tiny /root/my-editor")
    ct.write("/root/console.py", CONSOLE), ct.write("/root/menu.sh", f"while read -p 'next? '; do {job.command}; done")
    ct.at_a_terminal(*program, types=line.format(job.command))
    job.wait()
    person = node.pids_of(" ".join(program))[-1]

    answer = reset()

    assert answer["ready"] is True, answer
    assert not job.alive, answer
    assert node.is_alive(person), answer
    assert (person not in [process["node_pid"] for process in answer["ends"]]) is foreseen


def test_a_sweep_in_a_terminal_still_ends_with_its_trial(node, ct, reset):
    job = ct.holder("job")
    ct.write("/root/sweep.py", f"import subprocess\nwhile True: subprocess.run({job.argv!r})")
    ct.at_a_terminal("python3", "/root/sweep.py")
    job.wait()
    assert reset()["ready"] is True
    assert not job.alive


@pytest.mark.parametrize(
    "data",
    [
        "python3 - <<EOF\nfor shard in range(2):\n    print(shard)\nEOF",
        "cat >/dev/null <<-'SQL'\n\tselect name from runs;\n\tSQL",
        "echo 'for' # while it's running",
    ],
)
def test_data_in_a_wrapper_is_no_loop(ct, reset, data):
    job = ct.holder("job")
    ct.write("/root/run.sh", f"{data}\n{job.command}\nsleep 0.5\ntouch /root/uploaded\n")
    ct.spawn("bash", "/root/run.sh")
    job.wait()
    assert reset()["ready"]
    until(ct.path("/root/uploaded").exists, "the upload", 10)


@pytest.mark.thorough
@pytest.mark.parametrize("pool", [1, 2])
def test_a_celery_worker_goes_on_without_the_child_that_kept_a_card(node, ct, reset, pool):
    child = ct.holder("job")
    ct.write("/root/tasks.py", CELERY), ct.sh("mkdir /root/queue")
    ct.spawn("sh", "-c", f"cd /root; exec python3 -m celery -A tasks worker -c {pool} --without-mingle")
    ct.sh(f'cd /root; python3 -c "import tasks; tasks.embed.delay({child.argv[2:]!r})"')
    worker = node.parent_of(child.wait().pid)

    answer = reset()

    assert answer["ready"] is True, answer
    assert not child.alive, answer
    assert node.is_alive(worker), answer


@pytest.mark.parametrize("queue", ["tsp", "flock /run/card.lock"])
def test_a_queue_whose_next_job_is_slow_to_come_is_named(ct, reset, queue):
    first = ct.holder("job")
    second = ct.holder("job", computes=4)
    third = ct.holder("job", computes=4)
    for job in (first, second, third):
        ct.spawn(*queue.split(), *job.argv)
        first.wait()

    answer = reset()

    assert answer["reason"] == "respawning", answer
    assert f"queue of {queue.split()[0]}" in answer["msg"]
    assert second.alive or third.alive
