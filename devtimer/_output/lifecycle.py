"""What happens without being asked for: saving in passing, at SIGTERM and at exit."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from _signal import SIGTERM, getsignal  # type: ignore[import-not-found]
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from .._clocks.guard import Guard
from .._errors import is_from_signal_handler, pass_on_if_from_signal_handler
from .._monitor.switch import MonitorSwitch
from .._notices import Notices, log_now
from .._settings import Settings
from .recorder import Recorder
from .saver import Saver

if TYPE_CHECKING:
    from .sigterm import Trap
    from .writer import Writer

# Schedulers kill a job soon after SIGTERM, so neither that nor an exit is delayed by over 3 s.
_LONGEST_DELAY = 2.8
EXIT_PATIENCE = 2.0  # the part of that which the devices may take
_SIGTERM_PATIENCE = 1.5  # the same at SIGTERM
_FIRST_SAVE_PATIENCE = 0.5  # at SIGTERM, before a device that is stuck can hold anything up
_DELIVERY_PATIENCE = 30.0  # for the subscribers, which are the program's own code


class Lifecycle:
    def __init__(
        self,
        settings: Settings,
        notices: Notices,
        guard: Guard,
        recorder: Recorder,
        saver: Saver,
        monitor: MonitorSwitch,
    ) -> None:
        self._settings, self._notices, self._guard = settings, notices, guard
        self._recorder, self._saver, self._monitor = recorder, saver, monitor
        self.is_due = False  # saving is wanted, and `start` has yet to be called
        self._exit_delay_left = _LONGEST_DELAY
        self.cut_short = False  # the process has got SIGTERM, or is failing
        self._starter: dict[str, object] = {}
        self._writer: Writer | None = None
        self._trap: Trap | None = None
        self._handler_seen: object = None

    def refresh(self) -> bool:
        """Follow a change of the settings. Return whether saving is wanted."""
        wanted = self._saver.is_wanted()
        if not wanted:
            self.stop()
        self.is_due = wanted and not self._starter
        return wanted

    def start(self) -> None:
        """Start the writer thread and catch SIGTERM. If that fails, only the exit saves."""
        claim = object()
        try:
            if self._starter.setdefault("claim", claim) is claim:
                self._start()
            self.is_due = False
        except BaseException as error:
            self.stop()
            if not isinstance(error, Exception) or is_from_signal_handler(error):
                raise  # the next span tries again
            self.is_due = False
            log_now("ERROR", f"devtimer will save only at exit: {error}")

    def _start(self) -> None:
        self.start_writer()
        if os.name == "posix":
            from .sigterm import Trap

            trap = Trap(self._save_for_handler, lambda: self._guard.this_thread.caller.inside)
            self._trap = trap
            trap.listen(self._save_at_sigterm)
            self.keep_sigterm_caught(thorough=True)

    def start_writer(self) -> None:
        from .writer import Writer

        if self._writer is None:
            if utilities := sys.modules.get("multiprocessing.util"):
                utilities.Finalize(None, self._finish_worker, exitpriority=100)
            self._saver.prepare()
            self._writer = Writer(self._saver, self._settings, self._look_for_a_stall)
            self._writer.start(at_end=self._remove_trap)

    def stop(self, patience: float = _LONGEST_DELAY) -> None:
        writer, trap, self._writer, self._trap = self._writer, self._trap, None, None
        if writer is not None:
            writer.stop(patience)
        if trap is not None:
            trap.remove()
        self._starter.clear()

    def _remove_trap(self) -> None:
        trap, self._trap = self._trap, None
        if trap is not None:
            trap.remove()

    def keep_sigterm_caught(self, thorough: bool) -> None:
        """The program may install or remove a handler at any time, so spans' ends look again."""
        trap = self._trap
        if trap is not None and (thorough or getsignal(SIGTERM) is not self._handler_seen):
            try:
                trap.set()
            except (OSError, RuntimeError, ValueError) as error:
                pass_on_if_from_signal_handler(error)
            if threading.current_thread() is threading.main_thread():
                self._handler_seen = getsignal(SIGTERM)

    def _save(self, patience: float, periodic: bool) -> None:
        """The writer thread does it, if there is one."""
        errand = partial(self._saver.save, periodic, self.cut_short and not periodic)
        if self._writer is None:
            errand()
        else:
            self._writer.do(errand, max(0.0, patience))

    def _look_for_a_stall(self) -> None:
        try:
            self._monitor.look_for_a_stall()
        except Exception as error:  # the saving must go on
            log_now("DEBUG", f"devtimer could not look for a stall: {error!r}")

    def save_now(self) -> None:
        """For a stall. The program may never have opened the span that starts the saving."""
        if self.is_due and self._writer is None:
            self.start()
        if self._writer is None or self._writer.periodic:
            self._save(_LONGEST_DELAY, periodic=True)

    def _save_for_handler(self) -> None:
        """The program's own handler comes next. It may end the process at once, or go on."""
        deadline = monotonic() + _LONGEST_DELAY
        self._recorder.settle(_SIGTERM_PATIENCE)
        self._save(deadline - monotonic(), periodic=True)
        self.cut_short = True

    def _save_at_sigterm(self) -> None:
        deadline, self.cut_short = monotonic() + _LONGEST_DELAY, True
        if self._writer is not None:
            self._writer.periodic = False
        self._save(_FIRST_SAVE_PATIENCE, periodic=False)
        _within(_SIGTERM_PATIENCE + 0.2, lambda: self._recorder.conclude(_SIGTERM_PATIENCE))
        self._save(deadline - monotonic(), periodic=False)

    def finish(self) -> None:
        """At exit, before the frameworks shut down: settle, save and deliver."""
        if getattr(sys, "last_value", None) is not None and not hasattr(sys, "ps1"):
            self.cut_short = "IPython" not in sys.modules
        if self._writer is not None:
            self._writer.periodic = False
        self.is_due, began = False, monotonic()
        self._recorder.conclude(EXIT_PATIENCE)
        self._exit_delay_left -= min(monotonic() - began, EXIT_PATIENCE)
        self._save_for_good()
        self._recorder.deliver_the_rest(_DELIVERY_PATIENCE)

    def _save_for_good(self) -> None:
        began = monotonic()
        self._save(self._exit_delay_left, periodic=False)
        self._exit_delay_left -= monotonic() - began

    def leave(self) -> None:
        """The last thing at exit."""
        self._recorder.read(decide_all=True)
        self._save_for_good()  # subscribers and other exit hooks may have timed something
        if self._trap is not None:
            self._trap.wait_for_the_end()
        self.stop(max(0.0, self._exit_delay_left))
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            _leave_through_ctrl_c()
        self._notices.give()

    def _finish_worker(self) -> None:
        """A worker of multiprocessing ends without running the hooks of atexit."""
        if sys.modules["multiprocessing"].parent_process():
            self._monitor.finish()
            self.finish()
            self.leave()

    def before_fork(self) -> None:
        if self._trap is not None:
            self._trap.block()

    def after_fork(self, in_child: bool) -> None:
        trap = self._trap
        if in_child:
            self._remove_trap_in_child()
        if trap is not None:
            trap.unblock()

    def _remove_trap_in_child(self) -> None:
        writer, trap, self._writer, self._trap = self._writer, self._trap, None, None
        if trap is not None:
            trap.remove(forked=True)
        if writer is not None:
            writer.close()


def _within(patience: float, action: Callable[[], None]) -> None:
    thread = threading.Thread(target=action, name="devtimer-ending", daemon=True)
    with contextlib.suppress(RuntimeError):  # no thread can start while Python is exiting
        thread.start()
        thread.join(patience)


def _leave_through_ctrl_c() -> None:
    """Keep the exit status of a program that Ctrl-C ended.

    Python forgets that it is leaving through Ctrl-C whenever it executes a string, as some imports
    do, and would then exit with 1. It remembers again in the same way.
    """
    if not hasattr(sys, "ps1"):
        with contextlib.suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")
