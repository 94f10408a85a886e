# SPDX-License-Identifier: GPL-3.0-or-later
"""What a run's tasks share, kept in Ansible's private temporary directory for that run.

Facts would do, but Ansible copies them for every host and task, and renders templates in them. Here a
host reads only its own file, and a container's text is never near Jinja. No secret is ever written.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ansible import constants

from ..module_utils._core.errors import Refusal
from ._plan import Visit
from ._settings import Settings


@dataclass
class Run:
    playbook: str = ""  # empty for roles in somebody's own play, which fail at once rather than in a report
    skips: bool = False  # guests that are no targets are counted, not failed
    follows: bool = False
    looks: bool = False
    check_mode: bool = False
    started: float = 0.0
    settings: Settings = field(default_factory=dict)  # those of the run as a whole
    signature: str = ""
    roles: list[str] = field(default_factory=list)
    surveys: bool = False
    error: dict[str, str] | None = None  # a refusal of the whole run
    halted: str = ""

    def refuse(self, refusal: Refusal) -> None:
        self.error = {"reason": refusal.reason.value, "message": refusal.message, "advice": refusal.advice}


def scratch_directory() -> Path:
    """Ansible makes it for each run, and removes it at the end."""
    return Path(constants.DEFAULT_LOCAL_TMP)  # type: ignore[attr-defined]


def once_a_run(name: str, make: Callable[[], bytes]) -> bytes:
    """Each task is a fork of its own, so a file is the only cache."""
    path = scratch_directory() / name
    if not path.exists():
        _write_whole(path, make())
    return path.read_bytes()


def _write_whole(path: Path, content: bytes) -> None:
    """Other forks read meanwhile, and must never see half of it."""
    draft = path.with_name(f"{path.name}-{os.getpid()}")
    draft.write_bytes(content)
    draft.replace(path)


class Store:
    def __init__(self) -> None:
        self._directory = scratch_directory() / "cleanslate-gpu"

    def begin(self, run: Run, visits: list[Visit]) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)
        self._directory.mkdir()
        self.save_run(run)
        self.save_all(visits)
        self._write("carriers", list(dict.fromkeys(visit.carrier for visit in visits)))
        self._write("covered", [[visit.host, visit.vmids] for visit in visits])
        served: dict[str, list[str]] = {}
        for visit in visits:
            for owner in {owner for owners in visit.owners.values() for owner in owners}:
                served.setdefault(owner, []).append(visit.carrier)
        for owner, carriers in served.items():
            self._write(f"served {owner}", sorted(set(carriers)))

    def run(self) -> Run | None:
        stored = self._read("run", None)
        return Run(**stored) if stored else None

    def save_run(self, run: Run) -> None:
        self._write("run", vars(run))

    def carriers(self) -> list[str]:
        return list(self._read("carriers", []))

    def covers(self, host: str, vmid: str) -> bool:
        return any(each == host and {vmid, "all"} & set(vmids) for each, vmids in self._read("covered", []))

    def visits(self, carrier: str) -> list[Visit]:
        return [Visit(**stored) for stored in self._read(f"visits {carrier}", [])]

    def visits_for(self, owner: str) -> list[Visit]:
        return [visit for carrier in self._read(f"served {owner}", []) for visit in self.visits(carrier)]

    def all_visits(self) -> list[Visit]:
        return [visit for carrier in self.carriers() for visit in self.visits(carrier)]

    def save_all(self, visits: list[Visit]) -> None:
        """Each carrier's visits must be given in full. Only a carrier's own task, or a run_once one, may save."""
        by_carrier: dict[str, list[dict[str, Any]]] = {}
        for visit in visits:
            by_carrier.setdefault(visit.carrier, []).append(vars(visit))
        for carrier, stored in by_carrier.items():
            self._write(f"visits {carrier}", stored)

    def _path(self, name: str) -> Path:
        return self._directory / hashlib.sha256(name.encode()).hexdigest()

    def _read(self, name: str, default: Any) -> Any:
        try:
            return json.loads(self._path(name).read_text())
        except FileNotFoundError:
            return default

    def _write(self, name: str, value: Any) -> None:
        _write_whole(self._path(name), json.dumps(value).encode())
