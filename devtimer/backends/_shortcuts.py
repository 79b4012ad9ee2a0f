"""The one place that chooses between an adapter's plain methods and its short cuts.

Spans, `doctor` and the conformance suite all call an adapter through here, so that they test the
same clock.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from ._contract import Backend, MonitorCalls
from ._place_keys import PlaceKey
from ._registry import definer

# The plain methods whose behaviour each short cut has built in.
_STANDS_FOR = {
    "quick_locate": ("locate",),
    "quick_in_use": ("initialized_device",),
    "quick_stream_key": ("current_device", "current_stream", "stream_key"),
    "quick_is_capturing": ("is_capturing",),
    "quick_record_again": ("record", "record_again"),
    "quick_is_done": ("record", "is_done"),
    "quick_elapsed": ("record", "elapsed"),
    "quick_monitor_calls": ("record", "is_done"),
    "markers_finish_in_order": ("record", "is_done"),
}


def offers(cls: type[Backend], short_cut: str) -> bool:
    """A short cut is void if a subclass has since overridden a method that it stands for."""
    author = definer(cls, short_cut)
    plain = (definer(cls, method) for method in _STANDS_FOR[short_cut])
    return author is not Backend and all(issubclass(author, each) for each in plain)


def place_key(cls: type[Backend], thing: object) -> PlaceKey | None:
    return cls.quick_locate(thing) if offers(cls, "quick_locate") else None


def in_use_flag(cls: type[Backend]) -> Callable[[], object] | None:
    return cls.quick_in_use() if offers(cls, "quick_in_use") else None


class Calls:
    """The quickest valid way to make each of an open adapter's frequent calls."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._offered = {name for name in _STANDS_FOR if offers(type(backend), name)}
        self.in_order = "markers_finish_in_order" in self._offered and (
            backend.markers_finish_in_order
        )
        self._is_done = self._short_cut("quick_is_done")
        self._record_again = self._short_cut("quick_record_again")

    def _short_cut(self, name: str, *arguments: object) -> Any:
        return getattr(self.backend, name)(*arguments) if name in self._offered else None

    @property
    def is_done(self) -> Callable[[Any], object]:
        return self._is_done or self.backend.is_done

    @property
    def record_again(self) -> Callable[[Any, Any], object]:
        return self._record_again or self.backend.record_again

    def stopwatch(self) -> tuple[Callable[[Any, Any], float], float]:
        """A function that reads two markers, and its unit in seconds."""
        quick = "quick_elapsed" in self._offered and self.backend.quick_elapsed()
        return quick or (self.backend.elapsed, 1.0)

    def elapsed(self, start: Any, end: Any) -> float:
        read, unit = self.stopwatch()
        return read(start, end) * unit

    def capture_check(self, stream: Any) -> Callable[[], object]:
        backend = self.backend
        quick: Callable[[], object] | None = self._short_cut("quick_is_capturing", stream)
        return quick or (lambda: backend.is_capturing(stream))

    def for_the_monitor(self, stream: Any) -> MonitorCalls:
        quick: MonitorCalls | None = self._short_cut("quick_monitor_calls", stream)
        return quick or MonitorCalls(lambda: self.backend.record(stream), self.is_done)

    def whereabouts(self, any_device: bool) -> Callable[[], Hashable]:
        """A function that gives a key for the current stream, or None if that is on another device.

        That is this device's stream or, with `any_device`, the current device's.
        """
        backend = self.backend

        def whereabouts() -> Hashable:
            if any_device and backend.current_device() != backend.index:
                return None
            return _PLAIN, backend.index, backend.stream_key(backend.current_stream())

        quick: Callable[[], Hashable] | None = self._short_cut("quick_stream_key", any_device)
        return quick or whereabouts


_PLAIN = object()  # so that no key of a short cut's can equal one of these
