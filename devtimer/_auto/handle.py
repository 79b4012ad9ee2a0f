"""`devtimer.auto`, and the handle that undoes it."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from types import NoneType
from typing import TYPE_CHECKING, Any

from .._recording.state import state
from .patches import Patches

if TYPE_CHECKING:
    from .tracker import Tracker

_BUDGET = 0.01
# How a spawned worker starts. One that cannot import devtimer runs as it would have.
_START = (
    "__import__('importlib.util').util.find_spec('devtimer') and "
    "__import__('devtimer._auto.handle')._auto.handle.start_in_worker(*request)"
)


def _end_cell(result: object) -> None:
    """The time between a notebook's cells belongs to no step."""
    if state.recorder.finder is not None and state.feed.steps.owner.ended_by_phases:
        state.recorder.finder.settle()
        state.feed.steps.accounts.pause()


class _Phases:
    """The hooks of a process, which all its handles share."""

    running: _Phases | None = None

    def __init__(self, gives_way: bool) -> None:
        """With `gives_way`, the program's first span of its own ends the phases and drops them."""
        self.gives_way, self.handles = gives_way, 0
        self.patches = Patches()
        self._tracker: Tracker | None = None
        _Phases.running = self
        state.settings.default_budget, state.at_own_span = _BUDGET, self._notice_own_span
        state.refresh()
        self.patches.after_import("torch", self._hook)
        if shell := getattr(sys.modules.get("IPython"), "get_ipython", NoneType)():
            shell.events.register("post_run_cell", _end_cell)
            self.patches.on_undo(lambda: shell.events.unregister("post_run_cell", _end_cell))

    def _hook(self, torch: object) -> None:
        from .hooks import Hooks

        self._tracker = Hooks(self.patches).tracker

    def _notice_own_span(self) -> None:
        """The program may read its own spans, so none of them goes untimed unless it says so."""
        state.settings.default_budget, state.at_own_span = 1.0, None
        if self._tracker is not None:
            self._tracker.stop_coasting()
        if not self.gives_way:
            state.budget.time_everything()
            return
        # The hooks stay where they are, since code that was compiled with them would be again.
        self._stop_tracking()
        if self._tracker is not None and state.table.rows():
            log = state.feed.steps
            ours = log.owner.ended_by_phases * (not log.owner.program_steps)
            state.table.clear()
            state.feed.forget_phases(time.perf_counter(), ours)
            state.monitoring.clear()
        state.recorder.finder = None

    def _stop_tracking(self) -> None:
        if self._tracker is not None:
            self._tracker.stop()
        else:
            self.patches.undo()

    def stop(self) -> None:
        _Phases.running = None
        try:
            if state.recorder.finder is not None:
                state.recorder.finder.settle()
            self._stop_tracking()
        finally:
            self.patches.undo()
            state.settings.default_budget, state.at_own_span = 1.0, None
            state.budget.time_everything()
            if state.feed.steps.owner.ended_by_phases:
                state.feed.steps.accounts.pause()
            state.refresh()


class Auto:
    """What `devtimer.auto` returns. Call `remove`, or use it in a `with` block."""

    def __init__(self, monitor: bool) -> None:
        from .._api import configure

        state.settings.check_environment()
        running = _Phases.running
        if running is not None and running.gives_way and state.at_own_span is None:
            running.stop()  # it has given way already
        self._phases: _Phases | None = _Phases.running or _Phases(gives_way=False)
        self._phases.gives_way = False
        self._phases.handles += 1
        self._turned_monitor_on = monitor and wants_monitor()
        if self._turned_monitor_on:
            configure(monitor=True)

    def remove(self) -> None:
        """Put torch and the settings back as they were. What has been measured stays."""
        from .._api import configure

        phases, self._phases = self._phases, None
        if phases is None:
            return
        phases.handles -= 1
        if not phases.handles:
            phases.stop()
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
    """Find the steps and phases of the torch code that runs from now on, as `devtimer run` does.

    It also turns the monitor on, unless `monitor` is false. It returns a handle that undoes both.
    """
    return Auto(monitor)


def wants_monitor() -> bool:
    """Whether the monitor is off, and the environment has not asked for that."""
    return not (state.settings.monitor or "monitor" in state.settings.given)


def start(phases: bool | None) -> None:
    """For `devtimer run`. With None, the phases give way to a program that has spans."""
    patches = Patches()
    if phases is not False and _Phases.running is None:
        _Phases(gives_way=phases is None).handles += 1
    request = (phases, state.settings.monitor)
    patches.after_import("multiprocessing.spawn", functools.partial(_pass_on, patches, request))


def start_in_worker(phases: bool | None, monitor: bool) -> None:
    state.monitoring.is_held_back, state.settings.monitor = True, monitor
    start(phases)


class _Request:
    """Unpickling it starts a worker's phases."""

    def __init__(self, request: tuple[object, ...]) -> None:
        self._request = request

    def __reduce__(self) -> tuple[Any, ...]:
        return eval, (_START, {"request": self._request})


def _pass_on(patches: Patches, request: tuple[object, ...], spawn: Any) -> None:
    """A spawned worker is a new interpreter, which first unpickles what its parent has prepared."""

    def wrap(prepare: Any) -> Any:
        return lambda name: prepare(name) | {"devtimer": _Request(request)}

    patches.replace(spawn, "get_preparation_data", wrap)
