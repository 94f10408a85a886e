"""The part of ./dev bench that times the retry of a run on several machines."""

import re
import statistics
import time

from . import together
from .containers import until
from .core import Lab

_SHAPES = ((2, 1), (2, 8), (16, 1))  # nodes, and parts on each


def retry_of_several_parts(timed, rounds):
    """Print the time of a retry for each shape. `timed(lab, command)` runs a playbook, and returns its Timing."""
    print(f"\nA retry of a crashed run, from the pass's start until all parts hold a card (median of {rounds})")
    for node_count, parts_on_each in _SHAPES:
        with Lab() as lab:
            results = _measure(lab, node_count, parts_on_each, timed, rounds)
        seconds = statistics.median(seconds for seconds, _ in results)
        parts = node_count * parts_on_each
        module_runs = sorted({count for _, counts in results for count in counts})
        print(
            f"  {parts:2} parts on {node_count:2} nodes {seconds:6.2f} s  {seconds / parts:5.2f} s a part"
            f"  module runs on each node: {module_runs}",
            flush=True,
        )


def _measure(lab, node_count, parts_on_each, timed, rounds):
    nodes = [lab.node(f"pve{number + 1}") for number in range(node_count)]
    together.wire(*nodes)
    homes = [(node, card) for node in nodes for card in range(parts_on_each)]
    containers = [
        together.furnish(node.container(vmid, gpus=[card], lines=[together.network(vmid)]))
        for vmid, (node, card) in enumerate(homes, 200)
    ]
    inventory = ",".join(node.name for node in nodes) + ","
    launch = {"gpu_launch_command": f"python3 {together.TRAINER} sockets", "gpu_launch_retries": rounds}
    play = lab.play("relaunch.yml", "-f32", inventory=inventory, quiet=True, vmid="all", **launch, **together.LAUNCH)
    assert play.status == 0, play
    results = []
    for _ in range(rounds):
        together.befall(containers[-1], "crash")
        until(lambda: not any(any(node.used()) for node in nodes), "all parts to die")
        began = time.time()
        done = timed(lab, lab.command("watchdog.yml", "-f32", inventory=inventory))
        assert done.status == 0, done.output
        assert all(sum(map(bool, node.used())) == parts_on_each for node in nodes)
        last_birth = max(node.path("/dev/.gpu/born/together").stat().st_mtime for node in nodes)
        results.append((last_birth - began, [_module_runs(done.output, node) for node in nodes]))
    return results


def _module_runs(output, node):
    return len(re.findall(rf"^(?:ok|changed): \[{node.name}\] => \(item=", output, re.MULTILINE))
