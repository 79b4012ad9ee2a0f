"""What is compared of a saved run, whatever the kind of its file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .intervals import LowAndHigh
from .pace import Pace
from .results import Measurement

Conditions = dict[str, str]  # such as the device; a fair comparison needs them to be equal

TRACED_DEVICE = "traced device"  # a fact


class Entry(NamedTuple):
    """The time of one benchmark, span or operator in one run."""

    median: float
    interval: LowAndHigh
    sample_count: int
    conditions: Conditions
    deciles: LowAndHigh  # the 10th and the 90th percentile
    on_host: bool  # the host's speed sets the time
    pace: Pace | None = None
    is_limited: bool = False  # by the launch or the markers


class MeanStep(NamedTuple):
    """The mean step of one run of a job, with its part of the time between loops."""

    seconds: float
    work: dict[str, float]  # what all the ranks counted in it
    phases: dict[str, float]  # seconds by path, without those of the path's children

    def units(self, unit: str | None) -> float:
        return 1.0 if unit is None else self.work[unit]

    def seconds_for_each(self, unit: str | None) -> float:
        return self.seconds / self.units(unit)


@dataclass
class Medians:
    """One run."""

    entries: dict[str, Entry] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)  # versions, drivers and the like
    broken: dict[str, str] = field(default_factory=dict)  # the cause, for each that has no time
    skipped: dict[str, str] = field(default_factory=dict)  # no fault, unless they used to run
    operators: dict[str, float] = field(default_factory=dict)  # seconds a step, from a trace
    are_benchmarks: bool = True  # a profile's spans may come and go without any fault
    mean_step: MeanStep | None = None  # of a profile with steps

    def add_facts(self, facts: dict[str, str]) -> None:
        self.facts = merged_facts(self.facts, facts)


def merged_facts(*parts: dict[str, str]) -> dict[str, str]:
    """Where the parts disagree on a fact, up to four of its values are kept."""
    values: dict[str, set[str]] = defaultdict(set)
    for facts in parts:
        for key, value in facts.items():
            values["device name" if key == "name" else key].update(
                filter(None, value.split(" and "))
            )
    return {key: " and ".join(sorted(found)[:4]) for key, found in values.items()}


def runs_on_the_host(device: str, source: str | None) -> bool:
    return source == "host" or "cpu" in device.split(":")


def conditions_of(measurement: Measurement) -> Conditions:
    return {
        "device": measurement.device,
        "clock source": measurement.source,
        "cache": "cold" if measurement.cold else "warm",
        "launch": "hidden" if measurement.hide_launch else "included",
        "work on other streams": "left out" if measurement.untimed else "none",
    }


def is_partial(conditions: Conditions) -> bool:
    return conditions.get("work on other streams") == "left out"


def answer_condition(checked: bool | None) -> Conditions:
    return {} if checked is None else {"answer": "checked" if checked else "impossible to check"}


def of_measurements(measurements: Iterable[Measurement]) -> Medians:
    medians = Medians()
    for each in measurements:
        is_limited = each.limited_by is not None
        medians.entries[each.name] = Entry(
            each.median,
            each.interval,
            len(each.samples),
            conditions_of(each),
            (each.percentile(10), each.p90),
            runs_on_the_host(each.device, each.source) or is_limited,
            each.pace,
            is_limited,
        )
        medians.add_facts(each.environment)
    return medians
