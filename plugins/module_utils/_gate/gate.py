# SPDX-License-Identifier: GPL-3.0-or-later
"""Letting a caller through to its cards: choosing them, and claiming them together with a reading."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace

from .._claims import claims
from .._linux.clock import uptime
from .._model.cards import Claim, ClaimOwner
from .._model.errors import Refusal, bad_input
from .._model.observation import Observation
from .._model.text import ranges, spoken
from .._observation.observer import Observer
from .._outcome.outcome import Outcome
from .._request.request import CheckOptions
from . import choice
from .memory_verdict import verdict_on_memory

_LONGEST_CHECKS = 180


class Gate:
    """Decides which cards one caller gets, and keeps its claim on them."""

    def __init__(self, observer: Observer, outcome: Outcome, options: CheckOptions, *, last: bool = True) -> None:
        """Make the gate of one caller. Only the `last` step of a module takes a claim."""
        self._observer = observer
        self._outcome = outcome
        self.owner = ClaimOwner(options.claim, observer.target.vmid) if options.claim else None
        self._need = options.need_gpus
        self._seconds = options.claim_seconds
        self._writes = bool(self.owner) and not options.check_mode
        self._takes = self._writes and last
        self._held: set[str] = set()  # the UUIDs that the caller had claimed before this module began
        if self._writes and os.geteuid() != 0:
            raise bad_input("only root can claim cards", "add -u root, or --become")

    def refusal(self, seen: Observation) -> Refusal | None:
        """Return why the caller cannot have its cards as they were observed, or None if it can."""
        tolerance = self._observer.tolerance_mib
        if self._need:
            return choice.shortage(seen, tolerance, self.owner, self._need)
        return choice.claimed(seen, self.owner) or verdict_on_memory(seen, tolerance)

    def admit(self, seen: Observation) -> Observation | Refusal:
        """Return the observation of the cards that the caller gets, or why it gets none.

        If the caller claims, the cards are its own from here on, so that no other gate's probe disturbs it.
        """
        with contextlib.ExitStack() as stack:
            stored = stack.enter_context(claims.editing()) if self._takes else {}
            seen = self._observer.observe(locked=True) if self._takes else seen
            if refusal := self.refusal(seen):
                return refusal
            self._held = set(claims.held_by(seen.claims, self.owner))
            if self._need:
                cards = choice.free(seen, self._observer.tolerance_mib, self.owner)
                chosen = choice.closest(cards, self._need, self._observer.distances(cards), self._held)
                for problem in (*seen.missing, *(f"{card}: {fault}" for card in seen.cards for fault in card.faults)):
                    self._outcome.warn(problem)
                seen = self._observer.narrow({card.minor for card in chosen})
            self._write(stored, seen, max(self._seconds, _LONGEST_CHECKS), None)
        return seen

    def confirm(self, seen: Observation) -> None:
        """Report the cards as the caller's now that they have passed the checks, and settle its claim on them."""
        outcome = self._outcome
        outcome.add({"cuda_visible_devices": ",".join(card.uuid for card in seen.cards)})
        if self.owner and self._takes:
            with claims.editing() as stored:
                self._write(stored, seen, self._seconds, uptime())
            outcome.readings.observed(replace(self._observer.latest, claims=stored, read_at=uptime()))
            outcome.add({"claim": self.owner.name})
            outcome.changed |= not self._held.issuperset(card.uuid for card in seen.cards)
            cards = ranges(card.index for card in seen.cards)
            outcome.note("claim", f"GPU {cards} is claimed for {self.owner.name}, for {spoken(self._seconds)}")

    @contextlib.contextmanager
    def or_no_claim(self) -> Iterator[None]:
        """Drop the caller's claim if the block fails."""
        try:
            yield
        except Exception:
            if self._writes:
                claims.drop(self.owner)
            raise

    def _write(self, stored: dict[str, Claim], seen: Observation, seconds: float, settled: float | None) -> None:
        """Enter the caller's claim on the observed cards into `stored`.

        A claim that has passed to a run stays as it is.
        """
        if self.owner is None:
            return
        passed_on = {uuid for uuid, claim in stored.items() if claim.run and claim.owner == self.owner}
        if self._need:  # the caller may have asked for more cards before
            for uuid in set(claims.held_by(stored, self.owner)) - passed_on:
                del stored[uuid]
        for card in seen.cards:
            if card.uuid not in passed_on:
                stored[card.uuid] = Claim(self.owner, uptime() + seconds, settled, sorted(card.clients))
