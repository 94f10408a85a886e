# SPDX-License-Identifier: GPL-3.0-or-later
"""One look at a container's cards and processes, and the questions that can be asked of it."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from .advice import Part, Playbook, playbook
from .cards import MIB, MOST_IDLE_MIB, Card, Claim
from .jobs import Holder, Job, Kind
from .processes import Process, ProcessTable

_OVERHEAD_MIB = 16  # that a card uses for each context, beyond what NVML charges to the process


class Vantage(NamedTuple):
    """From where a target is seen, and the advice that fits there."""

    vmid: int | None = None
    find_owner: Sequence[Part] = ()  # of memory that no process is seen to hold
    restart: Sequence[Part] = ()
    nobody: str = "no process"
    prefix: tuple[str, ...] = ()  # the words before a command with which a person runs it there
    hides_node: bool = False  # from here, the tag gpu-hold and all processes outside the container are out of sight

    def command(self, *argv: str) -> str:
        return shlex.join([*self.prefix, *argv])

    def reset(self, **values: object) -> Playbook:
        """Return the command that resets the target, with these further variables."""
        return playbook("reset_training_node.yml", host="", vmid=self.vmid, **values)


@dataclass(frozen=True)
class Observation:
    """One look at a container, or with `vmid` None at the machine itself."""

    vmid: int | None
    cards: tuple[Card, ...]  # the cards to judge
    processes: ProcessTable  # of the whole machine
    all_holders: tuple[Holder, ...]  # everything with a card, on any card, monitors included
    init: int = 1
    other_cards: tuple[Card, ...] = ()  # the container's, but not chosen
    missing: tuple[str, ...] = ()  # cards that it should have and NVML cannot reach
    jobs: tuple[Job, ...] = ()  # the container's, on any of its cards
    kept_places: frozenset[int | None] = frozenset()  # the containers, or the node, with which it may share a card
    user_names: Mapping[int, str] = field(default_factory=dict)
    now: int = 0  # clock ticks since boot
    read_at: float = 0  # just before the cards were read, in seconds since the boot
    claims: Mapping[str, Claim] = field(default_factory=dict)  # the claims that stand, by their card's UUID
    tolerance_mib: int = 0
    vantage: Vantage = field(default_factory=Vantage)

    @property
    def from_node(self) -> bool:
        """Tell whether the neighbours are in sight too."""
        return self.vmid is not None

    @property
    def minors(self) -> frozenset[int]:
        return frozenset(card.minor for card in self.cards)

    @property
    def holders(self) -> list[Holder]:
        return [holder for holder in self._on_chosen_cards() if holder.kind is not Kind.MONITOR]

    @property
    def monitors(self) -> list[Holder]:
        return [holder for holder in self._on_chosen_cards() if holder.kind is Kind.MONITOR]

    def _on_chosen_cards(self) -> list[Holder]:
        minors = self.minors
        return [holder for holder in self.all_holders if holder.minors & minors]

    @cached_property
    def kept(self) -> list[Holder]:
        """Return the holders that the caller has excused, with the MPS server that they work through."""
        pids = {holder.process.pid for job in self.jobs if job.kept for holder in job.holders}
        neighbours = self.kept_places - {self.vmid}
        pids |= {holder.process.pid for holder in self.all_holders if holder.process.container in neighbours}
        served = {card.minor for card in self.cards if card.mps_clients & pids}
        return [
            holder
            for holder in self.holders
            if holder.process.pid in pids or (holder.kind is Kind.MPS_SERVER and holder.minors & served)
        ]

    @cached_property
    def in_the_way(self) -> list[Holder]:
        kept = {holder.process.pid for holder in self.kept}
        return [holder for holder in self.holders if holder.process.pid not in kept]

    @property
    def ours(self) -> list[Holder]:
        return [holder for holder in self.in_the_way if holder.process.container == self.vmid]

    @property
    def foreign(self) -> list[Holder]:
        return [holder for holder in self.in_the_way if holder.process.container != self.vmid]

    @property
    def members(self) -> list[Process]:
        return [process for process in self.processes.values() if process.container == self.vmid]

    def cards_of(self, job: Job) -> list[Card]:
        """Return the cards on which the job has a context or, if NVML lists none, all that its CUDA has touched."""
        pids = {holder.process.pid for holder in job.holders}
        cards = sorted((*self.cards, *self.other_cards), key=lambda card: card.index)
        listed = [card for card in cards if pids & card.clients.keys()]
        return listed or [card for card in cards if card.minor in job.minors]

    def kept_on(self, card: Card) -> list[int]:
        return [holder.process.pid for holder in self.kept if card.minor in holder.minors]

    def unheld(self) -> list[Card]:
        """Return the cards that have no holder, or only kept holders."""
        held = {minor for holder in self.in_the_way for minor in holder.minors}
        return [card for card in self.cards if card.minor not in held]

    def unexplained_mib(self, card: Card) -> int:
        """Return the card's used memory, less what NVML's figures for the kept holders account for."""
        kept = self.kept_on(card)
        charged = sum(card.clients.get(pid) or 0 for pid in kept) // MIB
        return max(0, (card.used_mib or 0) - charged - min(_OVERHEAD_MIB * len(kept), MOST_IDLE_MIB))

    def unowned(self, tolerance_mib: int) -> list[Card]:
        """Return the cards with memory that no holder explains. A context that NVML lists is never an idle floor."""
        return [
            card
            for card in self.unheld()
            if self.unexplained_mib(card) > tolerance_mib
            or (card.used_mib and card.clients.keys() - self.kept_on(card))
        ]

    def on(self, minors: set[int]) -> Observation:
        """Return the observation with only these cards to judge."""
        every = sorted((*self.cards, *self.other_cards), key=lambda card: card.index)
        chosen = tuple(card for card in every if card.minor in minors)
        others = tuple(card for card in every if card.minor not in minors)
        return replace(self, cards=chosen, other_cards=others, missing=())

    def without(self, pids: set[int]) -> Observation:
        """Return the observation as it would be once these processes have gone. Check mode predicts with it."""
        after = replace(
            self,
            all_holders=tuple(holder for holder in self.all_holders if holder.process.pid not in pids),
            processes=ProcessTable({pid: process for pid, process in self.processes.items() if pid not in pids}),
            jobs=tuple(job for job in self.jobs if job.holders[0].process.pid not in pids),
        )

        def emptied(card: Card) -> Card:
            clients = {pid: card.clients[pid] for pid in after.kept_on(card) if pid in card.clients}
            return replace(card, used_bytes=sum(filter(None, clients.values())), clients=clients)

        freed = {card.minor for card in after.unheld()} - {card.minor for card in self.unheld()}
        return replace(after, cards=tuple(emptied(card) if card.minor in freed else card for card in self.cards))
