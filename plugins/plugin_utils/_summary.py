# SPDX-License-Identifier: GPL-3.0-or-later
"""The report as a person reads it on a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..module_utils._core.text import counted, listing, shortened
from . import _job_lines as job_lines
from ._rows import Problem, Row

_MOST_BLOCKS = 4
_MOST_HOLDERS = 8
_COMMAND_WIDTH = 60
_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")


def of_run(report: dict[str, Any], files: Sequence[str]) -> str:
    rows = report["containers"]
    shown = [row for row in rows if row["state"] != "skipped"]
    if report["playbook"] == "reset_fleet" or (len(shown) > _MOST_BLOCKS and report["playbook"] != "gpu_status"):
        lines = [*table(rows), *_troubles(shown)]
    else:
        lines = [line for row in shown for line in (*block(row), "")][:-1]
        lines += [f"{title(row)}  skipped: {row['message']}" for row in rows if row["state"] == "skipped"]
    if len(rows) > 1:
        lines += ["", f"{counted(len(rows), 'container')} in {report['seconds']} s: {counts(report)}"]
    if report["error"]:
        error = report["error"]
        lines += ["", f"REFUSED ({error['reason']}): {error['message']}", *_labelled("next", [error["advice"]])]
    return "\n".join(["", *lines, *(f"Report: {path}" for path in files), ""]).replace("\n\n\n", "\n\n")


def counts(report: dict[str, Any]) -> str:
    return ", ".join(f"{count} {state.replace('_', ' ')}" for state, count in report["counts"].items() if count)


def failure(error: Problem | None, failed: Sequence[Row]) -> str:
    """The failed task's own message. The summary has told the rest."""
    if error:
        return f"the run was refused: {error['reason']}"
    return listing((f"{title(row)}: {row['reason']}" for row in failed), 3)


def title(row: Row) -> str:
    if row["vmid"] is None:
        return f"{row['host']}/{row['name'] or 'all'}"
    return f"{row['host']}/{row['vmid']} {row['name']}".rstrip()


def verdict(row: Row) -> str:
    if row["plan"] and not row["failed"]:
        return "WOULD ACT"
    return "READY" if row["ready"] else row["state"].replace("_", " ").upper()


def block(row: Row) -> Iterator[str]:
    head = f"{title(row)}  {verdict(row)} ({row['reason']})"
    yield f"{head}: {row['message']}" if row["message"] and row["message"] != "; ".join(row["plan"]) else head
    yield from _labelled("", row["details"])
    yield from _cards(row["gpus"])
    yield from _occupants(row)
    yield from _labelled("monitors", [listing(f"{each['name']} (pid {each['pid']})" for each in row["monitors"])])
    yield from _labelled("plan", row["plan"])
    yield from _labelled("ends", job_lines.ends(row.get("ends", ())) if row["plan"] else [])
    yield from _labelled("steps", [f"{event['at']:5.2f} s  {event['detail']}" for event in row["timeline"]])
    yield from _labelled("to start", job_lines.starts(row.get("stops", ())))
    yield from caches(row)
    yield from _labelled("checks", _checks(row["checks"]))
    yield from _labelled("warning", row["warnings"])
    yield from _labelled("evidence", [row.get("evidence_file", "")])
    through = _back_end(row)
    yield from _labelled(
        "took", [f"{row['seconds']:.2f} s; action: {row['action']}; back end: {through}"] if through else []
    )
    yield from _labelled("next", [row["advice"]])


def caches(row: Row) -> Iterator[str]:
    lines = []
    for cache in row["caches"]:
        amount = f" {counted(cache['entries'], 'entry', 'entries')}, {size(cache['bytes'])}" if cache["entries"] else ""
        state = "would purge" if cache["state"] == "purged" and cache.get("pretended") else cache["state"]
        notes = [cache["why"], f"{cache['left_count']} left alone" if cache["left_count"] else ""]
        lines.append(f"{cache['path']}: {state}{amount}" + "".join(f"; {note}" for note in notes if note))
    if any(cache["state"] == "purged" and not cache["corrupt"] and cache["kind"] != "shm" for cache in row["caches"]):
        lines.append("the next run compiles cold; -e gpu_reset_purge=if_corrupt keeps a healthy cache")
    yield from _labelled("caches", lines)


