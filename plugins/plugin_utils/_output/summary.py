# SPDX-License-Identifier: GPL-3.0-or-later
"""The report as a person reads it on a terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from ...module_utils._model.row_types import CheckRow, GpuRow, HolderRow, Row
from ...module_utils._model.text import counted, listing, ranges, shortened, spoken
from ...module_utils._proxmox.guest_config import HOLD_TAG
from .._planning.rows import title
from . import across, history_lines, job_lines, overview, run_lines
from .layout import aligned, labelled
from .report import Report
from .run_lines import JoinedRun

_MOST_BLOCKS = 4
_MOST_HOLDERS = 8
_COMMAND_WIDTH = 60
_STATE_WORDS_BY_REASON = {
    "launched": "RUNNING",
    "running": "RUNNING",
    "finished": "FINISHED",
    "no_run": "NO RUN",
    "gave_up": "GAVE UP",
    "retry_due": "RETRY DUE",
}
_HELD = f"it has the tag {HOLD_TAG}, so no reset, launch or watchdog touches it"
_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")


def of_report(report: Report, files: Sequence[str], runs: Sequence[JoinedRun] = (), chosen: str | None = None) -> str:
    """Return the summary. For gpu_runs.yml, it shows all `runs`, or only the run whose name is `chosen`."""
    rows = report["containers"]
    shown = [row for row in rows if row["state"] != "skipped"]
    if report["playbook"] == "gpu_history":
        lines = list(history_lines.lines(rows))
    elif report["playbook"] == "gpu_runs":
        lines = _runs(shown, runs, chosen, is_refused=bool(report["error"]))
    elif report["playbook"] == "gpu_status":
        lines = _status(rows, shown, runs)
    elif report["playbook"] == "reset_fleet" or len(shown) > _MOST_BLOCKS:
        lines = [*table(rows), *_troubles(shown)]
    else:
        lines = _blocks(rows, shown)
    if len(rows) > 1 and report["playbook"] not in ("gpu_history", "gpu_runs"):
        lines += ["", f"{counted(len(rows), 'container')} in {report['seconds']} s: {counts(report)}"]
    if report["error"]:
        error = report["error"]
        lines += ["", f"REFUSED ({error['reason']}): {error['message']}", *labelled("next", [error["advice"]])]
    return "\n".join(["", *lines, *(f"Report: {path}" for path in files), ""]).replace("\n\n\n", "\n\n")


def _blocks(rows: Sequence[Row], shown: Sequence[Row]) -> list[str]:
    lines = [line for row in shown for line in (*block(row), "")][:-1]
    return lines + _skipped(rows)


def _skipped(rows: Sequence[Row]) -> list[str]:
    return [f"{title(row)}  skipped: {row['message']}" for row in rows if row["state"] == "skipped"]


def _table_of(runs: Sequence[JoinedRun], *, is_refused: bool) -> list[str]:
    """Return the table of runs. A refused playbook may have asked no node, so it must not say that there is no run."""
    return [] if is_refused and not runs else run_lines.table(runs)


def _runs(rows: Sequence[Row], runs: Sequence[JoinedRun], chosen: str | None, *, is_refused: bool) -> list[str]:
    """Return the summary of gpu_runs.yml: the runs, and then what happened in each container."""
    named = [run for run in runs if run.whole["name"] == chosen and not is_refused]
    lines = list(run_lines.in_full(named[0])) if named else _table_of(runs, is_refused=is_refused)
    for row in rows:
        is_meant = not named or any(run["name"] == chosen for run in row.get("runs", ()))
        story = [
            *labelled("", [row["message"], *row["details"]] if row["failed"] else []),
            *labelled("plan", row["plan"]),
            *labelled("ends", job_lines.ends(row["ends"]) if row["plan"] else []),
            *labelled("steps", [f"{step['at']:5.2f} s  {step['detail']}" for step in row["timeline"]]),
            *labelled("warning", row["warnings"]),
            *labelled("next", [row["advice"]] if row["failed"] or (is_meant and row["reason"] == "gave_up") else []),
        ]
        lines += ["", title(row), *story] if story else []
    return lines


def _status(rows: Sequence[Row], shown: Sequence[Row], runs: Sequence[JoinedRun]) -> list[str]:
    """Return the summary of gpu_status.yml.

    Of many containers, only those in trouble get a block. The table comes last, where the eye lands.
    """
    troubled = [
        row
        for row in shown
        if overview.condition_of(row) in overview.NEEDS_ATTENTION or row["warnings"] or run_lines.down(row)
    ]
    lines = [line for row in (shown if len(shown) <= _MOST_BLOCKS else troubled) for line in (*block(row), "")]
    for run in runs:
        if "together" in run.whole and run.whole["wanted"]:
            lines += [*across.block(run, rows), ""]
    reserve = max((gpu.get("reserved_mib", 0) for row in shown for gpu in row["gpus"]), default=0)
    if reserve:
        lines += [
            f"The driver reserves up to {reserve} MiB more on a card; some monitors and older nvidia-smi count it."
        ]
    lines += _skipped(rows)
    return [*lines, "", *overview.table(shown)] if len(shown) > 1 else lines


def counts(report: Report) -> str:
    """Count the containers by their state. The watchdog and the status do not ask whether they are ready."""
    rows = report["containers"]
    if report["playbook"] == "watchdog":
        by_word: Mapping[str, int] = Counter(row["reason"] for row in rows)
    elif report["playbook"] == "gpu_status":
        by_word = Counter(map(overview.condition_of, rows))
    else:
        by_word = report["counts"]
    return ", ".join(f"{count} {word.replace('_', ' ')}" for word, count in by_word.items() if count)


def _state_word(row: Row) -> str:
    if row["plan"] and not row["failed"]:
        return "WOULD ACT"
    if row["reason"] in _STATE_WORDS_BY_REASON:
        return _STATE_WORDS_BY_REASON[row["reason"]]
    return "READY" if row["ready"] else row["state"].replace("_", " ").upper()


def heading(row: Row) -> str:
    """Return the container's state with its reason code. For healthy jobs or a dead run, say that instead."""
    if overview.is_in_healthy_use(row):
        return "IN USE"
    if row["reason"] == "clean" and (down := run_lines.down(row)):
        return f"RUN {down[0]['state'].upper()} (its cards are clean)"
    return f"{_state_word(row)} ({row['reason']})"


