"""Which rank is slow, and where.

Ranks wait for each other, so the longest span is often on a rank that is only waiting. This module
therefore lays out each rank's step from a point where the ranks meet, and blames a span only for
making its rank *later* than the others. A wait lets the others catch up with an early rank, and
so gets no blame.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from .._statistics import Statistics, merged
from .data import Process, names_of, steps_by_rank
from .paths import in_tree_order, parents, under_anchors

# Names of spans in which ranks usually meet, the most telling first.
_MEETING_NAMES = (
    re.compile(r"all.?(reduce|gather|to.?all)|barrier|reduce.?scatter|bcast|broadcast|halo", re.I),
    re.compile(r"sync|wait|comm(?!it)|exchange|nccl|mpi(?!l)", re.I),
    re.compile(r"backward|bwd", re.I),
)
_LEAST_SHARE = 0.02  # of a step
_LEAST_EXCESS = 100e-6
_STANDARD_ERRORS = 3


class Straggler(NamedTuple):
    """A span that makes a rank late, by `excess` seconds a step."""

    rank: int
    path: str
    excess: float

    def __getitem__(self, key: Any) -> Any:
        """Fields can be read by name too, as in the dicts of `Profile.rows`."""
        return getattr(self, key) if isinstance(key, str) else tuple.__getitem__(self, key)


def by_rank(processes: list[Process]) -> dict[int, dict[str, Statistics]]:
    parts: dict[int, dict[str, list[Statistics]]] = defaultdict(lambda: defaultdict(list))
    for process in processes:
        for (path, _), statistics in process.rows.items():
            parts[process.rank][path].append(statistics)
    return {
        rank: {path: each[0] if len(each) == 1 else merged(each) for path, each in table.items()}
        for rank, table in sorted(parts.items())
    }


class _Layout:
    """One rank's typical step: the time of each path, without its children's."""

    def __init__(self, table: dict[str, Statistics], steps: int, parent_of: dict[str, str]):
        # If the program never called step(), the commonest count of spans is the number of steps.
        counts = Counter(statistics.count for statistics in table.values())
        steps = steps or max(counts, key=lambda count: (counts[count], count)) or 1
        self.own: dict[str, float] = defaultdict(float)
        self.variance: dict[str, float] = defaultdict(float)
        for path, statistics in table.items():
            if statistics.count == 1 and steps > 2:  # set-up, or a span around the whole run
                continue
            mean, variance = statistics.after_first()
            calls = statistics.count * statistics.net_share / steps
            for target, sign in (path, 1), (parent_of[path], -1):
                if target in table and (table[target].count > 1 or steps <= 2):
                    self.own[target] += sign * mean * calls
                    self.variance[target] += variance * calls**2
        for path, seconds in self.own.items():
            self.own[path] = max(0.0, seconds)


def _typical(values: list[float]) -> float:
    """The lower quartile, which is still a healthy rank's when half of them are slow."""
    return sorted(values)[(len(values) - 1) // 4]


def find(processes: list[Process]) -> list[Straggler]:
    names = names_of(processes)
    overlapping = under_anchors((path for each in processes for path, _ in each.rows), names)
    tables = {
        rank: kept
        for rank, table in by_rank(processes).items()
        if (kept := {path: row for path, row in table.items() if path not in overlapping})
    }
    if len(tables) < 2:
        return []
    longest_first = sorted(tables.values(), key=len, reverse=True)
    parent_of = parents((path for table in longest_first for path in table), names)
    order = [path for path, _ in in_tree_order(parent_of, children_first=True)]
    steps = steps_by_rank(processes)
    layouts = {rank: _Layout(table, steps[rank], parent_of) for rank, table in tables.items()}
    one_host = len({process.environment.get("host") for process in processes}) == 1
    start = _after_meeting(order, tables, layouts, one_host)
    step_length = _typical([sum(layout.own.values()) for layout in layouts.values()])
    least = max(_LEAST_EXCESS, _LEAST_SHARE * step_length)

    found = []
    position, late = dict.fromkeys(layouts, 0.0), dict.fromkeys(layouts, 0.0)
    for path in order[start:] + order[:start]:
        for rank, layout in layouts.items():
            position[rank] += layout.own[path]
        on_time = _typical(list(position.values()))
        usual = _typical([layout.own[path] for layout in layouts.values()])
        usual_variance = _typical([layout.variance[path] for layout in layouts.values()])
        for rank, layout in layouts.items():
            before, late[rank] = late[rank], max(0.0, position[rank] - on_time)
            excess = min(late[rank] - before, layout.own[path] - usual)
            noise = _STANDARD_ERRORS * (layout.variance[path] + usual_variance) ** 0.5
            if excess > max(least, noise):
                found.append(Straggler(rank, path, excess))
    return sorted(found, key=lambda straggler: -straggler.excess)


def _after_meeting(
    order: list[str],
    tables: dict[int, dict[str, Statistics]],
    layouts: dict[int, _Layout],
    one_host: bool,
) -> int:
    """The index in `order` just after the span where the ranks meet, or 0 if nothing shows it.

    The best evidence is a span that last ended at the same moment on every rank. The clocks of
    different hosts may disagree, however, so across hosts a telling name is preferred.
    """
    shared = [path for path in order if all(path in table for table in tables.values())]
    if not shared:
        return 0

    def spread(values: list[float]) -> float:
        return max(values) - min(values)

    differs = {path: spread([layout.own[path] for layout in layouts.values()]) for path in shared}
    largest = max(differs.values())
    # Where ranks wait, some take much longer than others.
    waits = [path for path in shared if differs[path] > largest / 2]
    ends = {path: spread([table[path].ended for table in tables.values()]) for path in waits}
    level = [path for path in waits if ends[path] < largest / 4]
    by_time = level if len(level) < len(waits) else []
    by_name = next((m for p in _MEETING_NAMES if (m := list(filter(p.search, waits)))), [])
    meetings = (by_time or by_name) if one_host else (by_name or by_time)
    return order.index(meetings[-1]) + 1 if meetings else 0
