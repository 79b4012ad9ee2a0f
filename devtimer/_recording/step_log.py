"""Steps: their numbers and lengths, and the spans that belong to each."""

from __future__ import annotations

import math
from collections import Counter, deque
from typing import Any

from .._records import StepRecord
from .accounts import Accounts, Cut
from .counts import Counts, Sums
from .ledger import Ledger, swap
from .row import Row
from .step_owner import StepOwner
from .sweep import Entry

_SPAN_BATCH = 4096
_RECENT = 8  # a stream that has had no span for this many steps counts as left


class Step:
    """Its ledger sums seconds by path and device. An entry is a row and a float or a reading."""

    __slots__ = (
        *("number", "began", "index", "ended", "elapsed", "is_timed"),
        *("ledger", "fold_at", "straddlers", "counts"),
    )

    def __init__(self, number: int, began: float) -> None:
        self.number, self.began = number, began
        self.index = 0  # how many steps of the profile came before it
        self.ended, self.elapsed = math.inf, math.nan  # the accounts supply its length
        self.ledger: Ledger = [{}]
        self.fold_at = _SPAN_BATCH
        self.straddlers = 0  # spans that began in it, and were still open at its end
        self.counts, self.is_timed = Sums(), True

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
        record = StepRecord(
            self.number,
            {
                f"{path}@{device}" if devices[path] > 1 else path: seconds * 1e3
                for (path, device), seconds in sums.items()
                if not (math.isnan(seconds) or (path, device) in lacking)
            },
        )
        record.elapsed, record.timed = self.elapsed, self.is_timed
        record.counts = self.counts.totals()
        return record


class StepLog:
    def __init__(self, accounts: Accounts, counts: Counts) -> None:
        self.accounts, self.counts, self.owner = accounts, counts, StepOwner()
        self.current = Step(0, -math.inf)
        self.ended: deque[Step] = deque()  # those that subscribers have yet to get
        self.count = 0
        # A loader's first steps are on trial until this time. The program may yet call `step()`
        # itself, and they were then only the micro-batches of its first step.
        self.on_trial_until = -math.inf
        self._beginnings: deque[float] = deque([-math.inf, -math.inf], maxlen=_RECENT)

    @property
    def recently(self) -> float:
        """When the last few steps began."""
        return self._beginnings[0]

    def clear(self, keep_numbers: bool) -> None:
        self.count = 0
        self.accounts.clear()
        self.counts.clear()
        self.owner.clear()
        if not keep_numbers:
            self.current = Step(0, -math.inf)
            self.ended.clear()

    def is_ready(self, step: Step) -> bool:
        """Whether an ended step may go to subscribers."""
        return (
            self.current.began > self.on_trial_until
            and not self.accounts.is_waiting_for(step.ended)
            and step.is_complete()
        )

    def end(
        self, now: float, number: int | None, straddlers: int, keep: bool, still_open: list[Entry]
    ) -> None:
        """End the current step. With `keep`, it waits in `ended` to be delivered."""
        step = self.current
        step.number = step.number if number is None else number
        step.straddlers, step.index, step.ended = straddlers, self.count, now
        following = Step(step.number + 1, now)
        for earlier in self._last_ended():
            earlier.straddlers = 0  # a span that outlasts two steps belongs to neither
        self._beginnings.append(now)
        self.current = following
        self.count += 1
        self.accounts.cut(Cut.STEP if step.index else Cut.FIRST_STEP, now, still_open, step)
        if keep:
            self.ended.append(step)

    def retract(self, count: int) -> None:
        """Make the last few steps a part of the current one."""
        current, self.on_trial_until = self.current, -math.inf
        self.count = max(0, self.count - count)
        self.accounts.clear()
        if len(self.ended) >= count:
            for _ in range(count):
                earlier = self.ended.pop()
                sums: Counter[tuple[str, str]] = Counter(current.ledger[0])
                sums.update(earlier.ledger[0])
                current.ledger = [dict(sums), *earlier.ledger[1:], *current.ledger[1:]]
                for name, amount in earlier.counts.totals().items():
                    current.counts.add(name, amount)
                current.number, current.began = earlier.number, earlier.began
        elif not self.ended and not current.has_spans:  # nobody has been given their numbers
            current.number = max(0, current.number - count)

    def skip(self, now: float, number: int | None, keep: bool) -> None:
        """While timing is off only the number moves, so that later steps keep the program's."""
        self.accounts.pause()
        if self.current.has_spans:
            self.end(now, number, 0, keep, [])
            self.accounts.pause()
        else:
            self.current = Step((self.current.number if number is None else number) + 1, now)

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
