"""Print saved files: profiles, which are merged, benchmarks or operator runs."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterable
from typing import Any

FORMATS = ("table", "json", "csv", "markdown")
Documents = Iterable[tuple[dict[str, Any], str]]


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE")
    parser.add_argument("--format", choices=FORMATS, default="table")
    parser.add_argument("--plot", metavar="FILE", help="draw the distributions as PNG or SVG")


def run(arguments: argparse.Namespace) -> int:
    from .. import _files
    from .._render import plots

    if arguments.plot:
        plots.check(arguments.plot)
    documents = ((_files.read(path), path) for path in arguments.files)
    first = next(documents)
    show = {"benchmark": _benchmarks, "ops": _operators}.get(first[0]["kind"], _profiles)
    series = show(itertools.chain([first], documents), arguments.format)
    if arguments.plot:
        plots.distributions(list(series), arguments.plot)
    return 0


def _profiles(documents: Documents, format: str) -> Iterable[tuple[str, list[float]]]:
    from .._analysis import data, storage
    from .._profile import Profile

    processes = [each for document in documents for each in storage.processes_in(*document)]
    Profile(processes).report(format=format)

    def series() -> Iterable[tuple[str, list[float]]]:
        for (path, _), row in data.combined(processes).items():
            if dots := min(row.measured, 200):
                yield path, row.quantiles(*(n / max(1, dots - 1) for n in range(dots)))

    return series()


def _benchmarks(documents: Documents, format: str) -> Iterable[tuple[str, list[float]]]:
    from .. import _files
    from .._benchmarking import results
    from .._render import terminal

    files = (_files.content(each, results.KIND, results.File, path) for each, path in documents)
    measurements = [each for file in files for each in file.measurements]
    columns = ("name", "device", "median", "p90", "p99", "first", "host_time", "source", "verdict")
    rows = [{column: getattr(each, column) for column in columns} for each in measurements]
    terminal.show_in(format, results.blocks(measurements), columns, rows, {"measurements": rows})
    return [(each.name, each.samples) for each in measurements]


def _operators(documents: Documents, format: str) -> Iterable[tuple[str, list[float]]]:
    from .. import _files
    from ..ops import Results

    whole = Results([], {})
    for document, path in documents:
        part = _files.content(document, "ops", Results, path)
        taken = {(result._case, result.framework) for result in whole}
        if any((result._case, result.framework) in taken for result in part):
            raise ValueError(f"{path} repeats a case of an earlier file; use `devtimer compare`")
        whole.results += part.results
        whole.environment |= part.environment
        whole.not_run += part.not_run
    whole.report(format=format)
    return whole._series()
