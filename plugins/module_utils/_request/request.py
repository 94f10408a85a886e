# SPDX-License-Identifier: GPL-3.0-or-later
"""A module's options, checked and typed before anything is looked at. Each step is handed its own group."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from .._model.cards import TOGETHER_PREFIX
from .._model.runs import RunLimits
from .._model.seam import RoleInput
from .._model.selectors import Selector
from .._model.text import possible_secrets
from .._proxmox.credentials import Credentials, parse_credentials
from .._proxmox.selection import Selection
from .options import LAUNCH, OWN_LIMITS
from .specs import ALL_OPTIONS, parse_options

T = TypeVar("T")

# A module that lacks one of these options must not get the default of a module that has it.
_WHERE_LACKING = {"restart": "never", "stacks": False, "wait": 0, "same": False}


@dataclass(frozen=True)
class CardOptions:
    """Which cards and jobs are meant, and how they are judged."""

    gpus: tuple[str, ...]
    keep: tuple[Selector, ...]
    only: tuple[Selector, ...]
    tolerance_mib: int
    nvml_timeout: float
    hung_after: float
    idle_after: float


@dataclass(frozen=True)
class StackOptions:
    """Whether to read Python stacks, and with which py-spy."""

    stacks: bool
    py_spy: str | None
    py_spy_on_offer: str  # the architecture for which the controller has py-spy
    sent_py_spy: str | None = field(repr=False)


@dataclass(frozen=True)
class CheckOptions:
    """What the verification checks, and what it claims."""

    expect_gpus: int | None
    need_gpus: int | None
    claim: str | None
    claim_seconds: float
    cuda_probe: bool
    nvml_timeout: float
    check_mode: bool
    wait: float


@dataclass(frozen=True)
class ReleaseOptions:
    """Which jobs may be ended, and how long they are waited for."""

    live_jobs: str | None
    idle_after: float
    grace: float
    hung_grace: float
    release_wait: float
    timeout: float
    ready_wait: float
    spare_newer_than: float | None
    end_pattern: re.Pattern[str] | None


@dataclass(frozen=True)
class RestartOptions:
    """When the container may be restarted, and what must survive."""

    restart: str
    shm: str
    tmp: str
    allow_pending: bool
    start_stopped: bool
    boot_command: str | None
    remote_restart: bool
    timeout: float
    check_mode: bool


@dataclass(frozen=True)
class PurgeOptions:
    """Which caches are purged, and when."""

    purge: str
    kinds: Sequence[str]
    paths: tuple[str, ...]
    network: bool
    shm_debris: bool
    shm_min_age: float
    timeout: float
    check_mode: bool


@dataclass(frozen=True)
class LaunchOptions:
    """What is launched, where and as whom."""

    command: str = field(repr=False)
    user: str
    chdir: str | None
    log: str | None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    wait: float = 0
    same: bool = False
    retries: int | None = None
    name: str = ""


@dataclass(frozen=True)
class RunOptions:
    """Which run is meant, and what is wished for it."""

    name: str
    state: str | None


@dataclass(frozen=True)
class HistoryOptions:
    """Which entries of the history are listed."""

    limit: int
    user: str | None
    since: float | None  # seconds since the epoch


@dataclass(frozen=True)
class Request:
    """All that one task asks of a module."""

    check_mode: bool
    selection: Selection | None  # None: this machine itself
    credentials: Credentials | None
    progress_token: str | None
    in_role: bool
    role: RoleInput
    cards: CardOptions
    stacks: StackOptions
    checks: CheckOptions
    release: ReleaseOptions
    restart: RestartOptions
    purge: PurgeOptions
    launch: LaunchOptions
    limits: RunLimits  # that the launch gives its run
    run: RunOptions
    history: HistoryOptions
    asked_by: Mapping[str, str]
    then: frozenset[str]  # the modules whose work follows the reset

    @classmethod
    def parse(cls, given: Mapping[str, Any], *, check_mode: bool) -> Request:
        role = RoleInput(**given["_role"] or {})
        raw = _with_defaults(given, check_mode=check_mode or role.counts)
        options = parse_options(raw)
        sent = raw["_controller"] or {}
        steps = {module: own for module, own in (raw["then"] or role.then).items() if own is not None}
        launch = _group(LaunchOptions, _options_of(steps.get("pct_gpu_launch"), raw))
        checks = _group(CheckOptions, _options_of(steps.get("gpu_memory_assert"), raw))
        given_launch = given if "command" in given else steps.get("pct_gpu_launch")
        if given_launch is not None and not checks.claim:
            checks = replace(checks, claim=_claim_for(launch, role))
        selection = None if options["vmid"] is None else Selection.parse(options)
        return cls(
            check_mode=raw["check_mode"],
            selection=selection,
            credentials=parse_credentials(options, sent.get("ca_text", "")) if selection else None,
            progress_token=sent.get("progress"),
            in_role=bool(options["_role"]),
            role=role,
            cards=_group(CardOptions, options),
            stacks=StackOptions(options["stacks"], options["py_spy"], sent.get("py_spy", ""), options["_py_spy"]),
            checks=checks,
            release=_group(ReleaseOptions, options),
            restart=_group(RestartOptions, options),
            purge=_group(PurgeOptions, _options_of(steps.get("torchinductor_cache_purge"), raw)),
            launch=launch,
            limits=_limits(given_launch or {}),
            run=_group(RunOptions, options),
            history=_group(HistoryOptions, options),
            asked_by=sent.get("asked_by", {}),
            then=frozenset(() if role.counts else steps),
        )

    @property
    def means_all(self) -> bool:
        return self.selection is not None and self.selection.containers is None


def _with_defaults(given: Mapping[str, Any], *, check_mode: bool) -> dict[str, Any]:
    """Return the module's options, with the defaults of those that only other modules have."""
    defaults = {name: option.default for name, option in ALL_OPTIONS.items()}
    # The launch takes a run's own limits with no default, to know whether they were given.
    known = {name: value for name, value in given.items() if value is not None or name not in OWN_LIMITS}
    return {**defaults, **_WHERE_LACKING, **known, "check_mode": check_mode}


def _options_of(step: Mapping[str, Any] | None, raw: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options for one of the steps in `then`: its own, over those of the module."""
    own = {name: value for name, value in (step or {}).items() if value is not None}
    return parse_options({**raw, **own})


def _claim_for(launch: LaunchOptions, role: RoleInput) -> str:
    """Return a name that the same run gets again, so that what an interrupted launch has claimed is its own."""
    hidden = possible_secrets(launch.env)
    public = {name: value for name, value in launch.env.items() if value not in hidden}
    identity = repr([launch.name, launch.command, launch.user, launch.chdir, public])
    prefix = "launch-" if role.together is None else TOGETHER_PREFIX
    return prefix + hashlib.sha256(identity.encode()).hexdigest()[:8]


def _limits(given: Mapping[str, Any]) -> RunLimits:
    """Return the limits that the launch has been given. The default of `wait` leaves that to the watchdog."""
    parsed = parse_options({limit.name: given.get(limit.name) for limit in fields(RunLimits)})
    limits = _group(RunLimits, parsed)
    return replace(limits, wait=None) if limits.wait == LAUNCH["wait"].default else limits


def _group(kind: type[T], options: Mapping[str, Any]) -> T:
    """Return the dataclass `kind`, with each field set to the option of its name."""
    return kind(**{wanted.name: options[wanted.name] for wanted in fields(kind)})  # type: ignore[arg-type]
