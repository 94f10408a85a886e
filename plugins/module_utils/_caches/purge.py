# SPDX-License-Identifier: GPL-3.0-or-later
"""Purging one container's compile caches: find them, spare those in use, delete what is recognised."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from .._linux import children, procfs
from .._linux.clock import Deadline, uptime
from .._linux.mounts import is_within
from .._model.errors import Reason, Refusal
from .._model.processes import TICKS_PER_SECOND, Process
from .._model.row_types import CacheRow
from .._model.text import listing
from .._nvidia.scan import Scanner
from .._outcome.outcome import Outcome
from .._request.request import PurgeOptions
from .._target.files import become
from .._target.target import Target
from . import places, roots
from .debris import sweep
from .places import CachePlace
from .roots import Root
from .usage import Footprint, footprints
from .walk import DEAD_LOCK, Inspection, LockRemoval, Removal, Tally

T = TypeVar("T")

_REMOTE_SECONDS = 3
_ENTRIES_WORTH_SHARING = 20_000
_MOST_SHARES = 4


class OpenFiles:
    """What all other processes hold. One scan serves for a while, and for all of a node's containers."""

    def __init__(self) -> None:
        self._scanner = Scanner()
        self._footprints: list[Footprint] = []
        self._fresh = Deadline(0)

    def footprints(self) -> list[Footprint]:
        if self._fresh.passed:
            began, scanner = time.monotonic(), self._scanner
            scanner.scan_all()
            ourselves = [scanner.processes[os.getpid()]]
            ourselves += [parent for parent in scanner.processes.ancestors(ourselves[0]) if not parent.torch]
            self._footprints = footprints(process for process in scanner.processes.values() if process not in ourselves)
            self._fresh = Deadline(max(2.0, 2 * (time.monotonic() - began)))
        return self._footprints


