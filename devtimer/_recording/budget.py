"""The budget: which steps are timed, so that timing stays under a share of the run.

Steps come in *groups*, whose width is a power of two, and one step of each group is timed. Which
one depends only on the steps' places. A step that is timed in a wide group is timed in every
narrower one too, so ranks that choose different widths still share the sparser sample.
"""

from __future__ import annotations

import math
from collections import Counter, deque
from typing import NamedTuple

from .._clocks.lane import Lane
from .._settings import Settings
from .row import Row
from .sweep import Entry, ended_within

FIRST_STEPS = 100  # these are all timed
_WARM_UP, _REVIEW_EVERY = 32, 128  # steps
_WIDEST = 4096
_KEPT_STEPS, _REGULAR = 32, 1 / 8  # a regular path is in this share of the recent timed steps
# What timing costs with cold caches. Fixed figures, unlike measured ones, are equal on all ranks.
_STEP_COST, _HOST_SPAN_COST, _DEVICE_SPAN_COST, _PHASE_COST = 600e-6, 30e-6, 100e-6, 300e-6
_RECORDS_A_SPAN = 4  # a span on a slow runtime costs about this many times its first call there
_FOR_TIMED_STEPS = 0.5  # of the budget; the rest is for the other steps, and for the monitor
_MASK = 2**64 - 1


class _Timed(NamedTuple):
    paths: set[str]
    on_host: int
    on_device: int
    of_phases: int
    record_cost: float
    waits: bool  # its spans wait for the device, and so cost all the overlap with it


def timed_step(first: int, width: int) -> int:
    """The timed step of a group. Each half of a group is as likely as the other to hold it."""
    while width := width >> 1:
        mixed = (2 * first + 2 * width) * 0x9E3779B97F4A7C15 & _MASK
        for multiplier in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB:
            mixed = (mixed ^ mixed >> 29) * multiplier & _MASK
        first += width * (mixed >> 63)
    return first


class Budget:
    """Only the stepping thread changes it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.clear()

    def clear(self) -> None:
        # The paths whose spans are only counted now. It is empty in a timed step.
        self.untimed_paths: frozenset[str] = frozenset()
        self.regular_paths: frozenset[str] = frozenset()
        self.group: int | None = None  # the first step of the present group, if that has several
        self.untimed_steps = 0
        self.step_length = math.inf
        self._recent: deque[_Timed] = deque(maxlen=_KEPT_STEPS)
        self._width, self._group_end, self._chosen = 1, 0, 0
        self._review_at, self._reviewed = FIRST_STEPS, (0, math.nan)

    def time_everything(self) -> None:
        """If the budget has just lapsed, that holds for the rest of this step too."""
        if self._settings.share_for_timing >= 1 and self.untimed_paths:
            self.untimed_paths = frozenset([""])  # the step as a whole still counts as untimed

    def end_step(self, index: int, began: float, now: float, entries: list[Entry]) -> None:
        """Take the spans of the step that has ended, and decide about the next."""
        following = index + 1
        if self.untimed_paths:
            self.untimed_steps += 1
        elif self._settings.share_for_timing < 1:
            self._recent.append(_summary(ended_within(entries, began, now)))
        if following == _WARM_UP:
            self._reviewed = (following, now)
        if following >= self._group_end or self._settings.share_for_timing >= 1:
            self._begin_group(following, now)
        self.untimed_paths = frozenset() if following == self._chosen else self.regular_paths

    def untimed_run(self, index: int) -> int:
        """How many steps from this one on are untimed, in this group."""
        end = self._chosen if self._chosen >= index else self._group_end
        return end - index if self.untimed_paths else 0

    def _begin_group(self, first: int, now: float) -> None:
        if first >= self._review_at:
            self._review(first, now)
        is_on = self._settings.share_for_timing < 1 and self.regular_paths
        width = min(self._width, first & -first) if is_on else 1
        self.group = first if width > 1 else None
        self._group_end, self._chosen = first + width, timed_step(first, width)

    def _review(self, index: int, now: float) -> None:
        (earlier, then), self._reviewed = self._reviewed, (index, now)
        self._review_at = (index // _REVIEW_EVERY + 1) * _REVIEW_EVERY
        if not (self._recent and now > then):
            return
        self.step_length = length = (now - then) / (index - earlier)
        seen = Counter(path for step in self._recent for path in step.paths)
        least = max(2, _REGULAR * len(self._recent))
        self.regular_paths = frozenset(path for path, count in seen.items() if count >= least)
        allowed = _FOR_TIMED_STEPS * self._settings.share_for_timing * length
        needed = self._cost_of_a_step() / allowed
        # A width stays while it is near enough, since each change is one at which ranks can part.
        if not self._width / 3 < needed <= self._width:
            self._width = min(_WIDEST, 2 ** max(0, math.ceil(math.log2(needed))))

    def _cost_of_a_step(self) -> float:
        steps = self._recent
        slow = _RECORDS_A_SPAN * sorted(step.record_cost for step in steps)[len(steps) // 2]
        doublings = math.ceil(math.log2(max(1.0, slow / _DEVICE_SPAN_COST)))
        device_span = _DEVICE_SPAN_COST * 2.0**doublings
        spans = sum(_HOST_SPAN_COST * step.on_host + device_span * step.on_device for step in steps)
        spans += _PHASE_COST * sum(step.of_phases for step in steps)
        return _STEP_COST + spans / len(steps) + self.step_length / 2 * steps[-1].waits


def _summary(entries: list[Entry]) -> _Timed:
    entries = [entry for entry in entries if entry[0].may_go_untimed]
    on_device = [(lane, reading) for _, _, _, lane, reading in entries if lane and reading.start]
    return _Timed(
        {entry[0].path for entry in entries},
        len(entries) - len(on_device),
        len(on_device),
        sum(type(entry[0]) is not Row for entry in entries),
        min((each.began - each.start.submitted for _, each in on_device), default=0.0),
        any(reading.fenced or type(lane) is not Lane for lane, reading in on_device),
    )
