"""Comparing ranks by their rows' totals, for profiles that have no history of steps.

Each rank's step is laid out from a point where the ranks meet, and a span is blamed only for making
its rank *later* than the others. A wait lets the others catch up with an early rank, and so gets no
blame.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping

from ..._records import OUTSIDE
from ..._roles import PEERS
from ..._statistics import Statistics, merged
from ..data import Process, names_of, steps_by_rank
from ..paths import in_tree_order, parents, under_anchors
from . import meetings
from .meetings import spread
from .records import LEAST_EXCESS, LEAST_SHARE, Findings, Straggler
from .significance import is_wide_gap

_STANDARD_ERRORS = 3
_FEWEST_CALLS = 5  # of a span that does not run in every step
_MANY_RANKS = 6  # with fewer, their spread says too little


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
        self.step = self.step_variance = 0.0  # if the program called step()
        self.own: dict[str, float] = defaultdict(float)
        self.variance: dict[str, float] = defaultdict(float)
        # Set-up, a span around the whole run, or a few checkpoints
        fewest = min(_FEWEST_CALLS, steps if steps > 2 else 0)
        rare = {path for path, statistics in table.items() if statistics.count < fewest}
        for path, statistics in table.items():
            if path in rare:
                continue
            mean, variance = statistics.after_first()
            calls = statistics.count * statistics.net_share / steps
            for target, sign in (path, 1), (parent_of[path], -1):
                if target in table and target not in rare:
                    self.own[target] += sign * mean * calls
                    self.variance[target] += variance * calls**2
        for path, seconds in self.own.items():
            self.own[path] = max(0.0, seconds)


def _typical(values: list[float]) -> float:
    """The lower quartile, which is still a healthy rank's when half of them are slow."""
    return sorted(values)[(len(values) - 1) // 4]


def find(processes: list[Process], roles: Mapping[str, str | None]) -> Findings:
    names = names_of(processes)
    overlapping = under_anchors((path for each in processes for path, _ in each.rows), names)
    tables = {
        rank: kept
        for rank, table in by_rank(processes).items()
        if (kept := {path: row for path, row in table.items() if path not in overlapping})
    }
    if len(tables) < 2:
        return Findings()
    longest_first = sorted(tables.values(), key=len, reverse=True)
    parent_of = parents((path for table in longest_first for path in table), names)
    order = [path for path, _ in in_tree_order(parent_of, children_first=True)]
    steps = steps_by_rank(processes)
    layouts = {rank: _Layout(table, steps[rank], parent_of) for rank, table in tables.items()}
    for process in processes:
        if process.step_times.measured > 2 and (timed := layouts.get(process.rank)):
            timed.step, timed.step_variance = process.step_times.after_first()
    one_host = len({process.environment.get("host") for process in processes}) == 1
    waits = [path for path in order if roles.get(path) == PEERS]
    meeting = _meeting(order, tables, layouts, one_host, waits)
    start = order.index(meeting) + 1 if meeting else 0
    if meeting:
        waits.append(meeting)
        order.append(OUTSIDE)
        for layout in layouts.values():
            layout.own[OUTSIDE] = max(0.0, layout.step - sum(layout.own.values()))
            layout.variance[OUTSIDE] = layout.step_variance
    step_length = _typical([sum(layout.own.values()) for layout in layouts.values()])
    least = max(LEAST_EXCESS, LEAST_SHARE * step_length)

    found = []
    position, late = dict.fromkeys(layouts, 0.0), dict.fromkeys(layouts, 0.0)
    for path in order[start:] + order[:start]:
        if path in waits:
            continue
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
    slow = _above_a_gap(position)
    return Findings([each for each in found if each.rank in slow], waits=set(waits))


def _above_a_gap(work: dict[int, float]) -> list[int]:
    """Totals do not show how each rank wanders, so the spread among the ranks stands in for it."""
    ranks = sorted(work, key=lambda rank: -work[rank])
    if len(ranks) < _MANY_RANKS:
        return ranks
    times, slow = [work[rank] for rank in ranks], 0
    typical = times[len(times) // 2]
    for cut in range(1, len(ranks) // 2 + 1):
        gap = times[cut - 1] - times[cut]
        if gap > (times[0] - typical) / 5 and is_wide_gap(gap, times[cut:]):
            slow = cut
    return ranks[:slow]


def _meeting(
    order: list[str],
    tables: dict[int, dict[str, Statistics]],
    layouts: dict[int, _Layout],
    one_host: bool,
    marked: list[str],
) -> str | None:
    """The span at whose end the ranks meet, if anything shows it."""
    shared = [path for path in order if all(path in table for table in tables.values())]
    seconds = {path: [layout.own[path] for layout in layouts.values()] for path in shared}
    largest = max(map(spread, seconds.values()), default=0.0)
    # Where ranks wait, some take much longer than others.
    differing = {path: each for path, each in seconds.items() if spread(each) > largest / 2}
    if not differing or any(path in differing for path in marked):
        return marked[-1] if marked else None
    ends = {path: spread([table[path].ended for table in tables.values()]) for path in differing}
    totals = [sum(layout.own.values()) for layout in layouts.values()]
    if spread(totals) > largest / 2 and not _keep_pace(layouts, largest):
        return None
    found = meetings.waits_among(differing | {OUTSIDE: [0.0]}, {OUTSIDE}, ends, one_host)
    return found[-1] if found else None


def _keep_pace(layouts: dict[int, _Layout], largest: float) -> bool:
    """Whether the ranks' steps are equally long, though their spans are not."""
    steps = [layout.step for layout in layouts.values()]
    return all(steps) and spread(steps) < largest / 4
