"""A row: the spans of one path on one device, and how they become statistics."""

from __future__ import annotations

import copy
import math
from types import CodeType
from typing import Any

from .._clocks.reading import Reading
from .._records import HOST
from .._roles import PEERS, means_peers
from .._statistics import Statistics
from .._verdict import Verdict
from .call import Call
from .ledger import Ledger, swap

BATCH = 1024  # figures are sorted into buckets this many at a time
_READING_SIZE = 8  # a reading takes as much of a batch as this many figures


class _Sum(Statistics):
    """The statistics at the head of a ledger. Nothing changes one once it is there."""

    __slots__ = ("loose",)
    loose: list[float]  # figures whose verdicts are counted, and which await their buckets

    def __init__(self) -> None:
        super().__init__()
        self.loose = []

    def __copy__(self) -> _Sum:
        """The copy shares the original's buckets."""
        twin = _Sum.__new__(_Sum)
        for name in Statistics.__slots__:
            setattr(twin, name, getattr(self, name))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """It leaves the process as plain statistics."""
        return Statistics, (), (None, {name: getattr(self, name) for name in Statistics.__slots__})


class Row:
    """Each span gives its row's ledger one entry.

    The entry is a float for a span on the host, a `Reading` for one on a device, and a `Call` for
    one that ran in several parts.
    """

    __slots__ = (
        *("parent", "name", "path", "device", "children", "known", "phases"),
        *("cycle", "in_cycle", "inner_calls", "is_inner", "is_provisional", "generator", "role"),
        *("ledger", "batch", "fold_at", "first", "inner", "ended", "untimed"),
        *("_parts", "_stand_ins"),
    )

    def __init__(self, parent: Row | None, name: str, path: str, device: str, batch: int) -> None:
        # Its place in the table, which `Table` looks after.
        self.parent, self.name, self.path, self.device = parent, name, path, device
        self.children: dict[str, Row] = {}  # the latest row of each name that needs no search
        self.known: dict[tuple[str, str], Row] = {}  # every span's child, by name and device
        self.phases: dict[tuple[str, str], Row] = {}  # the same for phases
        self.cycle: frozenset[str] = frozenset()  # the names that recurse below it
        self.in_cycle = False  # it is, or lies below, a row that holds calls from many depths
        self.inner_calls: Row | None = None  # takes the spans that run inside another of this row
        self.is_inner = False
        self.is_provisional: bool = parent is not None and parent.is_provisional
        self.generator: CodeType | None = None  # set if a generator's `with` block opens its spans
        self.role: str | None = None  # one of `_roles`, if a span has been given one

        self.ledger: Ledger = [_Sum()]
        # Whoever makes the ledger longer than `fold_at` folds it.
        self.batch = self.fold_at = batch if device is HOST else batch // _READING_SIZE
        self.first: Any = None  # the first entry
        # Spans on the host keep these two here, so that their entries can be plain floats.
        self.inner = 0.0  # the time in child spans
        self.ended = 0.0  # when the last span ended, on the host's clock
        self.untimed = 0  # spans that the budget only had counted
        self._parts: list[Any] = []  # of the last span that the reader gave it
        self._stand_ins: Statistics | None = None

    def waits_for_peers(self) -> bool:
        """The innermost span that has a role or a telling name decides."""
        row: Row | None = self
        while row is not None and row.role is None and not means_peers(row.name):
            row = row.parent
        return row is not None and row.role in (None, PEERS)

    def add(self, entry: Any) -> None:
        self.ledger.append(entry)
        if len(self.ledger) > self.fold_at:
            self.fold()

    def add_part(self, entry: Any, joins: bool) -> None:
        """Take a span from the reader. With `joins`, it is more of the last such span."""
        parts = self._parts
        if joins and len(parts) < BATCH:
            parts.append(entry)
        else:
            self._parts = [entry]
            if parts:
                self.add(parts[0] if len(parts) == 1 else _whole(parts))

    def let_stand_in(self, seconds: float, spans: int, joins: bool) -> None:
        """A timed span's figure stands for so many untimed spans too."""
        stand_ins = self._stand_ins = self._stand_ins or Statistics()
        stand_ins.estimated += seconds * spans
        if not joins and spans:
            stand_ins.untimed += spans
            stand_ins.stand_in(seconds, spans)

    def fold(self, wholly: bool = False) -> None:
        """Add the entries that are final to the statistics. With `wholly`, leave none loose."""
        taken = self.ledger[:]
        statistics, waiting = self._sum(taken, final_only=True, wholly=wholly)
        swap(self.ledger, taken, [statistics, *waiting])
        self.fold_at = self.batch + 2 * len(waiting)  # so that a backlog is not walked too often

    def statistics(self) -> Statistics:
        """All that is known now. A reading that awaits its confirmation counts as unverified."""
        if len(self.ledger) > 1 or self.ledger[0].loose:
            self.fold(wholly=True)  # so that the next fold does not repeat this work
        parts, entries = self._parts[:], self.ledger[:]
        if parts:
            entries.append(parts[0] if len(parts) == 1 else _whole(parts))
        statistics, _ = self._sum(entries, final_only=False, wholly=True)
        statistics.inner += self.inner
        statistics.ended = max(statistics.ended, self.ended)
        self._add_untimed(statistics)
        first = self.first.reading() if isinstance(self.first, Call) else self.first
        seconds = first.elapsed if isinstance(first, Reading) else first
        if seconds is not None and statistics.minimum <= seconds <= statistics.maximum:
            statistics.first = seconds  # another stream's span may have been judged before it
        if self.inner_calls is not None:
            nested, first_call = self.inner_calls.statistics(), statistics.first
            nested.nested = nested.total
            statistics.merge(nested)
            statistics.first = nested.first if math.isnan(first_call) else first_call
        return statistics

    def _add_untimed(self, statistics: Statistics) -> None:
        statistics.untimed, statistics.stand_ins = self.untimed, {}
        if self.untimed and self._stand_ins is not None and self._stand_ins.untimed:
            statistics.stand_ins = self._stand_ins.stand_ins.copy()
            statistics.estimated = (
                self._stand_ins.estimated / self._stand_ins.untimed * self.untimed
            )
        elif self.untimed:
            statistics.estimated = statistics.after_first()[0] * self.untimed

    def _sum(self, taken: Ledger, final_only: bool, wholly: bool) -> tuple[Statistics, list[Any]]:
        statistics, entries = copy.copy(taken[0]), taken[1:]
        if self.first is None and entries and final_only:
            self.first = entries[0]
        try:
            total = sum(entries)
        except TypeError:  # they are not all floats
            figures, waiting = _count(entries, statistics, self.device != HOST, final_only)
        else:
            figures, waiting = entries, []
            statistics.host_total += total
        statistics.loose = taken[0].loose + figures if taken[0].loose else figures
        if wholly or len(statistics.loose) >= self.batch:
            statistics.buckets = statistics.buckets.copy()
            statistics.add(statistics.loose)
            statistics.loose = []
        return statistics, waiting


