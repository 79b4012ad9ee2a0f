"""Which of the monitor's samples count. In a program with steps, only those in steps do."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from .._log.events import Interval
from .._records import OUTSIDE
from .._turn import Turn
from .places import Place
from .program import WatchedProgram
from .tally import SampleSums

_SORT_EVERY = 32  # samples
_PATIENCE = 0.1


class Sample(NamedTuple):
    at: float
    seconds: float  # that it stands for
    place: Place | None  # None if the device was left alone
    innermost: Interval | None = None
    is_dry: bool = False
    is_late: bool = False
    lacked_the_gil: bool = False  # that is why it was late

    def while_blocked(self, seconds: float) -> Sample:
        """The next sample, if the driver blocked the monitor from this one until that was due."""
        return Sample(self.at + seconds, seconds, self.place, self.innermost)


class SamplesInSteps:
    """A sample waits until the log has been read that far, which gives it its step and its path."""

    def __init__(self, program: WatchedProgram) -> None:
        self._program, self._turn = program, Turn()
        self._recent: deque[Sample] = deque()
        self._in_steps, self._in_no_step, self._in_open_step = (
            SampleSums(),
            SampleSums(),
            SampleSums(),
        )
        self._open_at: float | None = None  # the time of a sample in that last tally

    def add(self, sample: Sample) -> None:
        self._recent.append(sample)
        if not len(self._recent) % _SORT_EVERY:
            self._program.read(False)
            self._turn.run(self._sort)

    def total(self) -> SampleSums:
        total, reader = SampleSums(), self._program.reader

        def add_up() -> None:
            self._sort()
            parts = [self._in_steps] if reader.periods else [self._in_no_step, self._in_open_step]
            for part in parts:
                total.absorb(part)

        self._program.read(False)
        self._turn.run(add_up, _PATIENCE)
        return total

    def _sort(self) -> None:
        reader = self._program.reader
        read_until, open_since = reader.read_until, reader.step.began
        periods = list(reader.periods)

        def tally_for(at: float) -> SampleSums:
            is_in_step = any(began <= at <= ended for began, ended in reversed(periods))
            return self._in_steps if is_in_step else self._in_no_step

        if self._open_at is not None and self._open_at < open_since:
            tally_for(self._open_at).absorb(self._in_open_step)
            self._in_open_step, self._open_at = SampleSums(), None
        while self._recent and self._recent[0].at <= read_until:
            at, seconds, place, innermost, is_dry, is_late, lacked_the_gil = self._recent.popleft()
            if at >= open_since:
                tally, self._open_at = self._in_open_step, at
            else:
                tally = tally_for(at)
            if place is None:
                tally.blind += seconds
            else:
                tally.add(_path_of(innermost), place, seconds, is_dry, is_late)
                tally.late_for_the_gil += seconds * lacked_the_gil
        for tally in self._in_steps, self._in_no_step, self._in_open_step:
            tally.trim()


def _path_of(interval: Interval | None) -> str:
    while interval is not None and interval.row is None:
        interval = interval.parent
    return OUTSIDE if interval is None or interval.row is None else interval.row.path
