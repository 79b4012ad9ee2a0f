"""Compare saved runs, or two programs as they run, and exit 1 on a regression."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .._benchmarking.findings import Report, Rules


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    # With nargs="?", argparse would not let an option stand between the two.
    add("first", metavar="OLD", help="a saved run, or a folder of several").required = False
    add("second", metavar="NEW", help="the same, after the change").required = False
    add("others", nargs="*", default=[], help=argparse.SUPPRESS).required = False
    add("--run", action="store_true", help="OLD and NEW are commands, which take turns")
    add("--old", nargs="+", action="extend", metavar="FILE", help="several saved runs, for OLD")
    add("--new", nargs="+", action="extend", metavar="FILE", help="several saved runs, for NEW")
    add(
        "--threshold",
        action="append",
        default=[],
        metavar="[NAME=]SHARE",
        help="the change that matters (default 5%%); with NAME, such as 'conv*', for some only",
    )
    add("--allow-missing", action="store_true", help="pass although benchmarks have gone")
    add("--strict", action="store_true", help="fail also on a slowdown that is not confirmed")
    add(
        "--one-at-a-time",
        action="store_true",
        help="with --run: alternate whole short runs, for jobs that cannot share a device",
    )
    add(
        "--max-time",
        type=float,
        metavar="SECONDS",
        help="with --run: for each benchmark's turns, or for each run of a job",
    )
    add(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="with --run: this long with no sample or step is a hang (300)",
    )
    add("--format", choices=("table", "markdown", "json"), default="table")
    add("--json", metavar="FILE", help="also write the result to this file")
    add("--plot", metavar="FILE", help="draw the ratios as PNG or SVG")


def _sides(arguments: argparse.Namespace) -> tuple[list[str], list[str]]:
    given = [*filter(None, (arguments.first, arguments.second)), *arguments.others]
    if len(given) == 2 and not (arguments.old or arguments.new):
        return given[:1], given[1:]
    if arguments.run:
        raise ValueError(
            '--run takes two commands, each in quotes: "python old.py" "python new.py"'
        )
    if arguments.old and arguments.new and not given:
        return arguments.old, arguments.new
    raise ValueError("give OLD and NEW, or several runs a side as --old FILE... --new FILE...")


def _of_programs(old: str, new: str, rules: Rules, arguments: argparse.Namespace) -> Report:
    from .._benchmarking.job_turns import TEST_VARIABLE
    from .._gate import gate, job_gate
    from .._gate.janitor import Janitor
    from .._gate.job_pairing import HasBenchmarksError
    from .._gate.side import BoundCall
    from .._settings import JOB_GATE_VARIABLE
    from .._supervisor.command import recording_environment

    timeout = gate.DEFAULT_TIMEOUT if arguments.timeout is None else arguments.timeout
    max_time, one_at_a_time = arguments.max_time, arguments.one_at_a_time
    recording = recording_environment({JOB_GATE_VARIABLE: "1"})
    recording.pop(TEST_VARIABLE, None)
    jobs = BoundCall("old", old, None, recording), BoundCall("new", new, None, recording)
    with Janitor() as janitor:
        try:
            return job_gate.run(*jobs, rules, janitor, max_time, timeout, one_at_a_time)
        except HasBenchmarksError:
            if one_at_a_time:
                raise ValueError(
                    "--one-at-a-time is for jobs with steps, and a side has benchmarks; drop it, "
                    "or save each side's results and compare the files"
                ) from None
        # They start anew, since the hooks that find a job's steps would slow their benchmarks.
        programs = BoundCall("old", old), BoundCall("new", new)
        return gate.run(*programs, rules, janitor, max_time, timeout)


def _of_files(
    old: list[str], new: list[str], rules: Rules, arguments: argparse.Namespace
) -> Report:
    from .._benchmarking.regression import SavedRuns, compare
    from .._kinds import runs

    if arguments.max_time is not None or arguments.timeout is not None:
        raise ValueError("--max-time and --timeout are for --run; drop them to compare files")
    if arguments.one_at_a_time:
        raise ValueError("--one-at-a-time is for --run; drop it to compare files")
    if arguments.json and runs.would_read(old + new, arguments.json):
        raise ValueError("--json would overwrite or join the compared runs; name another file")
    old, new = runs.files_of(old), runs.files_of(new)
    every = runs.read(old + new)
    rules.allow_missing |= not every[0].are_benchmarks
    return compare(SavedRuns(every[: len(old)]), SavedRuns(every[len(old) :]), rules)


def run(arguments: argparse.Namespace) -> int:
    from .. import _files
    from .._benchmarking.findings import Rules
    from .._render import formats, plots, terminal

    old, new = _sides(arguments)
    rules = Rules(allow_missing=arguments.allow_missing, strict=arguments.strict)
    for text in arguments.threshold:
        rules.set_threshold(text)
    if arguments.plot:
        plots.check(arguments.plot)
    if arguments.json:
        _files.check_writable(arguments.json)
    if arguments.run:
        report = _of_programs(old[0], new[0], rules, arguments)
    else:
        report = _of_files(old, new, rules, arguments)
    if arguments.json:
        report.save(arguments.json)
    terminal.show_in(
        arguments.format, formats.Presentation(report.blocks(), [], [], report.document())
    )
    is_unmatched = all(finding.outcome in ("missing", "new") for finding in report.findings)
    if is_unmatched and not arguments.run:
        raise ValueError("nothing could be compared, as no name is in both files")
    if arguments.plot and report.compared:
        rows = [
            (
                each.name,
                each.ratio or 1.0,
                each.interval,
                each.outcome.replace("broken", "slower"),
                each.threshold,
            )
            for each in report.compared
        ]
        plots.ratios(rows, arguments.plot)
    return int(not report.passed)
