"""What a reset writes down about a job before it ends it."""

import pytest

DAEMON = """
import glob, holder, os
if os.fork():
    os._exit(0)
os.setsid()
holder.take_cards(1024, listed=True)
for thread in glob.glob("/proc/self/task/*/comm"):  # so that only NVML tells it from a dead job's fork
    with open(thread, "w") as name:
        name.write("daemon")
holder.job()
"""


@pytest.mark.as_shipped
def test_a_job_that_forked_before_it_took_its_card_has_its_stack(lab, ct):
    job = ct.holder("job", does="deadlock")
    ct.spawn("python3", "-c", DAEMON, *job.argv[3:], env={"PYTHONPATH": "/usr/lib/lab"})
    job.wait()
    play = lab.play("reset_training_node.yml", vmid=200)
    (ended,) = play.row["evidence"]["jobs"]
    assert "deadlock" in ended["stacks"][0]["where"]
