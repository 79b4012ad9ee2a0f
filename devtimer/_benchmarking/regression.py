"""Compares saved runs, to find what became slower or faster.

The samples of one run say little about the next run, because the machine changes in between. So
the range of each ratio comes from how the runs of a side differ, where there are several, and
otherwise from how much the machine may have changed.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, median

from .._records import HOST, STEP
from . import jobs
from .entries import TRACED_DEVICE, Entry, Medians
from .findings import (
    JOB,
    GateFinding,
    Phase,
    Report,
    Rules,
    differing_conditions,
    differing_facts,
    qualified,
)
from .intervals import UNKNOWN, LowAndHigh, outcome_of, student_t

_FEWEST = 3  # samples in a run, below which only a gross change counts
_GROSS, _GROSS_IF_LONG, _LONG = 10.0, 1.5, 0.5  # a call of _LONG seconds averages its own noise
_FALSE_ALARM = 0.025  # for all the entries together
_PROCESS_BIAS = 1.07  # two processes on a steady machine can differ by this for their whole lives
_WIDEST_SWING = 2.5  # of a shared machine's speed
_HEAVIER_TAIL = 1.5
_LEAST_CHANGE, _MOST_OPERATORS = 0.002, 12  # the first is a share of all the operators' time


class SavedRuns:
    """One side of the comparison."""

    def __init__(self, runs: Sequence[Medians]) -> None:
        self.runs = runs
        self.names = dict.fromkeys(name for run in runs for name in run.entries)
        self.broken = {name: cause for run in runs for name, cause in run.broken.items()}
        self.skipped = {name: cause for run in runs for name, cause in run.skipped.items()}
        paces = [entry.pace for run in runs for entry in run.entries.values() if entry.pace]
        self.quickest_pace = min((pace.quick for pace in paces), default=math.inf)
        self.slowest_pace = max((pace.slow for pace in paces), default=0.0)

    def entries(self, name: str) -> list[Entry]:
        return [run.entries[name] for run in self.runs if name in run.entries]


def compare(before: SavedRuns, now: SavedRuns, rules: Rules) -> Report:
    old, new = ([run.mean_step for run in side.runs if run.mean_step] for side in (before, now))
    all_have_steps = len(old) + len(new) == len(before.runs) + len(now.runs)
    if all_have_steps and (unit := jobs.common_unit([*old, *new])):
        before, now = (
            SavedRuns([_whole_job(run, unit) for run in side.runs]) for side in (before, now)
        )
        finding = judge(JOB, before, now, rules.threshold_of(JOB))
        result = report(before, now, rules, [finding])
        jobs.explain(result, old, new)
        return result
    names = dict.fromkeys([*now.names, *now.broken, *before.names])
    findings = [judge(name, before, now, rules.threshold_of(name)) for name in names]
    return report(before, now, rules, findings)


def _whole_job(run: Medians, unit: str) -> Medians:
    """The run with one entry, which is the time for each unit of its work."""
    assert run.mean_step is not None
    step, seconds = run.entries[STEP], run.mean_step.seconds_for_each(unit)
    low, high = (each * seconds / step.median for each in step.interval)
    tenth, ninetieth = (each / run.mean_step.units(unit) for each in step.deciles)
    entry = step._replace(median=seconds, interval=(low, high), deciles=(tenth, ninetieth))
    return Medians({JOB: entry}, run.facts, operators=run.operators, are_benchmarks=False)


def judge(name: str, before: SavedRuns, now: SavedRuns, threshold: float) -> GateFinding:
    old, new = before.entries(name), now.entries(name)
    if name in now.broken:
        return GateFinding(name, "broken" if old else "failing", threshold, reason=now.broken[name])
    if old and not new and name in now.skipped:
        return GateFinding(name, "broken", threshold, reason=now.skipped[name])
    if not (old and new):
        return GateFinding(name, "missing" if old else "new", threshold)
    was, has_become = (_typical(entry.median for entry in side) for side in (old, new))
    if not (was and has_become):
        return GateFinding(name, "inconclusive", threshold, was, has_become, 1.0)
    ratio, are_benchmarks = has_become / was, before.runs[0].are_benchmarks
    low, high = _envelope(old, new, _allowance([*old, *new], before, now), are_benchmarks)
    if len(old) + len(new) >= 4:
        at_least, at_most = _between_runs(old, new, _FALSE_ALARM / len(before.names))
        low, high = min(ratio, max(low, at_least)), max(ratio, min(high, at_most))
    outcome = outcome_of((low, high), threshold)
    finding = GateFinding(name, outcome, threshold, was, has_become, ratio, (low, high))
    if finding.is_suspect and are_benchmarks and _few(new) and not _few(old):
        return finding._replace(outcome="broken", reason="it has become too slow to sample")
    if outcome == "same" and (tail := _heavier_tail(old, new)):
        reason = f"its median is the same, but its p90 is {tail:.2f}x the old one"
        finding = finding._replace(outcome="inconclusive", reason=reason)
    elif len(new) * len(before.runs) < len(old) * len(now.runs):
        finding = finding._replace(reason=f"only {len(new)} of the new runs had it")
    conditions = ([entry.conditions for entry in side] for side in (old, new))
    return qualified(finding, any(entry.is_limited for entry in (*old, *new)), *conditions)


def report(before: SavedRuns, now: SavedRuns, rules: Rules, findings: list[GateFinding]) -> Report:
    result = Report("saved", rules, findings, operators=_changed_operators(before, now))
    sides = {f.name: (before.entries(f.name), now.entries(f.name)) for f in result.compared}
    if not sides:
        return result
    result.notes += differing_conditions(
        {name: (old[-1].conditions, new[-1].conditions) for name, (old, new) in sides.items()}
    )
    result.notes += differing_facts(*([run.facts for run in side.runs] for side in (before, now)))
    shift = median(_shift(old, new) for old, new in sides.values())
    if not 1 / 1.1 < shift < 1.1:
        result.notes.append(f"The host's speed changed: a fixed task took {shift:.2f}x as long.")
    result.notes.append(_caveat(len(before.runs), len(now.runs)))
    return result


def _changed_operators(*sides: SavedRuns) -> list[Phase]:
    """They explain a change, and decide nothing."""
    devices = {run.facts.get(TRACED_DEVICE) for side in sides for run in side.runs} - {None}
    if HOST in devices and len(devices) > 1:  # the host's time and a kernel's are not alike
        return []
    old, new = ([run.operators for run in side.runs if run.operators] for side in sides)
    names = {name: None for run in (*old, *new) for name in run} if old and new else {}
    found = [
        Phase(n, *(fmean(run.get(n, 0.0) for run in side) for side in (old, new))) for n in names
    ]
    least = _LEAST_CHANGE * sum(each.old for each in found)
    found = [each for each in found if abs(each.new - each.old) > least]
    return sorted(found, key=lambda each: -abs(each.new - each.old))[:_MOST_OPERATORS]


def _caveat(old_runs: int, new_runs: int) -> str:
    text = "Separate runs are not paired. "
    if old_runs + new_runs >= 4:
        text += f"The ranges allow for how the {old_runs} old and {new_runs} new runs differ."
    else:
        text += "With so few runs, the ranges can only allow for the host's changing speed."
    if min(old_runs, new_runs) < 5:
        text += " Five runs a side say more, and `devtimer compare --run` the most."
    return text


def _typical(medians: Iterable[float]) -> float:
    values = list(medians)
    return math.exp(fmean(map(math.log, values))) if min(values) > 0 else 0.0


def _few(side: list[Entry]) -> bool:
    return any(entry.sample_count < _FEWEST for entry in side)


def _weight(entries: list[Entry]) -> float:
    return max(entry.pace.weight if entry.pace else float(entry.on_host) for entry in entries)


def _allowance(entries: list[Entry], *sides: SavedRuns) -> float:
    """The factor by which the host alone may have changed these times."""
    paces = [entry.pace for entry in entries if entry.pace]
    if len(paces) == len(entries):
        own = max(pace.slow for pace in paces) / min(pace.quick for pace in paces)
        overall = max(s.slowest_pace for s in sides) / min(s.quickest_pace for s in sides)
        swing = max(own, min(overall, _WIDEST_SWING))
    else:  # what varies within a run varies more between runs, and a sleep does neither
        spread = max(e.deciles[1] / e.deciles[0] if e.deciles[0] else math.inf for e in entries)
        swing = min(_WIDEST_SWING, min(spread, _WIDEST_SWING) ** 4)
    return 1 + _weight(entries) * (swing * _PROCESS_BIAS - 1)


def _envelope(
    old: list[Entry], new: list[Entry], allowance: float, are_benchmarks: bool
) -> LowAndHigh:
    """A range that holds every run's interval, whatever the host did."""
    for side in filter(_few, (old, new)):
        if not are_benchmarks:
            return UNKNOWN
        allowance *= _GROSS_IF_LONG if min(entry.median for entry in side) > _LONG else _GROSS
    (old_low, old_high), (new_low, new_high) = (
        (min(entry.interval[0] for entry in side), max(entry.interval[1] for entry in side))
        for side in (old, new)
    )
    if old_low <= 0:
        return UNKNOWN
    return new_low / old_high / allowance, new_high / old_low * allowance


