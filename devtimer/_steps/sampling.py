"""The budget: which steps are timed, and what each timed step stands for.

Steps come in *groups*, whose width is a power of two, and one step of each group is timed. Its
*weight* is the number of steps in its group. Only what recurs in most steps is sampled. A rare
span is always timed and a far slower step is unlike the others, so each stands for itself alone.

A step that is timed in a wide group is timed in every narrower one too, so ranks that choose
different widths still share the sparser sample.
"""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Hashable
from typing import NamedTuple

from .._clocks.lane import Lane
from .._log.events import Interval, Phase, StepChosen
from .._records import OUTSIDE, UNTIMED
from .._settings import Settings
from .history import History, sum_by_name
from .step import Division, Step

FIRST_STEPS = 100  # these are all timed
_REVIEW_EVERY, _WIDEST = 32, 4096  # steps
_KEPT_STEPS, _REGULAR = 32, 1 / 8  # what is regular is in this share of the recent timed steps
_FAR_SLOWER = 4.0  # times the mean step
# What timing costs with cold caches. Fixed figures, unlike measured ones, are equal on all ranks.
_STEP_COST, _HOST_SPAN_COST, _DEVICE_SPAN_COST = 200e-6, 30e-6, 100e-6
_RECORDS_A_SPAN = 4  # a span on a slow runtime costs about this many times its first call there
_FOR_TIMED_STEPS = 0.5  # of the budget; the rest is for the other steps, and for the monitor
_MOST_ENDERS = 4096
_MASK = 2**64 - 1


class _Timed(NamedTuple):
    paths: dict[Hashable, str]  # by signature
    cost: float  # of timing it
    waits: bool  # its spans wait for the device, and so cost all the overlap with it


def timed_step(first: int, width: int) -> int:
    """The timed step of a group. Each half of a group is as likely as the other to hold it."""
    while width := width >> 1:
        mixed = (2 * first + 2 * width) * 0x9E3779B97F4A7C15 & _MASK
        for multiplier in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB:
            mixed = (mixed ^ mixed >> 29) * multiplier & _MASK
        first += width * (mixed >> 63)
    return first


