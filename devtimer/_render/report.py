"""A profile's summary as a table, Markdown, CSV, JSON or HTML."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

from .._analysis import overview, throughput
from .._analysis.code_lines import CodeLine
from .._analysis.findings import Urgency
from .._analysis.findings.frameworks import generation_of
from .._analysis.hangs import Hang
from .._analysis.summary import Summary
from .._records import HOST
from .._text import some
from . import formats, kernels, terminal
from .sections import View, sections

_MOST_HTML_ROWS = 1500


def present(summary: Summary) -> formats.Presentation:
    return formats.Presentation(
        blocks=(block for section in sections(summary, "markdown") for block in section.blocks),
        columns=list(summary.row(("", HOST))),
        rows=summary.rows,
        document=partial(_document, summary),
        terminal_parts=terminal_parts(summary, "table"),
        html_body=partial(page, summary),
    )


def terminal_parts(summary: Summary, view: View) -> Iterator[terminal.Part]:
    """A blank line comes between sections, and after a table."""
    is_first = True
    for section in sections(summary, view):
        needs_gap = not is_first
        for block in section.blocks:
            if needs_gap:
                yield ""
            if isinstance(block, str):
                yield terminal.text(block, "bold red" if section.style == "alarm" else "")
            else:
                yield terminal.Grid(block)
            is_first, needs_gap = False, not isinstance(block, str)


def page(summary: Summary) -> str:
    """The body of a page that loads nothing and runs no script."""
    parts = ["<h1>devtimer profile</h1>", formats.html(filter(None, [_origin(summary)]))]
    for title, blocks, drawings, style in sections(summary, "html"):
        if content := "\n".join([*drawings, *map(_html, blocks)]):
            heading = f"<h2>{title}</h2>" if title else ""
            parts.append(f'{heading}<div class="{style}">{content}</div>')
    return "\n".join(parts)


def _origin(summary: Summary) -> str:
    scripts, hosts = (
        some({fact: None for each in summary.job if (fact := each.environment.get(key))}, 3)
        for key in ("script", "host")
    )
    saved_at = max((each.saved_at for each in summary.job), default=0.0)
    date = saved_at and time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(saved_at))
    return ", ".join(filter(None, (scripts, hosts and f"on {hosts}", date or "")))


def _html(block: formats.Block) -> str:
    if isinstance(block, str):
        return formats.html([block])
    table = f'<div class="scroll">{formats.html_table(block[: _MOST_HTML_ROWS + 1])}</div>'
    if left_out := len(block[_MOST_HTML_ROWS + 1 :]):
        table += _html(f"{left_out} more rows are left out. Use --top, --depth or CSV.")
    return table


def _dicts(records: Iterable[Any]) -> list[dict[str, Any]]:
    return [record._asdict() for record in records]


def _lines(lines: list[CodeLine]) -> list[dict[str, Any]]:
    return [line.as_dict() for line in lines]


def _hang(hang: Hang) -> dict[str, object]:
    ranks = [
        {"rank": rank, "state": state, "line": stall and stall.line, "stall": stall}
        for rank, state, stall in hang.ranks
    ]
    return {"text": hang.text, "culprits": [each.rank for each in hang.culprits], "ranks": ranks}


def _document(summary: Summary) -> dict[str, object]:
    diagnosis, imbalance, run = summary.diagnosis, summary.ranks.imbalance, summary.run
    generation = generation_of(summary)
    changes, drift = summary.changes_and_drift
    counted, leader = throughput.counted_in(summary.processes), overview.leader(summary.job)
    periods = overview.periods(leader.history, leader.names) if leader and leader.history else []
    lines = {key: _lines(diagnosis[key]) for key in ("dry_lines", "sync_lines", "host_lines")}
    return {
        "advice": [vars(each) | {"lines": _lines(each.lines)} for each in summary.advised.advice],
        "diagnosis": vars(diagnosis) | lines,
        "run": run and asdict(run.times) | {"rank": run.rank, "processes": len(run.processes)},
        "hang": summary.hang and _hang(summary.hang),
        "rows": summary.rows,
        **kernels.document(summary.traced),
        "stragglers": _dicts(summary.ranks.stragglers),
        "imbalance": imbalance and imbalance._asdict(),
        "changes": _dicts(changes),
        "drift": drift and drift._asdict(),
        "slowest": _dicts(summary.slowest),
        "counts": {each.name: each.total for each in counted},
        "rates": {each.name: each.rate for each in counted},
        "generation": generation and generation._asdict(),
        "recompiles": [
            asdict(r) | {"rank": p.rank} for p in summary.processes for r in p.recompiles
        ],
        "memory": _dicts(throughput.memory_of(summary.processes)),
        "history": _dicts(periods),
        "notes": summary.notes(*Urgency),
        "conclusion": diagnosis.text,
    }
