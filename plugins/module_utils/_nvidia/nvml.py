# SPDX-License-Identifier: GPL-3.0-or-later
"""NVML through pynvml, in a child with a deadline: on a sick card any call can hang."""

from __future__ import annotations

import ctypes
import itertools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._linux import libraries
from .._linux.children import Child
from .._linux.clock import Deadline
from .._model.advice import install
from .._model.cards import Card, Gauge
from .._model.errors import Reason, Refusal
from . import driver

_RECOVERY_ACTIONS = {1: "reset the GPU", 2: "reboot the node", 3: "drain peer traffic", 4: "drain and reset"}
_RECENT_SECONDS = 2


class DriverMismatch(Refusal):
    """The machine's library and its kernel module differ."""


@dataclass(frozen=True)
class CardInventory:
    """The driver's version and the machine's cards."""

    driver: str
    cards: tuple[Card, ...]  # with their names and ids, but no readings yet
    failures: tuple[str, ...]  # cards that NVML counts and cannot open
    lacks_persistence: bool = False

    @property
    def minors(self) -> set[int]:
        return {card.minor for card in self.cards}


class Load(NamedTuple):
    """How hard a card works. A value is None where the driver does not give it."""

    gauge: Gauge
    active: frozenset[int] | None  # the pids that have run a kernel just now

    def has_kernel(self, pid: int) -> bool | None:
        """Tell whether the process has just run a kernel, or return None if the driver names no process at all."""
        return pid in self.active if self.active else None


class Nvml:
    """Our side of the child that calls NVML. Each method raises a refusal if NVML fails or hangs."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._child = Child(_Driver().serve)
        self._child.send(("inventory",))  # the child loads the library while the caller does other work
        self._inventory: CardInventory | None = None
        self._failure: Refusal | None = None
        self.pid = self._child.pid

    def inventory(self) -> CardInventory:
        if self._inventory is None:
            self._inventory = self._answer()
        return self._inventory

    def read(self, minors: Iterable[int], *, memory_only: bool = False) -> tuple[Card, ...]:
        self.inventory()
        cards: tuple[Card, ...] = self._answer(("read", set(minors), memory_only))
        return cards

    def start_counting(self, minors: set[int]) -> None:
        self._answer(("start_counting", minors))

    def loads(self, minors: set[int]) -> dict[int, Load]:
        """Return the load of each card, by minor. The SMs' figures are for the time since `start_counting`."""
        loads: dict[int, Load] = self._answer(("loads", minors))
        return loads

    def distances(self, minors: set[int]) -> dict[tuple[int, int], int]:
        """Return the distance of each pair of minors.

        It is 0 for cards that NVLink joins, and else NVML's level of their nearest common bridge.
        """
        distances: dict[tuple[int, int], int] = self._answer(("distances", minors))
        return distances

    def close(self) -> None:
        self._child.close()

    def _answer(self, request: tuple[Any, ...] | None = None) -> Any:
        # After one failure a late answer could be taken for a fresh one, so the child is not asked again.
        if self._failure is None:
            try:
                if request:
                    self._child.send(request)
                return self._child.answer(Deadline(self._seconds))
            except Refusal as refusal:
                self._failure = refusal
            except OSError as error:
                self._failure = Refusal(Reason.CANNOT_VERIFY, f"NVML hangs or fails: {error}", "dmesg | grep NVRM")
        raise self._failure


