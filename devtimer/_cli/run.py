"""Run a Python program as `python` would, and report where its time went."""

from __future__ import annotations

import argparse
import builtins
import contextlib
import functools
import importlib.machinery
import os
import pkgutil
import runpy
import shutil
import sys
import tempfile
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from .._settings import file_pattern

if TYPE_CHECKING:
    from .._profile import Profile

_TRACE_LENGTH = 100_000


def declare(parser: argparse.ArgumentParser) -> None:
    parser.usage = "devtimer run [OPTIONS] (SCRIPT | -m MODULE) [ARGS...]"
    parser.add_argument("-o", "--output", metavar="FILE", help="save the profile; may hold {rank}")
    parser.add_argument("--trace", metavar="FILE", help="save a Chrome trace of the last spans")
    parser.add_argument(
        "--auto",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="find a torch program's steps and phases; on by default",
    )
    parser.add_argument(
        "--monitor",
        action=argparse.BooleanOptionalAction,
        help="sample the device and the program's line, and report hangs; on by default",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> Callable[[], int]:
    """Check the call, and return the program: its own errors are not the command line's."""
    from .. import _api, _auto, _files
    from .._output.saver import WORKERS_VARIABLE, file_name
    from .._process.state import state

    argv = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not argv:
        raise ValueError("name a script to run, or a module with -m")
    if not (arguments.is_module or os.path.exists(argv[0])):
        raise ValueError(f"cannot open {argv[0]!r}: no such file. For a module, use -m")
    output, trace = (file_pattern(p or "") for p in (arguments.output, arguments.trace))
    for pattern in filter(None, (output, trace)):
        _files.check_writable(file_name(pattern, state.job))
        if os.path.realpath(pattern) == os.path.realpath(argv[0]) or output == trace:
            raise ValueError(f"{pattern} is named twice, and would be overwritten")
    workers = tempfile.mkdtemp(prefix="devtimer-")
    os.environ[WORKERS_VARIABLE] = f"{os.getpid()}\n{workers}\n{output}"
    _api.configure(
        output=output or None,
        trace=(state.settings.trace or _TRACE_LENGTH) if trace else None,
        monitor=(_auto.wants_monitor() or None) if arguments.monitor is None else arguments.monitor,
    )
    _auto.start(arguments.auto)
    state.lifecycle.last_words.append(functools.partial(_report, workers, output, trace))
    state.lifecycle.before_handler.append(lambda: _save(_with_workers(), output))
    state.lifecycle.start()  # now, since only the workers may ever open a span
    return functools.partial(_execute, argv, arguments.is_module)


def _execute(argv: list[str], is_module: bool) -> int:
    from .._process.state import state

    main: Any = types.ModuleType("__main__")
    main.__builtins__, main.__annotations__ = builtins, {}
    sys.modules["__devtimer_main__"], sys.modules["__main__"] = sys.modules["__main__"], main
    sys.argv[:] = argv
    path = os.path.abspath(argv[0])
    run_as_main = vars(runpy)["_run_module_as_main"]  # what `python -m` calls
    state.recorder.start_over()  # the run begins here, after devtimer's own start
    try:
        if is_module:
            _search_first(os.getcwd())
            run_as_main(argv[0])
        elif pkgutil.get_importer(path) is not None:  # a folder or a zip file
            _search_first(path)
            run_as_main("__main__", alter_argv=False)
        else:
            _search_first(os.path.dirname(os.path.realpath(path)))
            main.__file__, main.__cached__ = path, None
            main.__loader__ = loader = importlib.machinery.SourceFileLoader("__main__", path)
            exec(loader.source_to_code(loader.get_data(path), path), vars(main))
    except BaseException as error:
        if isinstance(error, SystemExit) and error.code:
            state.lifecycle.cut_short = True
        # Python prints it and picks the exit status, as for any program, but without our frames.
        frames = error.__traceback__ and error.__traceback__.tb_next
        hook = sys.excepthook
        sys.excepthook = lambda kind, value, _: hook(kind, value.with_traceback(frames), frames)
        raise
    return 0


def _search_first(folder: str) -> None:
    sys.path[: 0 if getattr(sys.flags, "safe_path", False) else 1] = [folder]


def _with_workers() -> Profile:
    """This process's profile, merged with those that its workers have left."""
    from .._process.state import state
    from .._profile import Profile

    processes = state.saver.with_workers(state.recorder.this_process(with_trace=False))
    processes[0].cut_short = state.lifecycle.cut_short
    return Profile(processes)


def _save(profile: Profile, output: str) -> None:
    from .._process.state import state

    if output:
        with _telling_of_errors():
            state.saver.write(output, profile.save)


def _report(workers: str, output: str, trace: str) -> None:
    from .._output.saver import file_name
    from .._process.state import state
    from .._profile import Profile
    from .._render.streams import Output

    profile = _with_workers()
    shutil.rmtree(workers, ignore_errors=True)

    def save() -> None:
        _save(profile, output)
        if trace:
            with _telling_of_errors():
                Profile([state.recorder.this_process()]).save_trace(file_name(trace, state.job))

    state.lifecycle.write(save)
    with contextlib.suppress(OSError, ValueError):  # the program may have closed its streams
        Output(sys.stdout).flush()
    with contextlib.suppress(OSError, ValueError):
        if sys.stderr is not None:
            profile.report(sys.stderr)


@contextlib.contextmanager
def _telling_of_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        print(f"devtimer: {error}", file=sys.stderr)
