"""Compares the medians of two saved runs, to find what became slower or faster."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._text import duration
from .intervals import Interval, Outcome, outcome_of
from .results import Measurement

_FEWEST = 3  # samples on each side, below which the outcome is inconclusive
_CAVEAT = (
    "Separate runs are not paired, so a change of load or clock speed between them looks like a "
    "change in the code. A verdict needs the two intervals more than {:g}% apart; "
    "devtimer.compare(a, b) is the surer test."
)


class Entry(NamedTuple):
    """The median time of one benchmark, span or operator."""

    median: float
    interval: Interval
    sample_count: int
    conditions: dict[str, str]  # such as the device; a fair comparison needs them to be equal


@dataclass
class Medians:
    """What is compared of a saved run, whatever the kind of its file."""

    entries: dict[str, Entry] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)  # versions, drivers and the like

    def add_facts(self, facts: dict[str, str]) -> None:
        """Where the parts of a run disagree on a fact, up to four of its values are kept."""
        for key, value in facts.items():
            title = "device name" if key == "name" else key
            known = filter(None, self.facts.get(title, "").split(" and "))
            self.facts[title] = " and ".join(sorted({*known, value})[:4])


class Change(NamedTuple):
    name: str
    old: float
    new: float
    interval: Interval
    outcome: Outcome


def of_measurements(measurements: list[Measurement]) -> Medians:
    medians = Medians()
    for each in measurements:
        cache = "cold" if each.cold else "warm"
        conditions = {"device": each.device, "clock source": each.source, "cache": cache}
        conditions["work on other streams"] = "left out" if each.untimed else "none"
        medians.entries[each.name] = Entry(
            each.median, each.interval, len(each.samples), conditions
        )
        medians.add_facts(each.environment)
    return medians


def change(name: str, old: Entry, new: Entry, threshold: float) -> Change:
    if min(old.sample_count, new.sample_count) < _FEWEST or min(old.interval[0], old.median) <= 0:
        return Change(name, old.median, new.median, (0.0, math.inf), "inconclusive")
    interval = (new.interval[0] / old.interval[1], new.interval[1] / old.interval[0])
    return Change(name, old.median, new.median, interval, outcome_of(interval, threshold))


def changes(old: Medians, new: Medians, threshold: float) -> list[Change]:
    shared = [name for name in new.entries if name in old.entries]
    return [change(name, old.entries[name], new.entries[name], threshold) for name in shared]


def blocks(old: Medians, new: Medians, threshold: float) -> list[Any]:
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
            if (now := new.entries[each.name].conditions.get(key, was)) != was:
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
    """Read a share such as "0.05", or a percentage such as "5%"."""
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = math.nan
    is_percentage = text.strip().endswith("%")
    if not 0 <= value < (math.inf if is_percentage else 1):
        raise ValueError(f"threshold {text!r} is not valid: write five percent as 0.05 or 5%")
    return value / 100 if is_percentage else value
