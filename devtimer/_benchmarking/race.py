"""Finds the fastest of any number of rivals."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Collection
from statistics import median
from typing import NamedTuple

from .contest import may_have_a_tail, mean_disagrees, ratios, take_round
from .intervals import Interval, Outcome, outcome_of, paired_outcome, sign_interval
from .measuring import MOST_SAMPLES, STOP_AT_EARLIEST, TimeLimit
from .task import Task

_FIRST_LOOK, _MOST_LOOKS = 12, 10
_EARLY_RISK, _LAST_RISK = 0.01, 0.025  # of a false finding, shared among the pairs of rivals
_FEWEST_IF_GROSS, _GROSS = 3, 3.0


class Standing(NamedTuple):
    """How a rival compares with the leader."""

    ratio: float
    interval: Interval
    outcome: Outcome


class Race:
    """Rivals take turns. One that is clearly beaten retires, and leaves its time to the others."""

    def __init__(self, tasks: list[Task], eligible: Collection[Task], threshold: float) -> None:
        """`tasks` are those still running. Whoever samples them removes one that fails."""
        self.running, self._eligible, self._threshold = tasks, eligible, threshold
        self._retired: list[Task] = []
        self._pairs = max(1, len(tasks) * (len(tasks) - 1) // 2)

    def run(self, sample: Callable[[Task], object], limit: TimeLimit) -> bool:
        """Return whether it was decided before the time was up."""
        coin, looks, next_look, rounds = random.Random(), 0, _FIRST_LOOK, 0
        for task in self.running:
            task.forget()
        while self.running:
            count = len(self.running)
            before, rounds = rounds, take_round(self.running, sample, coin)
            # Samples were dropped, or a rival failed that may have beaten the retired ones.
            if rounds < before or len(self.running) < count:
                self._recall()
                rounds, next_look = 0, _FIRST_LOOK
            if rounds == _FEWEST_IF_GROSS:
                self._retire(lambda each: min(each) > _GROSS)
            is_enough = rounds >= _FEWEST_IF_GROSS and (
                len(self.running) == 1 or sign_interval(range(rounds), self._confidence(_LAST_RISK))
            )
            if is_enough and (limit.past(1) or rounds >= MOST_SAMPLES):
                return False
            if rounds >= next_look and looks < _MOST_LOOKS and limit.past_minimum(STOP_AT_EARLIEST):
                looks, next_look = looks + 1, rounds * 3 // 2
                self._retire(lambda each: self._early_outcome(each) == "slower")
                if all(map(self._is_level, self.running)):
                    if not self._has_a_loser_sped_up(sample, limit):
                        return True
                    self._recall()
                    rounds, next_look = 0, _FIRST_LOOK
        return False

    def _has_a_loser_sped_up(self, sample: Callable[[Task], object], limit: TimeLimit) -> bool:
        """Spend spare time on the rivals that retired at once, as they may have been warming up."""
        for task in [each for each in self._retired if len(each.samples) == _FEWEST_IF_GROSS]:
            self._retired.remove(task)
            self.running.append(task)  # where whoever samples it can remove it, if it fails
            for _ in range(_FIRST_LOOK):
                if not limit.past(1):
                    sample(task)
            if task not in self.running:
                continue
            before, after = task.samples[:_FEWEST_IF_GROSS], task.samples[_FEWEST_IF_GROSS:]
            if not before or max(after[-2:], default=math.inf) < min(before) / 2:
                return True
            task.forget(slice(_FEWEST_IF_GROSS, None))
            self.running.remove(task)
            self._retired.append(task)
        return False

    def entered(self) -> list[Task]:
        return [*self.running, *self._retired]

    def _recall(self) -> None:
        self.running += self._retired
        self._retired = []
        for task in self.running:
            task.forget()

    def _confidence(self, risk: float) -> float:
        return 1 - risk / self._pairs

    def _early_outcome(self, each: list[float]) -> Outcome:
        interval = sign_interval(each, self._confidence(_EARLY_RISK / _MOST_LOOKS))
        return outcome_of(interval, self._threshold) if interval else "inconclusive"

    def _is_level(self, task: Task) -> bool:
        leader = self.leader()
        if leader is None or task is leader or task not in self._eligible:
            return True
        is_same = self._early_outcome(ratios(leader, task)) == "same"
        return is_same and not may_have_a_tail(leader, task, self._threshold)

    def _retire(self, is_beaten: Callable[[list[float]], bool]) -> None:
        if (leader := self.leader()) is not None:
            for task in [task for task in self.running if is_beaten(ratios(leader, task))]:
                # A rival whose mean disagrees may have the better tail.
                if not mean_disagrees(leader, task, "slower"):
                    self.running.remove(task)
                    self._retired.append(task)

    def leader(self) -> Task | None:
        """The quickest of those that may win, by its share of each round's time."""
        running = [task for task in self.running if task.samples]
        field = [task for task in running if task in self._eligible] or running
        return min(field, key=lambda task: median(ratios(field[0], task)), default=None)

    def standings(self) -> dict[Task, Standing]:
        if (leader := self.leader()) is None:
            return {}
        found = {leader: Standing(1.0, (1.0, 1.0), "same")}
        for task in self.entered():
            each = ratios(leader, task)
            interval = sign_interval(each, self._confidence(_LAST_RISK)) or (min(each), max(each))
            outcome = paired_outcome(median(each), interval, self._threshold)
            found.setdefault(
                task,
                Standing(median(each), interval, "slower" if task in self._retired else outcome),
            )
        return found
