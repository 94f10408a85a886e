"""Observations made of plain values."""

from ansible_collections.cleanslate.gpu.plugins.module_utils._jobs.grouping import group
from ansible_collections.cleanslate.gpu.plugins.module_utils._jobs.holders import classify
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.cards import MIB, Card
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.observation import Observation, Vantage
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.processes import Process, ProcessTable

RESET = "reset_training_node.yml -e vmid=200"
CARD = frozenset({0})
INIT = Process(10, ppid=1, container=200, name="systemd")


def cuda(pid, **traits):
    return Process(pid, **{"ppid": 10, "container": 200, "opened": CARD, "mapped": CARD, "argv": (str(pid),), **traits})


def observe(processes, mib=1000, listed=(), cards=(), **card):
    table = ProcessTable({process.pid: process for process in (INIT, *processes)})
    cards = cards or (Card(0, "GPU-0", 0, used_bytes=mib * MIB, clients=dict.fromkeys(listed), **card),)
    users = classify(table, cards, 200, 4)
    return Observation(200, cards, table, users, init=10, vantage=Vantage(200), jobs=group(table, users, 200, 10))
