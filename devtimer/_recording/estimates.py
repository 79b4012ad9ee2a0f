"""Estimates for the steps that the budget leaves untimed.

Such a step's length is known. Its time is divided among the paths as in a *model*, which is a
recent timed step of about the same length. So the shares still add up to the true time, and a stall
in one timed step is not multiplied by the number of steps that it stands for.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Collection
from typing import Any, NamedTuple

from .._records import OUTSIDE, UNTIMED
from .history import History, Run
from .sweep import Tally

_MODELS = 16
_ALIKE = 1.25  # a group's own timed step is the model for steps within this ratio of it
_MOST_STRETCH = 1.5  # a model is not stretched further than this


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
        self._run: Run | None = None
        self._amounts: Counter[str] = Counter()
        self._unknown: list[float] = []  # of each untimed step, the seconds in no timed span
        self._tally, self._behind = Tally(), 0

    def add_timed(self, step: Any, tally: Tally, is_behind: bool, rare: Collection[str]) -> None:
        """The `rare` paths are timed in every step, so a model must not bring them in again."""
        self._note(step, True, is_behind)
        self._tally.add(tally)
        model = Tally()
        model.add(tally, without=rare)
        if (seconds := sum(model.cost.values())) > 0:
            self._models.append(_Model(seconds, model))

    def add_untimed(self, step: Any, known: Tally | None, is_behind: bool) -> None:
        """`known` has the spans that were timed all the same."""
        self._note(step, False, is_behind)
        self._unknown.append(step.elapsed if known is None else known.cost[OUTSIDE])
        if known is not None:
            self._tally.add(known, without=[OUTSIDE])

    def add_quick(self, first: int, number: int, lengths: list[float], behind: int) -> None:
        self._extend(Run(first, first + len(lengths) - 1, number, len(lengths), 0, sum(lengths)))
        self._unknown += lengths
        self._behind += behind

    def _note(self, step: Any, is_timed: bool, is_behind: bool) -> None:
        self._extend(Run(step.index, step.index, step.number, 1, int(is_timed), step.elapsed))
        self._amounts.update(step.counts.totals())
        self._behind += is_behind

    def _extend(self, run: Run) -> None:
        self._run = run if self._run is None else self._run.joined(run)

    def move_to(self, group: int | None) -> None:
        """Finish the present group, and begin another."""
        run, unknown, tally = self._run, self._unknown, self._tally
        behind, amounts = self._behind, self._amounts
        self._begin(group)
        if run is not None:
            tally.add(guess := self._guess(unknown))
            self._history.add_run(run, tally, behind, amounts, estimated=guess.own())

    def _guess(self, lengths: list[float]) -> Tally:
        guess, models = Tally(), list(self._models)[::-1]
        if not models:
            guess.cost[UNTIMED] = sum(lengths)
            return guess
        latest, weights = models[0].seconds, [0.0] * len(models)
        for seconds in filter(None, lengths):
            if latest / _ALIKE <= seconds <= latest * _ALIKE:
                weights[0] += seconds / latest
                continue
            ratios = [seconds / model.seconds for model in models]
            distances = [max(ratio, 1 / ratio) for ratio in ratios]
            nearest = distances.index(min(distances))
            if ratios[nearest] <= _MOST_STRETCH:
                weights[nearest] += ratios[nearest]
            else:  # it is a stall like no other, so only the shortest model's part of it is known
                shortest = ratios.index(max(ratios))
                weights[shortest] += 1.0
                guess.cost[UNTIMED] += seconds - models[shortest].seconds
        for model, weight in zip(models, weights, strict=True):
            if weight:
                guess.add(model.tally, weight)
        return guess
