"""Each rank's steps, cut into the windows that all ranks have."""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict
from collections.abc import Collection
from statistics import median

from ..._records import OUTSIDE
from ..._statistics import Statistics
from ..data import Process, names_of, rows_by_rank, steps_by_rank
from ..paths import in_tree_order, parents, under_anchors
from ..steps import Bins, Steps, summed

_FEWEST_WINDOWS = 3
_FEWEST_CALLS = 5  # of a span that does not run in every step


class Rank:
    """Its times are seconds a step. No second counts for a path's parents too."""

    def __init__(self, process: Process, steps: Steps, edges: list[int]) -> None:
        self.process, self.bins, self._columns = process, Bins(steps, edges), steps.window_cost
        self.timed = self.bins.sums(steps.timed or steps.counts)
        self.step = self.bins.mean(steps.seconds)
        costs = {path: self.bins.mean(column) for path, column in self._columns.items()}
        # Under a budget, the costs add up to the step only within the sample's error.
        self._scale = self.step / (sum(costs.values()) or 1.0)
        self.means = {path: self._scale * each for path, each in costs.items()}
        self._length = len(steps.places)
        self.variances: dict[str, float] | None = None  # of the means, if they come from totals

    def series(self, paths: Collection[str]) -> list[float]:
        """These paths' time in each window."""
        columns = [self._columns[path] for path in paths if path in self._columns]
        return [self._scale * each for each in self.bins.per_step(summed(columns, self._length))]

    def own_work(self, waits: Collection[str]) -> list[float]:
        return self.series([path for path in self._columns if path not in waits])


def from_histories(processes: list[Process]) -> list[Rank]:
    """Each rank's longest history, or nothing if the ranks have too few steps in common."""
    histories = [(process, process.history) for process in processes if process.history]
    histories.sort(key=lambda each: (each[0].rank, each[1].count))
    longest = {process.rank: (process, steps) for process, steps in histories}.values()
    if len(longest) < 2:
        return []
    # A rank that ended very early would hide the others' steps.
    usual = median(steps.count for _, steps in longest)
    kept = [(process, steps) for process, steps in longest if 4 * steps.count >= usual]
    edges = sorted(set.intersection(*({*steps.places, steps.end} for _, steps in kept)))
    if len(kept) < 2 or len(edges) <= _FEWEST_WINDOWS:
        return []
    return [Rank(process, steps, edges) for process, steps in kept]


def from_totals(processes: list[Process]) -> list[Rank]:
    """Each rank as one window, which holds its usual step as the rows give it."""
    names, counts = names_of(processes), steps_by_rank(processes)
    paths = dict.fromkeys(path for process in processes for path, _ in process.rows)
    overlapping = under_anchors(paths, names)
    parent_of = parents((path for path in paths if path not in overlapping), names)
    order = [path for path, _ in in_tree_order(parent_of, children_first=True)]
    latest, ranks = {process.rank: process for process in processes}, []
    for number, rows in rows_by_rank(processes).items():
        if rows := {path: rows[path] for path in order if path in rows}:
            own, variances = _usual_step(rows, counts[number], parent_of)
            if (lengths := latest[number].step_times).measured > 2:
                step, variance = lengths.after_first()
                variances[OUTSIDE] = max(0.0, variance - sum(variances.values()))
                own[OUTSIDE] = max(0.0, step - sum(own.values()))
            columns = {path: array("d", [each]) for path, each in own.items()}
            steps = Steps({}, {}, {}, 0, [0], [0], [1], [sum(own.values())], columns, columns, [])
            ranks.append(Rank(latest[number], steps, [0, 1]))
            ranks[-1].variances = variances
    return ranks


def _usual_step(
    rows: dict[str, Statistics], steps: int, parent_of: dict[str, str]
) -> tuple[dict[str, float], dict[str, float]]:
    """Each path's mean time in a step, and that mean's variance."""
    # If the program never called step(), the commonest count of spans is the number of steps.
    counts = Counter(row.count for row in rows.values())
    steps = steps or max(counts, key=lambda count: (counts[count], count)) or 1
    # This leaves out set-up, a span around the whole run, and a few checkpoints.
    fewest = min(_FEWEST_CALLS, steps if steps > 2 else 0)
    own = {path: 0.0 for path, row in rows.items() if row.count >= fewest}
    variances: dict[str, float] = defaultdict(float)
    for path in own:
        row = rows[path]
        mean, variance = row.after_first()
        calls = row.count * (1 - row.nested / (row.total or 1.0)) / steps
        own[path] += mean * calls
        variances[path] = variance * calls**2
        if parent_of[path] in own:
            own[parent_of[path]] -= mean * calls
    return {path: max(0.0, each) for path, each in own.items()}, variances
