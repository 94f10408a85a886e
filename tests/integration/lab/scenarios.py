"""Seeded fault scenarios: what is planted, what goes wrong, and what is asked for."""

import random
from dataclasses import dataclass

LEFTOVERS = ("zombie", "orphan", "mapped")
HUNG = ("deadlock", "silent_child")
LOOK_ALIKES = ("serve", "sleep_in_a_thread", "trickle")
SAVES = ("under_way", "deaf", "in_a_child", "through_the_parent")  # of node/saves.py
PEOPLE = ("console", "editor")  # a job that a person has started from such a program
LIVE = (
    "job",
    "saving",
    "ignoring",
    "with_workers",
    "init_only",
    "stopped",
    "looping",
    "slow",
    "sweep",
    "managed",
    *HUNG,
    *LOOK_ALIKES,
    *SAVES,
    *PEOPLE,
)
SLIPS = {
    "mistyped": {"keep": "Holder.py"},
    "pattern": {"keep": "holder*"},
    "empty": {"only": []},
    "no_cards": {"gpus": ""},
    "cut": {"only": "train.py --devices=0,1"},
}
NEED_RESTART = ("stuck", "exiting", "unowned")
UNREADABLE = ("init", "memory", "hang")
HARMLESS = ("floor", "remap_error", "fabric_status")
BLOCKERS = ("lock", "missing_device", "pending", "no_quorum", "lock_at_stop", "missing_hook", "linked_bind")
NUISANCES = ("lose_stop", "lose_start", "flaky", "slow", "warning", "post_stop", "full_disk", "damaged_journal")


@dataclass(frozen=True)
class Scenario:
    holders: tuple = ()
    style: str = "dev"
    privileged: bool = False
    systemd: bool = False
    ha: bool = False
    token: bool = False
    neighbour: str = ""  # other_card, same_card, same_card_idle or node
    live_jobs: str = "end"
    restart: str = "if_needed"
    kept: bool = False  # a job on the first card, which the caller names
    slip: str = ""  # a key of SLIPS, for a run before the others
    nvml: str = ""
    proxmox: str = ""
    interrupt: str = ""  # a signal for the module, or "worker" for SIGKILL to the worker as well, or "caller"
    interrupt_at: object = 0  # seconds, or the moment: signal, stop or start

    @property
    def spares(self):
        """The holders that no run may end."""
        stays = {"end": set(), "fail": set(LIVE), "end_hung": set(LIVE) - set(HUNG)}
        return set(self.holders) & stays[self.live_jobs]


def generate(seed):
    dice = random.Random(seed)

    def sometimes(share, *choices):
        return dice.choice(choices) if dice.random() < share else ""

    holders = dice.choices([*LEFTOVERS, *LIVE], k=dice.choice([0, 1, 1, 2, 2, 3]))
    holders += filter(None, [sometimes(0.4, *NEED_RESTART)])
    return Scenario(
        holders=tuple(holders),
        style=dice.choice(["dev", "raw", "hook"]),
        privileged=dice.random() < 0.4,
        systemd=dice.random() < 0.25,
        ha=dice.random() < 0.1,
        token=dice.random() < 0.5,
        neighbour=sometimes(0.45, "other_card", "other_card", "same_card", "same_card_idle", "node"),
        live_jobs=dice.choice(["end", "end", "end", "end", "fail", "end_hung"]),
        restart=dice.choice(["if_needed"] * 4 + ["never", "always"]),
        nvml=sometimes(0.15, *UNREADABLE, "lost", "recovery", *HARMLESS, "high_floor"),
        proxmox=sometimes(0.4, *BLOCKERS, *NUISANCES, "start_fails", "start_fails"),
        interrupt=sometimes(0.3, "INT", "HUP", "KILL", "worker", "caller"),
        interrupt_at=dice.choice(["signal", "stop", "stop", "start", round(dice.uniform(0.1, 3), 2)]),
        kept=dice.random() < 0.12,
        slip=sometimes(0.2, *SLIPS),
    )
