"""Compare two benchmark files, profiles or operator runs, and exit 1 on a regression."""

from __future__ import annotations

import argparse


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD")
    parser.add_argument("new", metavar="NEW")
    parser.add_argument("--threshold", default="5%", help="the change that matters (default 5%%)")
    parser.add_argument("--format", choices=("table", "markdown"), default="table")
    parser.add_argument("--plot", metavar="FILE", help="draw the ratios as PNG or SVG")


def run(arguments: argparse.Namespace) -> int:
    from .. import _files, _kinds
    from .._benchmarking import regression
    from .._render import plots, terminal

    threshold = regression.parse_threshold(arguments.threshold)
    if arguments.plot:
        plots.check(arguments.plot)
    before, after = _files.read(arguments.old), _files.read(arguments.new)
    if before["kind"] != after["kind"]:
        raise ValueError(
            f"{arguments.old} is {_files.a_file_of(before['kind'])} and {arguments.new} "
            f"{_files.a_file_of(after['kind'])}; compare two of the same kind"
        )
    kind = _kinds.kind_of(before, arguments.old)
    old = kind.medians(kind.load(before, arguments.old))
    new = kind.medians(kind.load(after, arguments.new))
    terminal.show_blocks(regression.blocks(old, new, threshold), arguments.format)
    changes = regression.changes(old, new, threshold)
    if not changes:
        raise ValueError("nothing could be compared, as no name is in both files")
    if arguments.plot:
        rows = [(c.name, c.new / c.old, c.interval, c.outcome) for c in changes if c.old]
        plots.ratios(rows, threshold, arguments.plot)
    return int(any(change.outcome == "slower" for change in changes))