def _shift(old: list[Entry], new: list[Entry]) -> float:
    """How much of a change the host's pace could explain."""
    was, now = ([entry.pace.typical for entry in side if entry.pace] for side in (old, new))
    return 1 + _weight([*old, *new]) * (_typical(now) / _typical(was) - 1) if was and now else 1.0


def _between_runs(old: list[Entry], new: list[Entry], chance: float) -> LowAndHigh:
    """Student's interval on the runs' medians, widened by any change in the host's pace."""
    logs = [[math.log(entry.median) for entry in side] for side in (old, new)]
    means, freedom = list(map(fmean, logs)), len(old) + len(new) - 2
    squares = sum((x - mean) ** 2 for side, mean in zip(logs, means, strict=True) for x in side)
    # Runs that happen to agree are still no surer than their own intervals.
    within = median((e.interval[1] - e.interval[0]) / e.median / 4 for e in (*old, *new))
    error = max(math.sqrt(squares / freedom), within) * math.sqrt(1 / len(old) + 1 / len(new))
    reach = math.exp(min(100.0, student_t(chance, freedom) * error))
    ratio, shift = math.exp(means[1] - means[0]), _shift(old, new)
    return ratio / reach / max(1.0, shift), ratio * reach / min(1.0, shift)


def _heavier_tail(old: list[Entry], new: list[Entry]) -> float | None:
    factor = min(entry.deciles[1] for entry in new) / max(entry.deciles[1] or 1e18 for entry in old)
    is_known = min(entry.sample_count for entry in (*old, *new)) >= 30
    return factor if is_known and factor > _HEAVIER_TAIL else None
