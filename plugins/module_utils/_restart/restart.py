# SPDX-License-Identifier: GPL-3.0-or-later
"""The module's side of a restart: check that the restart is safe, hand it to the worker, and follow it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import cast

from .._linux import activity, caller, libraries, procfs, state
from .._linux.children import readable
from .._linux.clock import Deadline
from .._linux.containers import container_pids
from .._model.cards import MIB
from .._model.errors import Reason, Refusal
from .._model.jobs import Job
from .._model.observation import Observation
from .._model.text import counted, listing
from .._outcome.outcome import Outcome
from .._proxmox import node_files
from .._proxmox.tasks import STOPS, Upid
from .._request.request import RestartOptions
from .._target.container import Container
from . import entrypoint, preflight, tmp
from .boot import Boot
from .carry import Carry
from .journal import DONE, RESTORING, STARTING, STOPPING, Journal
from .parking import Parkings
from .preflight import Blocker
from .worker import Worker, detach

_MOST_LISTED = 50
_LATE_STOP_SECONDS = 5
_DEFAULT_MEMORY_MIB = 512


class Restart:
    """The restart of one container, or the finishing of an earlier one."""

    def __init__(
        self,
        container: Container,
        outcome: Outcome,
        options: RestartOptions,
        driver: Callable[[], str],
        lock: int | None,
    ) -> None:
        """Prepare the restart.

        `driver` gives the loaded driver's version. `lock` is the descriptor of the container's lock, and None in check
        mode.
        """
        self._container = container
        self._backend = container.node.backend
        self._options = options
        self._outcome = outcome
        self._driver = driver
        self._vmid = container.vmid
        self._lock = lock
        self._parkings = Parkings(container.vmid)
        self._node_lock = -1
        self._not_back: Refusal | None = None  # why a kept /dev/shm or /tmp still waits

    def check(self, deadline: Deadline) -> Carry:
        """Refuse unless the container would come back whole. Return what the restart must keep."""
        guest = self._attached()
        blockers = self._start_blockers(running=True) + preflight.ha_blockers(self._backend.status(self._vmid).ha_state)
        carry = Carry.plan(guest, self._options)
        if blockers or carry.blockers:
            raise preflight.refusal(blockers + carry.blockers)
        if self._await_unlocked(deadline):
            return self.check(deadline)  # the wait may have been long
        for warning in carry.warnings:
            self._outcome.warn(warning)
        return carry

    def recover_tmp(self, deadline: Deadline) -> None:
        """Put back a /tmp that still waits in the container, as after somebody else's start or a reboot of the node."""
        if self._not_back:  # the worker has just tried
            return
        if self._lock is None:
            self._outcome.predict("would put back the files of /tmp that an earlier restart has kept")
            return
        warnings: list[str] = []
        boot = Boot(self._attached(), None, warnings)
        boot.wait(deadline)
        try:
            boot.put_tmp_back()
        except Refusal as refusal:
            self._not_back = refusal
        else:
            self._outcome.changed = True
            self._outcome.note("tmp", "the files of /tmp that an earlier restart has kept are back")
        for warning in warnings:
            self._outcome.warn(warning)

    def require_files_back(self) -> None:
        """Refuse while a kept /dev/shm or /tmp is not back, unless the caller goes on without its files.

        This check comes once the cards are free, so that waiting files never keep the cards from being freed.
        """
        if self._not_back is None:
            return
        choices = {"shm": self._options.shm, "tmp": self._options.tmp}
        if any(choices[name] != "discard" for name in self._waiting()):
            raise self._not_back
        self._abandon(Journal.load(self._vmid))

    def _waiting(self) -> list[str]:
        """Return which of `shm` and `tmp` have been kept, and are not back."""
        guest = self._container.running()
        is_hidden = guest is not None and tmp.is_hidden(guest)
        waits = {"shm": self._parkings.shm.occupied, "tmp": self._parkings.tmp.occupied or is_hidden}
        return [name for name, is_waiting in waits.items() if is_waiting]

    def require_no_return(self, job: Job) -> None:
        entrypoint.require_no_return(job, self._vmid, self._container.config, self._attached())

    def announce(self, seen: Observation) -> None:
        """Say which processes a restart ends besides the holders."""
        holders = {holder.process.pid for holder in seen.ours} | {seen.init}
        others = [process for process in seen.members if process.pid not in holders]
        self._outcome.add(
            {
                "restart_ends": [
                    {"pid": process.pid, "name": process.name, "command": process.command} for process in others
                ]
            }
        )
        self._outcome.will_end(seen.members, seen, "by the restart")
        if others:
            count = counted(len(others), "other process", "other processes")
            self._outcome.warn(f"the restart also ends {count}: {listing(others, 12)}")

    @contextlib.contextmanager
    def node_restart_lock(self, deadline: Deadline) -> Iterator[None]:
        """Hold the node's lock for restarts, because a node restarts one container at a time."""
        holder = "the restart of another container on this node"
        with state.locked("node", deadline, holder, self._outcome.waiting) as self._node_lock:
            yield

    def run(
        self, mib_left_by_restart: dict[str, int], deadline: Deadline, save: Callable[[], None] | None, carry: Carry
    ) -> None:
        """Restart the container through the worker, and wait for it until the deadline.

        `save` gives a job its grace where the job's end takes the container down, so that it needs the worker's
        protection.
        """
        if deadline.passed:
            raise Refusal(Reason.RESTART_NEEDED, "a restart is needed, but the time is up", "raise gpu_reset_timeout")
        guest = self._attached()
        journal = self._journal(STOPPING, guest.identity)
        journal.mib_left_by_restart = mib_left_by_restart
        caller.require_present()
        self._hand_over(journal, lambda worker: worker.restart(carry, save), "restarted", deadline)

    def bring_back(self, deadline: Deadline) -> bool:
        """Finish the restart that a killed worker has left, or start a stopped container if the caller asks.

        Return whether either is done, or in check mode would be.
        """
        journal = Journal.load(self._vmid)
        journal.phase = self._phase_to_resume(journal)
        what = "finish the restart that an earlier reset left"
        is_another_container = False
        if journal.phase == DONE:
            if self._container.running(fresh=True) or not self._options.start_stopped:
                return False
            self._container.require_not_held()
            is_another_container = journal.is_of_another_container()
            journal = self._journal(STARTING, [])
            what = "start the container"
        if journal.phase == STARTING and (blockers := self._start_blockers(running=False)):
            message = f"container {self._vmid} is DOWN, and cannot be started: {blockers[0].cause}"
            raise Refusal(Reason.RESTART_UNSAFE, message, blockers[0].cure)
        if self._lock is None:
            self._outcome.predict(f"would {what}")
            return True
        if is_another_container:
            self._parkings.set_aside()
        self._outcome.note("resume", what)
        journal.events = []
        journal.warnings = []
        journal.failure = None
        with self.node_restart_lock(deadline):
            self._hand_over(journal, Worker.resume, "none" if journal.phase == RESTORING else "started", deadline)
        return True

    def await_boot_command(self, deadline: Deadline) -> None:
        command = self._options.boot_command
        if not command:
            return
        guest = self._attached()
        self._outcome.waiting("waiting for boot_command to succeed")
        for _poll in deadline.polls(1):
            result = guest.run_program(["sh", "-c", command], max(deadline.left, 1))
            if result.status == 0:
                return
        raise Refusal(
            Reason.CANNOT_VERIFY,
            f"the container is up, but boot_command has not succeeded: {result.last_line or f'exit {result.status}'}",
            f"try it with pct exec {self._vmid}, or raise gpu_reset_timeout",
        )

    def remember_memory_left(self, seen: Observation, tolerance_mib: int) -> None:
        """Store how much memory the restart has left on each card, so that no later reset restarts for that memory."""
        journal = Journal.load(self._vmid)
        left = {card.uuid: card.used_mib or 0 for card in seen.unowned(tolerance_mib)}
        judged = {card.uuid for card in seen.cards}
        journal.mib_left_by_restart = {
            **{uuid: mib for uuid, mib in journal.mib_left_by_restart.items() if uuid not in judged},
            **left,
        }
        if journal.mib_left_by_restart or self._parkings.occupied:  # the journal also says whose a parked mount is
            journal.save()
        else:
            journal.discard()

    def _attached(self) -> Container:
        self._container.attach()
        return self._container

    def _phase_to_resume(self, journal: Journal) -> str:
        """Return the phase from which an unfinished restart of ours goes on, or DONE if there is none to go on with."""
        if journal.phase == DONE:
            return DONE
        running = self._container.running(fresh=True)
        if running and running.identity != journal.old_init:
            return RESTORING if self._parkings.occupied and journal.boot_is_ours(running) else self._abandon(journal)
        # A killed worker's pvesh runs on, and may not have made its task yet.
        later: list[Upid] = []
        for _poll in Deadline(_LATE_STOP_SECONDS if running and journal.phase == STOPPING else 0).polls():
            if later := journal.tasks_since():
                break
        if journal.stop_is_ours() and (phase := _phase_after_our_stop(journal, later, is_down=running is None)):
            return phase
        if running and self._lock is not None:
            self._parkings.vacate()  # the container never stopped, and still has its /dev/shm
        return self._abandon(journal)

    def _abandon(self, journal: Journal) -> str:
        """Give the journal's restart up, and return the phase DONE."""
        if journal.phase != DONE and self._lock is not None:
            journal.phase = DONE
            journal.save()
        return DONE

    def _journal(self, phase: str, old_init: list[int]) -> Journal:
        journal = Journal(self._vmid, procfs.boot_id(), phase, self._backend.identity, old_init)
        journal.known = [str(upid) for upid in node_files.tasks(self._vmid)]
        journal.hostname = self._container.config.name(self._vmid)
        return journal

    def _start_blockers(self, *, running: bool) -> list[Blocker]:
        config = node_files.config(self._vmid)
        node = self._container.node.name
        driver = self._driver() if config.nvidia_hook else ""
        return preflight.start_blockers(
            self._vmid, config, node, driver, allow_pending=self._options.allow_pending, running=running
        )

    def _await_unlocked(self, deadline: Deadline) -> bool:
        """Wait until no lock or task blocks the container, and tell whether there was anything to wait for."""
        blockers = preflight.passing_blockers(self._vmid)
        if not blockers:
            return False
        if self._lock is not None:
            self._outcome.waiting(f"waiting to restart: {blockers[0].cause}")
            if any(not preflight.passing_blockers(self._vmid) for _poll in deadline.polls(0.5)):
                return True
        raise preflight.refusal(blockers)

    def _hand_over(self, journal: Journal, work: Callable[[Worker], None], action: str, deadline: Deadline) -> None:
        """Store the journal, have a detached worker do the `work`, and wait for that worker until the deadline."""
        libraries.load("proxmoxer", Reason.API_ERROR)  # a missing library is better found now than by the worker
        try:
            journal.save()
        except OSError as error:
            cure = f"df {state.STATE_DIRECTORY}"
            raise preflight.refusal([Blocker(f"the journal cannot be written: {error}", cure)]) from None
        self._backend.hang_up()
        self._container.expect_another_boot()
        worker = Worker(journal, self._container, self._options.timeout)
        done = detach(lambda: work(worker), cast(int, self._lock), self._node_lock, self._options.timeout)
        self._outcome.waiting("restarting the container" if journal.phase == STOPPING else "starting the container")
        finished = bool(readable([done], deadline.left))
        os.close(done)

        self._conclude(Journal.load(self._vmid), action, finished=finished)

    def _conclude(self, journal: Journal, action: str, *, finished: bool) -> None:
        """Add to the outcome what the worker's journal tells. `finished` says whether the worker has exited."""
        outcome = self._outcome
        self._retell(journal)
        guest = self._container.running(fresh=True)
        untouched = guest is not None and guest.identity == journal.old_init
        if not untouched:
            outcome.readings.lose_sight()
            outcome.acted(action if guest or journal.phase != STARTING else "none")
        if finished and guest and not (untouched or journal.failure or self._parkings.occupied):
            journal.phase = DONE  # whether or not the worker could write that down
        if journal.phase == DONE and journal.carried_bytes is not None:
            self._tell_of_carried(journal.carried_bytes)
        outcome.changed |= journal.phase != DONE
        self._require_container_back(journal, is_up=guest is not None, worker_lives=not finished)

    def _require_container_back(self, journal: Journal, *, is_up: bool, worker_lives: bool) -> None:
        """Raise the worker's failure. If only kept files are not back, that is left to `require_files_back`."""
        self._not_back = None
        if journal.refusal and journal.phase == RESTORING and is_up and self._waiting():
            self._not_back = journal.refusal
        elif journal.refusal:
            raise journal.refusal
        elif journal.phase != DONE:
            raise self._unfinished(journal, worker_lives=worker_lives)

    def _retell(self, journal: Journal) -> None:
        for when, step, detail in journal.events:
            self._outcome.note(step, detail, when)
        for warning in journal.warnings:
            self._outcome.warn(warning)

    def _tell_of_carried(self, size: int) -> None:
        """Report the size of the kept /dev/shm, and warn if the node's memory may no longer suffice.

        That memory stays charged to the old boot, so the container has its whole limit besides.
        """
        self._outcome.add({"shm_carried_bytes": size})
        memory = node_files.config(self._vmid).get("memory")
        total = procfs.total_memory()
        limit = int(memory) if memory.isdigit() else _DEFAULT_MEMORY_MIB
        if size + limit * MIB > total:
            self._outcome.warn(
                f"the {size // MIB} MiB kept in /dev/shm no longer count against the container's limit of {limit} MiB; "
                f"together they exceed the node's {total // MIB} MiB"
            )

    def _unfinished(self, journal: Journal, *, worker_lives: bool) -> Refusal:
        vmid = self._vmid
        then = "our worker on the node carries on" if worker_lives else "our worker was killed; run again to finish"
        if journal.phase == STARTING:
            retries = [detail for _time, step, detail in journal.events if step == "retry"]
            message = f"container {vmid} is DOWN and has not started yet; {then}"
            return Refusal(Reason.CONTAINER_STOPPED, message, f"pct status {vmid}", retries[-1:])
        if journal.phase == RESTORING:
            message = f"container {vmid} was started and has not finished booting; {then}"
            return Refusal(Reason.CANNOT_VERIFY, message, f"pct exec {vmid} -- systemctl list-jobs")
        return self._unfinished_stop(journal, then, worker_lives=worker_lives)

    def _unfinished_stop(self, journal: Journal, then: str, *, worker_lives: bool) -> Refusal:
        vmid = self._vmid
        stops = [upid for upid in journal.tasks_since() if upid.kind in STOPS]
        init = procfs.stat(journal.old_init[0])
        if not (stops and init and init.dying and worker_lives):
            return Refusal(Reason.IN_PROGRESS, f"the stop has not ended yet; {then}", f"pct status {vmid}")
        stuck = [pid for pid in container_pids(vmid) if pid != journal.old_init[0]]
        return Refusal(
            Reason.UNKILLABLE,
            f"the stop hangs (task {stops[-1]}); the container will be started if it ever ends",
            "free what those threads wait for (often a dead network mount), or reboot the node",
            [line for pid in stuck for line in activity.thread_states(pid)][:_MOST_LISTED],
        )


def _phase_after_our_stop(journal: Journal, later: Sequence[Upid], *, is_down: bool) -> str | None:
    """Return the phase in which to go on, or None if our stop never took hold. `later` are the tasks since then."""
    if is_down and not (later and later[0].kind == "hastop"):
        return STARTING
    if later and ((first := node_files.task(later[0])).exit_status is None or first.succeeded):
        return STOPPING if journal.phase == STOPPING else STARTING
    return None
