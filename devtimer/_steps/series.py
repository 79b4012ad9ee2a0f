"""Steps of one kind, and where they lie in the run.

If a source that has ended steps is overruled, the later steps may be of quite another length, as
epochs are beside batches. Each kind therefore has a history of its own, and a profile has the
history of the kind that matters most.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from .boundaries import CALLS, EVALUATION, INFERENCE
from .history import History
from .sampling import Sampling
from .step import Step

if TYPE_CHECKING:
    from .._analysis.data import Run


class Series:
    def __init__(self, first: Step, history: History) -> None:
        self.source, self.history = first.source, history
        self.count = 0
        # The program's seconds since the run began, at the first step's start and at each end.
        self._first_ended = self._last_ended = first.before + first.seconds
        self._first_began = first.before if first.has_start else self._first_ended
        self._seconds = 0.0

    @property
    def importance(self) -> tuple[bool, float]:
        return self.source not in (
            EVALUATION,
            INFERENCE,
            CALLS,
        ), self._last_ended - self._first_ended

    def add(self, step: Step, sampling: Sampling) -> None:
        """The first step is seldom typical, so the history omits it."""
        self.count += 1
        self.source, self._last_ended = step.source, step.before + step.seconds
        if step.has_start:
            self.history.note_length(step.seconds)
            if self.count > 1:
                self._seconds += step.seconds
                if sampling.is_on:
                    sampling.add_to(self.history, step)
                else:
                    self.history.add(step)

    def divide_run(self, length: float, own: float, own_before_the_log: float) -> Run:
        from .._analysis.data import Run

        last_ended = self._last_ended - own_before_the_log
        length = max(length, own + last_ended)
        return Run(
            length=length,
            start_up=max(0.0, self._first_began - own_before_the_log),
            first_step=self._first_ended - self._first_began,
            steps=self._seconds,
            between=max(0.0, self._last_ended - self._first_ended - self._seconds),
            after=max(0.0, length - own - last_ended),
            devtimer=own,
        )
