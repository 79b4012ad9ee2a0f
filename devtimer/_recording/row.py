"""A row: the spans of one path on one device, and how they become statistics."""

from __future__ import annotations

import math
from collections.abc import Mapping
from types import CodeType
from typing import Any, TypeVar

from .._clocks.reading import Reading
from .._records import HOST
from .._roles import PEERS, means_peers
from .._statistics import Statistics
from .._verdict import Verdict
from .inbox import Inbox
from .ledger import Ledger, swap

BATCH = 1024  # figures are sorted into buckets this many at a time
_RESUMPTION_BATCH, _CALL_BATCH = 128, 64
C = TypeVar("C", bound="CallRow")


class _Sum(Statistics):
    """The statistics at the head of a ledger. Nothing changes one once it is there."""

    __slots__ = ("loose",)
    loose: list[float]  # figures whose verdicts are counted, and which await their buckets

    def __init__(self) -> None:
        super().__init__()
        self.loose = []


class Row:
    """Each span gives its row's ledger one entry.

    The entry is a float for an ordinary span, a `Reading` for a device span that is not plainly
    ok, and a `CallRow` for a generator's call. A device span's entry comes through the inbox.
    """

    __slots__ = (
        *("parent", "name", "path", "device", "children", "known"),
        *("cycle", "in_cycle", "inner_calls", "is_inner", "generator", "role"),
        *("ledger", "batch", "fold_at", "inbox", "first"),
        *("inner", "ended", "host_total", "bounds", "untimed", "untimed_seconds", "unclocked"),
    )
    may_go_untimed = True

    def __init__(
        self, parent: Row | None, name: str, path: str, device: str, batch: int, inbox: Inbox | None
    ) -> None:
        # Its place in the table, which `Table` looks after.
        self.parent, self.name, self.path, self.device = parent, name, path, device
        self.children: dict[str, Row] = {}  # the latest row of each name that needs no search
        self.known: dict[tuple[str, str], Row] = {}  # every child, by name and device
        self.cycle: frozenset[str] = frozenset()  # the names that recurse below it
        self.in_cycle = False  # it is, or lies below, a row that holds calls from many depths
        self.inner_calls: Row | None = None  # takes the spans that run inside another of this row
        self.is_inner = False
        self.generator: CodeType | None = None  # set if a generator's `with` block opens its spans
        self.role: str | None = None  # one of `_roles`, if a span has been given one

        self.ledger: Ledger = [_Sum()]
        self.batch = self.fold_at = batch  # whoever makes the ledger this long folds it
        self.inbox = inbox  # without one, the row takes readings before they are final
        self.first: Any = None  # the first entry
        # Ordinary spans keep these here, so that their entries can be plain floats.
        self.inner = 0.0  # the time in child spans
        self.ended = 0.0  # when the last span ended, on the host's clock
        self.host_total = 0.0  # this and the next are only for spans on a device
        self.bounds: dict[str | None, int] = {"host": 0, "device": 0, None: 0}
        self.untimed, self.untimed_seconds = 0, 0.0  # spans only counted, and their host time
        self.unclocked = 0  # those of them that are not in that time

    def waits_for_peers(self) -> bool:
        """The innermost span that has a role or a telling name decides."""
        row: Row | None = self
        while row is not None and row.role is None and not means_peers(row.name):
            row = row.parent
        return row is not None and row.role in (None, PEERS)

    def stand_in(self, twin: Row | None = None) -> Row:
        """A row outside the table, under which spans still nest as they would here."""
        twin = twin or Row(self.parent, self.name, self.path, self.device, self.batch, self.inbox)
        twin.children, twin.known, twin.in_cycle = self.children, self.known, self.in_cycle
        twin.is_inner = self.is_inner
        return twin

    def hand_over(self, empty: Row) -> None:
        """Give all that it has to a row that has nothing."""
        for name in "ledger", "first", "untimed", "untimed_seconds", "unclocked":
            mine, theirs = getattr(self, name), getattr(empty, name)
            setattr(self, name, theirs)
            setattr(empty, name, mine)

    def fold(self, wholly: bool = False) -> None:
        """Add the entries that are final to the statistics. With `wholly`, leave none loose."""
        taken = self.ledger[:]
        statistics, waiting = self._sum(taken, final_only=True, wholly=wholly)
        swap(self.ledger, taken, [statistics, *waiting])
        self.fold_at = self.batch + 2 * len(waiting)  # so that a backlog is not walked too often

    def statistics(self, in_inbox: Mapping[Row, list[Reading]]) -> Statistics:
        """All that is known now. A reading that awaits its checkpoint counts as unverified."""
        if len(self.ledger) > 1 or self.ledger[0].loose:
            self.fold(wholly=True)  # so that the next fold does not repeat this work
        statistics, _ = self._sum(self._with(in_inbox.get(self, [])), final_only=False, wholly=True)
        statistics.host_total += self.host_total
        statistics.host_bound += self.bounds["host"]
        statistics.device_bound += self.bounds["device"]
        statistics.inner += self.inner
        statistics.untimed = self.untimed
        statistics.estimated = max(0.0, self.untimed_seconds) if self.device == HOST else 0.0
        statistics.ended = max(statistics.ended, self.ended)
        first = self.first.reading() if isinstance(self.first, CallRow) else self.first
        seconds = first.elapsed if isinstance(first, Reading) else first
        if seconds is not None and statistics.minimum <= seconds <= statistics.maximum:
            statistics.first = seconds  # another stream's span may have been judged before it
        if self.inner_calls is not None:
            nested, first_call = self.inner_calls.statistics(in_inbox), statistics.first
            nested.nested = nested.total
            statistics.merge(nested)
            statistics.first = nested.first if math.isnan(first_call) else first_call
        return statistics

    def _with(self, readings: list[Reading]) -> Ledger:
        """A copy of the ledger with these readings, though another thread may be adding them."""
        while True:
            taken = self.ledger[:]
            still_away = [reading for reading in readings if reading.row is not None]
            if len(still_away) == len(readings):
                return taken + readings
            readings = still_away

    def _sum(self, taken: Ledger, final_only: bool, wholly: bool) -> tuple[Statistics, list[Any]]:
        statistics, entries = _copy(taken[0]), taken[1:]
        if self.first is None and entries:
            self.first = entries[0]
        try:
            total = sum(entries)
        except TypeError:  # they are not all floats
            figures, waiting = _count(entries, statistics, self.device != HOST, final_only)
        else:
            figures, waiting = entries, []
            statistics.host_total += total if self.device == HOST else 0.0
        statistics.loose = taken[0].loose + figures if taken[0].loose else figures
        if wholly or len(statistics.loose) >= self.batch:
            statistics.buckets = statistics.buckets.copy()
            statistics.add(statistics.loose)
            statistics.loose = []
        return statistics, waiting


