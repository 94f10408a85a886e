"""One run on several machines: it is launched, judged, stopped and started as a whole."""

import subprocess
import time

import pytest
from lab import together, watchdog
from lab.containers import until
from lab.inbox import Inbox
from lab.together import await_steps, befall

COMMAND = f"python3 {together.TRAINER} sockets"
BOTH_NODES = "pve1,pve2,"
QUICK = {"gpu_reset_idle_after": 1, "gpu_reset_grace": 1}


class Pair:
    """Container 200 on pve1 and container 201 on pve2."""

    def __init__(self, lab):
        self.lab = lab
        self.nodes = [lab.node(name, gpus=2) for name in ("pve1", "pve2")]
        together.wire(*self.nodes)
        self.first, self.second = self.containers = [
            together.furnish(node.container(vmid, lines=[together.network(vmid)]))
            for node, vmid in zip(self.nodes, (200, 201))
        ]

    def play(self, playbook, *arguments, **variables):
        return self.lab.play(playbook, *arguments, **{"inventory": BOTH_NODES, **variables})

    def relaunch(self, *arguments, **variables):
        defaults = {"vmid": "all", "gpu_launch_command": COMMAND, "gpu_launch_retries": 2, **together.LAUNCH, **QUICK}
        return self.play("relaunch.yml", *arguments, **{**defaults, **variables})

    def launch(self):
        play = self.relaunch(gpu_launch_wait=0)
        assert play.status == 0, play
        await_steps(*self.containers)

    def passes(self, count=1):
        for number in range(count):
            time.sleep(1.1 if number else 0)
            watchdog.one_pass(*self.nodes)

    @property
    def births(self):
        """The pids of all trainers that have ever taken a card, for each node."""
        files = [node.path("/dev/.gpu/born/together") for node in self.nodes]
        return [[int(pid) for pid in file.read_text().split()] if file.exists() else [] for file in files]

    @property
    def starts(self):
        return [len(pids) for pids in self.births]

    @property
    def alive(self):
        return [sum(map(node.is_alive, pids)) for node, pids in zip(self.nodes, self.births)]

    @property
    def told(self):
        return [kind for container in self.containers for kind in watchdog.told(container.node, container.vmid)]


@pytest.fixture
def pair(lab):
    return Pair(lab)


@pytest.mark.thorough
def test_the_parts_get_their_places_and_show_as_one_run(pair):
    old = pair.second.plant("job")
    play = pair.relaunch(gpu_launch_command=f"env | grep -E 'NODE|MASTER'; {COMMAND}")
    assert play.status == 0, play
    assert [row["reason"] for row in play.rows] == ["launched", "launched"]
    assert not old.alive
    for rank, container in enumerate(pair.containers):
        variables = dict(line.split("=") for line in together.log_of(container).splitlines() if "=" in line)
        expected = {"NNODES": "2", "NODE_RANK": str(rank), "MASTER_ADDR": together.address(200)}
        assert expected.items() <= variables.items()
        assert all(variables[f"PET_{name}"] == variables[name] for name in (*expected, "MASTER_PORT"))

    (line,) = (line for line in pair.play("gpu_runs.yml").output.splitlines() if " train " in line)
    assert line.split()[:6] == ["pve1/200,", "pve2/201", "train", "root", "running", "1"]


@pytest.mark.thorough
def test_a_hang_is_shown_across_machines_and_retried_as_one(pair):
    pair.launch()
    befall(pair.second, "hang")
    pair.play("gpu_status.yml", vmid="all")
    time.sleep(1)
    status = pair.play("gpu_status.yml", vmid="all").output
    assert "STUCK" in status
    assert "(pve2/201)  train.py" in next(line for line in status.splitlines()[::-1] if "in hang" in line)

    reached = together.steps(pair.first)[-1]
    with Inbox() as inbox:
        play = pair.play("watchdog.yml", gpu_reset_notify=inbox.url)
        assert play.status == 0, play
        (message,) = inbox.messages
    assert "in pve2/201" in message["message"]
    assert "in hang" in message["message"]
    assert all(row["runs"][0]["attempts"][0]["ended"] for row in play.rows)
    assert pair.starts == [2, 2]
    assert pair.alive == [1, 1]
    assert f"resumed at {reached}" in together.log_of(pair.second)


def test_a_crash_spends_one_retry_and_names_the_part_that_failed_first(pair):
    pair.launch()
    befall(pair.second, "crash")
    until(lambda: pair.alive == [0, 0], "both parts to die")
    with Inbox() as inbox:
        play = pair.play("watchdog.yml", gpu_reset_notify=inbox.url)
        (message,) = inbox.messages
    assert "pve2/201" in message["message"]
    assert "CUDA out of memory" in message["message"]
    assert [row["runs"][0]["retries_left"] for row in play.rows] == [1, 1]
    assert pair.alive == [1, 1]


@pytest.mark.thorough
def test_a_part_that_works_keeps_all_alive(pair):
    pair.launch()
    befall(pair.first, "evaluate")
    pair.passes(4)
    assert pair.starts == [1, 1]
    assert pair.alive == [1, 1]
    assert pair.told == []


