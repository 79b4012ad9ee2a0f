"""Comparing the ranks' own work, step by step."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Any, NamedTuple

from ..._records import OUTSIDE, item_by_name
from ..._roles import PEERS
from ..._text import duration
from ..data import Process
from ..roles import Roles
from . import meetings, significance, without_steps
from .ranks import Rank, from_histories, from_totals

_LEAST_SHARE, _LEAST_EXCESS = 0.02, 100e-6  # of a step, and in seconds
_FEWEST_TRACED_STEPS = 3  # fewer show nothing of how much a step varies
_LEAST_IMBALANCE = 0.05  # of the step
_FEWEST_WHOLE_STEPS = 8


class Straggler(NamedTuple):
    """A span that makes a rank late. It takes `excess` seconds a step more than on the others."""

    rank: int
    path: str
    excess: float

    def __getitem__(self, key: Any) -> Any:
        return item_by_name(self, key)


class Imbalance(NamedTuple):
    """How much longer each step's slowest rank works than the mean of the ranks."""

    seconds: float
    share: float  # of the step
    path: str


@dataclass
class RankComparison:
    stragglers: list[Straggler] = field(default_factory=list)  # the worst first
    imbalance: Imbalance | None = None
    assumed: list[str] = field(default_factory=list)  # paths that seem to wait, though unmarked
    unclear: list[str] = field(default_factory=list)  # of these, some wait and some are slow
    is_of_the_run: bool = False  # there are no steps, so an excess is that of the whole run

    def how_much_longer(self, excess: float) -> str:
        how = "longer, over the whole run," if self.is_of_the_run else "a step longer"
        return f"{duration(excess)} {how}"


def compare(processes: list[Process], roles: Roles) -> RankComparison:
    if len({process.rank for process in processes}) < 2:
        return RankComparison()
    if without_steps.have_only_waits(processes, roles):
        excess = without_steps.excess_by_rank(processes)
        late = [Straggler(rank, OUTSIDE, seconds) for rank, seconds in excess.items()]
        return RankComparison(late, is_of_the_run=True)
    if any(each.is_trace and each.steps < _FEWEST_TRACED_STEPS for each in processes):
        return RankComparison()
    ranks = from_histories(processes) or from_totals(processes)
    if len(ranks) < 2:
        return RankComparison()
    step = median(rank.step for rank in ranks)
    least = max(_LEAST_EXCESS, _LEAST_SHARE * step)
    paths = dict.fromkeys(path for rank in ranks for path in rank.means)
    means = {p: [r.means.get(p, 0.0) for r in ranks] for p in paths if roles.get(p) != PEERS}
    assumed, unclear = meetings.unmarked_waits(ranks, means, roles, least)
    found = RankComparison(assumed=assumed, unclear=unclear)
    work = {path: each for path, each in means.items() if path not in assumed}
    waits = paths.keys() - work.keys()
    if not work:
        return found
    own = [rank.own_work(waits) for rank in ranks]
    slow = [] if unclear else significance.slow_ranks(ranks, own, list(work), least)
    others = sorted(set(range(len(ranks))) - set(slow))
    usual = {path: median(each[index] for index in others) for path, each in work.items()}
    for index in slow:
        found.stragglers += _causes(ranks[index], usual, least)
    found.stragglers.sort(key=lambda straggler: -straggler.excess)
    if waits and len(others) > 1:
        healthy = [ranks[index] for index in others]
        found.imbalance = _imbalance(healthy, [own[index] for index in others], work, step)
    return found


def _causes(rank: Rank, usual: dict[str, float], least: float) -> Iterator[Straggler]:
    excess = {path: rank.means.get(path, 0.0) - seconds for path, seconds in usual.items()}
    worst = max(excess, key=excess.__getitem__)
    for path, seconds in excess.items():
        if path == worst or seconds > max(least, excess[worst] / 5):
            yield Straggler(rank.process.rank, path, seconds)


def _imbalance(
    ranks: list[Rank], own: list[list[float]], work: dict[str, list[float]], step: float
) -> Imbalance | None:
    """It is judged from the steps that are kept whole, since a window would average it away."""
    whole = [number for number, count in enumerate(ranks[0].timed) if count == 1]
    if len(whole) < _FEWEST_WHOLE_STEPS or not step:
        return None
    times = list(zip(*own, strict=True))
    lost = sorted(max(times[number]) - fmean(times[number]) for number in whole)
    seconds = fmean(lost)
    if fmean(lost[:-2]) < _LEAST_IMBALANCE * step:  # a stall or two is no pattern
        return None
    slowest = [(times[number].index(max(times[number])), number) for number in whole]
    excess = {}
    for path in meetings.heaviest(work):
        series = {index: ranks[index].series([path]) for index in dict(slowest)}
        mean = fmean(rank.means.get(path, 0.0) for rank in ranks)
        excess[path] = fmean(series[index][number] - mean for index, number in slowest)
    return Imbalance(seconds, min(1.0, seconds / step), max(excess, key=excess.__getitem__))
