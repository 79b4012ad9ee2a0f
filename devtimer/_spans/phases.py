"""The calls of automatic phases, and their rows.

A *call* is one fetch, one forward and so on. It is made of *stretches*, which are spans that count
as one: a model and then its loss are two stretches of one forward. Whether a call was training or
evaluation may show only afterwards, so it can change its row until it is closed.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from threading import get_ident

from .._recording.row import CallRow, Row
from .._recording.state import state
from .._records import HOST
from . import span as spans

EVAL = "eval"


class _PhaseRow(CallRow):
    __slots__ = ()
    may_go_untimed = True


def _row(above: Row, name: str, device: str) -> Row:
    table = state.table
    return table.recall(above, name, device) or table.find(above, name, device, may_recurse=False)


class PhaseCall:
    __slots__ = (
        *("name", "role", "is_eval", "began", "ended", "seconds", "span", "above", "counted_in"),
        *("_end", "_opened", "_home", "_call"),
    )

    def __init__(self, name: str, is_eval: bool = False, role: str | None = None) -> None:
        self.name, self.is_eval, self.role = name, is_eval, role
        self.began, self.ended, self.seconds = math.inf, -math.inf, 0.0  # all on the host
        self.span: spans.Span | None = None  # the latest stretch
        self.above: Row | None = None  # the row of the program's span around it, or the root
        self.counted_in: Row | None = None  # set when it is closed
        self._end: Callable[..., None] | None = None
        self._home: Row | None = None  # the row that counts it
        self._call: _PhaseRow | None = None  # None if it is only counted

    @property
    def is_running(self) -> bool:
        return self._end is not None

    def run(self, device: object) -> None:
        """Open a stretch inside the caller's open span."""
        self._opened = now = time.perf_counter()
        self.began = min(self.began, now)
        try:
            spans.open_stretch(self, device, self.name)
        except BaseException:
            self._end = None
            raise

    def pause(self, failing: bool = False) -> None:
        if self._end is not None and self.span is not None:
            if spans.is_open(self.span):  # after an interrupt this runs again
                self._end(Exception if failing else None, None, None)
            self._end, self.ended = None, time.perf_counter()
            self.seconds += self.ended - self._opened

    def close(self) -> None:
        if self._call is not None:
            self._call.closed = True
        self.counted_in, self._home, self._call = self._home or self.counted_in, None, None

    def again(self) -> PhaseCall:
        """Another call like this closed one, which has been counted already and is untimed."""
        call = PhaseCall(self.name, self.is_eval, self.role)
        call.above, call._home = self.above, self.counted_in
        return call

    def forget(self) -> None:
        """Do not count it. Its time is still a cost of its path."""
        if self._call is not None:
            self._call.drop()
        elif self._home is not None:
            self._home.untimed -= 1
        self._home = None
        self.close()

    def move(self, is_eval: bool) -> None:
        """Count it as evaluation or as training, wherever it has been counted so far."""
        old, self.is_eval = self._home, is_eval
        if old is None or self.above is None:
            return
        self._home = new = self._find_home(self.above, old.device)
        if self._call is not None:
            self._call = self._call.moved_to(new)
        else:
            for row, sign in (old, -1), (new, 1):
                row.untimed += sign
                row.untimed_seconds += sign * self.seconds

    def return_from_evaluation(self) -> None:
        """`turn_into_evaluation` has taken it along with the rest of its row."""
        if self._home is not None and self.above is not None:
            self.is_eval = True
            self._home = self._find_home(self.above, self._home.device)
            self.move(is_eval=False)

    def _find_home(self, above: Row, device: str) -> Row:
        home = _row(_row(above, EVAL, HOST) if self.is_eval else above, self.name, device)
        home.role = self.role or home.role
        return home

    # What a stretch asks of its owner.

    def hold(self, span: spans.Span, end: Callable[..., None]) -> None:
        self.span, self._end = span, end

    def _go_under(self, above: Row | None) -> None:
        if above is not self.above:  # stretches in different spans of the program's cannot be one
            self.close()
            self.above = above

    def row_if_untimed(self, above: Row) -> Row | None:
        self._go_under(above)
        if self._home is None:
            outer = above.children.get(EVAL) if self.is_eval else above
            row = outer and outer.children.get(self.name)
            if row and row.path in state.budget.untimed_paths:
                row.untimed += 1
                self._home = row
        return None if self._call else self._home

    def row_if_timed(self, found: Row) -> Row:
        self._go_under(found.parent)
        if self._call is None and found.parent is not None:
            self.forget()
            self._home = self._find_home(found.parent, found.device)
            self._call = _PhaseRow.of(self._home)
        return self._call or found


def record_evaluation(above: Row, began: float, ended: float, inner: float) -> None:
    """Give an evaluation its span, now that its end is known. `inner` is its calls' time."""
    row, seconds = _row(above, EVAL, HOST), ended - began
    if row.path in state.budget.untimed_paths:
        row.untimed += 1
        row.untimed_seconds += seconds
        return
    row.ended = ended
    row.inner += min(inner, seconds)
    row.ledger.append(seconds)
    if len(row.ledger) > row.fold_at:
        row.fold()
    if state.journal.thread == get_ident():
        state.journal.entries.append((row, began, ended, None, None))
    if state.is_listening:
        state.feed.note(row, EVAL, 0, began, seconds, ended)


def turn_into_evaluation(above: Row, names: tuple[str, ...]) -> None:
    """Move all that these rows have under `eval`, where there is nothing yet."""
    for (name, device), row in list(above.known.items()):
        if name in names:
            moved = _row(_row(above, EVAL, HOST), name, device)
            moved.role = row.role
            row.hand_over(moved)
