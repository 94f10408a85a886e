# SPDX-License-Identifier: GPL-3.0-or-later
"""Purging one container's compile caches: find them, spare those in use, delete what is recognised."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable, Sequence
from enum import Enum
from typing import NamedTuple, TypeVar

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


class _Extent(Enum):
    """How much of a cache is deleted."""

    EVERYTHING = "everything"  # its kind is chosen, and `purge` is `always`
    IF_DAMAGED = "if_damaged"  # its kind is chosen, and it goes only if something in it is broken
    DEAD_LOCKS = "dead_locks"  # its kind is not chosen, so only a lock that would hang the next run goes


class _Result(NamedTuple):
    """What has become of one cache."""

    state: str  # purged, kept or skipped
    tally: Tally
    why: str


class OpenFiles:
    """The files that all other processes hold. One scan serves for a while, and for all of a node's containers."""

    def __init__(self) -> None:
        self._scanner = Scanner()
        self._footprints: list[Footprint] = []
        self._fresh = Deadline(0)

    def footprints(self) -> list[Footprint]:
        if self._fresh.passed:
            began = time.monotonic()
            scanner = self._scanner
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
            existing = self._roots()
            for kinds, extent in self._extents():
                for root in roots.merged(existing, kinds):
                    result = self._purge(root, extent)
                    # A cache of a kind that was not chosen gets a row only if something in it is broken.
                    if extent is not _Extent.DEAD_LOCKS or result.tally.damaged:
                        caches.append(_row(root.path, "+".join(sorted(root.kinds)), result))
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

    def _extents(self) -> list[tuple[set[str], _Extent]]:
        """Return the chosen kinds of cache and then the other kinds, each with how much of such a cache is deleted."""
        chosen = set(self._options.kinds)
        extent = _Extent.EVERYTHING if self._options.purge == "always" else _Extent.IF_DAMAGED
        return [(chosen, extent), (set(places.KINDS) - chosen, _Extent.DEAD_LOCKS)]

    def _roots(self) -> list[Root]:
        """Return the top directories of the target's caches of every kind, except those that are empty."""
        options = self._options
        target = self._target
        mounts = self._mounts
        named = [place for path in options.paths for place in places.given(path)]
        wanted = sorted({*places.defaults(target.call(roots.homes)), *self._job_caches, *named})

        def find(candidates: Sequence[CachePlace]) -> list[Root]:
            return roots.find(candidates, mounts, network=options.network)

        def find_local() -> tuple[list[Root], dict[str, list[CachePlace]], list[CachePlace]]:
            local, remote, absent = roots.locate(wanted, mounts)
            return find(local), remote, absent + [place for place in local if not os.path.isdir(place.path)]

        existing, remote, absent = target.call(find_local, self._deadline.left)
        for point, candidates in sorted(remote.items()):
            try:
                # Each remote mount is searched in a child of its own, because a dead server would hang the search.
                existing += target.call(functools.partial(find, candidates), _REMOTE_SECONDS)
            except children.NoAnswer:
                links = sorted({place.path for place in candidates if not is_within(place.path, point)})
                why = "its file system does not answer" + (f" (reached from {listing(links, 3)})" if links else "")
                existing.append(Root(point, frozenset(options.kinds), skipped=why))
        for path in sorted({place.path for place in set(absent) & set(named)}):
            self._outcome.warn(f"paths: {path} is not a directory there")
        return [root for root in existing if not root.empty]

    def _purge(self, root: Root, extent: _Extent) -> _Result:
        """Purge one cache to that extent, and warn of any damage that stays in it."""
        if root.skipped:
            return _Result("skipped", Tally(), root.skipped)
        try:
            result = self._inspect_and_remove(root, extent)
        except children.NoAnswer:
            raise
        except OSError as error:
            return _Result("skipped", Tally(), error.strerror or str(error))
        if damage := _damage_left(result, extent):
            is_for_its_kind = extent is _Extent.DEAD_LOCKS and result.state != "skipped"
            cure = f"; add {' and '.join(sorted(root.kinds))} to the kinds" if is_for_its_kind else ""
            self._outcome.warn(f"{root.path} may fail or hang the next run: {listing(damage, 3)}{cure}")
        return result

    def _inspect_and_remove(self, root: Root, extent: _Extent) -> _Result:
        """Delete what is to go from the cache, unless a process uses that cache."""
        use = self._use_of(root)
        writers = self._writers()
        held = self._held_in(root)
        started = {pid: began for pid, (_process, began) in writers.items()}
        # Damage is of no interest in a cache that is about to go whole.
        for_damage = bool(use) or extent is not _Extent.EVERYTHING
        (inspected,) = self._inside(
            root, [lambda fdinfo: Inspection(root, fdinfo, started, held, for_damage=for_damage).run()]
        )
        if not use and inspected.writer is not None:
            writer, _began = writers[inspected.writer]
            use = f"{self._named(writer)} is writing to it"
        if not use and not _has_anything_to_delete(inspected, extent):
            tally = Tally(left=inspected.left, left_count=inspected.left_count, damaged=inspected.damaged)
            return _Result("kept", tally, _why_kept(inspected, extent))
        use = use or self._use_of(root)  # the inspection may have taken a while
        if use:
            return _Result("skipped", Tally(damaged=inspected.damaged), use)
        return self._remove(root, inspected, extent)

    def _remove(self, root: Root, inspected: Tally, extent: _Extent) -> _Result:
        """Delete from the cache. Several children share the work if the cache is large."""
        count = min(len(os.sched_getaffinity(0)), _MOST_SHARES) if inspected.entries > _ENTRIES_WORTH_SHARING else 1
        removal = LockRemoval if extent is _Extent.DEAD_LOCKS else Removal
        builds = _builds_to_enter(inspected, extent)

        def remove(share: int, fdinfo: int) -> Tally:
            return removal(root, fdinfo, pretend=self._options.check_mode, share=(share, count), builds=builds).run()

        total = Tally.sum(self._inside(root, [functools.partial(remove, share) for share in range(count)]))
        total.damaged = inspected.damaged
        if not total.entries:
            return _Result("skipped", total, "its entries could not be deleted")
        return _Result("purged", total, inspected.damaged[0] if inspected.damaged else "")

    def _debris(self) -> CacheRow:
        held = {inode for footprint in self._footprints_left() for inode in footprint.inodes}
        living = set(self._writers())
        try:
            tally = self._target.call(
                lambda: sweep(held, living, self._options.shm_min_age, pretend=self._options.check_mode),
                self._deadline.left,
            )
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            return _row("/dev/shm", "shm", _Result("skipped", Tally(), error.strerror or ""))
        return _row("/dev/shm", "shm", _Result("purged" if tally.entries else "kept", tally, ""))

    def _inside(self, root: Root, walks: Sequence[Callable[[int], T]]) -> list[T]:
        """Do each walk in a child of its own, inside the target and with the rights of the root's user."""

        def inside(walk: Callable[[int], T]) -> T:
            fdinfo = os.open("/proc/self/fdinfo", os.O_RDONLY | os.O_DIRECTORY)
            self._target.enter()
            become(root.uid)
            return walk(fdinfo)

        return children.call_all([functools.partial(inside, walk) for walk in walks], self._deadline.left)

    def _footprints_left(self) -> list[Footprint]:
        return [footprint for footprint in self._open_files.footprints() if footprint.process.pid not in self._ended]

    def _use_of(self, root: Root) -> str:
        """Return the words for the first process that uses the cache, or an empty text if no process does."""
        location = self._mounts.locate(root.path)
        owner = procfs.outer_uid(root.owner, self._target.id_map())
        for footprint in self._footprints_left():
            use = footprint.use_of(location, owner)
            if use:
                return f"{self._named(footprint.process)} {use}"
        return ""

    def _held_in(self, root: Root) -> set[str]:
        """Return the paths in the cache that some process holds, relative to its root."""
        top = self._mounts.locate(root.path)
        held = (location for footprint in self._footprints_left() for location in footprint.held if top.holds(location))
        return {location.path[len(top.path) :].lstrip("/") for location in held}

    def _writers(self) -> dict[int, tuple[Process, float]]:
        """Return the container's processes by the pids that they see themselves, each with its start time."""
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


