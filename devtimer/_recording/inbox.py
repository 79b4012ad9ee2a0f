"""The inbox: the readings of device spans that have ended, on their way to their rows.

A reading is over thirty times the size of its figure. If each row kept its own readings until it
had a batch, a program with many rows would outgrow the processor's cache. So all readings wait
here, and only their figures go on to the rows.
"""

from __future__ import annotations

from typing import Any

from .._clocks.reading import Reading
from .._verdict import Verdict
from .ledger import Ledger, swap

_BATCH = 256
_BATCH_AFTER_A_POLL = 16
_READING_SIZE = 8  # in a row's ledger, a whole reading counts as this many figures


class Inbox:
    """A span sets its reading's `row`, and appends the reading to the ledger."""

    __slots__ = ("ledger", "fold_at", "_left_waiting")

    def __init__(self) -> None:
        self.ledger: Ledger = [object()]  # the rows hold the sums, so the head is only a token
        self.fold_at = _BATCH
        self._left_waiting = 0

    def after_poll(self) -> None:
        """Fold sooner, since a poll has probably made most of the readings final."""
        self.fold_at = _BATCH_AFTER_A_POLL + 2 * self._left_waiting

    def fold(self) -> None:
        """Hand each final reading to its row, once, whichever threads or handlers do so too."""
        taken, waiting, ok = self.ledger[:], [], Verdict.OK
        for reading in taken[1:]:
            row = reading.row
            if row is None:
                continue
            if row.first is None:
                row.first = reading
            if reading.verdict is None:
                waiting.append(reading)
                continue
            # Each line that claims a reading calls nothing, so it is one step under the GIL.
            if reading.verdict is ok and reading.pause is None:
                entry, host = (reading.elapsed,), reading.submitted - reading.began
                inner = reading.inner
                if inner and not inner < reading.elapsed:  # its children overlap, or have no figure
                    inner = reading.elapsed
                bound = reading.bound
                row.ended = reading.at if bound else reading.submitted
                if reading.row: reading.row = None; row.ledger += entry; row.host_total += host; row.inner += inner; row.bounds[bound] += 1  # fmt: skip  # noqa: E501, E701, E702
            else:
                entry = (reading,)
                if reading.row: reading.row = None; row.ledger += entry; row.fold_at -= _READING_SIZE  # fmt: skip  # noqa: E501, E701, E702
            if len(row.ledger) > row.fold_at:
                row.fold()
        swap(self.ledger, taken, [object(), *waiting])
        self._left_waiting = len(waiting)
        self.fold_at = _BATCH + 2 * len(waiting)  # so that a backlog is not walked too often

    def waiting_by_row(self) -> dict[Any, list[Reading]]:
        """Fold, and return the readings that are left."""
        self.fold()
        waiting: dict[Any, list[Reading]] = {}
        for reading in self.ledger[1:]:
            waiting.setdefault(reading.row, []).append(reading)
        return waiting
