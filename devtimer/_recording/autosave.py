"""The `output` setting: save in passing and at exit, so that a killed job leaves its profile."""

from __future__ import annotations

import math
import os
import sys
import threading
import time
from collections.abc import Callable

from .. import _fork, _settings
from .._clocks import gate
from .._spans import rows

# `devtimer run` sets this to "<its pid>:<folder>", for its workers to leave their profiles in.
WORKERS_VARIABLE = "_DEVTIMER_WORKERS"
_SHORTEST_GAP = 0.1


def file_name(pattern: str) -> str:
    """Fill in the fields, and add those without which two processes would share a file."""
    import platform

    from . import launchers

    stem, extension = os.path.splitext(pattern)
    if "{pid}" not in pattern:
        if "{rank}" not in pattern and (launchers.rank() or launchers.size() > 1):
            stem += "-{rank}"
        if launchers.is_helper():
            stem += "-pid{pid}"
    name = stem + extension
    for field, value in ("rank", launchers.rank()), ("pid", os.getpid()), ("host", platform.node()):
        name = name.replace(f"{{{field}}}", str(value))
    return name


def _patterns() -> list[str]:
    patterns = [_settings.output] if _settings.output else []
    runner, _, folder = os.environ.get(WORKERS_VARIABLE, "").partition(":")
    if folder and runner != str(os.getpid()) and os.path.isdir(folder):
        patterns.append(os.path.join(folder, "{pid}.json"))
    return patterns


def is_wanted() -> bool:
    return bool(_settings.output or os.environ.get(WORKERS_VARIABLE))


class Saver:
    def __init__(self, finish: Callable[[], None]) -> None:
        self._finish = finish
        self.start_afresh()
        _fork.in_child(self.start_afresh)

    def start_afresh(self) -> None:
        self._due = -math.inf
        self._started: float | None = None
        self._saving = threading.Lock()
        self._complained = False

    def __call__(self, now: float) -> None:
        if now < self._due or gate.this_thread.caller.inside:
            return
        cost = self.save(periodic=True)
        if self._started is None:
            self._started, cost = now, 0.0  # the first save's cost is mostly imports
            if utilities := sys.modules.get("multiprocessing.util"):
                utilities.Finalize(None, self._finish_worker, exitpriority=100)
        # Soon at first, when jobs most often hang, and never for more than 1% of the time.
        gap = max(_SHORTEST_GAP, (now - self._started) / 2, 100 * cost)
        self._due = time.perf_counter() + min(gap, _settings.save_interval)

    def _finish_worker(self) -> None:
        if sys.modules["multiprocessing"].parent_process():  # it leaves without atexit's hooks
            self._finish()

    def save(self, periodic: bool) -> float:
        """Return the time taken. A launcher, having timed nothing, saves nothing."""
        began, patterns = time.perf_counter(), _patterns()
        if not (patterns and rows.current() and self._saving.acquire(timeout=0 if periodic else 5)):
            return 0.0
        try:
            from .._analysis import storage
            from . import collect

            process = collect.this_process(0.0, with_trace=False)
            process.periodic = periodic
            for pattern in patterns:
                storage.save([process], file_name(pattern))
        except Exception as error:  # a full disk must not end the job
            if not (self._complained and periodic):
                import logging

                logging.getLogger("devtimer").error("devtimer could not save: %s", error)
            self._complained = True
        finally:
            self._saving.release()
        return time.perf_counter() - began
