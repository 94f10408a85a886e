# SPDX-License-Identifier: GPL-3.0-or-later
"""The report's files on the controller."""

from __future__ import annotations

import json
import os
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from ...module_utils._model.advice import Terminal
from ...module_utils._model.errors import Reason, Refusal, bad_input, problem_of
from .._input.roles import PREFIX
from .._input.settings import Lookup
from .._planning.invocation import Invocation
from . import metrics
from .page import page
from .report import Report, build

UNFINISHED = Refusal(Reason.CANNOT_VERIFY, "the playbook has not finished, so nothing is verified", "read its output")
_FORMATS: dict[str, Callable[[Report], str]] = {
    "report": lambda report: json.dumps(report, indent=1) + "\n",
    "html_report": page,
    "metrics": lambda report: metrics.text(report, finished=_is_finished(report)),
}


def _is_finished(report: Report) -> bool:
    return not (report["error"] and report["error"]["message"] == UNFINISHED.message)


def paths(variable: Lookup) -> dict[str, str]:
    """Return the path of each file that the user has asked for, by the name of its format."""
    given = {name: str(variable(PREFIX + name) or "").strip() for name in _FORMATS}
    return {name: path for name, path in given.items() if path}


def write_refusal(wanted: Mapping[str, str], name: str, refusal: Refusal, *, check_mode: bool = False) -> None:
    """Write a report that has only this refusal, so that an earlier report can never pass for the current one.

    `name` is that of the playbook or role.
    """
    invocation = Invocation(name, time.time(), check_mode, error=problem_of(refusal))
    write(wanted, build([], invocation, Terminal().spell), final=refusal is not UNFINISHED)


def write(wanted: Mapping[str, str], report: Report, *, final: bool = True) -> None:
    """Write each file that can be written, and then refuse if any could not.

    A device or a pipe cannot be replaced later, so it gets only the `final` report.
    """
    problems = []
    written = set()
    for name, path in wanted.items():
        try:
            target = Path(os.path.expanduser(path))
            if path.endswith("/") or target.is_dir():
                raise IsADirectoryError("it is a directory")
            if target.exists() and not target.is_file():  # such as /dev/stdout, which must not be replaced
                if final:
                    target.write_text(_FORMATS[name](report), encoding="utf-8")
            elif target.resolve() in written:
                raise FileExistsError("another report has that path")
            else:
                written.add(target.resolve())
                _replace(target.resolve(), _FORMATS[name](report), public=name == "metrics")
        except (OSError, RuntimeError, ValueError) as error:  # the latter two: a loop of links, a null byte
            why = getattr(error, "strerror", None) or error
            problems.append(f"{PREFIX}{name}: {path} cannot be written on the controller ({why})")
    if problems:
        raise bad_input("; ".join(problems), "give the path of a file")


def _replace(target: Path, text: str, *, public: bool) -> None:
    """Replace the file in one step. Unless it is `public`, only its owner can read it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=target.parent)  # mode 0600, because a report has command lines
    try:
        if public:
            os.fchmod(descriptor, 0o644)
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
        os.replace(draft, target)
    finally:
        Path(draft).unlink(missing_ok=True)
