# SPDX-License-Identifier: GPL-3.0-or-later
"""The report as one page that needs no network and no script: nodes down, GPUs across."""

from __future__ import annotations

from html import escape
from itertools import groupby
from typing import Any

from . import _summary as summary
from ._rows import Row

_STYLE = """
:root { color-scheme: light dark; --line: #8884; --good: #1a7f4b; --bad: #c9372c; --warn: #a86500; --dim: #777 }
body { font: 14px/1.45 system-ui, sans-serif; margin: 2rem auto; max-width: 82rem; padding: 0 1rem }
h1 { font-size: 1.4rem; margin: 0 } p { margin: .3rem 0 } small, .skipped, .not_reached { color: var(--dim) }
table { border-collapse: collapse; margin-top: 1.2rem; width: 100% }
th, td { border-top: 1px solid var(--line); padding: .45rem .6rem; text-align: left; vertical-align: top }
td:nth-child(-n+3) { white-space: nowrap }
.ready { color: var(--good) } .not_ready, .unreachable { color: var(--bad) } .busy { color: var(--warn) }
.cards { display: grid; gap: 3px; grid-template-columns: repeat(8, 3.4rem) }
.card { border: 1px solid var(--line); border-radius: 4px; font-size: 11px; overflow: hidden; text-align: center }
.card span { display: block; font-variant-numeric: tabular-nums }
.free { background: #1a7f4b2b } .used { background: #c9372c; color: #fff } .unread { background: #8883 }
pre { font-size: 12px; margin: .4rem 0; overflow-wrap: anywhere; white-space: pre-wrap }
summary { cursor: pointer; overflow-wrap: anywhere }
"""
_IDLE_FLOOR_MIB = 4


def page(report: dict[str, Any]) -> str:
    error = f"<p class=not_ready>{escape(report['error']['message'])}</p>" if report["error"] else ""
    nodes = [list(rows) for _, rows in groupby(report["containers"], _node)]
    return (
        "<!doctype html><html lang=en><meta charset=utf-8><title>GPU baseline</title>"
        '<meta name=viewport content="width=device-width">'
        "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<style>{_STYLE}</style>"
        f"<h1 class={'ready' if report['ready'] else 'not_ready'}>"
        f"{'All containers are ready' if report['ready'] else 'Not all containers are ready'}</h1>"
        f"<p>{summary.counts(report)}</p>{error}"
        f"<small>{escape(report['playbook'])}{' in check mode' * report['check_mode']}, {report['started']}, "
        f"{report['seconds']} s. Each card shows its index, then MiB before and after.</small>"
        "<table><tr><th>Node<th>Container<th>Result<th>GPUs<th>What happened"
        + "".join(_row(row, len(rows) if row is rows[0] else 0) for rows in nodes for row in rows)
        + "</table></html>\n"
    )


def _node(row: Row) -> str:
    return str(row["node"] if row.get("backend") == "inside" else row["host"])


def _row(row: Row, span: int) -> str:
    node = f"<th rowspan={span}>{escape(_node(row))}" if span else ""
    tone = "busy" if row["reason"] == "busy" else row["state"]
    story = row["message"] or ("already clean" if row["action"] == "none" else row["action"])
    block = escape("\n".join(summary.block(row)))
    return (
        f"<tr>{node}<td>{row['vmid'] or 'all'} <small>{escape(row['name'])}</small>"
        f"<td class={tone}><b>{summary.verdict(row).lower()}</b><br><small>{row['reason']}</small>"
        f"<td><div class=cards>{''.join(map(_card, row['gpus']))}</div>"
        f"<td><details><summary>{escape(story)}</summary><pre>{block}</pre></details>"
    )


def _card(gpu: dict[str, Any]) -> str:
    def reading(mib: int | None) -> str:
        tone = "unread" if mib is None else "used" if mib > _IDLE_FLOOR_MIB else "free"
        return f"<span class={tone}>{'?' if mib is None else escape(str(mib))}</span>"

    label = f"<span>GPU {escape(str(gpu['index']))}</span>"
    figures = reading(gpu["used_mib_before"]) + reading(gpu["used_mib"])
    return f'<div class=card title="{escape(gpu["uuid"])}">{label}{figures}</div>'
