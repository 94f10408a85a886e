# SPDX-License-Identifier: GPL-3.0-or-later
"""Observing one machine: which cards it has, their memory, and their holders."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from .._claims import claims
from .._hangs import notes
from .._hangs.diagnosis import Diagnosis
from .._hangs.watch import Baseline
from .._jobs import abandoned
from .._jobs.grouping import group
from .._jobs.holders import by_contexts, classify
from .._jobs.keeping import Keeping
from .._linux import caller
from .._linux.clock import Deadline, ticks_at, uptime
from .._model.advice import playbook
from .._model.cards import Card, Claim
from .._model.errors import bad_input
from .._model.jobs import Findings, Job
from .._model.observation import Observation
from .._model.processes import Process, ProcessTable
from .._model.runs import RunScope
from .._model.text import listing
from .._nvidia.nvml import CardInventory
from .._outcome.outcome import Outcome
from .._target.files import accounts
from .._target.target import Grant, Target
from .relatives import Relatives
from .sensors import HOW_TO_GET_PY_SPY, Sensors

_SHARED_SCAN_SECONDS = 2.0
_TRAILING_SECONDS = 10
_FLOOR_SECONDS = 1.5
_FRESH_FINDINGS_SECONDS = 3


class Observer:
    """Makes observations of one target, and keeps the latest."""

    latest: Observation
    _grant: Grant

    def __init__(self, target: Target, sensors: Sensors, outcome: Outcome, *, by_contexts: bool = False) -> None:
        """Attach to the target, and find its cards.

        With `by_contexts`, a live job counts only on the cards on which it has settled.
        """
        self._by_contexts = by_contexts or sensors.by_contexts
        self.target = target
        self.tolerance_mib = sensors.options.tolerance_mib
        self._nvml = sensors.nvml
        self._scanner = sensors.scanner
        self._wanted = sensors.options.gpus
        self._outcome = outcome
        self._sensors = sensors
        self._findings: dict[frozenset[tuple[int, int]], Findings] = {}
        self._findings_last = Deadline(0)
        target.attach()
        self.devices = self.target.devices()
        target.require_gpu(self.devices)
        self._cards: tuple[Card, ...] = ()
        self._claims: dict[str, Claim] = {}
        self._stored_claims: dict[str, Claim] = {}
        self._read_at = 0.0
        self._stranded: set[tuple[int, int]] = set()
        self._stuck_mib: list[int] = []  # each card's unexplained MiB, when we last waited for them in vain
        self.learn_of_runs()
        self.keeping = Keeping(
            sensors.options.keep, sensors.options.only, target.vmid, sees_neighbours=not target.vantage.hides_node
        )
        if any(item.kind == "user" for item in (*self.keeping.keep, *self.keeping.only)):
            self.keeping = replace(self.keeping, user_names=self._user_names)
            self.keeping.require_known_users()
        # An earlier step may have looked already, and much may have changed since then.
        self._looked = outcome.readings.first is not None
        self._scan(everything=False)  # while the NVML child is still loading
        self._looked = False
        self._find_cards()

    @property
    def inventory(self) -> CardInventory:
        return self._nvml.inventory()

    def observe(self, *, reread: bool = True, locked: bool = False) -> Observation:
        """Return a new observation of the target.

        Without `reread`, only the processes are read again, because NVML can block while memory is being released. With
        `locked`, the caller already has the claims' lock.
        """
        if self._looked:
            self._scan(everything=False)
        self._looked = True
        seen = self._build(reread=reread)
        stale = time.monotonic() - self._scanner.scanned_all > _SHARED_SCAN_SECONDS
        # The rest of the node is read again only if it might explain some memory.
        if reread and (seen.unowned(self.tolerance_mib) or (stale and any(card.used_mib for card in seen.unheld()))):
            self._scan(everything=True)
            seen = self._build(reread=True)
        if reread:
            if self._claims != self._stored_claims and not (locked or self._sensors.check_mode):
                self._store_ended_claims()
            self._outcome.readings.observed(seen)
        return seen

    def diagnosed(self, seen: Observation, cardless: Sequence[Job] = ()) -> Observation:
        """Return the observation with each job's state and stacks.

        That costs nothing if there is no live job and no stack to read. The `cardless` jobs stand for members of runs.
        They are watched too, and `with_findings` gives their result.
        """
        sensors = self._sensors
        jobs = [*self._worth_a_closer_look(seen), *cardless]
        if sensors.leaves_notes:
            notes.drop_those_of_ended_jobs()
        if not jobs or (not self._findings_last.passed and all(job.key in self._findings for job in jobs)):
            return seen
        diagnosis = self.diagnosis(seen)
        baseline = self._baseline_for(jobs, replace(seen, jobs=(*seen.jobs, *cardless)))
        findings = diagnosis.of(jobs, baseline, leaves_notes=sensors.leaves_notes)
        self._findings = dict(zip((job.key for job in jobs), findings))
        self._findings_last = Deadline(_FRESH_FINDINGS_SECONDS)
        if diagnosis.problem:
            self._outcome.warn(f"a Python stack could not be read: {diagnosis.problem}")
        self.latest = replace(seen, jobs=tuple(map(self.with_findings, seen.jobs)), now=ticks_at(time.time()))
        self._find_stranded()
        self._outcome.readings.diagnosed(seen, self.latest)
        return self.latest

    def _worth_a_closer_look(self, seen: Observation) -> list[Job]:
        """Return the live jobs, and at a first look the leftovers too if there are Python stacks to read."""
        sensors = self._sensors
        has_python = any(
            holder.process.python and not holder.process.dying for job in seen.jobs for holder in job.holders
        )
        if has_python and sensors.stacks.stacks and not (sensors.py_spy or sensors.py_spy_is_on_offer):
            self._outcome.warn(HOW_TO_GET_PY_SPY)
        return [job for job in seen.jobs if job.live or (has_python and sensors.py_spy and not self._findings)]

    def _baseline_for(self, jobs: Sequence[Job], seen: Observation) -> Baseline | None:
        """Return the start of a watch. At a first look, the baseline of the previous container may serve."""
        sensors = self._sensors
        if not any(job.live for job in jobs):
            return None
        if self._findings or not (sensors.baseline and sensors.baseline.serves(jobs)):
            sensors.baseline = self.start_watch(seen)
        return sensors.baseline

    def _find_stranded(self) -> None:
        """Mark the jobs that nobody can give work again, so that they count as leftovers from here on."""
        hung_after = self._sensors.options.hung_after
        if jobs := [job for job in self.latest.jobs if abandoned.is_stranded(job, hung_after)]:
            self._stranded |= {holder.process.key for job in jobs for holder in job.holders}
            self._build(reread=False)

    def with_everyone(self, seen: Observation) -> Observation:
        """Return the observation with the details of every process in the container, not only those near a holder."""
        processes = self._relatives.described(seen.processes, everyone=True)
        return replace(seen, processes=processes, user_names=self._user_names)

    def start_watch(self, seen: Observation) -> Baseline:
        return Baseline.take(seen, self._nvml)

    def diagnosis(self, seen: Observation) -> Diagnosis:
        sensors = self._sensors
        return Diagnosis(seen, self.target, self._nvml, sensors.py_spy, sensors.options)

    def with_findings(self, job: Job) -> Job:
        return replace(job, findings=self._findings.get(job.key, Findings()))

    def observe_until(self, deadline: Deadline, done: Callable[[Observation], bool]) -> Observation:
        for _poll in deadline.polls(1):
            caller.require_present()
            seen = self.observe()
            if done(seen):
                break
        return seen

    def settled(self, seen: Observation, seconds: float) -> Observation:
        """Wait for memory that has no holder to go, and return the observation after that wait.

        Memory can trail its holder. We wait a short while if it stands still, and up to `seconds` while it falls.
        """
        unowned = seen.unowned(self.tolerance_mib)
        if not unowned:
            return seen
        lowest = [seen.unexplained_mib(card) for card in seen.cards]
        if lowest == self._stuck_mib:
            return seen
        patience = _FLOOR_SECONDS if all(card.may_be_idle for card in unowned) else _TRAILING_SECONDS
        deadline = Deadline(max(seconds, patience))
        quiet = Deadline(patience)
        announcement = Deadline(_FLOOR_SECONDS + 0.5)
        for _poll in deadline.polls(0.05):
            seen = self._build(reread=True)
            now = [seen.unexplained_mib(card) for card in seen.cards]
            if not seen.unowned(self.tolerance_mib) or quiet.passed:
                break
            if sum(now) < sum(lowest):
                quiet = Deadline(patience)
                lowest = now
            if announcement.passed:
                announcement = Deadline(deadline.seconds)
                self._outcome.waiting(f"waiting up to {deadline.seconds:g} s for memory that has no holder any more")
        self._stuck_mib = now
        return self.observe()

    def narrow(self, minors: set[int]) -> Observation:
        """Judge only these cards from here on, and return the latest observation narrowed to them."""
        self._chosen = minors
        self._grant = self._grant._replace(missing=())
        self.latest = self.latest.on(minors)
        return self.latest

    def distances(self, cards: Sequence[Card]) -> dict[tuple[int, int], int]:
        return self._nvml.distances({card.minor for card in cards})

    def used_mib(self) -> list[int]:
        return [card.used_mib or 0 for card in self._nvml.read(self._chosen, memory_only=True)]

    def process(self, pid: int) -> Process | None:
        return self._scanner.read_one(pid)

    def sharers(self) -> dict[int, list[int]]:
        return self.target.sharers(self._nvml.inventory())

    def learn_of_runs(self, unstored: Sequence[RunScope] = ()) -> None:
        """Read the records of the target's runs, as after a launch."""
        runs = [*self._sensors.runs_of(self.target), *unstored]
        self._relatives = Relatives(self.target.vmid, self.target.id_map(), runs)

    def forget(self) -> None:
        """Forget what was read of the target and of the processes, as is needed after a wait."""
        self.target.refresh()
        self._scanner.forget()

    def reattach(self) -> None:
        """Attach to the target's new boot after a restart, and find its cards again."""
        self._stuck_mib = []
        self.target.refresh()
        self.target.attach()
        self.devices = self.target.devices()
        self.learn_of_runs()
        self._find_cards()

    def _scan(self, *, everything: bool) -> None:
        scanner = self._scanner
        if everything or not scanner.scanned_all:
            scanner.scan_all()
        elif self._looked or time.monotonic() - scanner.scanned_all > _SHARED_SCAN_SECONDS:
            scanner.scan_container(self.target.vmid)

    def _build(self, *, reread: bool) -> Observation:
        vmid = self.target.vmid
        if reread:
            self._read_cards()
        scanned = {pid: process for pid, process in self._scanner.processes.items() if pid != self._nvml.pid}
        processes = self._relatives.described(scanned)
        holders_and_monitors = classify(processes, self._cards, vmid, self.tolerance_mib, self._stranded)
        if self._by_contexts:
            holders_and_monitors = by_contexts(holders_and_monitors, self._cards, processes)
        jobs = group(processes, holders_and_monitors, vmid, self.target.init)
        self.latest = Observation(
            vmid=vmid,
            cards=tuple(card for card in self._cards if card.minor in self._chosen),
            processes=processes,
            all_holders=holders_and_monitors,
            init=self.target.init,
            other_cards=tuple(card for card in self._cards if card.minor not in self._chosen),
            missing=self._grant.missing,
            jobs=tuple(self.with_findings(self._marked(job, processes)) for job in jobs),
            kept_places=self.keeping.kept_containers,
            user_names=self._user_names if jobs else {},
            now=ticks_at(time.time()),
            read_at=self._read_at,
            claims=self._claims,
            tolerance_mib=self.tolerance_mib,
            vantage=self.target.vantage,
        )
        self.latest = self._as_predicted(self.latest)
        return self.latest

    def _marked(self, job: Job, processes: ProcessTable) -> Job:
        """Return the job, marked by `keep` and `only`.

        A job that was kept once stays kept, even when a launcher that it shared becomes its own.
        """
        job = self.keeping.marked(job, processes)
        kept = self._sensors.kept_so_far
        if job.kept:
            kept.add(job.first.key)
        return replace(job, named=True) if job.first.key in kept else job

    def _as_predicted(self, seen: Observation) -> Observation:
        """Return the observation without the processes that check mode would have ended in earlier containers."""
        gone = {
            pid for pid in self._sensors.would_end & seen.processes.keys() if seen.processes[pid].container != seen.vmid
        }
        return seen.without(gone) if gone else seen

    def _read_cards(self) -> None:
        self._read_at = uptime()
        self._cards = self._nvml.read(self._grant.minors)
        self._stored_claims = claims.load()
        self._claims = claims.still_valid(self._stored_claims, {card.uuid: card for card in self._cards}, self._read_at)

    def _store_ended_claims(self) -> None:
        """Store which claims have ended.

        Otherwise a claim would stand again once the job that took its card has gone.
        """
        with contextlib.suppress(OSError), claims.editing() as stored:  # a full /run must not stop a reset
            for uuid in [uuid for uuid, claim in self._stored_claims.items() if stored.get(uuid) == claim]:
                del stored[uuid]
                if uuid in self._claims:
                    stored[uuid] = self._claims[uuid]

    @cached_property
    def _user_names(self) -> dict[int, str]:
        try:
            return {uid: name for uid, (name, _home) in self.target.call(accounts, 2).items()}
        except OSError:
            return {}

    def _find_cards(self) -> None:
        inventory = self._nvml.inventory()
        self._grant = self.target.grant(self.devices, inventory)
        cards = [card for card in inventory.cards if card.minor in self._grant.minors]
        names = {name: card.minor for card in cards for name in (str(card.index), card.uuid.lower())}
        unknown = [name for name in self._wanted if name not in names]
        if unknown:
            raise bad_input(
                f"gpus: {listing(unknown)} is not among its GPUs ({listing((card.index for card in cards), 16)})",
                ["use the indexes or UUIDs that you see with ", playbook("gpu_status.yml", vmid=self.target.vmid)],
            )
        self._chosen = {names[name] for name in self._wanted} or set(self._grant.minors)