def block(row: Row) -> Iterator[str]:
    """Yield all lines about one container."""
    head = f"{title(row)}  {heading(row)}"
    yield f"{head}: {row['message']}" if row["message"] and row["message"] != "; ".join(row["plan"]) else head
    yield from labelled("", row["details"])
    yield from _cards(row["gpus"])
    unfit = [f"GPU {gpu['index']}: {gpu['problem']}" for gpu in row["gpus"] if gpu.get("problem")]
    yield from labelled("broken", [*row.get("lost_gpus", ()), *unfit])
    yield from labelled("hold", [_HELD] if row.get("held") else [])
    yield from labelled("claimed", _claims(row["gpus"]))
    yield from _occupants(row)
    yield from labelled("runs", run_lines.for_status(row.get("runs", ())))
    monitors = listing(f"{monitor['name']} (pid {monitor['pid']})" for monitor in row["monitors"])
    yield from labelled("monitors", [monitors])
    yield from labelled("plan", row["plan"])
    yield from labelled("ends", job_lines.ends(row.get("ends", ())) if row["plan"] else [])
    yield from labelled("steps", [f"{event['at']:5.2f} s  {event['detail']}" for event in row["timeline"]])
    yield from labelled("to start", job_lines.starts(row.get("stops", ())))
    yield from caches(row)
    yield from labelled("checks", _checks(row["checks"]))
    yield from labelled("warning", row["warnings"])
    if _has_only_some_cards(row):
        yield from labelled("cards", [f"CUDA_VISIBLE_DEVICES={row['cuda_visible_devices']}"])
    yield from labelled("evidence", [row.get("evidence_file", "")])
    yield from labelled("command", [row["launch"]["command"]] if "launch" in row else [])
    if (back_end := _back_end(row)) and not (overview.is_in_healthy_use(row) or run_lines.down(row)):
        yield from labelled(
            "result",
            [f"{_state_word(row)} after {row['seconds']:.2f} s; action: {row['action']}; back end: {back_end}"],
        )
    yield from labelled("next", [row["advice"]])


def _has_only_some_cards(row: Row) -> bool:
    """Tell whether the verification has chosen only some of the container's cards."""
    return "cuda_visible_devices" in row and any(gpu["uuid"] not in row["cuda_visible_devices"] for gpu in row["gpus"])


def caches(row: Row) -> Iterator[str]:
    lines = []
    for cache in row["caches"]:
        amount = f" {counted(cache['entries'], 'entry', 'entries')}, {size(cache['bytes'])}" if cache["entries"] else ""
        state = "would purge" if cache["state"] == "purged" and cache.get("pretended") else cache["state"]
        notes = [cache["why"], f"{cache['left_count']} left alone" if cache["left_count"] else ""]
        lines.append(f"{cache['path']}: {state}{amount}" + "".join(f"; {note}" for note in notes if note))
    if any(cache["state"] == "purged" and not cache["corrupt"] and cache["kind"] != "shm" for cache in row["caches"]):
        lines[-1] += " (the next run compiles cold; -e gpu_reset_purge=if_corrupt keeps a healthy cache)"
    yield from labelled("caches", lines)


def table(rows: Sequence[Row]) -> list[str]:
    cells = [
        (
            title(row),
            _state_word(row),
            row["reason"],
            row["action"],
            str(len(row["gpus"]) or "-"),
            _total(row, "used_mib_before"),
            _total(row, "used_mib"),
            f"{row['seconds']:.1f}",
        )
        for row in rows
    ]
    header = ("CONTAINER", "STATE", "REASON", "ACTION", "GPUS", "MiB BEFORE", "MiB AFTER", "SECONDS")
    return aligned([header, *cells], "<<<<>>>>") if rows else []


