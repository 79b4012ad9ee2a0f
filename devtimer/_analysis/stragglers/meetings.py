"""Which of the spans that differ between ranks is the wait, if nobody has marked it.

One rank's extra work and the others' wait are equally long, so their lengths alone cannot tell.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from statistics import median

from ..._records import OUTSIDE

# Names of spans in which ranks usually meet, the most telling first.
_MEETING_NAMES = (
    re.compile(r"all.?(reduce|gather|to.?all)|barrier|reduce.?scatter|bcast|broadcast|halo", re.I),
    re.compile(r"sync|wait|comm(?!it)|exchange|nccl|mpi(?!l)", re.I),
    re.compile(r"backward|bwd", re.I),
)


def spread(values: Sequence[float]) -> float:
    return max(values) - min(values)


def by_name(paths: Sequence[str]) -> list[str]:
    return next((found for each in _MEETING_NAMES if (found := [*filter(each.search, paths)])), [])


def waits_among(
    seconds: Mapping[str, Sequence[float]],
    cannot_wait: set[str],
    end_spread: Mapping[str, float],
    one_host: bool,
) -> list[str]:
    """`seconds` has each candidate's time on each rank.

    `end_spread` says how far apart the ranks last ended each, where that is evidence. The clocks of
    different hosts may disagree, so across hosts a telling name comes before it.
    """
    paths = [path for path in seconds if path not in cannot_wait]
    largest = max(map(spread, seconds.values()))
    level = [path for path in paths if end_spread.get(path, largest) < largest / 4]
    by_time = level if len(level) < len(seconds) else []
    by_elimination = paths if len(paths) == 1 < len(seconds) else []
    # When few ranks are slow, most ranks wait long.
    by_skew = [p for p in paths if max(seconds[p]) - median(seconds[p]) < spread(seconds[p]) / 4]
    is_seen_elsewhere = one_host and all(p in end_spread for p in paths if p != OUTSIDE)
    outside = [OUTSIDE] if OUTSIDE in paths and is_seen_elsewhere and not level else []
    first, second = (by_time, by_name(paths)) if one_host else (by_name(paths), by_time)
    return first or second or by_elimination or by_skew or outside