class Purge:
    """The purge of one target."""

    def __init__(self, target: Target, outcome: Outcome, options: PurgeOptions, open_files: OpenFiles) -> None:
        self._vmid = target.vmid
        self._target = target
        self._mounts = self._target.mounts()
        self._outcome = outcome
        self._options = options
        self._open_files = open_files
        self._job_caches = [CachePlace.decode(text) for text in outcome.handover.job_caches]
        # In check mode, the job that the reset would have ended is still there.
        self._ended = set(outcome.handover.would_end)
        self._deadline = Deadline(options.timeout)

    def run(self) -> None:
        outcome = self._outcome
        caches: list[CacheRow] = []
        outcome.add({"caches": caches})
        try:
            found, kinds = self._roots(), set(self._options.kinds)
            for chosen, some in ((True, kinds), (False, set(places.KINDS) - kinds)):
                for root in roots.merged(found, some):
                    caches += filter(None, [self._cache(root, chosen=chosen)])
            if self._options.shm_debris:
                caches.append(self._debris())
        except children.NoAnswer as error:
            outcome.changed = not self._options.check_mode
            raise Refusal(
                Reason.CANNOT_VERIFY,
                f"the purge did not finish: {error}",
                "look for a dead mount, or raise gpu_reset_timeout",
            ) from None
        finally:
            for cache in caches:
                cache["pretended"] = self._options.check_mode
            outcome.changed |= any(cache["entries"] for cache in caches)

    def _roots(self) -> list[Root]:
        """Of every kind."""
        options, target, mounts = self._options, self._target, self._mounts
        named = [place for path in options.paths for place in places.given(path)]
        wanted = sorted({*places.defaults(target.call(roots.homes)), *self._job_caches, *named})

        def find(some: Sequence[CachePlace]) -> list[Root]:
            return roots.find(some, mounts, network=options.network)

        def find_local() -> tuple[list[Root], dict[str, list[CachePlace]], list[CachePlace]]:
            local, remote, absent = roots.locate(wanted, mounts)
            return find(local), remote, absent + [place for place in local if not os.path.isdir(place.path)]

        found, remote, absent = target.call(find_local, self._deadline.left)
        for point, some in sorted(remote.items()):
            try:
                # Apart from the others, because a dead server would hang the look.
                found += target.call(functools.partial(find, some), _REMOTE_SECONDS)
            except children.NoAnswer:
                links = sorted({place.path for place in some if not is_within(place.path, point)})
                why = "its file system does not answer" + (f" (reached from {listing(links, 3)})" if links else "")
                found.append(Root(point, frozenset(options.kinds), skipped=why))
        for path in sorted({place.path for place in set(absent) & set(named)}):
            self._outcome.warn(f"paths: {path} is not a directory there")
        return [root for root in found if not root.empty]

    def _cache(self, root: Root, *, chosen: bool) -> CacheRow | None:
        """Of a kind that was not `chosen`, there is a row only if something is broken."""
        row = functools.partial(_row, root.path, "+".join(sorted(root.kinds)))
        if root.skipped:
            return row("skipped", Tally(), root.skipped) if chosen else None
        try:
            state, tally, why = self._treat(root, chosen=chosen)
        except children.NoAnswer:
            raise
        except OSError as error:
            state, tally, why = "skipped", Tally(), error.strerror or str(error)
        gone = state == "purged"
        stay = [each for each in tally.damaged if not (gone and (chosen or each.endswith(DEAD_LOCK)))]
        if stay:
            cure = "" if chosen or state == "skipped" else f"; add {' and '.join(sorted(root.kinds))} to the kinds"
            self._outcome.warn(f"{root.path} may fail or hang the next run: {listing(stay, 3)}{cure}")
        return row(state, tally, why) if chosen or tally.damaged else None

    def _treat(self, root: Root, *, chosen: bool) -> tuple[str, Tally, str]:
        user, writers, held = self._user_of(root), self._writers(), self._held_in(root)
        started = {pid: began for pid, (_, began) in writers.items()}
        whole = chosen and self._options.purge == "always"
        for_damage = bool(user) or not whole
        (found,) = self._inside(
            root, [lambda fdinfo: Inspection(root, fdinfo, started, held, for_damage=for_damage).run()]
        )
        if not user and found.writer is not None:
            user = f"{self._named(writers[found.writer][0])} is writing to it"
        if not user and not _has_work(found, chosen=chosen, whole=whole):
            why = "it is healthy" if found.entries else "it has no cache entries"
            tally = Tally(left=found.left, left_count=found.left_count, damaged=found.damaged)
            return "kept", tally, why if chosen else "its kind is not purged"
        user = user or self._user_of(root)  # the inspection may have taken a while
        if user:
            return "skipped", Tally(damaged=found.damaged), user
        return self._remove(root, found, chosen=chosen, whole=whole)

    def _remove(self, root: Root, found: Tally, *, chosen: bool, whole: bool) -> tuple[str, Tally, str]:
        count = min(len(os.sched_getaffinity(0)), _MOST_SHARES) if found.entries > _ENTRIES_WORTH_SHARING else 1
        builds: set[str] | None = found.dead_builds
        if chosen:
            builds = None if whole or found.damaged_otherwise else found.damaged_builds

        def remove(share: int, fdinfo: int) -> Tally:
            kind = Removal if chosen else LockRemoval
            return kind(root, fdinfo, pretend=self._options.check_mode, share=(share, count), builds=builds).run()

        total = Tally.sum(self._inside(root, [functools.partial(remove, share) for share in range(count)]))
        total.damaged = found.damaged
        if not total.entries:
            return "skipped", total, "its entries could not be deleted"
        return "purged", total, found.damaged[0] if found.damaged else ""

    def _debris(self) -> CacheRow:
        held = {inode for footprint in self._footprints_left() for inode in footprint.inodes}
        living = set(self._writers())
        try:
            tally = self._target.call(
                lambda: sweep(held, living, self._options.shm_min_age, pretend=self._options.check_mode),
                self._deadline.left,
            )
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            return _row("/dev/shm", "shm", "skipped", Tally(), error.strerror or "")
        return _row("/dev/shm", "shm", "purged" if tally.entries else "kept", tally, "")

    def _inside(self, root: Root, walks: Sequence[Callable[[int], T]]) -> list[T]:
        def inside(walk: Callable[[int], T]) -> T:
            fdinfo = os.open("/proc/self/fdinfo", os.O_RDONLY | os.O_DIRECTORY)
            self._target.enter()
            become(root.uid)
            return walk(fdinfo)

        return children.call_all([functools.partial(inside, walk) for walk in walks], self._deadline.left)

    def _footprints_left(self) -> list[Footprint]:
        return [footprint for footprint in self._open_files.footprints() if footprint.process.pid not in self._ended]

    def _user_of(self, root: Root) -> str:
        location, owner = self._mounts.locate(root.path), procfs.outer_uid(root.owner, self._target.id_map())
        for footprint in self._footprints_left():
            use = footprint.use_of(location, owner)
            if use:
                return f"{self._named(footprint.process)} {use}"
        return ""

    def _held_in(self, root: Root) -> set[str]:
        top = self._mounts.locate(root.path)
        held = (location for footprint in self._footprints_left() for location in footprint.held if top.holds(location))
        return {location.path[len(top.path) :].lstrip("/") for location in held}

    def _writers(self) -> dict[int, tuple[Process, float]]:
        """The container's processes by their own pids, each with the time at which it began."""
        booted = time.time() - uptime()
        return {
            pids[-1]: (process, booted + process.start / TICKS_PER_SECOND)
            for process in (footprint.process for footprint in self._footprints_left())
            if process.container == self._vmid and (pids := procfs.namespace_pids(process.pid))
        }

    def _named(self, process: Process) -> str:
        if process.container == self._vmid:
            return str(process)
        return f"{process} of {f'container {process.container}' if process.container else 'the node'}"


def _has_work(found: Tally, *, chosen: bool, whole: bool) -> bool:
    """Tell whether anything is to go. Of a kind that was not chosen, that is only a dead build's lock."""
    if whole:
        return bool(found.entries)
    return bool(found.damaged if chosen else found.dead_builds)


def _row(path: str, kind: str, state: str, tally: Tally, why: str) -> CacheRow:
    return {
        "path": path,
        "kind": kind,
        "state": state,
        "why": why,
        "entries": tally.entries,
        "bytes": tally.bytes,
        "corrupt": tally.damaged,
        "left": [{"path": name, "why": reason} for name, reason in sorted(tally.left)],
        "left_count": tally.left_count,
    }