def _whole(parts: list[Any]) -> float | Call:
    if all(type(part) is float for part in parts):
        return float(sum(parts))
    return Call(parts, is_closed=True)


def _count(
    entries: list[Any], statistics: Statistics, on_device: bool, final_only: bool
) -> tuple[list[float], list[Any]]:
    """Count the entries' verdicts and sums. Return their figures, and the entries left waiting."""
    figures, waiting, plain, ok = [], [], [], Verdict.OK
    for entry in entries:
        if type(entry) is Reading and entry.verdict is ok and entry.pause is None:
            plain.append(entry)
        elif type(entry) is float:
            figures.append(entry)
            statistics.host_total += entry
        elif final_only and (not entry.is_final() if type(entry) is Call else not entry.verdict):
            waiting.append(entry)
        else:
            reading = entry.reading() if type(entry) is Call else entry
            if reading.is_read and _count_reading(reading, statistics, on_device):
                figures.append(reading.elapsed)
    if plain:
        figures += _count_plain_readings(plain, statistics)
    return figures, waiting


def _count_plain_readings(readings: list[Reading], statistics: Statistics) -> list[float]:
    """Nearly every span on a device comes this way, so it is a quicker `_count_reading`."""
    bounds = [each.bound for each in readings]
    statistics.host_bound += bounds.count("host")
    statistics.device_bound += bounds.count("device")
    statistics.host_total += sum([each.submitted - each.began for each in readings])
    statistics.inner += sum([_inner_of(each) for each in readings if each.inner])
    statistics.ended = max(statistics.ended, _end_of(readings[-1]))
    return [each.elapsed for each in readings]


def _count_reading(reading: Reading, statistics: Statistics, on_device: bool) -> bool:
    """Count all of a reading but its figure. True if it has one."""
    verdict = reading.verdict
    if verdict is Verdict.SKIPPED:
        statistics.skipped += 1
    elif verdict is Verdict.BAD:
        statistics.bad += 1
    elif verdict is not Verdict.OK:
        statistics.unverified += 1
    if verdict is not Verdict.SKIPPED:
        statistics.host_total += reading.host_elapsed
    if math.isnan(reading.elapsed):
        statistics.unmeasured += 1
        return False
    if on_device and reading.source == "host":
        statistics.host_timed += 1
    statistics.host_bound += reading.bound == "host"
    statistics.device_bound += reading.bound == "device"
    statistics.inner += _inner_of(reading)
    statistics.ended = max(statistics.ended, _end_of(reading))
    return True


def _inner_of(reading: Reading) -> float:
    """Children that overlap, or have no figure, leave it no time of its own."""
    return reading.inner if reading.inner < reading.elapsed else reading.elapsed


def _end_of(reading: Reading) -> float:
    return reading.at if reading.bound else reading.submitted
