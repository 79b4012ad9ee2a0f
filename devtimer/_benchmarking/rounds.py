"""The paired sampling of `compare`, `sweep` and the paired gate.

A *round* has one sample of each entrant, in random order, so that drift affects all alike. A *look*
asks whether the rounds so far decide the question, and each look is a chance of a false finding.
"""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from .measuring import MOST_SAMPLES, STOP_AT_EARLIEST, TimeLimit

_MOST_LOOKS = 10
EARLY_RISK = 0.01 / _MOST_LOOKS  # of a false finding at one look
LAST_RISK = 0.025  # of a false finding once the time is up


class _Entrant(Protocol):
    samples: list[float]

    def forget(self, which: slice = ...) -> None: ...


Entrant = TypeVar("Entrant", bound=_Entrant)


@dataclass
class Rounds(ABC, Generic[Entrant]):
    """A subclass gives the rule for when to stop.

    `sample` adds a sample to an entrant. It may instead drop samples, or remove entrants from the
    list, and the rounds then start over.
    """

    entrants: list[Entrant]
    sample: Callable[[Entrant], object]
    threshold: float
    limit: TimeLimit

    _first_look = 16  # rounds; each later look has half as many again
    _count = _next_look = 0

    @abstractmethod
    def _is_decided(self) -> bool:
        """Take a look."""

    def _are_enough(self) -> bool:
        """Whether the rounds so far will do, if the time is up."""
        return self._count > 0

    def _running(self) -> list[Entrant]:
        return self.entrants

    def run(self) -> bool:
        """Return whether the question was decided before the time was up."""
        coin, looks = random.Random(), 0  # the program's own stream is left alone
        self._start_over()
        while running := self._running():
            self._take_round(coin.sample(running, len(running)))
            if (self.limit.past(1) or self._count >= MOST_SAMPLES) and self._are_enough():
                return False
            is_due = self._count >= self._next_look and looks < _MOST_LOOKS
            if is_due and self.limit.past_minimum(STOP_AT_EARLIEST):
                looks, self._next_look = looks + 1, self._count * 3 // 2
                if self._is_decided():
                    return True
        return False

    def _start_over(self) -> None:
        self._count, self._next_look = 0, self._first_look
        for entrant in self.entrants:
            entrant.forget()

    def _take_round(self, order: list[Entrant]) -> None:
        entered = len(self.entrants)
        for entrant in order:
            if entrant in self.entrants:
                self.sample(entrant)
        complete = min(len(entrant.samples) for entrant in order)
        if complete < self._count or len(self.entrants) < entered:
            self._start_over()
            return
        self._count = complete
        for entrant in order:  # a sample without its partners is dropped
            entrant.forget(slice(complete, None))
