"""Which of the spans that differ between ranks is the wait, if nobody has marked it.

One rank's extra work and the others' wait are equally long, so their lengths alone cannot tell.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import sub
from statistics import fmean, median

from ..._records import OUTSIDE
from ..._roles import likeliest_waits
from ..roles import Roles
from .ranks import Rank
from .significance import deviation

Means = dict[str, list[float]]  # each path's seconds a step, on each rank

_HEAVIEST = 12  # paths that are searched step by step


def heaviest(means: Means) -> list[str]:
    return sorted(means, key=lambda path: -sum(means[path]))[:_HEAVIEST]


def _spread(values: Sequence[float]) -> float:
    return max(values) - min(values)


def _evens_out(own: Sequence[Sequence[float]], part: Sequence[Sequence[float]]) -> bool:
    """Whether the ranks differ far more without this part. Each item holds all ranks' times."""
    without = (list(map(sub, whole, each)) for whole, each in zip(own, part, strict=True))
    before, after = (sum(deviation(times) ** 2 for times in each) for each in (own, without))
    return after > 2 * before


def unmarked_waits(
    ranks: list[Rank], means: Means, roles: Roles, least: float
) -> tuple[list[str], list[str]]:
    """Of these paths, those that wait. Or else those of which some must, if nothing shows which."""
    totals = [sum(each) for each in zip(*means.values(), strict=True)]
    floor = max(least, max(map(_spread, means.values()), default=0.0) / 4)
    lasting = {
        path: each
        for path, each in means.items()
        if _spread(each) > floor and _evens_out([totals], [each])
    }
    candidates = lasting or _differing_by_turns(ranks, means, least)
    found = _by_clues(ranks, candidates, roles) if candidates else []
    if not found and ranks[0].variances is not None:  # they are taken to meet as a step ends
        found = [path for path in lasting if not roles.get(path)][-1:]
    return found, [] if found else list(lasting)


def _differing_by_turns(ranks: list[Rank], means: Means, least: float) -> Means:
    """Ranks that take turns have equal means. This gives the means of each place in the order."""
    own = list(zip(*(rank.series(means) for rank in ranks), strict=True))
    candidates = {}
    for path in heaviest(means):
        part = list(zip(*(rank.series([path]) for rank in ranks), strict=True))
        if fmean(map(_spread, part)) > least and _evens_out(own, part):
            candidates[path] = [fmean(each) for each in zip(*map(sorted, part), strict=True)]
    return candidates


def _end_spreads(ranks: list[Rank], candidates: Means) -> dict[str, float]:
    """Only the last step's ends are known. They are evidence if the ranks differed in that step."""
    ends = [{path: row.ended for (path, _), row in rank.process.rows.items()} for rank in ranks]
    spreads = {}
    for path, seconds in candidates.items():
        differed = _spread([rank.series([path])[-1] for rank in ranks]) > _spread(seconds) / 2
        if differed and all(path in each for each in ends):
            spreads[path] = _spread([each[path] for each in ends])
    return {path: seconds for path, seconds in spreads.items() if seconds < ranks[0].step}


def _by_clues(ranks: list[Rank], seconds: Means, roles: Roles) -> list[str]:
    """The clocks of different hosts may disagree, so across hosts a telling name comes first."""
    one_host = len({rank.process.environment.get("host") for rank in ranks}) == 1
    paths = [path for path in seconds if not roles.get(path)]
    largest, end_spread = max(map(_spread, seconds.values())), _end_spreads(ranks, seconds)
    level = [path for path in paths if end_spread.get(path, largest) < largest / 4]
    by_time = level if len(level) < len(seconds) else []
    by_name = likeliest_waits(paths)
    by_elimination = paths if len(paths) == 1 < len(seconds) else []
    # When few ranks are slow, most ranks wait long.
    by_skew = [p for p in paths if max(seconds[p]) - median(seconds[p]) < _spread(seconds[p]) / 4]
    is_seen_elsewhere = one_host and all(p in end_spread for p in paths if p != OUTSIDE)
    outside = [OUTSIDE] if OUTSIDE in paths and is_seen_elsewhere and not level else []
    first, second = (by_time, by_name) if one_host else (by_name, by_time)
    return first or second or by_elimination or by_skew or outside
