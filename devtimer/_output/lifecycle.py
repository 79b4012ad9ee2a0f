"""What happens without being asked for: saving in passing, at SIGTERM and at exit."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from _signal import SIGTERM, getsignal  # type: ignore[import-not-found]
from collections.abc import Callable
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

# Seconds to wait, at exit and at SIGTERM, for each thing that might be stuck.
EXIT_PATIENCE = 5.0  # the devices
_SIGTERM_PATIENCE = 2.0
_DELIVERY_PATIENCE = 30.0  # the subscribers
_DISK_PATIENCE = 30.0
_REPORT_PATIENCE = 5.0  # `devtimer run`'s report, at SIGTERM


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
        self.last_words: list[Callable[[], None]] = []  # they are run after the last save
        self.before_handler: list[Callable[[], None]] = []  # and these before the program's handler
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
        from .writer import Writer

        if utilities := sys.modules.get("multiprocessing.util"):
            utilities.Finalize(None, self._finish_worker, exitpriority=100)
        self._saver.prepare()
        self._writer = writer = Writer(self._saver, self._settings, self._look_for_a_stall)
        if os.name == "posix":
            from .sigterm import Trap

            self._trap = Trap(self._save_for_handler, lambda: self._guard.this_thread.caller.inside)
            writer.watch(self._trap.pipe, self._end_if_signalled)
        writer.start(at_end=self._remove_trap)
        self.keep_sigterm_caught(thorough=True)

    def stop(self) -> None:
        writer, trap, self._writer, self._trap = self._writer, self._trap, None, None
        if writer is not None:
            writer.stop(EXIT_PATIENCE)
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

    def write(self, errand: Callable[[], object]) -> None:
        """Run something that uses the saver. The writer thread does it, if there is one."""
        if self._writer is None:
            errand()
        else:
            self._writer.do(errand, _DISK_PATIENCE)

    def _look_for_a_stall(self) -> None:
        try:
            self._monitor.look_for_a_stall()
        except Exception as error:  # the saving must go on
            log_now("DEBUG", f"devtimer could not look for a stall: {error!r}")

    def save_now(self) -> None:
        """For a stall. The program may never have opened the span that starts the saving."""
        if self.is_due:
            self.start()
        self.write(lambda: self._saver.save(periodic=True))

    def _save_for_handler(self) -> None:
        """The program's own handler comes next. It may end the process at once, or go on."""
        self._recorder.settle(_SIGTERM_PATIENCE)
        self.write(lambda: self._saver.save(periodic=True))
        self.cut_short = True
        for errand in self.before_handler:
            self.write(errand)

    def _end_if_signalled(self) -> None:
        """This runs on the writer thread, and leaves whatever might get stuck to other threads."""
        trap = self._trap
        if trap is None or not trap.has_sprung():
            return
        try:
            self.cut_short = True
            self._saver.save(periodic=False, cut_short=True)
            _within(_SIGTERM_PATIENCE + 1, lambda: self._recorder.conclude(_SIGTERM_PATIENCE))
            self._saver.save(periodic=False, cut_short=True)
            self._writer = None  # it is busy here, so the last words do their own saving
            _within(_REPORT_PATIENCE, self._say_last_words)
        finally:
            trap.end_the_process()

    def finish(self) -> None:
        """At exit, before the frameworks shut down: settle, save and deliver."""
        if getattr(sys, "last_value", None) is not None and not hasattr(sys, "ps1"):
            self.cut_short = "IPython" not in sys.modules
        if self._writer is not None:
            self._writer.periodic = False
        self.is_due = False
        self._recorder.conclude(EXIT_PATIENCE)
        self._save_for_good()
        self._recorder.deliver_the_rest(_DELIVERY_PATIENCE)
        self._save_for_good()  # it is written only if records were dropped, or callbacks timed

    def _save_for_good(self) -> None:
        self.write(lambda: self._saver.save(periodic=False, cut_short=self.cut_short))

    def leave(self) -> None:
        """The last thing at exit."""
        self._recorder.read(decide_all=True)
        self._save_for_good()  # other exit hooks may have timed something
        self._say_last_words()
        if self._trap is not None:
            self._trap.wait_for_the_end()
        self.stop()
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            _leave_through_ctrl_c()
        self._notices.give()

    def _say_last_words(self) -> None:
        while self.last_words:
            self.last_words.pop()()

    def _finish_worker(self) -> None:
        """A worker of multiprocessing ends without running the hooks of atexit."""
        if sys.modules["multiprocessing"].parent_process():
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
