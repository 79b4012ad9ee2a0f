"""Comparing ranks step by step, from their histories."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from operator import sub, truediv
from statistics import fmean, median

from ..._records import OUTSIDE
from ..._roles import PEERS
from ..data import Process
from ..steps import Steps, summed
from . import meetings, significance
from .meetings import spread
from .records import LEAST_EXCESS, LEAST_SHARE, Findings, Imbalance, Straggler

_FEWEST_WINDOWS = 3
_HEAVIEST = 12  # paths that are searched for a wait that only single steps show
_LEAST_IMBALANCE = 0.05  # of the step
_FEWEST_WHOLE_STEPS = 8


class _Rank:
    """A rank's history, cut into the windows that all ranks have."""

    def __init__(self, process: Process, steps: Steps, edges: list[int]) -> None:
        self.process, self._steps = process, steps
        self._cuts = steps.cuts_at(edges)
        self._whole = slice(self._cuts[0].start, self._cuts[-1].stop)
        self._is_uncut = self._whole.stop - self._whole.start == len(self._cuts)
        self.counts = [sum(steps.counts[cut]) for cut in self._cuts]
        self.timed = [sum((steps.timed or steps.counts)[cut]) for cut in self._cuts]
        count = sum(self.counts)
        self.means = {p: sum(each[self._whole]) / count for p, each in steps.window_cost.items()}
        self.step = sum(steps.seconds[self._whole]) / count

    def _a_step(self, seconds: Sequence[float]) -> list[float]:
        sums = seconds[self._whole] if self._is_uncut else [sum(seconds[c]) for c in self._cuts]
        return list(map(truediv, sums, self.counts))

    def _sum_of(self, paths: Collection[str]) -> list[float]:
        columns = self._steps.window_cost
        return summed((columns[p] for p in paths if p in columns), len(self._steps.places))

    def series(self, path: str) -> list[float]:
        return self._a_step(self._sum_of([path]))

    def own(self, waits: Collection[str]) -> list[float]:
        return self._a_step(list(map(sub, self._steps.seconds, self._sum_of(waits))))


def _aligned(processes: list[Process]) -> list[_Rank]:
    """Each rank's longest history. A rank that ended very early would hide the others' steps."""
    longest: dict[int, tuple[Process, Steps]] = {}
    for process in processes:
        known = longest.get(process.rank)
        if process.history and (known is None or process.history.count > known[1].count):
            longest[process.rank] = (process, process.history)
    if len(longest) < 2:
        return []
    usual = median(steps.count for _, steps in longest.values())
    kept = [each for _, each in sorted(longest.items()) if 4 * each[1].count >= usual]
    edges = sorted(set.intersection(*({*s.places, s.places[-1] + s.counts[-1]} for _, s in kept)))
    if len(kept) < 2 or len(edges) <= _FEWEST_WINDOWS:
        return []
    return [_Rank(process, steps, edges) for process, steps in kept]


def find(processes: list[Process], roles: Mapping[str, str | None]) -> Findings | None:
    """None if the ranks have too few steps in common."""
    ranks = _aligned(processes)
    if not ranks:
        return None
    step = median(rank.step for rank in ranks)
    least = max(LEAST_EXCESS, LEAST_SHARE * step)
    paths = dict.fromkeys(path for rank in ranks for path in rank.means)
    means = {path: [rank.means.get(path, 0.0) for rank in ranks] for path in paths}
    waits = {path for path in paths if roles.get(path) == PEERS}
    unmarked, unclear = _unmarked_waits(ranks, means, waits, roles, least)
    findings = Findings(waits=waits.union(unmarked), assumed=unmarked, unclear=unclear)
    own = [rank.own(findings.waits) for rank in ranks]
    slow = [] if unclear else significance.standing_out([*own], ranks[0].counts, least)
    others = sorted(set(range(len(ranks))) - set(slow))
    work = {path: each for path, each in means.items() if path not in findings.waits}
    if slow:
        usual = {path: median(each[index] for index in others) for path, each in work.items()}
        totals = [sum(each) for each in zip(*work.values(), strict=True)]
        usual_total = median(totals[index] for index in others)
        for index in slow:
            findings.stragglers += _causes(ranks[index], usual, totals[index] - usual_total, least)
    if findings.waits and len(others) > 1:
        findings.imbalance = _imbalance(
            [ranks[i] for i in others], [own[i] for i in others], work, step
        )
    return findings


