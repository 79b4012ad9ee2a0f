"""When the monitor runs. Its code is loaded only once a program has asked for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from .._notices import log_now
from .._settings import Settings

if TYPE_CHECKING:
    from .._analysis.samples import Samples
    from .._analysis.stalls import Stall
    from .._monitor.thread import Monitor
    from .._monitor.watchdog import Watchdog


class MonitorSwitch:
    def __init__(self, settings: Settings, make: Callable[[], Monitor], is_child: bool) -> None:
        self._settings, self._make = settings, make
        self._monitor: Monitor | None = None
        self._is_running = False
        # Most forked children are a loader's workers. One that steps, or asks, gets a monitor.
        self.is_held_back, self.has_finished = is_child, False

    def refresh(self) -> None:
        if not self._settings.monitor or self.is_held_back:
            self.stop()
        elif not self._is_running:
            self._is_running = True
            self._monitor = self._monitor or self._make()
            try:
                self._monitor.start()
            except RuntimeError as error:
                log_now("ERROR", f"devtimer could not start its monitor: {error}")

    def release(self) -> None:
        if self.is_held_back:
            self.is_held_back = False
            self.refresh()

    def stop(self) -> None:
        if self._is_running and self._monitor is not None:
            self._monitor.stop()
        self._is_running = False

    def abandon(self) -> None:
        if self._monitor is not None:
            self._monitor.abandon()

    def clear(self) -> None:
        if not self._is_running:
            self._monitor = None
        elif self._monitor is not None:
            self._monitor.clear()

    def look_for_a_stall(self) -> None:
        """A monitor that is held back takes no samples, and can still do this."""
        if self._settings.monitor and not self.has_finished:
            self._monitor = self._monitor or self._make()
            self._monitor.watchdog.look(may_poll=False)

    def finish(self) -> None:
        self.is_held_back = self.has_finished = True
        self.stop()
        if self._monitor is not None:
            self._monitor.watchdog.finish()

    def watchdog(self) -> Watchdog | None:
        return self._monitor.watchdog if self._settings.monitor and self._monitor else None

    def stalls(self) -> list[Stall]:
        monitor = self._monitor
        return [] if monitor is None else monitor.watchdog.alarm.stalls

    def has_seen_a_device(self) -> bool:
        return self._monitor is not None and self._monitor.has_seen_a_device

    def samples(self) -> Samples | None:
        monitor = self._monitor
        return None if monitor is None else monitor.samples()
