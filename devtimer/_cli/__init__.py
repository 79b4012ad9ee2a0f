"""The `devtimer` command. Each module declares its arguments and calls the library."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from .._errors import DeviceUnavailableError
from .._notices import Notices
from .._settings import Settings
from .._text import printable
from .._version import __version__
from . import compare, doctor, ops, report, run, top

_COMMANDS = {
    "doctor": doctor,
    "run": run,
    "top": top,
    "report": report,
    "compare": compare,
    "ops": ops,
}


def _in_words(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"cannot use {error.filename!r}: {error.strerror}"
    return str(error)


def _check_environment() -> None:
    settings = Settings(Notices())
    settings.read_environment(os.environ, "")
    settings.check_environment()


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="devtimer", description="Time work on accelerators, with checked clocks."
    )
    parser.add_argument("--version", action="version", version=f"devtimer {__version__}")
    # DeepSpeed puts this before the arguments of the module that it starts. It is the program's.
    parser.add_argument("--local_rank", help=argparse.SUPPRESS)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, module in _COMMANDS.items():
        module.declare(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args((sys.argv[1:] if argv is None else argv) or ["doctor"])
    try:
        _check_environment()
        outcome = _COMMANDS[arguments.command].run(arguments)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (DeviceUnavailableError, ValueError, OSError) as error:
        print("devtimer:", "\n".join(map(printable, _in_words(error).split("\n"))), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return int(outcome)
