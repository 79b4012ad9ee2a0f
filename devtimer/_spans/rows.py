"""The table that finished spans are added to: a row for each path and device."""

from __future__ import annotations

import math
import threading
from collections.abc import Hashable

from .. import _fork, _settings
from .._clocks.reading import Reading, Verdict
from .._errors import queued_warnings
from .._statistics import Statistics
from .feed import feed

BATCH = 512
HOST = "cpu"
OVERFLOW = "(other)"
_OK = Verdict.OK

_table: dict[tuple[str, str], Row] = {}
_with_cached_children: list[Row] = []
_lock = threading.RLock()  # re-entrant, for a report from a signal handler
_warned_of_overflow = False


class Row:
    __slots__ = ("path", "device", "children", "batch", "ended", "statistics")

    def __init__(self, path: str, device: str) -> None:
        self.path = path
        self.device = device
        self.children: dict[Hashable, Row] = {}  # by name and device; the latest, by name too
        self.batch: list[float] = []  # figures not yet in the statistics
        self.ended = 0.0  # when its last span did, on the host's clock
        self.statistics = Statistics()

    def fold(self) -> None:
        with _lock:
            size = len(self.batch)  # other threads may be appending
            seconds = self.batch[:size]
            del self.batch[:size]
            self.statistics.add(seconds)
            if self.device == HOST:
                self.statistics.host_total = self.statistics.total

    def stand_in(self) -> Row:
        """A row that nothing reads, under which spans still nest as they would here."""
        if self is UNREAD:
            return self
        twin = Row(self.path, self.device)
        twin.children = self.children
        return twin

    def copy(self) -> Row:
        twin = Row(self.path, self.device)
        twin.ended = self.ended
        with _lock:
            self.fold()
            twin.statistics.merge(self.statistics)
        return twin


ROOT = Row("", "")
UNREAD = Row("(benchmark)", "")  # takes the spans under it too, and is in no profile


class RowReading(Reading):
    __slots__ = ("row",)
    row: Row

    @staticmethod
    def publish(readings: list[RowReading]) -> None:
        """Add readings to their rows. One whose verdict is still open counts as unverified."""
        for reading in readings:
            if reading.ticket is not None:
                feed.finish(reading.ticket, reading)
            if reading.run is not None:
                reading.run.absorb(reading)
                continue
            row = reading.row
            statistics = row.statistics
            if reading.verdict is _OK and reading.source == "device":
                statistics.host_total += reading.submitted - reading.began
            elif not _count_unusual(reading, statistics):
                continue
            if reading.bound is None:
                row.ended = reading.submitted
            elif reading.bound == "host":
                statistics.host_bound += 1
                row.ended = reading.at
            else:
                statistics.device_bound += 1
                row.ended = reading.at
            if reading.inner:  # children that overlap, or have no figure, leave no time of its own
                inner, seconds = reading.inner, reading.elapsed
                statistics.inner += inner if inner < seconds else seconds
            row.batch.append(reading.elapsed)
            if len(row.batch) >= BATCH:
                row.fold()


def _count_unusual(reading: RowReading, statistics: Statistics) -> bool:
    """Count a reading that is not an ok device figure. True if it has a figure at all."""
    verdict, on_device = reading.verdict, reading.row.device != HOST
    if verdict is Verdict.SKIPPED:
        statistics.skipped += 1
    elif verdict is Verdict.BAD:
        statistics.bad += 1
    elif verdict is not Verdict.OK:
        statistics.unverified += 1
    if on_device and verdict is not Verdict.SKIPPED:
        statistics.host_total += reading.host_elapsed
    if math.isnan(reading.elapsed):
        statistics.unmeasured += 1
        return False
    if on_device and reading.source == "host":
        statistics.host_timed += 1
    return True


def find(parent: Row, name: str, device: str) -> Row:
    """The row of a child span, made if need be. Past the cap, the parent's overflow row."""
    key = (name, device)
    if row := parent.children.get(key):
        parent.children[name] = row
        return row
    _settings.check_environment()
    if not isinstance(name, str) or not name:
        raise TypeError(f"a span's name must be a string that is not empty, not {name!r}")
    if parent is UNREAD:
        return UNREAD
    name = name.encode(errors="backslashreplace").decode()  # no file can hold a lone surrogate
    prefix = parent.path and parent.path + "/"
    with _lock:
        row = _table.get((prefix + name, device))
        if row is None:
            # The children of an overflow row keep their names, while a reserve lasts.
            reserve = _settings.max_rows // 10 if parent.path.endswith(OVERFLOW) else 0
            if len(_table) >= _settings.max_rows + reserve:
                return _overflow(parent, prefix, name, device)
            row = _table[prefix + name, device] = Row(prefix + name, device)
        if not parent.children:
            _with_cached_children.append(parent)
        parent.children[key] = parent.children[key[0]] = row
        return row


def _overflow(parent: Row, prefix: str, name: str, device: str) -> Row:
    global _warned_of_overflow
    if not _warned_of_overflow:
        _warned_of_overflow = True
        queued_warnings.append(
            RuntimeWarning(
                f"devtimer has {_settings.max_rows} rows, so {name!r} and later new names go to "
                f"{OVERFLOW!r}. Keep counters out of span names, or raise max_rows."
            )
        )
    path = parent.path if parent.path.endswith(f"{OVERFLOW}/{OVERFLOW}") else prefix + OVERFLOW
    row = _table.get((path, device))
    if row is None:
        row = _table[path, device] = Row(path, device)
    return row


def current() -> list[Row]:
    """In the order that they were first entered."""
    with _lock:
        return list(_table.values())


def clear() -> None:
    """Spans that are open or pending keep their old rows, which nothing will read."""
    global _warned_of_overflow
    with _lock:
        _table.clear()
        while _with_cached_children:
            _with_cached_children.pop().children.clear()
        _warned_of_overflow = False


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    clear()


_fork.in_child(_after_fork)
