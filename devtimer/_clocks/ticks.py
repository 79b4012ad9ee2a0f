"""Measuring a clock's tick from the stamps of ordinary spans, since a tick can grow.

A runtime that keeps its time in a float doubles its tick whenever the clock's age doubles.
"""

from __future__ import annotations

from collections import deque
from itertools import pairwise

from .calibration import FINE_TICK
from .reading import Mark

_WINDOW = 16  # gaps between stamps
_RECENT = 5  # so many are enough to show a sudden change
_NOISE = 70e-9  # in a gap that was read in float32 milliseconds


def _is_multiple(gap: float, step: float) -> bool:
    steps = round(gap / step)
    return abs(gap - steps * step) <= _NOISE * (1 + 2 * steps)


def _step_of(gaps: list[float], fewest: int) -> float:
    """A coarse step that the gaps are multiples of, if `fewest` different ones show it, or 0."""
    values = [0.0]
    for gap in sorted(gaps):
        if gap - values[-1] > 2 * _NOISE:
            values.append(gap)
    step = min((b - a for a, b in pairwise(values)), default=0.0)
    if step <= FINE_TICK:
        return 0.0
    # Noise grows with the number of steps, until a gap fits any step at all.
    telling = [gap for gap in values[1:] if _NOISE * gap / step < step / 64]
    enough = len(telling) >= fewest and all(_is_multiple(gap, step) for gap in values)
    return step if enough else 0.0


class TickGauge:
    """The latest stamps of one timeline."""

    def __init__(self) -> None:
        self._stamps: deque[float] = deque(maxlen=_WINDOW + 1)
        self._last_seen = 0.0
        self._has_tie = False  # two markers had one stamp, though the host saw them run apart
        self.saw_zero = False  # a span read 0

    def note(self, run: list[Mark]) -> None:
        stamps, first = self._stamps, run[0]
        if stamps and first.stamp == stamps[-1] and first.submitted > self._last_seen:
            self._has_tie = True
        stamps.extend([mark.stamp for mark in run[-_WINDOW - 1 :]])
        self._last_seen = run[-1].seen

    def measure(self, believed: float, *later: float) -> float:
        """The tick that the stamps show, else the one believed, unless they refute it: then 0."""
        gaps = [abs(b - a) for a, b in pairwise((*self._stamps, *later))]
        has_ties = self._has_tie or (len(gaps) >= _WINDOW and gaps.count(0.0) > 1)
        # Kernels of one exact length look like a tick, unless some spans read nothing at all.
        fewest = 1 if self._has_tie or (has_ties and self.saw_zero) else 2 if has_ties else 3
        step = _step_of(gaps, fewest) or _step_of(gaps[-_RECENT:], 1 if self._has_tie else 3)
        self._has_tie = self._has_tie and not step and not any(gaps[-_RECENT:])
        if believed > FINE_TICK and not all(_is_multiple(gap, believed) for gap in gaps[-_RECENT:]):
            return step
        return step if step > 1.5 * believed else believed
