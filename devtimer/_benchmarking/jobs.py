"""What is compared of a job that has steps: its time for each unit of work, and its phases."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import fmean

from .._records import where
from .._text import duration, quantity
from .entries import MeanStep
from .findings import Phase, Report

BETWEEN_LOOPS = "(between loops)"  # stands for a path, for the time that belongs to no step
_SAMPLES = "samples"
_LEAST_SHOWN = 0.005  # of the whole time


def common_unit(runs: Sequence[MeanStep]) -> str | None:
    """What every run counted. A name such as "tokens" says more than the number of samples."""
    names = [name for name in runs[0].work if all(run.work.get(name) for run in runs)]
    return min(names, key=lambda name: name == _SAMPLES, default=None)


def explain(report: Report, old: Sequence[MeanStep], new: Sequence[MeanStep]) -> None:
    """Add the unit and the phases to a report whose one finding is the whole job's."""
    (finding,), unit = report.findings, common_unit([*old, *new])
    assert finding.old and finding.new
    phases = [
        Phase(path, _seconds_in(path, old, unit), _seconds_in(path, new, unit))
        for path in dict.fromkeys(path for run in (*old, *new) for path in run.phases)
    ]
    least = _LEAST_SHOWN * min(finding.old, finding.new)
    report.unit = unit or "steps"
    report.phases = [phase for phase in phases if max(phase.old, phase.new) > least]
    notes = [
        f"Times are for each of the job's {report.unit}. It did {quantity(1 / finding.old)} "
        f"a second, then {quantity(1 / finding.new)}."
    ]
    if unit is None:
        notes.append(
            "The sides counted no work in common, so a step that does more reads as slower. "
            "Call devtimer.count(samples=n) in each step to judge by throughput."
        )
    if finding.outcome in ("slower", "faster"):
        notes += _what_moved(report.phases, finding.new - finding.old)
    report.notes[:0] = notes


def _seconds_in(path: str, runs: Sequence[MeanStep], unit: str | None) -> float:
    return fmean(run.phases.get(path, 0.0) / run.units(unit) for run in runs)


def _what_moved(phases: list[Phase], change: float) -> Iterator[str]:
    if phases:
        path, old, new = max(phases, key=lambda phase: (phase.new - phase.old) / change)
        part = "Most" if (new - old) / change > 0.5 else "The largest part"
        place = "between loops" if path == BETWEEN_LOOPS else where(path)
        yield f"{part} of the change is {place}: {duration(old)}, then {duration(new)}."
