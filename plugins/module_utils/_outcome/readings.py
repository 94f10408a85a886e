# SPDX-License-Identifier: GPL-3.0-or-later
"""The first and the last observation of a container, which its row shows as before and after."""

from __future__ import annotations

from dataclasses import replace

from .._model.observation import Observation


class Readings:
    """Follows an observer."""

    def __init__(self) -> None:
        self.first: Observation | None = None
        self.latest: Observation | None = None
        self._frozen = False

    def observed(self, seen: Observation) -> None:
        self.first = self.first or seen
        self.latest = self.latest if self._frozen else seen

    def diagnosed(self, seen: Observation, closer: Observation) -> None:
        self.first = closer if self.first is seen else self.first
        self.latest = self.latest if self._frozen else closer

    def freeze(self) -> None:
        """Keep the cards as they were verified, whatever a launch then puts on them."""
        self._frozen = self.latest is not None

    def forget_claims(self) -> None:
        self.latest = self.latest and replace(self.latest, claims={})

    def lose_sight(self) -> None:
        """Drop the last reading, which no longer describes the cards."""
        self.latest = None

    def first_commands(self) -> set[tuple[str, ...]]:
        """Return the command lines of our holders, as first observed. A pool's worker has only that of its pool."""
        holders = self.first.ours if self.first else []
        return {each.process.argv for each in holders if not (each.live and each.process.forked)}
