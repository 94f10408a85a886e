# SPDX-License-Identifier: GPL-3.0-or-later
"""The report as one page that needs no network and no script: problems first, and a sign beside each colour."""

from __future__ import annotations

import re
from html import escape
from itertools import groupby

from ...module_utils._model.row_types import GpuRow, JobRow, Row
from .._planning.rows import title
from . import job_lines, summary
from .overview import NEEDS_ATTENTION, condition_of, worst_first
from .report import Report

_STYLE = """
:root { color-scheme: light dark; --line: #8885; --dim: #5c6370; --page: #fff;
  --free: #15693d; --working: #1459b8; --held: #6b3fc0; --stuck: #8a4b00; --broken: #b3261e }
@media (prefers-color-scheme: dark) { :root { --dim: #a3aab5; --page: #121212;
  --free: #6fd39b; --working: #8ab8ff; --held: #c6a8ff; --stuck: #ffbe5c; --broken: #ff8f87 } }
body { background: var(--page); font: 14px/1.45 system-ui, sans-serif;
  margin: 1.5rem auto; max-width: 80rem; padding: 0 1rem }
h1 { font-size: 1.4rem; margin: 0 } h2 { color: var(--tone); display: inline; font-size: 1.05rem }
p { margin: .25rem 0 }
small, .skipped, .unread { --tone: var(--dim) } small { color: var(--dim) }
.free { --tone: var(--free) } .working { --tone: var(--working) } .idle, .kept, .claimed { --tone: var(--held) }
.hung, .leftover, .warning { --tone: var(--stuck) } .broken { --tone: var(--broken) }
nav a, .warning, .error { color: var(--tone) } nav a { display: inline-block; margin-right: 1.1rem }
body > details { margin-top: 1.1rem } summary { cursor: pointer }
article { border-top: 1px solid var(--line); display: grid; gap: .2rem 1rem; padding: .45rem 0;
  grid-template-columns: 12rem 29rem minmax(0, 1fr); overflow-wrap: anywhere }
.cards { align-content: start; display: flex; flex-wrap: wrap; gap: 3px }
.card { border: 1px solid var(--tone); border-radius: 4px; color: var(--tone); font-size: 11px; line-height: 1.3;
  font-variant-numeric: tabular-nums; text-align: center; white-space: nowrap; width: 3.3rem }
.card > * { display: block } .card.kept, .card.claimed, .card.unread { border-style: dashed }
.card.hung, .card.leftover, .card.broken { background: var(--tone); color: var(--page) }
.card s { opacity: .85 } pre { font-size: 12px; margin: .4rem 0; white-space: pre-wrap }
@media (max-width: 62rem) { article { grid-template-columns: minmax(0, 1fr) } }
"""
_SIGNS = {
    "broken": "✕",
    "hung": "▲",
    "leftover": "▲",
    "idle": "‖",
    "working": "▶",
    "claimed": "◆",
    "kept": "◆",
    "free": "○",
}
_QUIET = ("free", "skipped")
_MOST_UNFOLDED = 20
_MOST_JOBS = 4
_MOST_STACKS = 4
_IDLE_FLOOR_MIB = 4


def page(report: Report) -> str:
    groups = {condition: list(rows) for condition, rows in groupby(worst_first(report["containers"]), condition_of)}
    error = report["error"] and f'<p class="error broken">✕ {escape(report["error"]["message"])}</p>'
    troubled = sum(len(groups.get(condition, ())) for condition in NEEDS_ATTENTION)
    heading = "All containers are ready" if report["ready"] else "Not all containers are ready"
    heading = f"Needing attention: {troubled} of {len(report['containers'])}" if troubled else heading
    return (
        "<!doctype html><html lang=en><meta charset=utf-8><title>GPU baseline</title>"
        '<meta name=viewport content="width=device-width">'
        "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<style>{_STYLE}</style>"
        f"<h1>{heading}</h1>{error or ''}<nav>"
        + "".join(
            f"<a class={condition} href=#{condition}>{_label(condition)} {len(rows)}</a>"
            for condition, rows in groups.items()
        )
        + f"</nav><p><small>{summary.counts(report)}. {escape(report['playbook'])}"
        f"{' in check mode' if report['check_mode'] else ''}, {report['started']}, {report['seconds']} s. "
        "Each card shows its index, its state and its MiB, with an earlier figure struck out.</small>"
        + "".join(_group(condition, rows) for condition, rows in groups.items())
        + "</html>\n"
    )


def _label(condition: str) -> str:
    return f"{_SIGNS.get(condition, '·')} {condition}"


def _group(condition: str, rows: list[Row]) -> str:
    """Return the section for the containers in one condition. Many with nothing to report are folded away."""
    plain = [row for row in rows if condition in _QUIET and not row["warnings"] and not row["changed"]]
    rest = "".join(map(_container, plain))
    if len(plain) > _MOST_UNFOLDED:
        rest = f"<details><summary>{len(plain)} with nothing to report</summary>{rest}</details>"
    plain_ids = {id(row) for row in plain}
    head = (
        f"<details open id={condition}><summary class={condition}><h2>{_label(condition)}: {len(rows)}</h2></summary>"
    )
    return head + "".join(_container(row) for row in rows if id(row) not in plain_ids) + rest + "</details>"


def _container(row: Row) -> str:
    jobs = [job for job in job_lines.worth_showing(row, _MOST_JOBS) if not job.get("ended")]
    story = row["message"] or ("already clean" if row["action"] == "none" else row["action"])
    lines = [line for job in jobs for line in _job_lines(job)]
    lost = '<div class="card broken"><b>✕ ?</b><span>lost</span></div>' if row.get("lost_gpus") else ""
    warnings = [*(problem for problem in row.get("lost_gpus", ()) if problem not in story), *row["warnings"]]
    return (
        f"<article><div><b>{escape(title(row))}</b><br>"
        f"<small>{summary.heading(row).lower()}</small></div>"
        f"<div class=cards>{''.join(map(_card, row['gpus']))}{lost}</div><div>"
        + "".join(f"<p>{escape(re.sub('  +', ' · ', line))}</p>" for line in lines)
        + "".join(f"<p class=warning>⚠ {escape(warning)}</p>" for warning in warnings)
        + f"<details><summary>{'details' if lines and row['reason'] == 'dirty' else escape(story)}</summary>"
        f"<pre>{escape(chr(10).join(summary.block(row)))}</pre></details></div></article>"
    )


def _job_lines(job: JobRow) -> list[str]:
    """Return the job's headline, and its first stacks if it is stuck or leaves its cards idle."""
    is_stuck = job["state"] in ("stalled", "hung") or job.get("idles")
    stacks = job_lines.stacks(job)[:_MOST_STACKS] if is_stuck else []
    return [job_lines.headline(job), *stacks]


def _card(gpu: GpuRow) -> str:
    before = gpu["used_mib_before"]
    now = gpu["used_mib"]
    # Release 1.0.0 recorded no state.
    state = gpu.get("state") or ("unread" if now is None else "leftover" if now > _IDLE_FLOOR_MIB else "free")
    claim = gpu.get("claim")
    earlier = f"<s>{before}</s>" if before not in (None, now) else ""
    hint = escape(" ".join(filter(None, (gpu["uuid"], gpu.get("problem"), claim["name"] if claim else ""))))
    return (
        f'<div class="card {state}" title="{hint}"><b>{_SIGNS.get(state, "?")} {gpu["index"]}</b><span>{state}</span>'
        f"{earlier}<span>{'?' if now is None else now}</span></div>"
    )
