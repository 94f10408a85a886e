# SPDX-License-Identifier: GPL-3.0-or-later
"""The reason codes, and the one exception that carries them to the user."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from enum import Enum
from typing import TypedDict

from .advice import Advice, Part, Terminal, parts_of


class Reason(Enum):
    """Why a container is or is not ready. docs/reasons.md explains each."""

    CLEAN = "clean"
    KEPT = "kept"
    LAUNCHED = "launched"
    RUNNING = "running"
    FINISHED = "finished"
    NO_RUN = "no_run"
    RETRY_DUE = "retry_due"
    GAVE_UP = "gave_up"
    DIRTY = "dirty"
    BUSY = "busy"
    CLAIMED = "claimed"
    LAUNCH_FAILED = "launch_failed"
    HELD = "held"
    FOREIGN_HOLDER = "foreign_holder"
    RESPAWNING = "respawning"
    RESTART_NEEDED = "restart_needed"
    RESTART_UNSAFE = "restart_unsafe"
    UNKILLABLE = "unkillable"
    UNOWNED_MEMORY = "unowned_memory"
    GPU_UNHEALTHY = "gpu_unhealthy"
    CONTAINER_GPU_BROKEN = "container_gpu_broken"
    CANNOT_VERIFY = "cannot_verify"
    CONTAINER_STOPPED = "container_stopped"
    NO_GPU = "no_gpu"
    IN_PROGRESS = "in_progress"
    API_ERROR = "api_error"
    BAD_INPUT = "bad_input"


KEEP_DEVICES = "without persistence mode (`systemctl enable --now nvidia-persistenced`) it is missing after each boot"

# Why a retry may have to wait. None of them fails a pass of the watchdog.
PASSING_OBSTACLES = tuple(
    reason.value for reason in (Reason.BUSY, Reason.CLAIMED, Reason.IN_PROGRESS, Reason.CONTAINER_STOPPED, Reason.HELD)
)
# The only reasons that fail a module which just lists holders.
FAILURES_TO_LOOK = (Reason.CANNOT_VERIFY.value, Reason.API_ERROR.value, Reason.BAD_INPUT.value)


class Refusal(Exception):
    """Why a container is not ready: what was seen, and what to try next."""

    def __init__(self, reason: Reason, message: str, advice: Advice = "", details: Sequence[str] = ()) -> None:
        super().__init__(reason, message, advice, tuple(details))
        self.reason = reason
        self.message = message
        self.advice = parts_of(advice)
        self.details = tuple(details)

    @property
    def plain_advice(self) -> str:
        """Return the advice in words, for a reader of whom nothing is known."""
        return Terminal().spell(self.advice)

    def __str__(self) -> str:
        return self.message


class Problem(TypedDict):
    """A refusal as plain values."""

    reason: str
    message: str
    advice: list[Part]
    details: list[str]


def problem_of(refusal: Refusal) -> Problem:
    return {
        "reason": refusal.reason.value,
        "message": refusal.message,
        "advice": refusal.advice,
        "details": list(refusal.details),
    }


class NotATarget(Refusal):
    """A guest that a playbook for a fleet skips rather than fails: a VM, a template, stopped, held or without a GPU."""


class PySpyWanted(BaseException):
    """A request that the controller call the module again with py-spy. It is raised before anything has changed.

    It is no Exception, because every Exception is turned into a refusal.
    """


def bad_input(message: str, advice: Advice = "") -> Refusal:
    return Refusal(Reason.BAD_INPUT, message, advice)


def unexpected(error: Exception) -> Refusal:
    """Turn a fault of ours or of the system into a refusal, with the place in the code that a bug report needs."""
    if isinstance(error, OSError):
        return Refusal(Reason.CANNOT_VERIFY, f"the system refused or failed us: {error}", "try again")
    place = traceback.extract_tb(error.__traceback__)[-1]
    message = f"unexpected {type(error).__name__} in {place.name}, line {place.lineno}: {error}"
    return Refusal(Reason.CANNOT_VERIFY, message, "try again; if it stays, report it as a bug")
