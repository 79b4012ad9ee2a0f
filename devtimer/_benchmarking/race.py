"""Finds the fastest of a sweep's rivals at one point."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from .intervals import UNKNOWN, LowAndHigh, median_rank
from .pairs import Pairs
from .rounds import EARLY_RISK, LAST_RISK, Rounds
from .task import Task

_FEWEST_IF_GROSS, _GROSS = 3, 3.0
_SECOND_CHANCE = 12  # samples


class Standing(NamedTuple):
    """How a rival compares with the leader."""

    ratio: float
    interval: LowAndHigh
    is_slower: bool


@dataclass
class Race(Rounds[Task]):
    """A rival that is clearly beaten stops, and leaves its time to the others."""

    eligible: Collection[Task]  # only these may win

    _first_look = 12

    def __post_init__(self) -> None:
        self._beaten: set[Task] = set()
        self._comparisons = max(1, math.comb(len(self.entrants), 2))  # they share the risks

    def _running(self) -> list[Task]:
        return [task for task in self.entrants if task not in self._beaten]

    def _start_over(self) -> None:
        self._beaten.clear()  # the rival that beat them may have failed
        super()._start_over()

    def _take_round(self, order: list[Task]) -> None:
        super()._take_round(order)
        if self._count == _FEWEST_IF_GROSS:
            for task, pairs in self._against_the_leader().items():
                if min(pairs.ratios) > _GROSS:
                    self._beaten.add(task)

    def _are_enough(self) -> bool:
        has_interval = median_rank(self._count, 1 - LAST_RISK / self._comparisons) is not None
        return self._count >= _FEWEST_IF_GROSS and (has_interval or len(self._running()) == 1)

    def _is_decided(self) -> bool:
        (leader, _), *others = self._against_the_leader().items()
        is_open = False
        for task, pairs in others:
            outcome = pairs.settled_outcome(EARLY_RISK / self._comparisons)
            if outcome == "slower" or task in self._beaten:
                self._beaten.add(task)
            elif outcome != "same" and task in self.eligible:
                is_open = True
        if is_open:
            return False
        stopped_at_once = [task for task in self.entrants if len(task.samples) == _FEWEST_IF_GROSS]
        has_sped_up = any(map(self._has_sped_up, stopped_at_once))
        if has_sped_up or not leader.samples:  # the clock may have failed meanwhile
            self._start_over()
            return False
        return True

    def _has_sped_up(self, task: Task) -> bool:
        """Spend spare time on a rival that stopped at once, as it may have been warming up."""
        for _ in range(_SECOND_CHANCE):
            if task in self.entrants and not self.limit.past(1):
                self.sample(task)
        before, after = task.samples[:_FEWEST_IF_GROSS], task.samples[_FEWEST_IF_GROSS:]
        task.forget(slice(_FEWEST_IF_GROSS, None))
        has_halved = not before or max(after[-2:], default=math.inf) < min(before) / 2
        return has_halved and task in self.entrants

    def _against_the_leader(self) -> dict[Task, Pairs]:
        """The leader comes first. Of those that may win, it has the least of each round's time."""
        field = [task for task in self._running() if task in self.eligible] or self._running()
        leader = min(field, key=lambda task: field[0].paired(task, self.threshold).ratio)
        return {task: leader.paired(task, self.threshold) for task in [leader, *self.entrants]}

    def standings(self) -> dict[Task, Standing]:
        """The leader comes first."""
        if not self.entrants:
            return {}
        found = {}
        for task, pairs in self._against_the_leader().items():
            interval = pairs.interval(LAST_RISK / self._comparisons)
            if interval == UNKNOWN:
                interval = min(pairs.ratios), max(pairs.ratios)
            is_slower = task in self._beaten or pairs.outcome(interval) == "slower"
            found[task] = Standing(pairs.ratio, interval, is_slower)
        return found

    def drift_factors(self, standings: dict[Task, Standing]) -> dict[Task, float]:
        """Factors that bring the rivals that stopped early to the machine's speed over all rounds.

        There are none unless one of them reads faster than a rival that outlasted and beat it.
        """
        medians = {task: median(task.samples) for task in standings}
        is_misleading = any(
            len(loser.samples) < len(other.samples)
            and standings[loser].ratio > standings[other].ratio
            and medians[loser] <= medians[other]
            for loser, other in itertools.permutations(standings, 2)
        )
        if not is_misleading:
            return {}
        rounds = max(len(task.samples) for task in standings)
        early = [task for task in standings if len(task.samples) < rounds]
        unit = max(medians[task] / standings[task].ratio for task in standings if task not in early)
        return {task: unit * standings[task].ratio / medians[task] for task in early}
