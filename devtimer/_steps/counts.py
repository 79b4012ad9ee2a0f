"""What the program counts, such as tokens, and the samples that the phases show."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import Any, TypeVar

from .._errors import describe, pass_on_if_from_signal_handler
from .._notices import Notices
from .._phases.samples import SampleWays
from .._text import encodable
from ..backends._values import Later
from .step import Step

T = TypeVar("T")

MOST_NAMES = 32
_MOST_AWAITED = 4096
_SAMPLES = "samples"
AUTOMATIC = "\0automatic "  # it begins the name of a count that a framework has made
MISSED = "\0missed "  # and this one, the name of how often a framework could not make that count


def is_amount(value: Any) -> bool:
    return bool(0 <= value < 1e30)


class Counts:
    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self.totals: dict[str, float] = {}
        self.samples = SampleWays()
        self.awaited: deque[tuple[Step, str, Later]] = deque()
        self._names: dict[str, str] = {}  # as the program gave them, and as a file can hold them
        self._complaints: set[str] = set()

    def add(self, step: Step, name: str, amount: float) -> None:
        step.counts[name] = step.counts.get(name, 0) + amount
        self.totals[name] = self.totals.get(name, 0) + amount

    def add_given(self, step: Step, amounts: Mapping[str, float | Later]) -> None:
        for given_name, amount in amounts.items():
            name = self._names.get(given_name)
            if name is None and len(self._names) >= MOST_NAMES:
                self._complain(f"keeps {MOST_NAMES} names, and leaves later ones out")
                continue
            name = name or self._names.setdefault(given_name, encodable(given_name))
            if not isinstance(amount, Later):
                self.add(step, name, amount)
            elif len(self.awaited) < _MOST_AWAITED:
                self.awaited.append((step, name, amount))
                step.awaited += 1
            else:
                self._complain("has too many values waiting on a device, and leaves later ones out")

    def collect(self) -> bool:
        """Take the values that have reached the host. The caller is inside the guard."""
        while self.awaited:
            step, name, later = self.awaited[0]
            try:
                if not later.is_ready():
                    return False
                if not is_amount(amount := later.read()):
                    raise ValueError(f"{name} was {amount}")
                self.add(step, name, amount)
            except Exception as error:
                pass_on_if_from_signal_handler(error)
                self._complain("has left out a value", f" ({describe(error)})")
            self.awaited.popleft()
            step.awaited -= 1
        return True

    def automatic_among(self, by_name: Mapping[str, T]) -> dict[str, T]:
        """A count that has missed some of the work would give too low a rate."""
        found = {k.removeprefix(AUTOMATIC): v for k, v in by_name.items() if AUTOMATIC in k}
        return {name: each for name, each in found.items() if MISSED + name not in self.totals}

    def as_reported(self, by_name: Mapping[str, T]) -> dict[str, T]:
        """The program's own counts come before those that the phases show."""
        by_name = dict(by_name)
        automatic = self.automatic_among(by_name)
        if (way := self.samples.way) in by_name and way is not None:
            automatic.setdefault(_SAMPLES, by_name[way])
        own = {name: each for name, each in by_name.items() if not name.startswith("\0")}
        return {k: v for k, v in automatic.items() if k not in self._names} | own

    def _complain(self, what: str, detail: str = "") -> None:
        if what not in self._complaints:
            self._complaints.add(what)
            self._notices.log(f"devtimer.count {what}{detail}. This is logged once.")