class Sampling:
    """The program's thread asks it about each coming step. The reader gives it each past one."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # The signatures of what is only counted now. It is empty in a timed step.
        self.untimed: frozenset[Hashable] = frozenset()
        self._untimed_until = 0.0  # a step that goes on for longer is unlike the others
        self.untimed_steps = 0
        self.is_on = False  # it has made a choice
        self._ends: Counter[Hashable] = Counter()
        self._group, self._group_end, self._chosen = 0, 0, 0
        # The reader writes these.
        self._regular: frozenset[Hashable] = frozenset()
        self._regular_paths: set[str] = set()
        self._width, self._offset = 1, 0
        self._offset_moved_at = 0  # it moves if a step has several calls of what ends it
        self._mean = math.inf
        self._recent: deque[_Timed] = deque(maxlen=_KEPT_STEPS)
        self._lengths: deque[float] = deque(maxlen=4 * _KEPT_STEPS)
        self._choices: deque[StepChosen] = deque()
        self._held: list[Step] = []
        self._sample: tuple[Step, set[str]] | None = None  # the last, with its rare paths

    def choose(self, now: float, ender: Hashable, usual_ender: Hashable) -> StepChosen | None:
        """Decide about the step that begins now, if `ender` is what ends the steps."""
        self.is_on = True
        if len(self._ends) > _MOST_ENDERS:
            self._ends = Counter({usual_ender: self._ends[usual_ender]})
        self._ends[ender] += 1
        if ender != usual_ender:
            return None
        place, is_wanted = self._ends[ender] + self._offset, self._settings.budget < 1
        if not (self._group <= place < self._group_end and is_wanted):
            width = min(self._width, place & -place) if is_wanted and place >= FIRST_STEPS else 1
            self._group, self._chosen = place, timed_step(place, width)
            self._group_end = place + width if is_wanted else 0
        is_timed = place == self._chosen
        self.untimed = frozenset() if is_timed else self._regular
        self._untimed_until = now + _FAR_SLOWER * self._mean
        group = self._group if self._group_end - self._group > 1 else None
        return StepChosen(now, self._ends[ender], group, is_timed)

    def skips(self, signature: Hashable, now: float) -> bool:
        """Whether an interval that begins now is only counted."""
        return signature in self.untimed and now < self._untimed_until

    def note_choice(self, choice: StepChosen) -> None:
        self._choices.append(choice)

    def label(self, step: Step) -> None:
        """Give an ended step the choice that held for most of it."""
        choices, middle = self._choices, (step.began + step.ended) / 2
        while len(choices) > 1 and choices[1].at <= middle:
            choices.popleft()
        if choices and choices[0].at <= middle:
            step.group, step.is_timed = choices[0].group, choices[0].is_timed
            if (offset := step.place - choices[0].index) != self._offset:
                self._offset, self._offset_moved_at = offset, step.place
            self.untimed_steps += not step.is_timed

    def add_to(self, history: History, step: Step) -> None:
        if self._held and step.group != self._held[0].group:
            self.end_group(history)
        self._learn_from(step)
        if step.group is None:
            history.add(step)
        else:
            self._held.append(step)

    def end_group(self, history: History) -> None:
        steps, self._held = self._held, []
        if not steps:
            return
        whole, alike = Division(), []
        for step in steps:
            division, known = step.division, {}
            rare = {each.row.path for each in step.intervals if each.row} - self._regular_paths
            for path in rare & division.cost.keys():
                known[path] = division.cost[path]
            rest = step.seconds - sum(known.values())
            if rest <= _FAR_SLOWER * self._mean:
                alike.append((step, rest, rare))
            elif step.is_timed:
                rare = division.host.keys() | division.cost.keys()
            else:
                whole.cost[UNTIMED] += rest
            for path in rare:
                whole.add(division, path, 1)
            history.note_if_slow(step, division.cost if step.is_timed else known | {UNTIMED: rest})
        self._weigh(whole, alike)
        history.add_group(steps, whole, sum_by_name([step.counts for step in steps]))

    def _weigh(self, whole: Division, alike: list[tuple[Step, float, set[str]]]) -> None:
        """Let the timed step stand for all the steps that are alike, in the history and the rows.

        If it was not like them, the last one that was stands for them.
        """
        untimed = sum(not step.is_timed for step, _, _ in alike)
        self._sample = next(
            ((step, rare) for step, _, rare in alike if step.is_timed), self._sample
        )
        if self._sample is None:
            whole.cost[UNTIMED] += sum(rest for _, rest, _ in alike)
            return
        sample, rare = self._sample
        for path in (sample.division.host.keys() | sample.division.cost.keys()) - rare:
            whole.add(sample.division, path, len(alike))
        for each in sample.intervals:
            is_sampled = each.signature in self._regular and _can_go_untimed(each)
            if each.row and is_sampled and math.isfinite(each.seconds):
                each.row.let_stand_in(each.seconds, untimed, each.joins)

    def _learn_from(self, step: Step) -> None:
        self._lengths.append(step.seconds)
        if step.is_timed:
            self._recent.append(_summary(step.intervals))
        if step.place % _REVIEW_EVERY or not self._recent:
            return
        self._mean = sum(self._lengths) / len(self._lengths)
        paths = {key: path for each in self._recent for key, path in each.paths.items()}
        seen = Counter(key for each in self._recent for key in each.paths)
        least = max(2, _REGULAR * len(self._recent))
        self._regular = frozenset(key for key, count in seen.items() if count >= least)
        self._regular_paths = {OUTSIDE, *(paths[key] for key in self._regular)}
        cost = sum(each.cost for each in self._recent) / len(self._recent)
        cost += self._mean / 2 if self._recent[-1].waits else 0.0
        needed = cost / max(1e-12, _FOR_TIMED_STEPS * self._settings.budget * self._mean)
        # A width stays while it is near enough, since each change is one at which ranks can part.
        if not (cost and self._regular) or step.place - self._offset_moved_at < _REVIEW_EVERY:
            self._width = 1
        elif not self._width / 3 < needed <= self._width:
            self._width = min(_WIDEST, 2 ** max(0, math.ceil(math.log2(needed))))


def _can_go_untimed(interval: Interval) -> bool:
    """A phase on the host is logged in any case, and so is a fetch."""
    if isinstance(interval, Phase):
        return interval.reading is not None
    return not getattr(interval, "is_fetch", False)


def _summary(intervals: list[Interval]) -> _Timed:
    paths = {each.signature: each.row.path for each in intervals if each.row}
    dear = [each for each in intervals if _can_go_untimed(each)]
    on_device = [each for each in dear if each.lane and each.reading.start]
    record = min((e.reading.began - e.reading.start.submitted for e in on_device), default=0.0)
    doublings = math.ceil(math.log2(max(1.0, _RECORDS_A_SPAN * record / _DEVICE_SPAN_COST)))
    cost = _HOST_SPAN_COST * (len(dear) - len(on_device))
    cost += _DEVICE_SPAN_COST * 2.0**doublings * len(on_device)
    waits = any(each.reading.fenced or type(each.lane) is not Lane for each in on_device)
    return _Timed(paths, _STEP_COST + cost if dear else 0.0, waits)
