"""Estimates for the steps that the budget leaves untimed.

Such a step's length is known. Its time is divided among the paths as in a *model*, which is a
recent timed step of about the same length. So the shares still add up to the true time, and a stall
in one timed step is not multiplied by the number of steps that it stands for.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Collection
from typing import Any, NamedTuple

from .._records import OUTSIDE, UNTIMED
from .history import History, Run
from .sweep import Tally

_MODELS = 16
_ALIKE = 1.25  # a group's own timed step is the model for steps within this ratio of it
_MOST_STRETCH = 1.5  # time beyond this multiple of the nearest model belongs to no known path


class _Model(NamedTuple):
    seconds: float
    tally: Tally


class Estimates:
    """It gathers one group of steps at a time, and gives each to the history as one window."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._models: deque[_Model] = deque(maxlen=_MODELS)
        self._begin(None)

    def _begin(self, group: int | None) -> None:
        self.group = group
        self._steps: list[Any] = []
        self._unknown: list[float] = []  # of each untimed step, the seconds in no timed span
        self._tally, self._behind = Tally(), 0

    def add_timed(self, step: Any, tally: Tally, is_behind: bool, rare: Collection[str]) -> None:
        """The `rare` paths are timed in every step, so a model must not bring them in again."""
        self._note(step, is_behind)
        self._tally.add(tally)
        model = Tally()
        model.add(tally, without=rare)
        if (seconds := sum(model.cost.values())) > 0:
            self._models.append(_Model(seconds, model))

    def add_untimed(self, step: Any, known: Tally | None, is_behind: bool) -> None:
        """`known` has the spans that were timed all the same."""
        self._note(step, is_behind)
        self._unknown.append(step.elapsed if known is None else known.cost[OUTSIDE])
        if known is not None:
            self._tally.add(known, without=[OUTSIDE])

    def _note(self, step: Any, is_behind: bool) -> None:
        self._steps.append(step)
        self._behind += is_behind

    def move_to(self, group: int | None) -> None:
        """Finish the present group, and begin another."""
        steps, unknown, tally, behind = self._steps, self._unknown, self._tally, self._behind
        self._begin(group)
        if not steps:
            return
        guess = self._guess(unknown)
        tally.add(guess)
        amounts: Counter[str] = Counter()
        for step in steps:
            amounts.update(step.counts.totals())
        seconds, timed = sum(step.elapsed for step in steps), len(steps) - len(unknown)
        run = Run(steps[0].index, steps[-1].index, steps[0].number, len(steps), timed, seconds)
        self._history.add_run(run, tally, behind, amounts, estimated=guess.own())

    def _guess(self, lengths: list[float]) -> Tally:
        guess, models = Tally(), list(self._models)
        weights: dict[int, float] = defaultdict(float)
        for seconds in filter(None, lengths):
            explained = 0.0
            if models:
                ratios = [seconds / models[-1].seconds]
                if not 1 / _ALIKE <= ratios[0] <= _ALIKE:
                    ratios = [seconds / model.seconds for model in reversed(models)]
                age = min(range(len(ratios)), key=lambda at: max(ratios[at], 1 / ratios[at]))
                weights[age] += ratios[age] if ratios[age] <= _MOST_STRETCH else 1.0
                explained = seconds if ratios[age] <= _MOST_STRETCH else models[-1 - age].seconds
            if explained < seconds:
                guess.cost[UNTIMED] += seconds - explained
        for age, weight in weights.items():
            guess.add(models[-1 - age].tally, weight)
        return guess
