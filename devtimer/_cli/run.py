"""Run a script or any command, and report where the time of its Python processes went."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from typing import TYPE_CHECKING, NoReturn

from .._errors import describe
from .._notices import Notices
from .._settings import Settings, file_pattern

if TYPE_CHECKING:
    from .._analysis.data import Process

_TRACE_LENGTH = 100_000
_NOTHING_RECORDED = (
    "devtimer: no Python process of the job recorded anything. Each needs Python 3.10 or later, "
    "without -I, -E or -S, and the PYTHONPATH that it is given. If a script sets that variable, "
    "write PYTHONPATH=...:$PYTHONPATH there, or move `devtimer run` into the script."
)


def declare(parser: argparse.ArgumentParser) -> None:
    parser.usage = "devtimer run [OPTIONS] (SCRIPT | -m MODULE | COMMAND) [ARGS...]"
    parser.add_argument("-o", "--output", metavar="FILE", help="save the profile; may hold {rank}")
    parser.add_argument("--trace", metavar="FILE", help="save a Chrome trace of the last spans")
    parser.add_argument(
        "--auto",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="find the steps and phases of torch, JAX, Keras and others; on by default",
    )
    parser.add_argument(
        "--monitor",
        action=argparse.BooleanOptionalAction,
        help="sample the device and the program's line, and report hangs; on by default",
    )
    parser.add_argument(
        "--on-hang",
        choices=("report", "exit"),
        default="report",
        help="with exit, a stalled job is saved, reported and ended, with status 113",
    )
    for option, effect in ("--step", "end a step after"), ("--span", "time"):
        parser.add_argument(
            option,
            action="append",
            default=[],
            metavar="MODULE:FUNCTION",
            help=f"{effect} each call of this function or Class.method; may be repeated",
        )
    parser.add_argument(
        "--log",
        action="append",
        default=[],
        choices=("tensorboard", "wandb", "mlflow"),
        help="send the steps' metrics to the run that the program has there",
    )
    parser.add_argument(
        "--kernels",
        action="store_true",
        help="profile a few steps with torch's profiler, and report their operators and kernels",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> NoReturn:
    from .. import _files
    from .._supervisor.child import exit_as
    from .._supervisor.command import command_for
    from .._supervisor.job import Options, SupervisedJob

    argv = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if argv and arguments.local_rank is not None:
        argv.insert(1, f"--local_rank={arguments.local_rank}")
    command = command_for(argv, arguments.is_module)
    settings = Settings(Notices())
    settings.read_environment(os.environ, "")
    output, trace = (file_pattern(p or "") for p in (arguments.output, arguments.trace))
    output = output or settings.output
    for pattern in filter(None, (output, trace)):
        _files.check_writable(pattern)
        if os.path.realpath(pattern) in map(os.path.realpath, argv) or output == trace:
            raise ValueError(f"{pattern} is named twice, and would be overwritten")
    monitor = arguments.monitor
    if monitor is None:
        monitor = settings.monitor or "monitor" not in settings.given
    if arguments.on_hang == "exit" and not monitor:
        raise ValueError("--on-hang=exit needs the monitor; drop --no-monitor and DEVTIMER_MONITOR")
    variables = {"DEVTIMER_MONITOR": str(int(monitor))}
    if trace:
        variables["DEVTIMER_TRACE"] = str(settings.trace or _TRACE_LENGTH)
    names = _checked(arguments.step), _checked(arguments.span), sorted({*arguments.log})
    options = Options(output, trace, arguments.auto, arguments.on_hang == "exit", *names)
    options.captures_kernels = arguments.kernels
    job = SupervisedJob(command, variables, options)
    status = job.wait()
    try:
        if job.is_recording:
            _report(job.conclude(status), job.is_hung)
    except Exception as error:  # the job's own status matters more
        with contextlib.suppress(OSError, ValueError):
            print(f"devtimer could not report: {describe(error)}", file=sys.stderr)
    if job.is_hung:
        job.end()
    job.close()
    exit_as(status)


def _checked(names: list[str]) -> list[str]:
    for name in names:
        module, _, function = name.partition(":")
        parts = [*module.replace("-", "_").split("."), *function.split(".")]
        if module.endswith(".py") or not all(f"_{part}".isidentifier() and part for part in parts):
            raise ValueError(
                f"{name!r} is not MODULE:FUNCTION; write it as solver:advance, "
                "package.model:Net.forward or, for the script itself, __main__:advance"
            )
    return names


def _report(processes: list[Process], is_hung: bool) -> None:
    from .._profile import Profile

    if sys.stderr is None:
        return
    if not processes:
        print(_NOTHING_RECORDED, file=sys.stderr)
        return
    Profile(processes).report(sys.stderr)
    if is_hung:
        print("devtimer is ending the job, as --on-hang=exit asks.", file=sys.stderr, flush=True)
