"""Print saved files: profiles, which are merged, benchmarks or operator runs."""

from __future__ import annotations

import argparse
import itertools

FORMATS = ("table", "json", "csv", "markdown")


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE")
    parser.add_argument("--format", choices=FORMATS, default="table")
    parser.add_argument("--plot", metavar="FILE", help="draw the distributions as PNG or SVG")


def run(arguments: argparse.Namespace) -> int:
    from .. import _files, _kinds
    from .._render import plots, terminal

    if arguments.plot:
        plots.check(arguments.plot)
    # A large job has a file for each rank, so they are parsed one at a time.
    documents = ((_files.read(path), path) for path in arguments.files)
    kind = _kinds.kind_of(*(first := next(documents)))
    content = kind.merge(
        (path, kind.load(document, path)) for document, path in itertools.chain([first], documents)
    )
    terminal.show_in(arguments.format, kind.present(content))
    if arguments.plot:
        plots.distributions(kind.series(content), arguments.plot)
    return 0
