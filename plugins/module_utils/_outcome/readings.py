# SPDX-License-Identifier: GPL-3.0-or-later
"""The first and the last observation of a container, which its row shows as before and after."""

from __future__ import annotations

from dataclasses import replace

from .._model.observation import Observation


class Readings:
    """The first and the latest of the observations that an observer has made."""

    def __init__(self) -> None:
        self.first: Observation | None = None
        self.latest: Observation | None = None
        self._frozen = False

    def observed(self, seen: Observation) -> None:
        self.first = self.first or seen
        if not self._frozen:
            self.latest = seen

    def diagnosed(self, seen: Observation, closer: Observation) -> None:
        """Take `closer`, which is `seen` with the states of its jobs, in the place of `seen`."""
        if self.first is seen:
            self.first = closer
        if not self._frozen:
            self.latest = closer

    def freeze(self) -> None:
        """Keep the cards as they were verified, whatever a launch then puts on them."""
        self._frozen = self.latest is not None

    def forget_claims(self) -> None:
        self.latest = self.latest and replace(self.latest, claims={})

    def lose_sight(self) -> None:
        """Drop the last reading, which no longer describes the cards."""
        self.latest = None

    def first_commands(self) -> set[tuple[str, ...]]:
        """Return the command lines of our holders, as first observed.

        Live forks are left out, because a pool's worker has only the command line of its pool.
        """
        holders = self.first.ours if self.first else []
        return {holder.process.argv for holder in holders if not (holder.live and holder.process.forked)}
