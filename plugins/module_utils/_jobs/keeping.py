# SPDX-License-Identifier: GPL-3.0-or-later
"""Which jobs the items of `keep` and `only` name. In doubt `keep` names more, and `only` less."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from .._model.errors import Reason, Refusal, bad_input
from .._model.jobs import Job
from .._model.observation import Observation
from .._model.processes import Process, ProcessTable
from .._model.programs import inline_script, is_our_wrapper, program_of, service_of, units_of
from .._model.selectors import BLANK, Selector
from .._model.text import listing, masked_command, shortened
from .scripts import runs_several_programs

_EASY_TO_TYPE = re.compile(r"[\w./=@+-]{2,80}")
_MOST_LISTED = 20


@dataclass(frozen=True)
class Keeping:
    """The caller's `keep` and `only`, for one container."""

    keep: tuple[Selector, ...] = ()
    only: tuple[Selector, ...] = ()
    vmid: int | None = None
    user_names: Mapping[int, str] = field(default_factory=dict)
    sees_neighbours: bool = True

    @property
    def named_users(self) -> list[str]:
        """Return the users that must exist."""
        items = (item for item in (*self.keep, *self.only) if item.kind == "user" and not item.optional)
        return [item.value for item in items if not item.value.isdigit()]

    @property
    def kept_containers(self) -> frozenset[int | None]:
        """Return the containers that `keep` names, with None for the node. From inside, no other is in sight."""
        return frozenset(item.container for item in self.keep if item.kind == "container" and self.sees_neighbours)

    def require_known_users(self) -> None:
        unknown = [user for user in self.named_users if user not in self.user_names.values()]
        if unknown:
            raise bad_input(
                f"there is no user {listing(unknown)} in the container's /etc/passwd",
                "check the name; for a user of a directory service, write user:UID",
            )

    def marked(self, job: Job, table: ProcessTable) -> Job:
        """Return the job, marked as `named` if `keep` names it or `only` leaves it out."""
        kept = any(self._keeps(item, job.processes, table) for item in self.keep)
        left_out = bool(self.only) and not any(self._chooses(item, job) for item in self.only)
        return replace(job, named=kept or left_out)

    def excuses(self, process: Process, table: ProcessTable) -> bool:
        """Tell whether a process that is in no job yet must stay."""
        if any(self._keeps(item, [process], table) for item in self.keep):
            return True
        return bool(self.only) and not any(self._matches(item, [process]) for item in self.only)

    def unmatched_keep(self, seen: Observation, importing: Sequence[Process]) -> list[Selector]:
        """Return the items of `keep` that keep nothing, and are not optional."""
        candidates = [job.processes for job in seen.jobs if job.live]
        candidates += [[process] for process in importing if process.container == self.vmid]
        running = {process.container for process in seen.processes.values()} if self.sees_neighbours else set()

        def keeps_something(item: Selector) -> bool:
            if item.kind == "container":  # it allows a neighbour, who need not use the card just now
                return item.container in running
            return any(self._keeps(item, candidate, seen.processes) for candidate in candidates)

        return [item for item in self.keep if not item.optional and not keeps_something(item)]

    def warnings(self, seen: Observation, importing: Sequence[Process]) -> list[str]:
        """Return a warning for each item of `keep` or `only` that matches nothing."""

        def chooses_something(item: Selector) -> bool:
            return any(self._chooses(item, job) for job in seen.jobs) or self._matches(item, importing)

        warnings = [_matches_nothing("keep", item) for item in self.unmatched_keep(seen, importing)]
        warnings += [
            _matches_nothing("only", item) for item in self.only if not (item.optional or chooses_something(item))
        ]
        running = listing(shortened(job.head.command, 80) for job in seen.jobs) or "nothing"
        return [f"{warning}; what runs is: {running}" for warning in warnings]

    def refusal(self, unmatched: Sequence[Selector], others: Sequence[Process], seen: Observation) -> Refusal:
        """Return the refusal to end live work, which an `unmatched` item of `keep` may have meant.

        `others` are the processes without a card that would have been ended too.
        """
        jobs = [job for job in seen.jobs if job.live][:_MOST_LISTED]
        lines = [f"{shortened(job.head.command, 80)}  (keep it with {self.item_for(job, seen)})" for job in jobs]
        lines += [f"{shortened(process.command, 80)}  (it has no card)" for process in others]
        return Refusal(
            Reason.BAD_INPUT,
            f"{'; '.join(_matches_nothing('keep', item) for item in unmatched)}, so nothing was ended. What runs is:",
            "correct gpu_reset_keep; write optional:ITEM for what may not be running, and leave it out to keep nothing",
            lines[:_MOST_LISTED],
        )

    def item_for(self, job: Job, seen: Observation) -> str:
        """Return the item of `keep` that keeps this job, and if possible no other job."""
        head = job.head
        table = seen.processes
        jobs = [other for other in seen.jobs if other.live][:_MOST_LISTED]
        texts = [job.first.notebook.rpartition("/")[2], program_of(head.argv).script, *head.command.split(" ")[1:40]]
        items = [Selector("text", text) for text in (*texts, head.name) if _EASY_TO_TYPE.fullmatch(text)]
        items.append(Selector("user", str(job.first.uid)))
        keeping_it = [item for item in items if self._keeps(item, job.processes, table)] or items[-1:]
        best = min(keeping_it, key=lambda item: sum(self._keeps(item, other.processes, table) for other in jobs))
        return str(best).removeprefix("text:")

    def _keeps(self, item: Selector, processes: Sequence[Process], table: ProcessTable) -> bool:
        """Tell whether the item names one of the processes, or what runs them.

        For example, `sweep.sh` and `ollama serve` mean the jobs that those programs have started.
        """
        if self._matches(item, processes):
            return True
        return item.kind == "text" and self._matches(item, list(_run_by(processes, table)))

    def _chooses(self, item: Selector, job: Job) -> bool:
        """Tell whether an item of `only` names the job, by its holders or its own launchers."""
        launchers = _without_shared_lines(job.launchers) if item.kind == "text" else job.launchers
        return self._matches(item, [*launchers, *(holder.process for holder in job.holders)])

    def _matches(self, item: Selector, processes: Sequence[Process]) -> bool:
        if item.kind == "container":
            return self.vmid is not None and item.container == self.vmid
        if item.kind == "run":  # of the module gpu_run; no caller can type it
            return any(process.run == item.value for process in processes)
        if item.kind == "unit":
            return any({item.value, f"{item.value}.service"} & set(units_of(process)) for process in processes)
        if item.kind == "user":
            return item.value in self._users_of(processes)
        return item.kind == "text" and any(_has_text(process, item.value) for process in processes)

    def _users_of(self, processes: Sequence[Process]) -> set[str | None]:
        """Return the uids and the names of the users whose work the processes are."""
        # Under sudo or su, a launcher is another user than the job's, so the processes with a card come first.
        with_a_card = [process for process in processes if process.mapped or process.opened]
        uids = {process.uid for process in with_a_card or processes}
        return {name for uid in uids if uid is not None for name in (str(uid), self.user_names.get(uid))}


def _has_text(process: Process, text: str) -> bool:
    if is_our_wrapper(process):
        return False
    return text in " ".join(process.argv) or text == process.name or f"/{process.notebook}".endswith(f"/{text}")


def _without_shared_lines(launchers: Sequence[Process]) -> list[Process]:
    """Return the launchers, without those whose command line has a shell line of several programs: `eval & train`."""
    lines = {line for line in map(inline_script, launchers) if line and runs_several_programs(line)}
    return [launcher for launcher in launchers if lines.isdisjoint(launcher.argv)]


def _run_by(processes: Sequence[Process], table: ProcessTable) -> Iterator[Process]:
    """Yield the ancestors of the processes, up to the nearest service.

    A shell with its script on its command line is left out, as that script names its other jobs too.
    """
    visited = {process.pid for process in processes}
    for process in processes:
        for parent in table.ancestors(process):
            if parent.pid in visited or parent.is_an_init:
                break
            visited.add(parent.pid)
            if inline_script(parent) is None:
                yield parent
            if service_of(parent):
                break


def _matches_nothing(option: str, item: Selector) -> str:
    if item == BLANK:
        return f"{option} is given and empty"
    return f"{option}: {masked_command([str(item).removeprefix('text:')])} matches no job"