class _Driver:
    """The child's side, which calls pynvml. No object of pynvml leaves the child, not even an exception."""

    def __init__(self) -> None:
        self._nvml: Any = None
        self._cards: list[tuple[Card, Any]] = []
        self._samples: dict[int, Any] = {}

    def serve(self, request: tuple[Any, ...]) -> Any:
        self._nvml = libraries.load("pynvml", Reason.CANNOT_VERIFY)
        if not hasattr(self._nvml, "NVML_FI_DEV_GET_GPU_RECOVERY_ACTION"):
            advice = [install("nvidia-ml-py", upgrade=True)]
            raise Refusal(Reason.CANNOT_VERIFY, "nvidia-ml-py is older than 12.570, and lacks health checks", advice)
        try:
            return getattr(self, request[0])(*request[1:])
        except Exception as error:
            if isinstance(error, self._nvml.NVMLError_LibRmVersionMismatch):
                raise DriverMismatch(
                    Reason.CANNOT_VERIFY,
                    "NVML's library and the loaded driver have different versions",
                    "compare /proc/driver/nvidia/version with libnvidia-ml.so.*; after an upgrade, reboot the node",
                ) from None
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> Refusal:
        cause = None if self._cards else driver.cause(driver.read(), Reason.CANNOT_VERIFY)
        if cause:
            return Refusal(cause.reason, f"NVML failed ({error}): {cause.message}", cause.advice)
        return Refusal(Reason.CANNOT_VERIFY, f"NVML failed: {error}", "see whether `nvidia-smi` works")

    def inventory(self) -> CardInventory:
        nvml = self._nvml
        failures = []
        nvml.nvmlInit()
        for index in range(nvml.nvmlDeviceGetCount()):
            try:
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                uuid = nvml.nvmlDeviceGetUUID(handle)
                minor = nvml.nvmlDeviceGetMinorNumber(handle)
                self._cards.append((Card(index, uuid, minor, nvml.nvmlDeviceGetName(handle)), handle))
            except nvml.NVMLError as error:
                # From inside a container, a card that we may not open is somebody else's.
                if error.value != self._nvml.NVML_ERROR_NO_PERMISSION:
                    failures.append(f"GPU {index}: {error}")
        modes = [self._if_given(nvml.nvmlDeviceGetPersistenceMode, handle) for _card, handle in self._cards]
        cards = tuple(card for card, _handle in self._cards)
        return CardInventory(nvml.nvmlSystemGetDriverVersion(), cards, tuple(failures), lacks_persistence=0 in modes)

    def read(self, minors: set[int], memory_only: bool) -> tuple[Card, ...]:
        return tuple(self._read(card, handle, memory_only) for card, handle in self._cards if card.minor in minors)

    def start_counting(self, minors: set[int]) -> None:
        for card, handle in self._cards:
            if card.minor in minors:
                self._samples[card.minor] = self._if_given(self._sample, handle)

    def loads(self, minors: set[int]) -> dict[int, Load]:
        return {card.minor: self._load(card, handle) for card, handle in self._cards if card.minor in minors}

    def distances(self, minors: set[int]) -> dict[tuple[int, int], int]:
        handles = {card.minor: handle for card, handle in self._cards if card.minor in minors}
        return {
            (minor, other): self._distance(handles[minor], handles[other])
            for minor, other in itertools.permutations(handles, 2)
        }

    def _distance(self, handle: Any, other: Any) -> int:
        nvml = self._nvml
        link_status = self._if_given(nvml.nvmlDeviceGetP2PStatus, handle, other, nvml.NVML_P2P_CAPS_INDEX_NVLINK)
        if link_status == 0:  # NVLink joins the two cards
            return 0
        return self._if_given(nvml.nvmlDeviceGetTopologyCommonAncestor, handle, other) or 0

    def _load(self, card: Card, handle: Any) -> Load:
        nvml = self._nvml
        rates = self._if_given(nvml.nvmlDeviceGetUtilizationRates, handle)
        watts = self._if_given(nvml.nvmlDeviceGetPowerUsage, handle)
        limit = self._if_given(nvml.nvmlDeviceGetPowerManagementDefaultLimit, handle)
        sm, math = self._if_given(self._counted, self._samples.get(card.minor), handle) or (None, None)
        power = round(100 * watts / limit, 1) if watts and limit else None
        since_microseconds = int((time.time() - _RECENT_SECONDS) * 1e6)
        recent = self._if_given(nvml.nvmlDeviceGetProcessUtilization, handle, since_microseconds)
        active = None if recent is None else frozenset(sample.pid for sample in recent if sample.smUtil)
        return Load(Gauge(rates and rates.gpu, rates and rates.memory, power, sm, math), active)

    def _sample(self, handle: Any) -> Any:
        return self._nvml.nvmlGpmSampleGet(handle, self._nvml.nvmlGpmSampleAlloc())

    def _counted(self, first: Any, handle: Any) -> tuple[float, float] | None:
        """Return the use of the SMs and of the busiest arithmetic pipe since the `first` sample, in percent.

        Only cards since Hopper have these counters. Return None for any other card.
        """
        if first is None:
            return None
        query = self._nvml.c_nvmlGpmMetricsGet_t()
        wanted = self._metrics()
        query.version = self._nvml.NVML_GPM_METRICS_GET_VERSION
        query.numMetrics = len(wanted)
        query.sample1 = first
        query.sample2 = self._sample(handle)
        for metric, number in zip(query.metrics, wanted):
            metric.metricId = number
        self._nvml.nvmlGpmMetricsGet(query)
        values = [round(metric.value, 4) for metric in query.metrics[: len(wanted)] if not metric.nvmlReturn]
        return (values[0], max(values[1:])) if len(values) == len(wanted) and sum(values) >= 0 else None

    def _metrics(self) -> list[int]:
        """Return the id of the SMs' metric, and then the ids of the arithmetic pipes' metrics."""
        return [
            getattr(self._nvml, f"NVML_GPM_METRIC_{name}_UTIL") for name in ("SM", "ANY_TENSOR", "FP64", "FP32", "FP16")
        ]

    def _if_given(self, query: Callable[..., Any], *arguments: Any) -> Any:
        """Return the query's result, or None on any error of NVML. Use this for a sign that may just be missing."""
        try:
            return query(*arguments)
        except self._nvml.NVMLError:
            return None

    def _read(self, card: Card, handle: Any, memory_only: bool) -> Card:
        try:
            # Version 1 counts the driver's own reserve as used, so it cannot show a zero.
            memory = self._nvml.nvmlDeviceGetMemoryInfo(handle, version=self._nvml.nvmlMemory_v2)
            card = replace(card, used_bytes=memory.used, total_bytes=memory.total, reserved_bytes=memory.reserved)
            return card if memory_only else self._with_health(self._with_clients(card, handle), handle)
        except self._nvml.NVMLError as error:
            nvml = self._nvml
            why = {
                nvml.NVML_ERROR_NOT_SUPPORTED: "NVML does not report its memory, as where a card shares the system's",
                nvml.NVML_ERROR_FUNCTION_NOT_FOUND: "a driver older than 510 cannot tell used from reserved memory",
            }.get(error.value, f"NVML failed: {error}")
            faults = (str(error),) if self._means_card_is_gone(error) else ()
            return replace(card, used_bytes=None, unreadable=why, faults=faults)

    def _with_clients(self, card: Card, handle: Any) -> Card:
        mig = self._optional(lambda: self._nvml.nvmlDeviceGetMigMode(handle))
        if mig and mig[0]:
            return replace(card, unreadable="it is split by MIG, and a holder cannot be tied to one instance")
        through_mps = self._clients("MPSCompute", handle)
        clients = {**through_mps, **self._clients("Graphics", handle), **self._clients("Compute", handle)}
        return replace(card, clients=clients, mps_clients=frozenset(through_mps))

    def _clients(self, kind: str, handle: Any, tries: int = 3) -> dict[int, int | None]:
        try:
            clients = self._optional(lambda: getattr(self._nvml, f"nvmlDeviceGet{kind}RunningProcesses_v3")(handle))
        except self._nvml.NVMLError as error:
            if error.value != self._nvml.NVML_ERROR_INSUFFICIENT_SIZE or tries == 1:
                raise
            return self._clients(kind, handle, tries - 1)  # the list grew between sizing and reading
        return {client.pid: client.usedGpuMemory for client in clients or ()}

    def _with_health(self, card: Card, handle: Any) -> Card:
        nvml = self._nvml
        recovery = self._optional(lambda: self._field(handle, nvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION))
        fabric = self._optional(lambda: self._fabric(handle))
        remapped = self._advisory(lambda: nvml.nvmlDeviceGetRemappedRows(handle))
        retiring = self._advisory(lambda: nvml.nvmlDeviceGetRetiredPagesPendingStatus(handle))
        uncorrected = self._advisory(lambda: nvml.nvmlDeviceGetTotalEccErrors(handle, 1, 0))
        fabric_state, fabric_status = self._state_and_status(fabric)
        lacks_fabric = fabric_state == nvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED
        fabric_is_done = fabric_state == nvml.NVML_GPU_FABRIC_STATE_COMPLETED
        action = _RECOVERY_ACTIONS.get(recovery, "see nvml.h")
        faults = {
            f"the driver asks for recovery action {recovery} ({action})": recovery,
            f"its NVLink fabric failed with status {fabric_status}": fabric_is_done and fabric_status,
        }
        warnings = {
            "memory repairs wait for the card's next reset": retiring or (remapped and remapped[2]),
            "a memory row could not be remapped": remapped and remapped[3],
            f"{uncorrected} uncorrected ECC errors since the driver was loaded": uncorrected,
        }
        return replace(
            card,
            faults=_true_keys(faults),
            fabric_pending=not (lacks_fabric or fabric_is_done),
            warnings=_true_keys(warnings),
            unsupported=_true_keys({"recovery_action": recovery is None, "fabric": lacks_fabric}),
        )

    def _state_and_status(self, fabric: tuple[int, int] | None) -> tuple[int, int]:
        """Return the fabric's state and status, with one state for all the ways in which a card has no fabric."""
        nvml = self._nvml
        # A card that is not on a switch can say "completed", with "not supported" as the outcome.
        if fabric is None or fabric == (nvml.NVML_GPU_FABRIC_STATE_COMPLETED, nvml.NVML_ERROR_NOT_SUPPORTED):
            return nvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED, 0
        return fabric

    def _field(self, handle: Any, number: int) -> int | None:
        answer = self._nvml.nvmlDeviceGetFieldValues(handle, [number])[0]
        is_short = answer.valueType == self._nvml.NVML_VALUE_TYPE_UNSIGNED_INT
        return None if answer.nvmlReturn else int(answer.value.uiVal if is_short else answer.value.ullVal)

    def _fabric(self, handle: Any) -> tuple[int, int]:
        try:
            info = self._nvml.c_nvmlGpuFabricInfoV_t()
            self._nvml.nvmlDeviceGetGpuFabricInfoV(handle, ctypes.byref(info))
        except self._nvml.NVMLError as error:
            if error.value not in (
                self._nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
                self._nvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
            ):
                raise
            info = self._nvml.c_nvmlGpuFabricInfo_t()  # the binding's newest struct is often newer than the driver
            self._nvml.nvmlDeviceGetGpuFabricInfo(handle, ctypes.byref(info))
        return int(info.state), int(info.status)

    def _advisory(self, query: Callable[[], Any]) -> Any:
        """Return the result of a query that only feeds a warning, or None if it fails.

        Such a failure says nothing about the card, so we raise it only if it means that the card is gone.
        """
        try:
            return self._optional(query)
        except self._nvml.NVMLError as error:
            if self._means_card_is_gone(error):
                raise
            return None

    def _means_card_is_gone(self, error: Any) -> bool:
        return error.value in (self._nvml.NVML_ERROR_GPU_IS_LOST, self._nvml.NVML_ERROR_RESET_REQUIRED)

    def _optional(self, query: Callable[[], Any]) -> Any:
        """Return the query's result, or None where the card or the driver lacks the feature. Raise any other error."""
        try:
            return query()
        except self._nvml.NVMLError as error:
            if error.value in (
                self._nvml.NVML_ERROR_NOT_SUPPORTED,
                self._nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
                self._nvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
                self._nvml.NVML_ERROR_NO_PERMISSION,
            ):
                return None
            raise


def _true_keys(conditions: dict[str, Any]) -> tuple[str, ...]:
    return tuple(text for text, holds in conditions.items() if holds)