def size(count: float) -> str:
    power = min(len(_UNITS) - 1, max(0, (int(count).bit_length() - 1) // 10))
    return f"{count / 1024**power:.{1 if power else 0}f} {_UNITS[power]}"


def _troubles(rows: Sequence[Row]) -> Iterator[str]:
    """Yield what the table has no room for. Containers with the same story share one entry."""
    stories: dict[tuple[str, ...], list[str]] = {}
    for row in rows:
        skipped = [
            f"{cache['path']} was skipped: {cache['why']}" for cache in row["caches"] if cache["state"] == "skipped"
        ]
        story = (
            *labelled("", [row["message"], *row["details"]]),
            *(_occupants(row) if row["reason"] == "busy" else ()),
            *labelled("ends", job_lines.ends(row.get("ends", ())) if row["plan"] else []),
            *labelled("to start", job_lines.starts(row.get("stops", ()))),
            *labelled(
                "ended", [job_lines.headline(job) for job in row.get("jobs", ()) if job["ended"] and job["live"]]
            ),
            *labelled("warning", row["warnings"] + skipped),
            *labelled("next", [row["advice"]]),
        )
        if story:
            stories.setdefault(story, []).append(title(row))
    for story, titles in stories.items():
        yield from ("", listing(titles), *story)
    identities = sorted({_back_end(row) for row in rows if "backend" in row})
    yield from ("", f"Back end: {listing(identities)}") if identities else ()


def _back_end(row: Row) -> str:
    return " as ".join(filter(None, (row.get("backend"), row.get("identity"))))


def _cards(gpus: Sequence[GpuRow]) -> list[str]:
    def line(label: str, key: Literal["index", "used_mib_before", "used_mib"], unit: str) -> tuple[str, ...]:
        return (f"  {label:<8}", *("?" if gpu[key] is None else str(gpu[key]) for gpu in gpus), unit)

    lines = [line("GPU", "index", ""), line("before", "used_mib_before", "MiB"), line("after", "used_mib", "MiB")]
    if all(gpu["used_mib"] == gpu["used_mib_before"] for gpu in gpus):
        lines[1:] = [line("used", "used_mib", "MiB")]
    return aligned(lines, "<".ljust(1 + len(gpus), ">") + "<") if gpus else []


def _claims(gpus: Sequence[GpuRow]) -> list[str]:
    """Return a line for each name under which cards are claimed."""
    indexes: dict[str, list[int]] = {}
    seconds_left = {}
    for gpu in gpus:
        if claim := gpu.get("claim"):
            indexes.setdefault(claim["name"], []).append(gpu["index"])
            seconds_left[claim["name"]] = claim["seconds_left"]
    return [f"GPU {ranges(indexes[name])} by {name}, for {spoken(seconds_left[name])} more" for name in indexes]


def _occupants(row: Row) -> Iterator[str]:
    """Yield the container's jobs, and the holders of its cards that no job accounts for."""
    jobs = row.get("jobs", [])
    shown = job_lines.worth_showing(row, _MOST_HOLDERS)
    for job in shown:
        yield from labelled("job" if job["live"] else "leftover", job_lines.lines(job))
    if len(jobs) > len(shown):
        yield from labelled("", [f"and {len(jobs) - len(shown)} more, of which none is stuck or to be ended"])
    yield from labelled("held by", _holders([holder for holder in row["holders"] if holder["foreign"] or not jobs]))


def _holders(holders: Sequence[HolderRow]) -> list[str]:
    cells = [
        (
            f"pid {holder['pid']}",
            holder["name"],
            holder["kind"],
            f"GPU {','.join(map(str, holder['gpus']))}",
            _owner_of(holder) + shortened(holder["command"], _COMMAND_WIDTH),
        )
        for holder in holders[:_MOST_HOLDERS]
    ]
    rest = len(holders) - len(cells)
    return aligned(cells, "<<<<<") + ([f"and {rest} more"] if rest else [])


def _owner_of(holder: HolderRow) -> str:
    if not holder["foreign"]:
        return ""
    return f"[container {holder['container']}] " if holder["container"] else "[node] "


def _checks(checks: Sequence[CheckRow]) -> list[str]:
    groups = {
        result: [check["name"] for check in checks if check["result"] == result]
        for result in ("passed", "failed", "not_run")
    }
    return ["; ".join(f"{result.replace('_', ' ')}: {', '.join(names)}" for result, names in groups.items() if names)]


def _total(row: Row, key: Literal["used_mib_before", "used_mib"]) -> str:
    values = [gpu[key] for gpu in row["gpus"]]
    return "-" if not values else "?" if None in values else str(sum(filter(None, values)))