@pytest.mark.thorough
def test_a_reboot_of_one_container_is_retried_everywhere(pair):
    pair.launch()
    pair.second.stop()
    pair.passes(2)
    assert pair.starts == [1, 1]
    assert pair.told == ["blocked"]
    pair.second.start()
    pair.passes()
    assert pair.starts == [2, 2]
    assert pair.told == ["blocked", "started_again"]


@pytest.mark.thorough
@pytest.mark.parametrize("way", ["SIGTERM", "reset", "finish"])
def test_what_was_stopped_on_one_machine_or_has_finished_stays_down(pair, way):
    pair.launch()
    if way == "SIGTERM":
        pair.nodes[1].kill(pair.births[1][0], "TERM")
    elif way == "reset":
        assert pair.nodes[1].call("pct_gpu_reset", vmid=201)["ready"]
    else:
        befall(pair.second, "finish")
    until(lambda: pair.alive == [0, 0], "both parts to end")
    pair.passes(2)
    assert pair.starts == [1, 1]
    assert pair.told == ["finished" if way == "finish" else "ended"]


@pytest.mark.thorough
def test_gpu_runs_stops_and_starts_all_parts(pair):
    pair.launch()
    for state, alive in (("stopped", [0, 0]), ("started", [1, 1]), ("absent", [0, 0])):
        play = pair.play("gpu_runs.yml", gpu_run="train", gpu_run_state=state)
        assert play.status == 0, play
        assert pair.alive == alive
    assert pair.starts == [2, 2]
    assert pair.told == ["ended", "ended"]


@pytest.mark.thorough
def test_nothing_is_ended_or_started_while_a_part_is_out_of_sight(pair):
    pair.launch()
    befall(pair.second, "hang")
    pair.passes()
    time.sleep(1.1)
    with Inbox() as inbox:
        play = pair.play("watchdog.yml", "--limit", "pve1", gpu_reset_notify=inbox.url)
        (message,) = inbox.messages
    assert play.status != 0
    assert "pve2/201 was not reached" in message["message"]
    assert pair.starts == [1, 1]
    assert pair.alive == [1, 1]


@pytest.mark.thorough
def test_two_passes_at_once_give_one_attempt(pair):
    pair.launch()
    befall(pair.first, "crash")
    until(lambda: pair.alive == [0, 0], "both parts to die")
    command = pair.lab.command("watchdog.yml", inventory=BOTH_NODES)
    for process in [subprocess.Popen(command, **pair.lab.process_options()) for _ in range(2)]:
        print(process.communicate()[0])
    await_steps(*pair.containers)
    assert pair.starts == [2, 2]
    assert pair.told == ["started_again"]


def test_a_part_that_cannot_reach_the_first_refuses_before_anything_is_ended(pair):
    old = pair.first.plant("job")
    leftover = pair.second.plant("zombie")
    pair.nodes[1].sh("ip link set dev cable0 down")
    play = pair.relaunch()
    assert play.status != 0
    assert f"pve2/201: train: it cannot reach the first part at {together.address(200)}" in play.output
    assert old.alive
    assert leftover.alive


@pytest.mark.thorough
def test_if_one_container_is_not_ready_none_starts(pair):
    with pair.nodes[1].leak(0, 500):
        play = pair.relaunch(gpu_reset_restart="never")
    assert play.status != 0
    assert pair.first.sh("ls /home/alice/*.log 2>/dev/null || true") == ""
    assert pair.nodes[0].call("gpu_run_info", vmid=200)["runs"] == []
    assert pair.nodes[0].call("gpu_memory_assert", vmid=200)["ready"]  # and it has left no claim


@pytest.mark.thorough
def test_if_one_part_dies_at_the_start_the_others_are_stopped(pair):
    pair.second.write(together.TRAINER, "import no_such_library")
    play = pair.relaunch()
    assert play.status != 0
    assert "No module named 'no_such_library'" in play.output
    assert not pair.nodes[0].pids_of(together.TRAINER)


@pytest.mark.thorough
def test_a_check_changes_nothing(pair):
    old = pair.first.plant("job")
    play = pair.relaunch("--check")
    assert play.status == 0, play
    assert play.output.count("would launch train") >= 2
    assert old.alive
    assert [node.call("gpu_run_info", vmid="all")["containers"][0]["runs"] for node in pair.nodes] == [[], []]


@pytest.mark.thorough
def test_two_parts_may_share_a_card_of_one_node(lab):
    node = lab.node(gpus=2)
    together.wire(node)
    containers = [together.furnish(node.container(vmid, lines=[together.network(vmid)])) for vmid in (200, 201)]
    variables = {"gpu_launch_command": COMMAND, "gpu_launch_retries": 1, **together.LAUNCH, **QUICK}
    play = lab.play("relaunch.yml", vmid="all", **variables)
    assert play.status == 0, play
    befall(containers[0], "hang")
    for _ in range(3):
        rows = watchdog.one_pass(node)
        time.sleep(0.6)
    assert [row["runs"][0]["attempt"] for row in rows] == [2, 2]
    await_steps(*containers)
    assert node.used() == [2048, 2048]
