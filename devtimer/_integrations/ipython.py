"""The IPython magics %devtimer and %%devtimer."""

from __future__ import annotations

import functools
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand

from .._benchmarking.harness import bench


@magics_class
class DevtimerMagics(Magics):
    @no_var_expand
    @line_cell_magic
    def devtimer(self, line: str, cell: str | None = None) -> Any:
        """Benchmark a statement or a cell on a device, and return the measurement.

        %devtimer [-d DEVICE] [-t SECONDS] [-c] STATEMENT

        -d names the device, -t is the most time to spend, and -c flushes the cache before each
        call. In a cell magic, a statement on the first line is run once beforehand.
        """
        options, statement = self.parse_options(
            line, "d:t:c", posix=False, strict=False, preserve_non_opts=True
        )
        source = statement if cell is None else cell
        if not source.strip():
            raise UsageError("give a statement to time, as in: %devtimer -d cuda x @ x")
        try:
            max_time = float(options["t"]) if "t" in options else None
        except ValueError:
            raise UsageError(f"-t takes seconds, not {options['t']!r}") from None

        def runnable(text: str) -> Any:
            code = compile(self.shell.transform_cell(text), "<devtimer>", "exec")
            return functools.partial(exec, code, self.shell.user_global_ns, self.shell.user_ns)

        if cell is not None:
            runnable(statement)()
        device = options["d"].strip("'\"") if "d" in options else None
        name = source.strip().splitlines()[0][:40]
        return bench(runnable(source), device, max_time=max_time, name=name, cold="c" in options)
