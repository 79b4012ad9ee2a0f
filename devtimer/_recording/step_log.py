"""Steps: their numbers and lengths, and the spans that belong to each."""

from __future__ import annotations

import math
from collections import Counter, deque
from typing import Any

from .._records import StepRecord
from .._statistics import Statistics, merged
from .ledger import Ledger, swap
from .row import Row

_STEP_BATCH = 256
_SPAN_BATCH = 4096
_RECENT = 8  # a stream that has had no span for this many steps counts as left


class Step:
    """Its ledger sums seconds by path and device. An entry is a row and a float or a reading."""

    __slots__ = ("number", "began", "ledger", "fold_at", "straddlers")

    def __init__(self, number: int, began: float) -> None:
        self.number, self.began = number, began
        self.ledger: Ledger = [{}]
        self.fold_at = _SPAN_BATCH
        self.straddlers = 0  # spans that began in it, and were still open at its end

    @property
    def has_spans(self) -> bool:
        return len(self.ledger) > 1 or bool(self.ledger[0])

    def fold(self) -> None:
        taken = self.ledger[:]
        seconds, waiting = taken[0].copy(), []
        for entry in taken[1:]:
            row, figure = entry
            if type(figure) is not float:
                if figure.verdict is None:
                    waiting.append(entry)
                    continue
                figure = figure.elapsed
            key = (row.path, row.device)
            seconds[key] = seconds.get(key, 0.0) + figure
        swap(self.ledger, taken, [seconds, *waiting])
        self.fold_at = _SPAN_BATCH + 2 * len(waiting)

    def is_complete(self) -> bool:
        """Whether every span of this ended step has its verdict."""
        if self.straddlers:
            return False
        newest = self.ledger[-1:][0]
        if isinstance(newest, tuple) and getattr(newest[1], "verdict", True) is None:
            return False
        if len(self.ledger) > 1:
            self.fold()
        return len(self.ledger) == 1

    def record(self) -> StepRecord:
        """A path that lacks one of its figures is left out, since its sum would be wrong."""
        if len(self.ledger) > 1:
            self.fold()
        sums, *waiting = self.ledger[:]
        lacking = {(row.path, row.device) for row, _ in waiting}
        devices = Counter(path for path, _ in {*sums, *lacking})
        return StepRecord(
            self.number,
            {
                f"{path}@{device}" if devices[path] > 1 else path: seconds * 1e3
                for (path, device), seconds in sums.items()
                if not (math.isnan(seconds) or (path, device) in lacking)
            },
        )


class StepLog:
    def __init__(self) -> None:
        self.current = Step(0, -math.inf)
        self.ended: deque[Step] = deque()  # those that subscribers have yet to get
        self.count = 0
        self._lengths: Ledger = [Statistics()]
        self._timed_from: float | None = None
        self._beginnings: deque[float] = deque([-math.inf, -math.inf], maxlen=_RECENT)

    @property
    def recently(self) -> float:
        """When the last few steps began."""
        return self._beginnings[0]

    def clear(self, keep_numbers: bool) -> None:
        self.count, self._lengths, self._timed_from = 0, [Statistics()], None
        if not keep_numbers:
            self.current = Step(0, -math.inf)
            self.ended.clear()

    def begin(self, now: float) -> None:
        self._timed_from = now

    def end(self, now: float, number: int | None, straddlers: int, keep: bool) -> None:
        """End the current step. With `keep`, it waits in `ended` to be delivered."""
        step = self.current
        step.number = step.number if number is None else number
        step.straddlers = straddlers
        following = Step(step.number + 1, now)
        for earlier in self._last_ended():
            earlier.straddlers = 0  # a span that outlasts two steps belongs to neither
        self._beginnings.append(now)
        self.current = following
        if keep:
            self.ended.append(step)
        if self._timed_from is not None:
            self._lengths.append(now - self._timed_from)
            if len(self._lengths) > _STEP_BATCH:
                self.lengths()
        self._timed_from = now
        self.count += 1

    def skip(self, now: float, number: int | None, keep: bool) -> None:
        """While timing is off only the number moves, so that later steps keep the program's."""
        if self.current.has_spans:
            self.end(now, number, 0, keep)
        else:
            self.current = Step((self.current.number if number is None else number) + 1, now)
        self._timed_from = None

    def lengths(self) -> Statistics:
        ledger = self._lengths
        taken = ledger[:]
        statistics = merged(taken[:1])
        statistics.add(taken[1:])
        swap(ledger, taken, [statistics])
        return merged([statistics])

    def _last_ended(self) -> list[Step]:
        try:
            return [self.ended[-1]]
        except IndexError:
            return []

    def add(self, row: Row, figure: Any, began: float, counted: bool) -> int:
        """Return the number of a span's step. With `counted`, add the span to that step's sums.

        A span belongs to the step in which it began, unless it outlasts the next step too.
        """
        entry = (row, figure)
        if began < self.current.began:
            for step in self._last_ended():
                if step.straddlers and began >= step.began:
                    if counted:
                        step.ledger.append(entry)
                    step.straddlers -= 1
                    return step.number
            # It may be a span of another thread, for which its own step did not wait.
            counted = counted and began >= self._beginnings[-2]
        if counted:
            self.current.ledger.append(entry)
            if len(self.current.ledger) > self.current.fold_at:
                self.current.fold()
        return self.current.number
