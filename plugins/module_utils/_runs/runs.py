# SPDX-License-Identifier: GPL-3.0-or-later
"""The node's record of each run that we launch. It lies under /run and is root's alone, as it has the variables."""

from __future__ import annotations

import glob
import json
from dataclasses import asdict, dataclass, field, fields

from .._linux import procfs, state
from .._model.text import possible_secrets

FORMAT = 1
MARK = "CLEANSLATE_GPU_LAUNCH"  # a variable that all processes of a run inherit


@dataclass
class Run:
    """One launch."""

    vmid: int | None
    mark: str
    env: dict[str, str] = field(repr=False)
    format: int = FORMAT

    def save(self) -> None:
        state.write_json(f"{_directory(self.vmid)}/{self.mark}.json", asdict(self), synced=False)


def load_all(vmid: int | None) -> list[Run]:
    stored = (json.loads(procfs.text(path)) for path in sorted(glob.glob(f"{_directory(vmid)}/*.json")))
    return [Run(**{key.name: each[key.name] for key in fields(Run)}) for each in stored]


def secrets(vmid: int | None) -> tuple[str, ...]:
    """Return all that our launches have put into the container and that could be a secret."""
    return tuple({secret for run in load_all(vmid) for secret in possible_secrets(run.env)})


def _directory(vmid: int | None) -> str:
    return f"{state.RUN_DIRECTORY}/runs/{vmid or 'local'}"
