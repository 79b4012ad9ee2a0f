"""A profile's summary as a table, Markdown, CSV, JSON or HTML."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import asdict

from .._analysis import overview
from .._analysis.analysis import as_dict
from .._analysis.hangs import Hang
from .._analysis.summary import Summary
from .._statistics import Statistics
from . import formats, page, tables, terminal


def _table(summary: Summary) -> Iterator[terminal.Part]:
    if summary.hang:
        yield from (summary.hang.text, "")
        for (heading, _), *frames in tables.stacks(summary.hang):
            yield terminal.text(heading, "bold")
            yield from (f"  {place}: {code}" if code else f"  {place}" for place, code in frames)
            yield ""
    sections: list[list[terminal.Part]] = [
        [terminal.Grid(rows)] for rows in tables.code_lines(summary.diagnosis)
    ]
    if summary.lines:
        sections.append([summary.heading, terminal.Grid(tables.spans_as_tree(summary))])
    if summary.spreads:
        sections.append([terminal.Grid(tables.spreads(summary))])
    yield summary.diagnosis.text
    sections.append([*summary.throughput, *summary.notes])
    for parts in filter(None, sections):
        yield ""
        yield from parts


def _blocks(summary: Summary) -> Iterator[formats.Block]:
    if summary.hang:
        yield summary.hang.text
        yield from tables.stacks(summary.hang)
    yield summary.diagnosis.text
    yield from tables.code_lines(summary.diagnosis)
    if summary.lines:
        yield from (summary.heading, tables.spans_by_path(summary))
    if summary.spreads:
        yield tables.spreads(summary)
    yield from (*summary.throughput, *summary.notes)


def _as_document(hang: Hang) -> dict[str, object]:
    ranks = [
        {
            "rank": rank,
            "state": state,
            "line": asdict(stall.line) if stall and stall.line else None,
            "stall": stall and asdict(stall),
        }
        for rank, state, stall in hang.ranks
    ]
    return {"text": hang.text, "culprits": [each.rank for each in hang.culprits], "ranks": ranks}


def present(summary: Summary) -> formats.Presentation:
    diagnosis, imbalance = summary.diagnosis, summary.ranks.imbalance
    lines = {key: [n._asdict() for n in diagnosis[key]] for key in ("dry_lines", "sync_lines")}
    leader = overview.leader(summary.processes)
    document = {
        "diagnosis": vars(diagnosis) | lines,
        "hang": summary.hang and _as_document(summary.hang),
        "rows": summary.rows,
        "stragglers": [straggler._asdict() for straggler in summary.ranks.stragglers],
        "imbalance": imbalance._asdict() if imbalance else None,
        "changes": [change._asdict() for change in summary.changes],
        "slowest": [slow._asdict() for slow in summary.slowest],
        "counts": {each.name: each.total for each in summary.amounts},
        "rates": {each.name: each.rate for each in summary.amounts},
        "memory": [each._asdict() for each in summary.memory],
        "history": [period._asdict() for period in overview.periods(leader)] if leader else [],
        "notes": summary.notes,
        "conclusion": diagnosis.text,
    }
    columns, draw = list(as_dict(("", ""), Statistics())), functools.partial(page.body, summary)
    return formats.Presentation(
        _blocks(summary), columns, summary.rows, document, _table(summary), draw
    )
