# SPDX-License-Identifier: GPL-3.0-or-later
"""Purging one container's compile caches: find them, spare those in use, delete what is recognised."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from .._caches import places, roots
from .._caches.places import Place
from .._caches.roots import Root
from .._core.errors import Reason, Refusal
from .._core.model import Process, ancestors
from .._core.selection import require_not_held
from .._system import children, procfs
from .._system.clock import TICKS_PER_SECOND, Deadline, uptime
from .._system.guest import Guest
from .._system.mounts import MountTable
from .journal import Journal
from .site import Container, Site

if TYPE_CHECKING:
    from .._caches.usage import Footprint
    from .._caches.walk import Tally

T = TypeVar("T")

_REMOTE_SECONDS = 3
_ENTRIES_WORTH_SHARING = 20_000
_MOST_SHARES = 4


def purge_all(site: Site) -> list[Container]:
    return site.visit(Purge(site).container, to_change=True)


class Purge:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._request = site.request
        self._deadline = Deadline(site.request["timeout"])
        self._footprints: list[Footprint] = []
        self._scanned = Deadline(0)

    def container(self, site: Site, container: Container) -> None:
        vmid, outcome = container.vmid, container.outcome
        if vmid is not None:
            require_not_held(vmid, container.config.tags)
            Journal.require_no_restart(vmid)
        guest = site.running_guest(vmid)
        if self._request.vmids is None and vmid is not None:
            from .target import devices_of, require_gpu

            require_gpu(vmid, container.config, devices_of(guest))
        self._deadline = Deadline(self._request["timeout"])
        mounts = MountTable.of(guest.init if vmid else "self")
        caches: list[dict[str, Any]] = []
        outcome.facts["caches"] = caches
        try:
            for root in self._roots(guest, mounts, outcome.warn):
                caches.append(self._cache(guest, mounts, root))
            if self._request["shm_debris"]:
                caches.append(self._debris(guest))
        except children.NoAnswer as error:
            outcome.changed = not self._request.check_mode
            raise Refusal(
                Reason.CANNOT_VERIFY, f"the purge did not finish: {error}", "look for a dead mount, or raise timeout"
            ) from None
        finally:
            for cache in caches:
                cache["pretended"] = self._request.check_mode
            outcome.changed |= any(cache["entries"] for cache in caches)

    def _roots(self, guest: Guest, mounts: MountTable, warn: Callable[[str], None]) -> list[Root]:
        request, kinds = self._request, self._request["kinds"]
        hinted = [Place(**place) for place in request.about(guest.vmid, "job_caches", ())]
        named = [place for path in request.paths for place in places.given(path)]
        wanted = {*places.defaults(guest.call(roots.homes)), *hinted, *named}
        remote = sorted(place for place in wanted if mounts.mount_of(place.path).remote)

        def find(some: Sequence[Place]) -> list[Root]:
            return roots.find(some, kinds, mounts, network=request["network"])

        found = guest.call(lambda: find(sorted(wanted - set(remote))), self._deadline.left)
        try:
            # Apart from the others, because a dead server would hang the look.
            found += guest.call(lambda: find(remote), _REMOTE_SECONDS) if remote else []
        except children.NoAnswer:
            points = sorted({mounts.mount_of(place.path).point for place in remote})
            found += [Root(point, frozenset(), skipped="its file system does not answer") for point in points]
        if request.paths:
            local = [path for path in request.paths if not mounts.mount_of(path).remote]
            for absent in guest.call(lambda: [path for path in local if not os.path.isdir(path)]):
                warn(f"paths: {absent} is not a directory in the container")
        return [root for root in roots.merged(found) if not root.empty]

    def _cache(self, guest: Guest, mounts: MountTable, root: Root) -> dict[str, Any]:
        # Imported late, as most runs find no cache.
        from .._caches.walk import Inspection, Removal, Tally

        row = functools.partial(_row, root.path, "+".join(sorted(root.kinds)))
        skipped = root.skipped or self._user_of(guest, mounts, root)
        if skipped:
            return row("skipped", Tally(), skipped)
        only_if_corrupt = self._request["purge"] == "if_corrupt"
        writers = self._writers(guest)
        started = {pid: began for pid, (_, began) in writers.items()}
        try:
            (found,) = self._inside(
                guest, [lambda fdinfo: Inspection(root, fdinfo, started, for_damage=only_if_corrupt).run()]
            )
            if found.writer is not None:
                return row("skipped", Tally(), f"{_named(writers[found.writer][0], guest)} is writing to it")
            if not found.entries or (only_if_corrupt and not found.damaged):
                healthy = Tally(left=found.left, left_count=found.left_count)
                return row("kept", healthy, "it is healthy" if found.entries else "it has no cache entries")
            skipped = self._user_of(guest, mounts, root)  # the inspection may have taken a while
            if skipped:
                return row("skipped", Tally(), skipped)

            count = min(len(os.sched_getaffinity(0)), _MOST_SHARES) if found.entries > _ENTRIES_WORTH_SHARING else 1
            builds = found.damaged_builds if only_if_corrupt and not found.damaged_otherwise else None

            def remove(share: int, fdinfo: int) -> Tally:
                return Removal(
                    root, fdinfo, pretend=self._request.check_mode, share=(share, count), builds=builds
                ).run()

            total = Tally.sum(self._inside(guest, [functools.partial(remove, share) for share in range(count)]))
        except children.NoAnswer:
            raise
        except OSError as error:
            return row("skipped", Tally(), error.strerror or str(error))
        total.damaged = found.damaged
        if not total.entries:
            return row("skipped", total, "its entries could not be deleted")
        return row("purged", total, found.damaged[0] if found.damaged else "")

    def _debris(self, guest: Guest) -> dict[str, Any]:
        from .._caches.debris import sweep
        from .._caches.walk import Tally

        held = {inode for footprint in self._users(guest) for inode in footprint.inodes}
        try:
            tally = guest.call(
                lambda: sweep(held, self._request["shm_min_age"], pretend=self._request.check_mode), self._deadline.left
            )
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            return _row("/dev/shm", "shm", "skipped", Tally(), error.strerror or "")
        return _row("/dev/shm", "shm", "purged" if tally.entries else "kept", tally, "")

    def _inside(self, guest: Guest, walks: Sequence[Callable[[int], T]]) -> list[T]:
        def inside(walk: Callable[[int], T]) -> T:
            fdinfo = os.open("/proc/self/fdinfo", os.O_RDONLY | os.O_DIRECTORY)
            guest.enter()
            return walk(fdinfo)

        return children.call_all([functools.partial(inside, walk) for walk in walks], self._deadline.left)

    def _users(self, guest: Guest) -> list[Footprint]:
        from .._caches.usage import footprints

        if self._scanned.passed:
            began, scanner = time.monotonic(), self._site.scanner
            scanner.scan_all()
            ourselves = [scanner.processes[os.getpid()]]
            ourselves += [parent for parent in ancestors(ourselves[0], scanner.processes) if not parent.torch]
            self._footprints = footprints(process for process in scanner.processes.values() if process not in ourselves)
            self._scanned = Deadline(max(2.0, 2 * (time.monotonic() - began)))
        # In check mode, the job that the reset would have ended is still there.
        ended = set(self._request.about(guest.vmid, "would_end", ()))
        return [footprint for footprint in self._footprints if footprint.process.pid not in ended]

    def _user_of(self, guest: Guest, mounts: MountTable, root: Root) -> str:
        location, ids = mounts.locate(root.path), procfs.id_map(guest.init) if guest.vmid else []
        owner = procfs.outer_uid(root.owner, ids)
        for footprint in self._users(guest):
            use = footprint.use_of(location, owner)
            if use:
                return f"{_named(footprint.process, guest)} {use}"
        return ""

    def _writers(self, guest: Guest) -> dict[int, tuple[Process, float]]:
        """The container's processes by their own pids, each with the time at which it began."""
        booted = time.time() - uptime()
        return {
            pids[-1]: (process, booted + process.start / TICKS_PER_SECOND)
            for process in (footprint.process for footprint in self._users(guest))
            if process.container == guest.vmid and (pids := procfs.namespace_pids(process.pid))
        }


def _named(process: Process, guest: Guest) -> str:
    if process.container == guest.vmid:
        return str(process)
    return f"{process} of {f'container {process.container}' if process.container else 'the node'}"


def _row(path: str, kind: str, state: str, tally: Tally, why: str) -> dict[str, Any]:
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