def _has_anything_to_delete(inspected: Tally, extent: _Extent) -> bool:
    if extent is _Extent.EVERYTHING:
        return bool(inspected.entries)
    if extent is _Extent.IF_DAMAGED:
        return bool(inspected.damaged)
    return bool(inspected.dead_builds)


def _why_kept(inspected: Tally, extent: _Extent) -> str:
    if extent is _Extent.DEAD_LOCKS:
        return "its kind is not purged"
    return "it is healthy" if inspected.entries else "it has no cache entries"


def _builds_to_enter(inspected: Tally, extent: _Extent) -> set[str] | None:
    """Return the builds to which a removal is limited, or None if it covers the whole cache.

    A broken build of an extension goes alone. Any other damage takes its whole cache with it.
    """
    if extent is _Extent.DEAD_LOCKS:
        return inspected.dead_builds
    if extent is _Extent.IF_DAMAGED and not inspected.damaged_otherwise:
        return inspected.damaged_builds
    return None


def _damage_left(result: _Result, extent: _Extent) -> list[str]:
    """Return the damage that is still in a cache after its purge."""
    if result.state != "purged":
        return result.tally.damaged
    if extent is _Extent.DEAD_LOCKS:
        return [damage for damage in result.tally.damaged if not damage.endswith(DEAD_LOCK)]
    return []


def _row(path: str, kind: str, result: _Result) -> CacheRow:
    tally = result.tally
    return {
        "path": path,
        "kind": kind,
        "state": result.state,
        "why": result.why,
        "entries": tally.entries,
        "bytes": tally.bytes,
        "corrupt": tally.damaged,
        "left": [{"path": name, "why": reason} for name, reason in sorted(tally.left)],
        "left_count": tally.left_count,
    }
