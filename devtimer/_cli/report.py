"""Print saved files: profiles or torch's traces, which are merged, benchmarks or operator runs."""

from __future__ import annotations

import argparse
import itertools

FORMATS = ("table", "json", "csv", "markdown", "html")


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE")
    parser.add_argument("--format", choices=FORMATS, default="table")
    parser.add_argument("--plot", metavar="FILE", help="draw the distributions as PNG or SVG")
    parser.add_argument("--depth", type=int, metavar="N", help="show N levels of a profile's spans")
    parser.add_argument("--top", type=int, metavar="N", help="show a profile's N costliest spans")


def run(arguments: argparse.Namespace) -> int:
    from .. import _kinds
    from .._kinds import profiles
    from .._profile import Profile
    from .._render import plots, terminal

    if arguments.plot:
        plots.check(arguments.plot)
    # A large job has a file for each rank, so they are parsed one at a time.
    documents = ((_kinds.read(path), path) for path in arguments.files)
    kind = _kinds.kind_of(*(first := next(documents)))
    content = kind.merge(
        (path, kind.load(document, path)) for document, path in itertools.chain([first], documents)
    )
    if arguments.depth is None and arguments.top is None:
        terminal.show_in(arguments.format, kind.present(content))
    elif kind is profiles.FILE_KIND:
        Profile(content).report(format=arguments.format, depth=arguments.depth, top=arguments.top)
    else:
        raise ValueError(f"--depth and --top are for profiles, and {first[1]} is not one")
    if arguments.plot:
        kind.plot(content, arguments.plot)
    return 0
