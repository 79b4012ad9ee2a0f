"""The tables of a profile's report, as rows of text whose first row is the headings."""

from __future__ import annotations

import math
from collections.abc import Iterator

from rich.cells import cell_len

from .._analysis.code_lines import place_and_callee, short_place
from .._analysis.hangs import Hang
from .._analysis.lines import TableLine
from .._analysis.stalls import Frame
from .._analysis.summary import Summary
from .._text import duration

Rows = list[list[str]]

_HEADINGS = ("span", "on", "count", "median", "p99", "total", "self", "a step", "share", "bound")
_SPREAD_HEADINGS = ("median by rank", "ranks", "fastest", "middle", "slowest")
_DEEPEST_INDENT, _MOST_FRAMES = 12, 10
_LEAST_CODE_SHARE = 0.02
_LEAST_BESIDE_STEPS = 0.1  # of the run, without imports


def figure(seconds: float | None) -> str:
    return "-" if seconds is None or math.isnan(seconds) else duration(seconds)


def _short_devices(lines: list[TableLine]) -> dict[str, str]:
    """Shorten the device labels, which would crowd out the names. The heading has them whole."""
    labels = {line.device for line in lines}
    short = {d: d if cell_len(d) <= 8 else f"{d[:5]}:{d.rpartition(':')[2][-3:]}" for d in labels}
    return short if len(set(short.values())) == len(labels) else {d: d for d in labels}


def _cells(line: TableLine, name: str, device: str) -> list[str]:
    statistics = line.statistics
    marks = {" *": statistics.host_timed, " ?": statistics.unconfirmed, " ~": statistics.untimed}
    return [
        name + "".join(mark for mark, count in marks.items() if count),
        device,
        str(statistics.count),
        figure(statistics.quantiles(0.5)[0]),
        figure(statistics.percentile_that_happened(0.99)),
        figure(line.sum_of("total")) if statistics.measured or statistics.estimated else "-",
        figure(line.sum_of("self")) if statistics.measured else "-",
        figure(line.sum_of("per_step")),
        "-" if line.share is None else f"{line.share:.0%}",
        "peers" if line.common("peers") else line.common("bound") or "-",
    ]


def _grid(summary: Summary, cells: Rows, with_devices: bool) -> Rows:
    grid, shares = [list(_HEADINGS), *cells], summary.shares
    for name, share in shares.in_no_span.items():
        per_step = duration(share * (shares.step or 0.0))
        row = {"span": name, "a step": per_step, "share": f"{share:.0%}"}
        grid.append([row.get(heading, "") for heading in _HEADINGS])
    left_out = {"on": not with_devices, "a step": not shares.are_costs}
    kept = [number for number, heading in enumerate(_HEADINGS) if not left_out.get(heading)]
    return [[row[number] for number in kept] for row in grid]


def spans_as_tree(summary: Summary) -> Rows:
    devices = _short_devices(summary.lines)
    cells = [
        _cells(line, "  " * min(line.depth, _DEEPEST_INDENT) + line.name, devices[line.device])
        for line in summary.lines
    ]
    return _grid(summary, cells, len(devices) > 1)


def spans_by_path(summary: Summary) -> Rows:
    """With whole paths and device labels, for the formats that have room for them."""
    return _grid(summary, [_cells(line, line.path, line.device) for line in summary.lines], True)


def code_lines(summary: Summary, most: int) -> Iterator[Rows]:
    diagnosis, beside_steps = summary.diagnosis, summary.lines_beside_steps
    is_notable = sum(e.share for e in beside_steps if e.callee != "import") >= _LEAST_BESIDE_STEPS
    whole = "of the step" if summary.shares.are_costs else "of the run"
    for headings, lines in (
        (["where the device ran dry", "of the time"], diagnosis.dry_lines),
        (["where the host waited for the device", "of the time"], diagnosis.sync_lines),
        (["where the host's time went", whole], diagnosis.host_lines),
        (
            ["where the time outside the steps went", "of the run"],
            beside_steps if is_notable else [],
        ),
    ):
        if lines := [each for each in lines[:most] if each.share >= _LEAST_CODE_SHARE]:
            yield [
                headings,
                *([place_and_callee(each, most=1), f"{each.share:.0%}"] for each in lines),
            ]


def stacks(hang: Hang) -> Iterator[Rows]:
    """The stacks of the first culprit, or else the first stalled rank, and of its workers."""
    for rank, _, stall in (hang.culprits or [each for each in hang.ranks if each.stall])[:1]:
        if stall is not None and stall.stack:
            yield _stack(f"rank {rank}'s stack", stall.stack, stall.own)
            for worker in stall.workers:
                if worker.stack:
                    yield _stack(f"its worker {worker.pid}'s stack", worker.stack, worker.own)


def _stack(title: str, stack: list[Frame], own: int | None) -> Rows:
    shown = [f for at, f in enumerate(stack) if at >= len(stack) - _MOST_FRAMES or at == own]
    rows = ([short_place(each.file, each.line, each.function), each.text] for each in shown)
    return [[f"{title}, innermost last", "code"], *rows]


def spreads(summary: Summary) -> Rows:
    return [list(_SPREAD_HEADINGS)] + [
        [path, str(ranks), *(f"{duration(seconds)} (rank {rank})" for seconds, rank in figures)]
        for path, ranks, *figures in summary.spreads
    ]
