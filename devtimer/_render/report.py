"""A profile's summary as a table, Markdown, CSV or JSON."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator

from rich.cells import cell_len

from .._analysis.analysis import as_dict
from .._analysis.lines import Line
from .._analysis.sampled import CodeLine
from .._analysis.summary import Summary
from .._records import OUTSIDE
from .._statistics import Statistics
from .._text import duration
from . import formats, terminal

_HEADINGS = ("span", "on", "count", "median", "p99", "total", "self", "a step", "share", "bound")
_SPREAD_HEADINGS = ("median by rank", "ranks", "fastest", "middle", "slowest")
_DEEPEST_INDENT = 12
_MOST_CODE_LINES, _LEAST_CODE_SHARE = 3, 0.02


def _figure(seconds: float | None) -> str:
    return "-" if seconds is None or math.isnan(seconds) else duration(seconds)


def _short_devices(lines: list[Line]) -> dict[str, str]:
    """Shorten the device labels, which would crowd out the names. The heading has them whole."""
    labels = {line.device for line in lines}
    short = {d: d if cell_len(d) <= 8 else f"{d[:5]}:{d.rpartition(':')[2][-3:]}" for d in labels}
    return short if len(set(short.values())) == len(labels) else {d: d for d in labels}


def _cells(line: Line, name: str, device: str) -> list[str]:
    statistics = line.statistics
    return [
        name + " *" * (statistics.host_timed > 0) + " ?" * (statistics.unconfirmed > 0),
        device,
        str(statistics.count),
        _figure(statistics.quantiles(0.5)[0]),
        _figure(statistics.percentile_that_happened(0.99)),
        *(_figure(line.sum_of(key)) if statistics.measured else "-" for key in ("total", "self")),
        _figure(line.sum_of("per_step")),
        "-" if line.share is None else f"{line.share:.0%}",
        "peers" if line.common("peers") else line.common("bound") or "-",
    ]


def _grid(summary: Summary, cells: list[list[str]], with_devices: bool) -> list[list[str]]:
    grid, share, step = [list(_HEADINGS), *cells], summary.outside, summary.diagnosis.step
    if share is not None and step is not None:
        grid.append([OUTSIDE, *[""] * 6, duration(share * step), f"{share:.0%}", ""])
    left_out = {"on": not with_devices, "a step": share is None}
    kept = [number for number, heading in enumerate(_HEADINGS) if not left_out.get(heading)]
    return [[row[number] for number in kept] for row in grid]


def _code_lines(summary: Summary) -> Iterator[list[list[str]]]:
    def place(line: CodeLine) -> str:
        folder, name = os.path.split(line.file)
        file = os.path.join(os.path.basename(folder), name) if name.startswith("__") else name
        return f"{file}:{line.line} in {line.function}"

    for heading, lines in (
        ("where the device ran dry", summary.diagnosis.dry_lines),
        ("where the host waited for the device", summary.diagnosis.sync_lines),
    ):
        if lines := [each for each in lines[:_MOST_CODE_LINES] if each.share >= _LEAST_CODE_SHARE]:
            yield [[heading, "of the time"]] + [[place(n), f"{n.share:.0%}"] for n in lines]


def _spread_cells(summary: Summary) -> list[list[str]]:
    return [
        [path, str(ranks), *(f"{duration(seconds)} (rank {rank})" for seconds, rank in figures)]
        for path, ranks, *figures in summary.spreads
    ]


def _table(summary: Summary) -> Iterator[terminal.Part]:
    tables: list[list[terminal.Part]] = [[terminal.Grid(each)] for each in _code_lines(summary)]
    if summary.lines:
        devices = _short_devices(summary.lines)
        cells = [
            _cells(line, "  " * min(line.depth, _DEEPEST_INDENT) + line.name, devices[line.device])
            for line in summary.lines
        ]
        tables.append([summary.heading, terminal.Grid(_grid(summary, cells, len(devices) > 1))])
    if summary.spreads:
        tables.append([terminal.Grid([list(_SPREAD_HEADINGS), *_spread_cells(summary)])])
    yield summary.diagnosis.text
    tables.append([*summary.notes])
    for parts in filter(None, tables):
        yield ""
        yield from parts


def blocks(summary: Summary) -> Iterator[formats.Block]:
    """The report with whole paths and device labels, for the formats that have room for them."""
    yield summary.diagnosis.text
    yield from _code_lines(summary)
    if summary.lines:
        yield summary.heading
        yield _grid(summary, [_cells(line, line.path, line.device) for line in summary.lines], True)
    if summary.spreads:
        yield [list(_SPREAD_HEADINGS), *_spread_cells(summary)]
    yield from summary.notes


def present(summary: Summary) -> formats.Presentation:
    diagnosis, imbalance = summary.diagnosis, summary.ranks.imbalance
    lines = {key: [n._asdict() for n in diagnosis[key]] for key in ("dry_lines", "sync_lines")}
    document = {
        "diagnosis": vars(diagnosis) | lines,
        "rows": summary.rows,
        "stragglers": [straggler._asdict() for straggler in summary.ranks.stragglers],
        "imbalance": imbalance._asdict() if imbalance else None,
        "changes": [change._asdict() for change in summary.changes],
        "slowest": [slow._asdict() for slow in summary.slowest],
        "notes": summary.notes,
        "conclusion": diagnosis.text,
    }
    columns = list(as_dict(("", ""), Statistics()))
    return formats.Presentation(blocks(summary), columns, summary.rows, document, _table(summary))