class CallRow(Row):
    """The resumptions of one call of a generator, which count as one entry of the real row.

    It has no inbox, because it must know whether any of its readings is still to come.
    """

    __slots__ = ("closed",)
    may_go_untimed = False  # a generator's call can last for many steps

    def __init__(self, row: Row) -> None:
        super().__init__(row.parent, row.name, row.path, row.device, _RESUMPTION_BATCH, None)
        row.stand_in(self)
        self.closed = False  # the generator has ended

    @classmethod
    def of(cls: type[C], row: Row) -> C:
        """A new call, as an entry of the row."""
        call = cls(row)
        call.role = row.role
        row.ledger.append(call)
        if len(row.ledger) > 1 + (row.fold_at - row.batch) + _CALL_BATCH:
            row.fold()
        return call

    def drop(self) -> None:
        self.ledger, self.closed = [_Sum()], True

    def moved_to(self: C, row: Row) -> C:
        """Leave the present row. Whoever still has this object sees the new row's path."""
        call = self.of(row)
        call.ledger, self.path, self.parent = self.ledger, row.path, row.parent
        self.drop()
        return call

    def is_final(self) -> bool:
        if self.closed and len(self.ledger) > 1:
            self.fold()
        return self.closed and len(self.ledger) == 1

    def reading(self) -> Reading:
        """The call so far, with the worst of its resumptions' verdicts."""
        parts, call = self.statistics({}), Reading().blank()
        if parts.count:
            call.elapsed = math.nan if parts.unmeasured else parts.total
            call.source = "host" if parts.host_timed or self.device == HOST else "device"
            counts = (parts.bad, parts.skipped, parts.unverified, 1)
            verdicts = (Verdict.BAD, Verdict.SKIPPED, Verdict.UNVERIFIED, Verdict.OK)
            call.verdict = next(each for each, count in zip(verdicts, counts, strict=True) if count)
            if parts.is_device_bound:
                call.bound, call.at = "device", parts.ended
        call.inner = parts.inner
        call.began, call.submitted = parts.ended - parts.host_total, parts.ended
        return call


def _copy(statistics: _Sum) -> _Sum:
    """The copy shares the original's buckets."""
    twin = _Sum.__new__(_Sum)
    for name in Statistics.__slots__:
        setattr(twin, name, getattr(statistics, name))
    return twin


def _count(
    entries: list[Any], statistics: Statistics, on_device: bool, final_only: bool
) -> tuple[list[float], list[Any]]:
    """Count the entries' verdicts and sums. Return their figures, and the entries left waiting."""
    figures, waiting = [], []
    for entry in entries:
        reading = entry
        if isinstance(entry, CallRow):
            if final_only and not entry.is_final():
                waiting.append(entry)
                continue
            reading = entry.reading()
            if not reading.is_read:
                continue
        elif not isinstance(entry, Reading):
            figures.append(entry)
            statistics.host_total += 0.0 if on_device else entry
            continue
        if reading.verdict is None and (final_only or reading.source == "none"):
            waiting.append(entry)
        elif _count_reading(reading, statistics, on_device):
            figures.append(reading.elapsed)
    return figures, waiting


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
    # Children that overlap, or have no figure, leave it no time of its own.
    statistics.inner += reading.inner if reading.inner < reading.elapsed else reading.elapsed
    statistics.ended = max(statistics.ended, reading.at if reading.bound else reading.submitted)
    return True
