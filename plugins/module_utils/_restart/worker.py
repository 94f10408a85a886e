# SPDX-License-Identifier: GPL-3.0-or-later
"""The detached process that stops and starts a container. It outlives the module, its deadline and its ssh session."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable

from .._linux import children, procfs
from .._linux.clock import Deadline
from .._model.advice import on_host
from .._model.cards import MIB
from .._model.errors import Reason, Refusal, unexpected
from .._proxmox import node_files
from .._proxmox.tasks import STOPS
from .._target.container import Container
from . import shm, tmp
from .boot import Boot
from .carry import Carry
from .journal import DONE, RESTORING, STARTING, STOPPING, Journal
from .parking import Parkings
from .power import PowerCycle

_STOP_SECONDS = 24 * 3600
_START_SECONDS = 3600
_INIT_SECONDS = 30
_DOUBT_SECONDS = 2


def detach(work: Callable[[], None], lock: int, node_lock: int, node_lock_seconds: float) -> int:
    """Run `work` in a session of its own, and return a pipe that closes when the work ends.

    The worker keeps the container's `lock` to its end. It keeps the `node_lock` only for a while, because a stop may
    hang for a day.
    """
    done, running = os.pipe()
    middle = os.fork()
    if middle == 0:
        try:
            # We use a handler rather than SIG_IGN, which pvesh and its hooks would inherit.
            for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: None)
            os.setsid()
            if os.fork() == 0:
                os.chdir("/")
                children.drop_descriptors_but([lock, node_lock, running])
                signal.signal(signal.SIGALRM, lambda *_: os.close(node_lock))
                signal.setitimer(signal.ITIMER_REAL, max(node_lock_seconds, 1))
                work()
        finally:
            os._exit(0)
    os.close(running)
    os.waitpid(middle, 0)
    return done


class Worker:
    """Takes a restart from whatever phase its journal is in to the end."""

    def __init__(self, journal: Journal, container: Container, boot_seconds: float) -> None:
        self._journal = journal
        self._container = container
        self._backend = container.node.backend
        self._boot_seconds = boot_seconds
        self._power = PowerCycle(self._backend, journal.vmid, self._note)
        self._parkings = Parkings(journal.vmid)
        self._parked_shm = self._parkings.shm
        self._writing = threading.Lock()
        self._boot: Boot | None = None

    def restart(self, carry: Carry, save: Callable[[], None] | None) -> None:
        self._run(lambda: self._stop(carry, save))

    def resume(self) -> None:
        self._run(lambda: self._stop(None, None))

    def _run(self, stop: Callable[[], None]) -> None:
        journal = self._journal
        try:
            if journal.phase == STOPPING:
                stop()
            if journal.phase == STARTING:
                self._start()
            if journal.phase == RESTORING:
                self._restore()
        except Refusal as refusal:
            journal.fail(refusal)
        except Exception as error:  # nobody would see a traceback
            journal.fail(unexpected(error))
        self._save()

    def _stop(self, carry: Carry | None, save: Callable[[], None] | None) -> None:
        """Stop the container. Without `carry`, an earlier worker has sent the stop."""
        journal = self._journal
        deadline = Deadline(_STOP_SECONDS)
        try:
            if carry:
                carry.put_away(self._parkings, self._note)
            if save:
                journal.init_signalled = True
                self._note("sigterm", "SIGTERM to the job that is the container's entrypoint")
                save()
            self._power.stop(journal.known, deadline, already_sent=carry is None)
        except Refusal as refusal:
            # Whatever Proxmox said or failed to say, a container that is going down must come up again.
            if not self._stop_may_come(refusal, deadline) and self._old_init() == "running":
                self._parkings.vacate()
                journal.phase = DONE
                journal.mib_left_by_restart = {}
                if carry and carry.hides_tmp:
                    tmp.unhide(carry.guest)
                raise
        if not any(self._old_init() == "gone" for _poll in deadline.polls(1)):
            raise Refusal(Reason.UNKILLABLE, "the container did not stop within a day", "reboot the node")
        journal.phase = STARTING
        self._note("stopped", "the container is down")

    def _stop_may_come(self, refusal: Refusal, deadline: Deadline) -> bool:
        """Tell whether the container may still go down, although our stop has ended in this refusal.

        An API that fails does not take back a stop that it has accepted, so we ask the node's own files.
        """
        stops = [upid for upid in self._journal.tasks_since() if upid.kind in STOPS]
        for _poll in deadline.polls():
            if not any(map(node_files.is_running, stops)):
                break
        else:
            return True
        with_ha = any(upid.kind == "hastop" and node_files.task(upid).succeeded for upid in stops)
        return with_ha and refusal.reason is Reason.API_ERROR

    def _start(self) -> None:
        journal = self._journal
        failures: list[Exception] = []
        if self._parked_shm.occupied:
            with contextlib.suppress(OSError):
                journal.carried_bytes = shm.drop_debris(self._parked_shm)

        def sending(sent: bool) -> None:
            journal.mark_start(sent=sent)
            self._save()

        def start() -> None:
            try:
                journal.warnings += self._power.start(
                    Deadline(_START_SECONDS), lambda: bool(self._new_guest()), sending
                )
            except Exception as error:
                failures.append(error)

        # The start returns only after its post-start hook, and the boot does not wait for that. So a thread sends the
        # start, while we put /dev/shm back.
        starter = threading.Thread(target=start)
        starter.start()
        while self._parked_shm.occupied and starter.is_alive():
            if boot := self._our_boot():
                boot.put_shm_back_early()
            starter.join(0.01)
        starter.join()
        if failures and not any(self._new_guest() for _poll in Deadline(_DOUBT_SECONDS).polls()):
            raise failures[0]
        if failures:
            journal.warnings.append("the container runs, although its start was not confirmed")
        journal.phase = RESTORING
        self._save()

    def _restore(self) -> None:
        journal = self._journal
        vmid = self._journal.vmid
        guest = self._await_init()
        boot = self._our_boot()
        if boot is None:
            journal.phase = DONE
            journal.carried_bytes = None
            self._note("booted", "somebody else has started the container")
            return
        boot.put_shm_back_early()
        boot.wait(Deadline(self._boot_seconds))
        if self._parked_shm.occupied:
            try:
                boot.put_shm_back(self._parked_shm)  # again, in case the boot has mounted over it
            except OSError as error:
                raise Refusal(
                    Reason.RESTART_UNSAFE,
                    f"container {vmid} runs, but its /dev/shm could not be put back: {error}",
                    "make /dev/shm a directory and run again; "
                    f"or copy the data out and: umount {self._parked_shm.path}",
                ) from None
            self._parked_shm.vacate()
            self._note("shm", f"/dev/shm is back, with {-(-(journal.carried_bytes or 0) // MIB)} MiB")
        if self._parkings.tmp.occupied or tmp.is_hidden(guest):
            boot.put_tmp_back()
            self._note("tmp", "the files of /tmp are back")
        journal.phase = DONE
        self._note("booted", f"the container is up, with init pid {guest.init}")

    def _our_boot(self) -> Boot | None:
        """Return the container's boot once it runs by our start, and else None.

        The old /dev/shm may go into no other boot.
        """
        guest = None if self._boot else self._new_guest()
        if guest and self._journal.boot_is_ours(guest):
            self._journal.new_init = guest.identity
            self._boot = Boot(guest, self._parkings, self._journal.warnings)
            self._save()
        return self._boot

    def _await_init(self) -> Container:
        vmid = self._journal.vmid
        for _poll in Deadline(_INIT_SECONDS).polls():
            guest = self._new_guest()
            if guest:
                return guest
            node = self._backend.node_of(vmid)
            if node != self._backend.node:
                self._journal.phase = DONE
                self._journal.mib_left_by_restart = {}
                raise Refusal(
                    Reason.CANNOT_VERIFY,
                    f"HA has moved container {vmid} to node {node}, so nothing was verified here",
                    ["run again with ", on_host(str(node))],
                )
        self._journal.phase = STARTING
        self._journal.mark_start(sent=False)
        raise Refusal(
            Reason.CONTAINER_STOPPED,
            f"container {vmid} is DOWN: Proxmox reported a start, but no new init is running",
            f"pct start {vmid} --debug",
        )

    def _old_init(self) -> str:
        """Return the state of the container's init from before the stop: running, dying or gone."""
        pid, start = self._journal.old_init
        init = procfs.stat(pid)
        if init is None or init.start != start or init.dead:
            return "gone"
        return "dying" if init.dying else "running"

    def _new_guest(self) -> Container | None:
        """Return the container once it has a new init, and else None.

        Until that init has called exec, LXC is still building the container's mounts.
        """
        guest = self._container.running(fresh=True)
        init = procfs.stat(guest.init) if guest and guest.identity != self._journal.old_init else None
        return guest if init and not init.forked else None

    def _note(self, step: str, detail: str) -> None:
        self._journal.events.append([time.time(), step, detail])
        self._save()

    def _save(self) -> None:
        # A full disk must not keep the container down.
        with self._writing, contextlib.suppress(OSError):
            self._journal.save()
