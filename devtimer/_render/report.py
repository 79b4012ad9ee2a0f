"""A profile's summary as a table, Markdown, CSV or JSON."""

from __future__ import annotations

import math
from collections.abc import Iterator

from rich.cells import cell_len

from .._analysis.data import as_dict
from .._analysis.summary import Line, Summary
from .._statistics import Statistics
from .._text import duration
from . import formats, terminal

_HEADINGS = ("span", "on", "count", "median", "p99", "total", "self", "share", "bound")
_SPREAD_HEADINGS = ("median by rank", "ranks", "fastest", "middle", "slowest")
_DEEPEST_INDENT = 12


def _figure(seconds: float) -> str:
    return "-" if math.isnan(seconds) else duration(seconds)


def _short_devices(lines: list[Line]) -> dict[str, str]:
    """Shorten the device labels, which would crowd out the names. The heading has them whole."""
    labels = {line.row["device"] for line in lines}
    short = {d: d if cell_len(d) <= 8 else f"{d[:5]}:{d.rpartition(':')[2][-3:]}" for d in labels}
    return short if len(set(short.values())) == len(labels) else {d: d for d in labels}


def _cells(line: Line, name: str, device: str) -> list[str]:
    row = line.row
    measured = not math.isnan(row["mean"])
    return [
        name + " *" * line.host_timed + " ?" * line.unconfirmed,
        device,
        str(row["count"]),
        _figure(row["p50"]),
        _figure(row["p99"]),
        *(duration(row[key]) if measured else "-" for key in ("total", "self")),
        "-" if line.share is None else f"{line.share:.0%}",
        row["bound"] or "-",
    ]


def _spread_cells(summary: Summary) -> list[list[str]]:
    return [
        [path, str(ranks), *(f"{duration(seconds)} (rank {rank})" for seconds, rank in figures)]
        for path, ranks, *figures in summary.spreads
    ]


def _table(summary: Summary) -> Iterator[terminal.Part]:
    if summary.lines:
        devices = _short_devices(summary.lines)
        grid = [list(_HEADINGS)] + [
            _cells(n, "  " * min(n.depth, _DEEPEST_INDENT) + n.name, devices[n.row["device"]])
            for n in summary.lines
        ]
        if len(devices) == 1:
            grid = [cells[:1] + cells[2:] for cells in grid]
        yield from (summary.heading, terminal.Grid(grid), "")
    if summary.spreads:
        yield from (terminal.Grid([list(_SPREAD_HEADINGS), *_spread_cells(summary)]), "")
    yield from (*summary.notes, summary.conclusion)


def blocks(summary: Summary) -> Iterator[formats.Block]:
    """The report with whole paths and device labels, for the formats that have room for them."""
    if summary.lines:
        yield summary.heading
        yield [list(_HEADINGS), *(_cells(n, n.row["path"], n.row["device"]) for n in summary.lines)]
    if summary.spreads:
        yield [list(_SPREAD_HEADINGS), *_spread_cells(summary)]
    yield from (*summary.notes, summary.conclusion)


def present(summary: Summary) -> formats.Presentation:
    rows = [line.row for line in summary.lines]
    document = {
        "rows": rows,
        "stragglers": [straggler._asdict() for straggler in summary.stragglers],
        "notes": summary.notes,
        "conclusion": summary.conclusion,
    }
    columns = list(as_dict(("", ""), Statistics()))
    return formats.Presentation(blocks(summary), columns, rows, document, _table(summary))
