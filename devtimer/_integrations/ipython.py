"""The IPython magics %devtimer and %%devtimer."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

from IPython.core.error import UsageError
from IPython.core.magic import (
    Magics,
    line_cell_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
)

from .._benchmarking.harness import bench
from .._benchmarking.holding import CannotHideError

T = TypeVar("T")

_VALUES: dict[str, tuple[Callable[[str], Any], str]] = {
    "d": (str, "a device"),
    "t": (float, "seconds"),
    "n": (int, "a number of calls"),
    "r": (int, "a number of samples"),
    "p": (int, "a number of digits"),
    "v": (str, "a variable's name"),
}
_LONG = {"--hide-launch": "l", "--cold": "c", "--local": "L"}
_OPTION = re.compile(
    r"""\s*(?:(?P<long>--hide-launch|--cold|--local)|-(?P<flags>[cloq]*)"""
    r"""(?:(?P<key>[dtnrpv])\s*(?P<value>"[^"]*"|'[^']*'|\S+))?(?<!-))(?=\s|$)"""
)


def _split(line: str) -> tuple[dict[str, Any], str]:
    """The options at the start of a line, and the statement exactly as it was typed."""
    options: dict[str, Any] = {}
    while found := _OPTION.match(line):
        line = line[found.end() :]
        options |= dict.fromkeys(_LONG.get(found["long"]) or found["flags"], True)
        if key := found["key"]:
            convert, meaning = _VALUES[key]
            try:
                options[key] = convert(found["value"].strip("'\""))
            except ValueError:
                raise UsageError(
                    f"-{key} takes {meaning}, not {found['value']!r}. Put -- before a statement "
                    "that begins with a minus sign"
                ) from None
    return options, re.sub(r"^--\s+", "", line.strip())


def _with_a_loop(work: Callable[[Any], T]) -> T:
    """Give `work` an event loop. A notebook's own is running, so there it needs another thread."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    def run() -> T:
        with contextlib.closing(asyncio.new_event_loop()) as loop:
            return work(loop)

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(run).result()
    return run()


@magics_class
class DevtimerMagics(Magics):
    @no_var_expand
    @needs_local_scope
    @line_cell_magic
    def devtimer(self, line: str, cell: str | None = None, local_ns: Any = None) -> Any:
        """Benchmark a statement or a cell on a device, and return the measurement.

        %devtimer [-d DEVICE] [-t SECONDS] [-c] [-l] [--local] [-n CALLS] [-r SAMPLES] STATEMENT

        -d names the device, and -t is the most time to spend. -c (--cold) flushes the cache before
        each call, and -l (--hide-launch) times the device's work without its launch. -n, -r, -q,
        -o and -v are those of %timeit. In a cell magic, a statement on the first line is run once
        beforehand. --local says that the statement talks to no other rank.
        """
        options, statement = _split(line)
        source = statement if cell is None else cell
        if not source.strip():
            raise UsageError("give a statement to time, as in: %devtimer -d cuda x @ x")
        names = self.shell.user_ns
        if names is not self.shell.user_global_ns or not (local_ns is None or local_ns is names):
            # One dict, since a lambda or a comprehension would not see separate local names.
            names = {**self.shell.user_global_ns, **names, **(local_ns or {})}
        codes = [self._compile("" if cell is None else statement), self._compile(source)]
        lines = [each for each in map(str.strip, source.splitlines()) if each]
        name = next((each for each in lines if not each.startswith("#")), lines[0])[:40]

        def measure(loop: Any) -> Any:
            before, timed = (_runnable(code, names, loop) for code in codes)
            before()
            return bench(
                timed,
                options.get("d"),
                name=name,
                max_time=options.get("t"),
                batch=options.get("n"),
                runs=options.get("r"),
                cold="c" in options,
                hide_launch="l" in options,
                local="L" in options,
            )

        awaits = any(code.co_flags & inspect.CO_COROUTINE for code in codes)
        try:
            result = _with_a_loop(measure) if awaits else measure(None)
        except CannotHideError as error:
            raise UsageError(str(error)) from None
        if "v" in options:
            self.shell.user_ns[options["v"]] = result
        return None if "q" in options and "o" not in options else result

    def _compile(self, text: str) -> Any:
        """The value of a lone expression is returned, so that `bench` can wait for it."""
        source, flags = self.shell.transform_cell(text), ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        tree = self.shell.transform_ast(self.shell.compile.ast_parse(source, "<devtimer>"))
        if len(tree.body) == 1 and isinstance(tree.body[0], ast.Expr):
            expression = ast.Expression(tree.body[0].value)
            return compile(expression, "<devtimer>", "eval", flags, dont_inherit=True)
        return compile(tree, "<devtimer>", "exec", flags, dont_inherit=True)


def _runnable(code: Any, names: dict[str, Any], loop: Any) -> Callable[[], object]:
    if code.co_flags & inspect.CO_COROUTINE:
        return lambda: loop.run_until_complete(eval(code, names))
    return functools.partial(eval, code, names)
