"""When the monitor runs. Its code is loaded only once a program has asked for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from .._notices import log_now
from .._settings import Settings

if TYPE_CHECKING:
    from .._analysis.samples import Samples
    from .._analysis.stalls import Stall
    from .._monitor.sampler import Sampler


class MonitorSwitch:
    def __init__(self, settings: Settings, make: Callable[[], Sampler], is_child: bool) -> None:
        self._settings, self._make = settings, make
        self._sampler: Sampler | None = None
        self._is_running = False
        # Most forked children are a loader's workers. One that steps, or asks, gets a monitor.
        self.is_held_back = is_child

    def refresh(self) -> None:
        if not self._settings.monitor or self.is_held_back:
            self.stop()
        elif not self._is_running:
            self._is_running = True
            self._sampler = self._sampler or self._make()
            try:
                self._sampler.start()
            except RuntimeError as error:
                log_now("ERROR", f"devtimer could not start its monitor: {error}")

    def release(self) -> None:
        if self.is_held_back:
            self.is_held_back = False
            self.refresh()

    def stop(self) -> None:
        if self._is_running and self._sampler is not None:
            self._sampler.stop()
        self._is_running = False

    def abandon(self) -> None:
        if self._sampler is not None:
            self._sampler.abandon()

    def clear(self) -> None:
        if not self._is_running:
            self._sampler = None
        elif self._sampler is not None:
            self._sampler.clear()

    def look_for_a_stall(self) -> None:
        if self._is_running and self._sampler is not None:
            self._sampler.watchdog.look(may_poll=False)

    def stalls(self) -> list[Stall]:
        sampler = self._sampler
        return [] if sampler is None else sampler.watchdog.stalls

    def samples(self) -> Samples | None:
        sampler = self._sampler
        return None if sampler is None else sampler.samples()