def _causes(rank: _Rank, usual: dict[str, float], late: float, least: float) -> Iterator[Straggler]:
    excess = {path: rank.means.get(path, 0.0) - seconds for path, seconds in usual.items()}
    worst = max(excess, key=excess.__getitem__)
    for path, seconds in excess.items():
        if path == worst or seconds > max(least, excess[worst] / 5):
            yield Straggler(rank.process.rank, path, min(seconds, late))


def _evens_out(own: Sequence[Sequence[float]], part: Sequence[Sequence[float]]) -> bool:
    """Whether the ranks differ far more without this part. Each item holds all ranks' times."""
    without = (list(map(sub, whole, each)) for whole, each in zip(own, part, strict=True))
    before, after = (sum(significance.deviation(t) ** 2 for t in each) for each in (own, without))
    return after > 2 * before


def _unmarked_waits(
    ranks: list[_Rank],
    means: dict[str, list[float]],
    marked: set[str],
    roles: Mapping[str, str | None],
    least: float,
) -> tuple[list[str], list[str]]:
    """The paths that wait. Or else those of which some must, if nothing shows which."""
    rest = {path: each for path, each in means.items() if path not in marked}
    totals = [sum(each) for each in zip(*rest.values(), strict=True)]
    floor = max(least, max(map(spread, rest.values()), default=0.0) / 4)
    lasting = {
        path: each
        for path, each in rest.items()
        if spread(each) > floor and _evens_out([totals], [each])
    }
    candidates = lasting
    if not lasting:  # ranks that take turns have equal means
        own = list(zip(*(rank.own(marked) for rank in ranks), strict=True))
        candidates = {}
        for path in sorted(rest, key=lambda path: -sum(rest[path]))[:_HEAVIEST]:
            part = list(zip(*(rank.series(path) for rank in ranks), strict=True))
            if fmean(map(spread, part)) > least and _evens_out(own, part):
                candidates[path] = [fmean(each) for each in zip(*map(sorted, part), strict=True)]
    if not candidates:
        return [], []
    step = ranks[0].step
    found = meetings.waits_among(
        candidates,
        cannot_wait={path for path in candidates if roles.get(path)},
        end_spread=_end_spreads(ranks, candidates, step),
        one_host=len({rank.process.environment.get("host") for rank in ranks}) == 1,
    )
    return found, [] if found else list(lasting)


def _end_spreads(
    ranks: list[_Rank], candidates: Mapping[str, Sequence[float]], step: float
) -> dict[str, float]:
    """Only the last step's ends are known. They are evidence if the ranks differed in that step."""
    ends = [{path: row.ended for (path, _), row in rank.process.rows.items()} for rank in ranks]
    spreads = {}
    for path, seconds in candidates.items():
        differed = spread([rank.series(path)[-1] for rank in ranks]) > spread(seconds) / 2
        if path != OUTSIDE and differed and all(path in each for each in ends):
            spreads[path] = spread([each[path] for each in ends])
    return {path: seconds for path, seconds in spreads.items() if seconds < step}


def _imbalance(
    ranks: list[_Rank], own: list[list[float]], work: dict[str, list[float]], step: float
) -> Imbalance | None:
    """It is judged from the steps that are kept whole, since a window would average it away."""
    whole = [number for number, count in enumerate(ranks[0].timed) if count == 1]
    if len(whole) < _FEWEST_WHOLE_STEPS:
        return None
    times = list(zip(*own, strict=True))
    lost = sorted(max(times[number]) - fmean(times[number]) for number in whole)
    seconds = fmean(lost)
    if fmean(lost[:-2]) < _LEAST_IMBALANCE * step:  # a stall or two is no pattern
        return None
    slowest = [(times[number].index(max(times[number])), number) for number in whole]
    excess = {}
    for path in sorted(work, key=lambda path: -sum(work[path]))[:_HEAVIEST]:
        series = {index: ranks[index].series(path) for index in dict(slowest)}
        mean = fmean(rank.means.get(path, 0.0) for rank in ranks)
        excess[path] = fmean(series[index][number] - mean for index, number in slowest)
    return Imbalance(seconds, min(1.0, seconds / step), max(excess, key=excess.__getitem__))
