"""The one object that holds this process's state."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from .._clocks.devices import Devices
from .._clocks.gate import Gate
from .._clocks.routes import Routes
from .._notices import Notices
from .._origin import origin
from .._settings import Settings
from ..backends import Backend
from ..backends._registry import Registry
from ..backends._selection import Selector
from .accounts import Accounts
from .budget import Budget
from .call_sites import CallSites
from .disturbances import Disturbances
from .feed import Feed
from .finalisers import Finalisers
from .launchers import Job
from .lifecycle import Lifecycle
from .memory import MemoryLog
from .monitoring import Monitoring
from .recorder import Recorder
from .saver import Saver
from .table import Table
from .threads import Threads

if TYPE_CHECKING:
    from .._monitor.sampler import Sampler


class State:
    """The parts are given what they need when they are made, and none of them imports this one."""

    __slots__ = (
        *("finalisers", "compiler", "call_sites", "decorate", "open_in", "disturbances"),
        *("notices", "settings", "selector", "job", "range_openers"),
        *("gate", "this_thread", "devices", "routes", "table", "feed", "recorder", "saver"),
        *("lifecycle", "current", "unscoped_spans", "threads", "autograd_threads", "upkeep_at"),
        *("is_listening", "span_class", "_span_classes", "_exiting_before", "journal"),
        *("monitoring", "budget", "memory", "at_own_span"),
    )

    def __init__(self) -> None:
        # These describe the interpreter, and outlive `renew`.
        self.finalisers = Finalisers()
        self.compiler: Any = None  # torch.compiler, once it is known to have the quick checks
        self.call_sites = CallSites()
        self.decorate: Any = None  # the module of decorators, which builds on spans, supplies it
        self.open_in: Callable[[Any], Any] = lambda _: []  # and that of spans, this
        self.disturbances = Disturbances()
        self.at_own_span: Callable[[], None] | None = None  # called before the program's next span
        self._span_classes: tuple[Any, Any, Any] = (None, None, None)
        self._configure()
        self._start_recording(set())

    def renew(self) -> None:
        """Start afresh, as a new process would. Tests do this."""
        self.monitoring.stop()
        self.lifecycle.stop()
        self._configure()
        self._start_recording(set())

    def _configure(self) -> None:
        """Make the parts that a forked child keeps."""
        self.notices = Notices()
        self.settings = Settings(self.notices)
        self.settings.read_environment(os.environ, origin.folder)
        self.selector = Selector(Registry(), self.notices)
        self.job = Job()
        self.range_openers: dict[str, Callable[[str], Callable[[], object]]] = {}

    def _start_recording(self, unusable: set[type[Backend]], is_child: bool = False) -> None:
        settings, notices = self.settings, self.notices
        self.gate = Gate(settings)
        self.this_thread = self.gate.this_thread
        self.devices = Devices(settings, notices, unusable)
        self.routes = Routes(self.selector, self.devices, notices)
        self.table = Table(settings, notices)
        self.budget, self.memory = Budget(settings), MemoryLog(self.devices)
        self.feed = Feed(notices, Accounts(self.devices, self.disturbances, self.budget))
        self.journal = self.feed.steps.accounts.journal
        self.monitoring = Monitoring(settings, self._new_sampler, is_child)
        self.recorder = Recorder(
            settings,
            self.gate,
            self.devices,
            self.selector,
            self.table,
            self.feed,
            self.monitoring,
            self.memory,
            self.job,
        )
        self.saver = Saver(settings, self.recorder, self.job)
        self.lifecycle = Lifecycle(
            settings, notices, self.gate, self.feed, self.recorder, self.saver, self.monitoring
        )
        # These belong to the module that makes spans.
        self.current: ContextVar[Any] = ContextVar("devtimer_span", default=None)
        self.unscoped_spans: dict[Any, object] = {}  # open spans that no `with` block will end
        self.threads = Threads(self.current)
        self.autograd_threads = self.threads.of_autograd
        self.upkeep_at = -float("inf")
        self._exiting_before: set[type[Backend]] = set()
        self.refresh()

    def _new_sampler(self) -> Sampler:
        import ctypes  # noqa: F401  # the monitor's thread must import nothing

        from .._monitor.probes import Probes
        from .._monitor.sampler import Sampler
        from .._monitor.watchdog import Watchdog
        from .observed import ObservedProgram

        self.selector.registry.adapters()
        program = ObservedProgram(
            self.feed.steps, self.table, self.threads, self.job, self.recorder, self._open_in
        )
        probes = Probes(self.gate, self.devices, self.routes, self.selector, self.exit_before)
        watchdog = Watchdog(self.settings, probes, program, self.lifecycle.save_now)
        return Sampler(self.settings, self.notices, probes, program, watchdog)

    def _open_in(self, span: object) -> Any:
        return self.open_in(span)

    def refresh(self) -> None:
        """Call this whenever a setting changes, or a listener comes or goes."""
        settings = self.settings
        self.feed.steps.accounts.quick_left = 0
        self.feed.keep_trace(settings.trace)
        self.is_listening = self.feed.is_listening
        saving = self.lifecycle.refresh()
        plain, observed, off = self._span_classes
        is_steered = self.at_own_span or settings.share_for_timing < 1
        is_observed = self.is_listening or saving or settings.annotate or is_steered
        self.span_class = off if not settings.enabled else observed if is_observed else plain
        self.monitoring.refresh()

    def use_spans(self, plain: type, observed: type, off: type) -> None:
        """Take the classes that `timed` chooses from. Only an observed span pays for listeners."""
        self._span_classes = (plain, observed, off)
        self.refresh()

    def exit_before(self, adapter: type[Backend]) -> None:
        """Read the last spans before a framework's own exit hooks shut its runtime down."""
        if adapter not in self._exiting_before:
            self._exiting_before.add(adapter)
            atexit.unregister(self.finish)
            atexit.register(self.finish)  # the last hook to be registered runs first

    def finish(self) -> None:
        self.monitoring.is_held_back = True
        self.monitoring.stop()
        self.lifecycle.finish()

    def leave(self) -> None:
        self.monitoring.stop()
        self.lifecycle.leave()

    def before_fork(self) -> None:
        self.lifecycle.before_fork()

    def after_fork_in_parent(self) -> None:
        self.lifecycle.after_fork(in_child=False)

    def after_fork_in_child(self) -> None:
        """A child keeps the settings and the adapters, but no spans and no subscribers."""
        self.lifecycle.after_fork(in_child=True)
        self.monitoring.abandon()
        if self.recorder.finder is not None:
            self.recorder.finder.after_fork()
        if self.devices.all():
            import ctypes

            # A marker's destructor calls the driver, which can abort a child. This extra reference
            # keeps the parent's markers alive, even through the interpreter's shutdown.
            holders = (self.devices, self.routes, self.table, self.feed, self.monitoring)
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(holders))
        self.notices.waiting.clear()
        self.finalisers.collecting.clear()
        self._start_recording(self.devices.bequeath(), is_child=True)


state = origin.state = State()
atexit.register(state.leave)
atexit.register(state.finish)
