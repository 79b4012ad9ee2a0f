"""Which of the monitor's samples were taken in steps, and in which span."""

from __future__ import annotations

from collections import deque

from .._analysis.samples import START_UP
from .._log.events import Interval
from .._records import OUTSIDE
from .._turn import Turn
from .program import WatchedProgram
from .tally import Sample, SampleSums

_SORT_EVERY = 32  # samples
_PATIENCE = 0.1


class SamplesInSteps:
    """A sample waits until the log has been read that far, which gives it its step and its path."""

    def __init__(self, program: WatchedProgram) -> None:
        self._program, self._turn = program, Turn()
        self._recent: deque[Sample] = deque()
        self._before_steps, self._in_steps = SampleSums(), SampleSums()
        self._between_steps, self._in_open_step = SampleSums(), SampleSums()
        self._open_at: float | None = None  # the time of a sample in that last tally

    def add(self, sample: Sample) -> None:
        self._recent.append(sample)
        if not len(self._recent) % _SORT_EVERY:
            self._program.read(False)
            self._turn.run(self._sort)

    def totals(self) -> tuple[SampleSums, SampleSums]:
        """Of the steps, and of the rest. A program without steps has it all in the first."""
        total, beside_steps = SampleSums(), SampleSums()

        def add_up() -> None:
            self._sort()
            if self._program.reader.periods:
                total.absorb(self._in_steps)
                beside_steps.absorb(self._before_steps, START_UP)
                others = beside_steps
            else:
                total.absorb(self._before_steps)
                others = total
            others.absorb(self._between_steps)
            others.absorb(self._in_open_step)

        self._program.read(False)
        self._turn.run(add_up, _PATIENCE)
        return total, beside_steps

    def _sort(self) -> None:
        reader = self._program.reader
        read_until, open_since = reader.read_until, reader.step.began
        periods = list(reader.periods)

        def tally_for(at: float) -> SampleSums:
            if any(began <= at <= ended for began, ended in reversed(periods)):
                return self._in_steps
            return self._between_steps if periods and at > periods[0][0] else self._before_steps

        if self._open_at is not None and self._open_at < open_since:
            tally_for(self._open_at).absorb(self._in_open_step)
            self._in_open_step, self._open_at = SampleSums(), None
        while self._recent and self._recent[0].at <= read_until:
            sample = self._recent.popleft()
            if sample.at >= open_since:
                tally, self._open_at = self._in_open_step, sample.at
            else:
                tally = tally_for(sample.at)
            tally.add(_path_of(sample.innermost), sample)
        for tally in self._before_steps, self._in_steps, self._between_steps, self._in_open_step:
            tally.trim()


def _path_of(interval: Interval | None) -> str:
    while interval is not None and interval.row is None:
        interval = interval.parent
    return OUTSIDE if interval is None or interval.row is None else interval.row.path
