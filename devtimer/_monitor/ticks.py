"""The moments at which a thread is sampled."""

from __future__ import annotations

import random

# The mean gap between samples grows with the profile's age, since a long job needs few.
_FIRST_GAP, _LAST_GAP = 0.010, 0.5
_GAPS_IN_ITS_AGE = 200  # this keeps the sampling error within about five points


def gap_at(age: float) -> float:
    return min(max(_FIRST_GAP, age / _GAPS_IN_ITS_AGE), _LAST_GAP)


class Ticks:
    """They do not depend on when samples are really taken, which the program can put off.

    A call that holds the GIL would otherwise also get the time before it.
    """

    def __init__(self, now: float, gap: float) -> None:
        self._random = random.Random()  # the program's own generator must not be touched
        self.gap = gap  # before the one that is due
        self.due = now + self._random.uniform(0, gap)

    def take_until(self, now: float, mean_gap: float) -> float:
        """Pass those that have come, and return the seconds that they stand for."""
        seconds = 0.0
        while self.due <= now:
            seconds += self.gap
            self.gap = mean_gap * self._random.uniform(0.7, 1.3)
            self.due += self.gap
        return seconds
