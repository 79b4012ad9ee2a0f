"""`devtimer.auto`, and the handle that undoes it."""

from __future__ import annotations

import contextlib
import functools
import sys
from types import NoneType
from typing import Any

from ._api import configure
from ._frameworks.known import load_all
from ._frameworks.protocol import Framework
from ._patches import Patches
from ._process.state import state
from ._spans import hooking, phases
from ._spans.overhead import aside


def _end_cell(result: object = None) -> None:
    """The time between a notebook's cells belongs to no step."""
    phases.end(is_failing=True)
    state.recorder.pause()


class _SharedHooks:
    """The hooks of a process, which all its handles share."""

    def __init__(self) -> None:
        self._patches, self._users = Patches(), 0

    def add_user(self) -> None:
        self._users += 1
        if self._users > 1:
            return
        for framework in load_all():
            patches = Patches()  # several may wait for one module
            self._patches.on_undo(patches.undo)
            patches.after_import(framework.module, functools.partial(self._add, framework, patches))
        if shell := getattr(sys.modules.get("IPython"), "get_ipython", NoneType)():
            shell.events.register("post_run_cell", _end_cell)
            self._patches.on_undo(lambda: shell.events.unregister("post_run_cell", _end_cell))

    def _add(self, framework: Framework, patches: Patches, module: object) -> None:
        state.start_the_log()
        aside(lambda: framework.add_hooks(patches, hooking))
        state.log.has_phases = True

    def remove_user(self) -> None:
        self._users -= 1
        if not self._users:
            self._patches.undo()
            _end_cell()


_hooks = _SharedHooks()


class Auto:
    """What `devtimer.auto` returns. Call `remove`, or use it in a `with` block."""

    def __init__(self, monitor: bool) -> None:
        state.settings.check_environment()
        _hooks.add_user()
        self._is_on = True
        self._turned_monitor_on = monitor and _wants_monitor()
        if self._turned_monitor_on:
            configure(monitor=True)

    def remove(self) -> None:
        """Put the frameworks and the settings back as they were. What has been measured stays."""
        if not self._is_on:
            return
        self._is_on = False
        _hooks.remove_user()
        if self._turned_monitor_on:
            configure(monitor=False)

    def __enter__(self) -> Auto:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.remove()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle undoes nothing, and loads without devtimer."""
        return contextlib.nullcontext, (), {"remove": NoneType}


def auto(*, monitor: bool = True) -> Auto:
    """Find the steps and phases of the code that runs from now on, as `devtimer run` does.

    It also turns the monitor on, unless `monitor` is false. It returns a handle that undoes both.
    """
    return Auto(monitor)


def _wants_monitor() -> bool:
    """Whether the monitor is off, and the environment has not asked for that."""
    return not (state.settings.monitor or "monitor" in state.settings.given)


def add_hooks_for_good() -> None:
    """For `devtimer run`."""
    _hooks.add_user()
