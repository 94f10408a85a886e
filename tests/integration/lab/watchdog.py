"""The watchdog's pass without Ansible around it, for tests that need many. It uses the controller's own rounds."""

import json
import sys

from .nodes import answer_of
from .toolbox import PROJECT

sys.path.append(str(PROJECT / "collections"))

from ansible_collections.cleanslate.gpu.plugins.plugin_utils._planning.answers import rows_in
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._planning.calls import Call
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._planning.invocation import Invocation
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._planning.rounds import next_round

_OF_BOTH_MODULES = ("idle_after", "hung_after", "retries", "keep", "only", "source", "stacks")


def one_pass(*nodes, started=lambda process: None, **options):
    """Make a pass over all containers of these nodes, and return the rows. `started` hears of each module's process.

    If a module is killed, the pass dies with it and returns nothing.
    """
    options = {"hung_after": 1, "grace": 1, **options}
    invocation = Invocation("watchdog.yml", 0, settings={"canary": 1, "batch": 32, "max_fail_percent": 25})
    by_name = {node.name: node for node in nodes}
    calls = {name: Call(name, name, name, {}, owners={"all": [name]}) for name in by_name}

    def on_each_node(module, roles, **own):
        processes = {
            name: by_name[name].start_module(module, vmid="all", _role=role, **own) for name, role in roles.items()
        }
        for process in processes.values():
            started(process)
        return {name: rows_in(calls[name], answer_of(process)) for name, process in processes.items()}

    try:
        looking = {name: value for name, value in options.items() if name in _OF_BOTH_MODULES}
        for name, rows in on_each_node("gpu_run_info", {name: {"watches": True} for name in calls}, **looking).items():
            calls[name].rows = rows
        rounds = next_round(invocation, calls, None, {})
        while True:
            for name, rows in rounds.rows.items():
                calls[name].rows.update(rows)
            if not rounds.orders:
                return [row for call in calls.values() for row in call.rows.values()]
            roles = {name: {"orders": orders} for name, orders in rounds.orders.items()}
            rounds = next_round(invocation, calls, rounds, on_each_node("gpu_run", roles, **options))
    except AssertionError as error:
        if "no JSON" in str(error) and "Traceback" not in str(error):
            return []
        raise


def told(node, vmid=200):
    """Return the kind of each event that waits in the container's outbox, oldest first."""
    path = node.path(f"/var/lib/cleanslate-gpu/outbox/{vmid}.json")
    return [event["kind"] for event in json.loads(path.read_text())["waiting"]] if path.exists() else []


def then_healthy(first, later):
    """Return a command line that runs `first` in the first attempt, and `later` in the others."""
    return f'if [ "$GPU_LAUNCH_ATTEMPT" = 1 ]; then exec {first.command}; else exec {later.command}; fi'
