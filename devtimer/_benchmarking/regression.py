"""Hold one saved run against another."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._analysis import data
from .._statistics import Statistics
from .._text import duration
from .intervals import Interval, Outcome, median_rank, outcome_of
from .results import Measurement

DEFAULT_THRESHOLD = 0.05
_FEWEST = 3
_HISTOGRAM_ERROR = 1.0075
_CAVEAT = (
    "Separate runs are not paired, so a change of load or clock speed between them looks like a "
    "change in the code. A verdict needs the two intervals more than {:g}% apart; "
    "devtimer.compare(a, b) is the surer test."
)


class Entry(NamedTuple):
    median: float
    interval: Interval
    count: int  # type: ignore[assignment]
    conditions: dict[str, str]  # those that a fair comparison needs to be equal


@dataclass
class Run:
    entries: dict[str, Entry] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)

    def learn(self, facts: dict[str, str]) -> None:
        for key, value in facts.items():
            key = "device name" if key == "name" else key  # noqa: PLW2901
            known = filter(None, self.facts.get(key, "").split(" and "))
            self.facts[key] = " and ".join(sorted({*known, value})[:4])


class Change(NamedTuple):
    name: str
    old: float
    new: float
    interval: Interval
    outcome: Outcome


def of_measurements(measurements: list[Measurement]) -> Run:
    run = Run()
    for each in measurements:
        cache = "cold" if each.cold else "warm"
        conditions = {"device": each.device, "clock source": each.source, "cache": cache}
        conditions["work on other streams"] = "left out" if each.untimed else "none"
        run.entries[each.name] = Entry(each.median, each.interval, len(each.samples), conditions)
        run.learn(each.environment)
    return run


def of_processes(processes: list[data.Process]) -> Run:
    run, table = Run(), data.combined(processes)
    devices_of = Counter(path for path, _ in table)
    for (path, device), row in table.items():
        if row.measured:
            by_host = device == "cpu" or 2 * row.host_timed > row.measured
            conditions = {"device": device, "clock source": "host" if by_host else "device"}
            name = path if devices_of[path] == 1 else f"{path}@{device}"
            run.entries[name] = Entry(
                row.quantiles(0.5)[0], _interval(row), row.measured, conditions
            )
    for process in processes:
        for facts in (process.environment, *(clock.facts for clock in process.clocks)):
            run.learn(facts)
    return run


def _interval(row: Statistics) -> Interval:
    share = (median_rank(row.measured, 0.95) or 0) / max(1, row.measured - 1)
    low, high = row.quantiles(share, 1 - share)
    return low / _HISTOGRAM_ERROR, high * _HISTOGRAM_ERROR


def change(name: str, old: Entry, new: Entry, threshold: float) -> Change:
    if min(old.count, new.count) < _FEWEST or min(old.interval[0], old.median) <= 0:
        return Change(name, old.median, new.median, (0.0, math.inf), "inconclusive")
    interval = (new.interval[0] / old.interval[1], new.interval[1] / old.interval[0])
    return Change(name, old.median, new.median, interval, outcome_of(interval, threshold))


def changes(old: Run, new: Run, threshold: float) -> list[Change]:
    shared = [name for name in new.entries if name in old.entries]
    return [change(name, old.entries[name], new.entries[name], threshold) for name in shared]


def blocks(old: Run, new: Run, threshold: float) -> list[Any]:
    found = changes(old, new, threshold)
    table = [["name", "old", "new", "ratio", "range", "outcome"]] + [
        [
            each.name,
            duration(each.old),
            duration(each.new),
            f"{each.new / each.old:.2f}x" if each.old else "-",
            "{:.2f} to {:.2f}".format(*each.interval) if each.interval[1] < math.inf else "-",
            each.outcome,
        ]
        for each in found
    ]
    notes = [
        f"Only in the {side} run: {', '.join(alone)}."
        for side, mine, theirs in (("old", old, new), ("new", new, old))
        if (alone := [repr(name) for name in mine.entries if name not in theirs.entries])
    ]
    differing: dict[tuple[str, str, str], list[str]] = {}
    for each in found:
        for key, was in old.entries[each.name].conditions.items():
            if (now := new.entries[each.name].conditions[key]) != was:
                differing.setdefault((key, was, now), []).append(repr(each.name))
    for (key, was, now), names in differing.items():
        which = "all" if len(names) == len(found) else ", ".join(names)
        notes.append(f"Different {key} for {which}: {was}, then {now}.")
    for key in dict.fromkeys([*old.facts, *new.facts]):
        was, now = (run.facts.get(key, "unknown") for run in (old, new))
        if was != now:
            notes.append(f"Different {key}: {was}, then {now}.")
    tally = Counter(each.outcome for each in found)
    summary = ", ".join(f"{count} {outcome}" for outcome, count in tally.most_common())
    ending = f"{summary}." if found else "The two runs have nothing in common."
    return [*([table] if found else []), *notes, _CAVEAT.format(threshold * 100), ending]


def parse_threshold(text: str) -> float:
    """A share, or a percentage with its sign."""
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = math.nan
    is_percentage = text.strip().endswith("%")
    if not 0 <= value < (math.inf if is_percentage else 1):
        raise ValueError(f"threshold {text!r} is not valid: write five percent as 0.05 or 5%")
    return value / 100 if is_percentage else value
