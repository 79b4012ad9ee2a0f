"""Compare two benchmark files, profiles or operator runs, and exit 1 on a regression."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .._benchmarking.regression import Run


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD")
    parser.add_argument("new", metavar="NEW")
    parser.add_argument("--threshold", default="5%", help="the change that matters (default 5%%)")
    parser.add_argument("--format", choices=("table", "markdown"), default="table")
    parser.add_argument("--plot", metavar="FILE", help="draw the ratios as PNG or SVG")


def run(arguments: argparse.Namespace) -> int:
    from .. import _files
    from .._benchmarking import regression
    from .._render import plots, terminal

    threshold = regression.parse_threshold(arguments.threshold)
    if arguments.plot:
        plots.check(arguments.plot)
    before, after = _files.read(arguments.old), _files.read(arguments.new)
    if before["kind"] != after["kind"]:
        raise ValueError(
            f"{arguments.old} is a {before['kind']} file and {arguments.new} a {after['kind']} "
            "file; compare two of the same kind"
        )
    old, new = _run_in(before, arguments.old), _run_in(after, arguments.new)
    terminal.show_blocks(regression.blocks(old, new, threshold), arguments.format)
    changes = regression.changes(old, new, threshold)
    if not changes:
        raise ValueError("nothing could be compared, as no name is in both files")
    if arguments.plot:
        rows = [(c.name, c.new / c.old, c.interval, c.outcome) for c in changes if c.old]
        plots.ratios(rows, threshold, arguments.plot)
    return int(any(change.outcome == "slower" for change in changes))


def _run_in(document: dict[str, Any], path: str) -> Run:
    from .. import _files
    from .._analysis import storage
    from .._benchmarking import regression, results

    if document["kind"] == storage.KIND:
        return regression.of_processes(storage.processes_in(document, path))
    if document["kind"] == "ops":
        from ..ops import Results

        return _files.content(document, "ops", Results, path)._as_run()
    stored = _files.content(document, results.KIND, results.File, path)
    return regression.of_measurements(stored.measurements)
