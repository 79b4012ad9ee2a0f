"""The one object that holds this process's parts. It makes each, and hands it those it needs."""

from __future__ import annotations

import atexit
import os
import time
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from .._clocks.devices import Devices
from .._clocks.guard import Guard
from .._clocks.routes import Routes
from .._loaders.loaders import Loaders
from .._log.log import Log, main_thread_label
from .._monitor.switch import MonitorSwitch
from .._notices import Notices
from .._origin import origin
from .._output.launchers import Job, is_spawned
from .._output.lifecycle import Lifecycle
from .._output.recorder import Recorder
from .._output.saver import Saver
from .._output.subscribers import Subscribers
from .._rows.call_sites import CallSites
from .._rows.table import Table
from .._settings import RUN_VARIABLE, Settings
from .._steps.collector import Collections
from .._steps.reader import Reader
from ..backends import Backend
from ..backends._registry import Registry
from ..backends._selection import Selector
from .finalisers import Finalisers
from .ranges import Ranges
from .threads import Threads

if TYPE_CHECKING:
    from .._monitor.thread import Monitor
    from .._spool import Spool


class State:
    __slots__ = (
        *("finalisers", "call_sites", "collections"),
        *("notices", "settings", "selector", "job", "ranges"),
        *("guard", "this_thread", "devices", "routes", "table", "log", "reader", "subscribers"),
        *(
            "monitor",
            "loaders",
            "recorder",
            "saver",
            "lifecycle",
            "current",
            "threads",
            "is_observed",
        ),
        *("_exiting_before", "_spool"),
    )

    def __init__(self) -> None:
        # These describe the interpreter, and outlive `renew`.
        self.finalisers, self.call_sites, self.collections = (
            Finalisers(),
            CallSites(),
            Collections(),
        )
        self._configure()
        self._start_recording(origin.began, set(), is_child=bool(self._spool) and is_spawned())

    def renew(self) -> None:
        """Start afresh, as a new process would. Tests do this."""
        self.monitor.stop()
        self.lifecycle.stop()
        self._configure()
        self._start_recording(time.perf_counter(), set())

    def _configure(self) -> None:
        """Make the parts that a forked child keeps."""
        self.notices = Notices()
        self.settings = Settings(self.notices)
        self.settings.read_environment(os.environ, origin.folder)
        self.selector = Selector(Registry(), self.notices)
        self.job, self.ranges = Job(), Ranges()
        self._spool: Spool | None = None
        if os.environ.get(RUN_VARIABLE):
            from .._spool import from_environment

            self._spool = from_environment()

    def _start_recording(
        self, began: float, unusable: set[type[Backend]], is_child: bool = False
    ) -> None:
        settings, notices = self.settings, self.notices
        self.guard = guard = Guard(settings)
        self.this_thread = guard.this_thread
        self.devices = devices = Devices(settings, notices, unusable)
        self.routes = Routes(self.selector, devices, settings, notices)
        self.table, self.log = table, log = Table(settings, notices), Log()
        self.subscribers = subscribers = Subscribers(notices, log)
        self.reader = reader = Reader(
            began, main_thread_label(), table, settings, notices, self.collections, subscribers
        )
        self.monitor = monitor = MonitorSwitch(settings, self._new_monitor, is_child)
        self.loaders = Loaders(settings)
        self.recorder = recorder = Recorder(
            settings,
            notices,
            guard,
            devices,
            self.selector,
            table,
            log,
            reader,
            subscribers,
            monitor,
            self.loaders,
            self.job,
        )
        self.saver = Saver(settings, recorder, monitor, self.job, self._spool)
        self.lifecycle = Lifecycle(settings, notices, guard, recorder, self.saver, monitor)
        self.current: ContextVar[Any] = ContextVar("devtimer_span", default=None)
        self.threads = Threads(self.current)
        self._exiting_before: set[type[Backend]] = set()
        self.refresh()

    def _new_monitor(self) -> Monitor:
        from .._monitor.alarm import Alarm
        from .._monitor.probes import Probes
        from .._monitor.program import WatchedProgram
        from .._monitor.thread import Monitor
        from .._monitor.watchdog import Watchdog

        self.selector.registry.adapters()
        program = WatchedProgram(
            self.log, self.reader, self.table, self.collections, self.recorder.read
        )
        probes = Probes(self.guard, self.devices, self.routes, self.selector, self.exit_before)
        alarm = Alarm(self._spool, self.job.rank, self.lifecycle.save_now)
        watchdog = Watchdog(self.settings, probes, program, alarm)
        return Monitor(self.settings, self.notices, probes, program, watchdog)

    def refresh(self) -> None:
        """Call this whenever a setting changes, or something starts or stops observing spans."""
        settings, subscribers, log = self.settings, self.subscribers, self.log
        subscribers.refresh(settings.trace)
        log.is_on |= subscribers.wants_spans or bool(subscribers.of_steps) or settings.monitor
        is_saving = self.lifecycle.refresh()
        is_backward_elsewhere = bool(self.threads.of_autograd)
        self.is_observed = (
            log.is_on or is_saving or bool(settings.annotate) or is_backward_elsewhere
        )
        self.monitor.refresh()

    def start_the_log(self) -> None:
        self.log.is_on = True
        self.refresh()

    def exit_before(self, adapter: type[Backend]) -> None:
        """Read the last spans before a framework's own exit hooks shut its runtime down."""
        if adapter not in self._exiting_before:
            self._exiting_before.add(adapter)
            atexit.unregister(self.finish)
            atexit.register(self.finish)  # the last hook to be registered runs first

    def finish(self) -> None:
        self.monitor.finish()
        self.lifecycle.finish()

    def leave(self) -> None:
        self.monitor.stop()
        self.lifecycle.leave()

    def before_fork(self) -> None:
        self.lifecycle.before_fork()

    def after_fork_in_parent(self) -> None:
        self.lifecycle.after_fork(in_child=False)

    def after_fork_in_child(self) -> None:
        """A child keeps the settings, the adapters and any hooks, but no spans or subscribers."""
        self.lifecycle.after_fork(in_child=True)
        self.monitor.abandon()
        if self.devices.all():
            import ctypes

            # A marker's destructor calls the driver, which can abort a child. This extra reference
            # keeps the parent's markers alive, even through the interpreter's shutdown.
            holders = (self.devices, self.routes, self.recorder)
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(holders))
        self.notices.waiting.clear()
        self.finalisers.collecting.clear()
        has_phases, self._spool = (
            self.log.has_phases,
            self._spool and self._spool.for_a_forked_child(),
        )
        named = self.log.named
        self._start_recording(origin.began, self.devices.mark_as_inherited(), is_child=True)
        self.log.named = named
        if has_phases:
            self.log.has_phases = True
            self.start_the_log()


state = origin.state = State()
atexit.register(state.leave)
atexit.register(state.finish)
