"""Finds the fastest of a sweep's rivals at one point."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from .intervals import UNKNOWN, Interval, median_rank
from .measuring import TimeLimit
from .pairs import Pairs
from .rounds import EARLY_RISK, LAST_RISK, Rounds
from .task import Task

_FEWEST_IF_GROSS, _GROSS = 3, 3.0
_SECOND_CHANCE = 12  # samples


class Standing(NamedTuple):
    """How a rival compares with the leader."""

    ratio: float
    interval: Interval
    is_slower: bool


class Race(Rounds[Task]):
    """A rival that is clearly beaten stops, and leaves its time to the others."""

    _first_look = 12

    def __init__(
        self,
        running: list[Task],
        sample: Callable[[Task], object],
        threshold: float,
        limit: TimeLimit,
        eligible: Collection[Task],
    ) -> None:
        """Only the `eligible` may win."""
        super().__init__(running, sample, threshold, limit)
        self._eligible = eligible
        self.beaten: list[Task] = []
        self._comparisons = max(1, math.comb(len(running), 2))  # they share the risks

    def _start_over(self) -> None:
        """The beaten run again, since the rival that beat them may have failed."""
        self.running += self.beaten
        self.beaten = []
        super()._start_over()

    def _take_round(self) -> None:
        super()._take_round()
        if self._count == _FEWEST_IF_GROSS:
            self._stop_beaten(lambda pairs: min(pairs.ratios) > _GROSS)

    def _are_enough(self) -> bool:
        has_interval = median_rank(self._count, 1 - LAST_RISK / self._comparisons) is not None
        return self._count >= _FEWEST_IF_GROSS and (has_interval or len(self.running) == 1)

    def _is_decided(self) -> bool:
        risk = EARLY_RISK / self._comparisons
        self._stop_beaten(lambda pairs: pairs.settled_outcome(risk) == "slower")
        leader = self._leader()
        for task in self.running:
            is_contender = task in self._eligible and task is not leader
            if (
                is_contender
                and leader.paired(task, self._threshold).settled_outcome(risk) != "same"
            ):
                return False
        if self._has_a_loser_sped_up() or not leader.samples:  # the clock may have failed meanwhile
            self._start_over()
            return False
        return True

    def _stop_beaten(self, is_beaten: Callable[[Pairs], bool]) -> None:
        leader = self._leader()
        for task in self.running[:]:
            if is_beaten(leader.paired(task, self._threshold)):
                self.running.remove(task)
                self.beaten.append(task)

    def _has_a_loser_sped_up(self) -> bool:
        """Spend spare time on the rivals that stopped at once, as they may have been warming up."""
        for task in [each for each in self.beaten if len(each.samples) == _FEWEST_IF_GROSS]:
            self.beaten.remove(task)
            self.running.append(task)  # where whoever samples it can remove it, if it fails
            for _ in range(_SECOND_CHANCE):
                if task in self.running and not self._limit.past(1):
                    self._sample(task)
            if task not in self.running:
                continue
            before, after = task.samples[:_FEWEST_IF_GROSS], task.samples[_FEWEST_IF_GROSS:]
            if not before or max(after[-2:], default=math.inf) < min(before) / 2:
                return True
            task.forget(slice(_FEWEST_IF_GROSS, None))
            self.running.remove(task)
            self.beaten.append(task)
        return False

    def _leader(self) -> Task:
        """The quickest of those that may win, by its share of each round's time."""
        field = [task for task in self.running if task in self._eligible] or self.running
        return min(field, key=lambda task: field[0].paired(task, self._threshold).ratio)

    def standings(self) -> dict[Task, Standing]:
        """The leader comes first."""
        if not self.running:
            return {}
        leader, found = self._leader(), {}
        for task in dict.fromkeys([leader, *self.running, *self.beaten]):
            pairs = leader.paired(task, self._threshold)
            interval = pairs.interval(LAST_RISK / self._comparisons)
            if interval == UNKNOWN:
                interval = min(pairs.ratios), max(pairs.ratios)
            is_slower = task in self.beaten or pairs.outcome(interval) == "slower"
            found[task] = Standing(pairs.ratio, interval, is_slower)
        return found