def table(rows: Sequence[Row]) -> list[str]:
    cells = [
        (
            title(row),
            verdict(row),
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
    return _aligned([header, *cells], "<<<<>>>>") if rows else []


def size(count: float) -> str:
    power = min(len(_UNITS) - 1, max(0, (int(count).bit_length() - 1) // 10))
    return f"{count / 1024**power:.{1 if power else 0}f} {_UNITS[power]}"


def _troubles(rows: Sequence[Row]) -> Iterator[str]:
    """What the table has no room for. Containers with the same story share one entry."""
    stories: dict[tuple[str, ...], list[str]] = {}
    for row in rows:
        skipped = [
            f"{cache['path']} was skipped: {cache['why']}" for cache in row["caches"] if cache["state"] == "skipped"
        ]
        story = (
            *_labelled("", [row["message"], *row["details"]]),
            *(_occupants(row) if row["reason"] == "busy" else ()),
            *_labelled("ends", job_lines.ends(row.get("ends", ())) if row["plan"] else []),
            *_labelled("to start", job_lines.starts(row.get("stops", ()))),
            *_labelled("warning", row["warnings"] + skipped),
            *_labelled("next", [row["advice"]]),
        )
        if story:
            stories.setdefault(story, []).append(title(row))
    for story, titles in stories.items():
        yield from ("", listing(titles), *story)
    identities = sorted({_back_end(row) for row in rows if "backend" in row})
    yield from ("", f"Back end: {listing(identities)}") if identities else ()


def _back_end(row: Row) -> str:
    return " as ".join(filter(None, (row.get("backend"), row.get("identity"))))


def _cards(gpus: Sequence[dict[str, Any]]) -> list[str]:
    def line(label: str, key: str, unit: str) -> tuple[str, ...]:
        return (f"  {label:<8}", *("?" if gpu[key] is None else str(gpu[key]) for gpu in gpus), unit)

    lines = [line("GPU", "index", ""), line("before", "used_mib_before", "MiB"), line("after", "used_mib", "MiB")]
    return _aligned(lines, "<" + ">" * len(gpus) + "<") if gpus else []


def _occupants(row: Row) -> Iterator[str]:
    jobs = row.get("jobs", [])
    for job in jobs[:_MOST_HOLDERS]:
        yield from _labelled("job" if job["live"] else "leftover", job_lines.lines(job))
    yield from _labelled("", [f"and {len(jobs) - _MOST_HOLDERS} more"] * (len(jobs) > _MOST_HOLDERS))
    yield from _labelled("held by", _holders([each for each in row["holders"] if each["foreign"] or not jobs]))


def _holders(holders: Sequence[dict[str, Any]]) -> list[str]:
    cells = [
        (
            f"pid {holder['pid']}",
            holder["name"],
            holder["kind"],
            f"GPU {','.join(map(str, holder['gpus']))}",
            (f"[{'container ' + str(holder['container']) if holder['container'] else 'node'}] " * holder["foreign"])
            + shortened(holder["command"], _COMMAND_WIDTH),
        )
        for holder in holders[:_MOST_HOLDERS]
    ]
    rest = len(holders) - len(cells)
    return _aligned(cells, "<<<<<") + [f"and {rest} more"] * bool(rest)


def _checks(checks: Sequence[dict[str, str]]) -> list[str]:
    groups = {
        result: [each["name"] for each in checks if each["result"] == result]
        for result in ("passed", "failed", "not_run")
    }
    return ["; ".join(f"{result.replace('_', ' ')}: {', '.join(names)}" for result, names in groups.items() if names)]


def _total(row: Row, key: str) -> str:
    values = [gpu[key] for gpu in row["gpus"]]
    return "-" if not values else "?" if None in values else str(sum(values))


def _labelled(label: str, lines: Sequence[str]) -> Iterator[str]:
    for position, line in enumerate(filter(None, lines)):
        yield f"  {'' if position else label:<8}  {line}"


def _aligned(cells: Sequence[Sequence[str]], sides: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*cells)]
    return [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths)).rstrip() for row in cells
    ]
