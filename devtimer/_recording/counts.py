"""What the program counts, such as tokens: in all, and in each step."""

from __future__ import annotations

from collections import deque
from typing import Any

from .._errors import describe, pass_on_if_from_signal_handler
from .._notices import Notices
from .._text import encodable
from ..backends._values import Later
from .ledger import Ledger, swap

MOST_NAMES = 32
_MOST_AWAITED = 4096
_BATCH = 256


class Sums:
    """Amounts by name. Any thread may add to it."""

    __slots__ = ("_ledger", "awaited")

    def __init__(self) -> None:
        self._ledger: Ledger = [{}]
        self.awaited: set[Later] = set()  # the amounts that are still on a device

    def add(self, name: str, amount: float) -> None:
        self._ledger.append((name, amount))
        if len(self._ledger) > _BATCH:
            self.totals()

    def drop(self, name: str) -> None:
        self.totals()
        self._ledger[0] = {key: each for key, each in self._ledger[0].items() if key != name}

    def totals(self) -> dict[str, float]:
        taken = self._ledger[:]
        totals: dict[str, float] = taken[0].copy()
        if taken[1:]:
            for name, amount in taken[1:]:
                totals[name] = totals.get(name, 0) + amount
            swap(self._ledger, taken, [totals.copy()])
        return totals


def is_amount(value: Any) -> bool:
    return bool(0 <= value < 1e30)


class Counts:
    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self.awaited: deque[tuple[Sums, str, Later]] = deque()
        self._complaints: set[str] = set()
        self.clear()

    def clear(self) -> None:
        self.in_all = Sums()
        self._found: set[str] = set()
        self.names: dict[str, str] = {}  # as the program gave them, and as a file can hold them
        while self.awaited:
            of_step, _, later = self.awaited.popleft()
            of_step.awaited.discard(later)

    def add_found(self, of_step: Sums, name: str, amount: int) -> None:
        """Add what devtimer has counted itself, unless the program counts the same."""
        if name not in self.names:
            self._found.add(name)
            of_step.add(name, amount)
            self.in_all.add(name, amount)

    def drop_found(self, of_step: Sums) -> None:
        while self._found:
            name = self._found.pop()
            of_step.drop(name)
            self.in_all.drop(name)

    def take_back(self, name: str, amount: int) -> None:
        if amount and name in self._found:
            self.in_all.add(name, -amount)

    def add(self, of_step: Sums, given_name: str, amount: float | Later) -> None:
        if given_name in self._found:
            self.drop_found(of_step)
        name = self.names.get(given_name)
        if name is None:
            if len(self.names) >= MOST_NAMES:
                self._complain(f"keeps {MOST_NAMES} names, and leaves later ones out")
                return
            name = self.names[given_name] = encodable(given_name)
        if not isinstance(amount, Later):
            of_step.add(name, amount)
            self.in_all.add(name, amount)
        elif len(self.awaited) < _MOST_AWAITED:
            of_step.awaited.add(amount)
            self.awaited.append((of_step, name, amount))
        else:
            self._complain("has too many values waiting on a device, and leaves later ones out")

    def collect(self) -> bool:
        """Take the values that have reached the host. The caller is inside the gate."""
        while self.awaited:
            try:
                entry = of_step, name, later = self.awaited.popleft()
            except IndexError:  # another thread took it
                break
            try:
                if not later.is_ready():
                    self.awaited.appendleft(entry)
                    return False
                if not is_amount(amount := later.read()):
                    raise ValueError(f"{name} was {amount}")
                of_step.add(name, amount)
                self.in_all.add(name, amount)
            except Exception as error:
                pass_on_if_from_signal_handler(error)
                self._complain("has left out a value", f" ({describe(error)})")
            finally:
                if not (self.awaited and self.awaited[0] is entry):
                    of_step.awaited.discard(later)
        return True

    def _complain(self, what: str, detail: str = "") -> None:
        if what not in self._complaints:
            self._complaints.add(what)
            self._notices.log(f"devtimer.count {what}{detail}. This is logged once.")
