"""Runs fresh pairs of jobs until the whole job's figure has an outcome.

A process can be a few percent off for its whole life, so each pair of runs gives one ratio, and the
outcome rests on how those ratios differ.
"""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator
from statistics import geometric_mean

from .._benchmarking.entries import MeanStep
from .._benchmarking.findings import JOB, GateFinding, Report, Rules, differing_facts
from .._benchmarking.intervals import mean_ratio_interval, outcome_of
from .._benchmarking.jobs import common_unit, explain
from .._render.progress import Progress
from .gate import check_start, facts_in
from .janitor import Janitor
from .job_pairing import JobFailedError, JobPair
from .side import BoundCall, Message

_SECONDS = 2.0  # of each side's turns, in one pair
_RISK = 0.01  # that chance alone makes the ratios stand out, each time that they are tested
_MOST_PAIRS = 10
_LEAST_REACH = 1.03  # two pairs can agree by chance, and are still no surer than this


def finding_of(old: list[float], new: list[float], threshold: float) -> GateFinding:
    """Takes each side's time in each pair of runs."""
    ratios = [now / was for was, now in zip(old, new, strict=True)]
    ratio, (low, high) = geometric_mean(ratios), mean_ratio_interval(ratios, _RISK)
    interval = min(low, ratio / _LEAST_REACH), max(high, ratio * _LEAST_REACH)
    outcome, reason = outcome_of((ratio, ratio), threshold), None
    if outcome != outcome_of(interval, threshold if outcome == "same" else 0.0):
        outcome = "inconclusive"
        reason = f"{len(ratios)} pairs of runs gave {min(ratios):.2f}x to {max(ratios):.2f}x"
    times = geometric_mean(old), geometric_mean(new)
    return GateFinding(JOB, outcome, threshold, *times, ratio, interval, reason)


def is_settled(finding: GateFinding, pairs: int) -> bool:
    """The smaller the change reads, the sooner the gate stops trying to show it."""
    assert finding.ratio is not None
    change = max(finding.ratio, 1 / finding.ratio) - 1
    most = 3 if change < finding.threshold / 2 else 4 if change < finding.threshold else _MOST_PAIRS
    return finding.outcome != "inconclusive" or pairs >= most


def run(
    old: BoundCall,
    new: BoundCall,
    rules: Rules,
    janitor: Janitor,
    max_time: float | None,
    timeout: float,
    one_at_a_time: bool,
) -> Report:
    """Raises `HasBenchmarksError` if a side reaches a benchmark."""
    check_start(max_time, timeout)
    pairs: list[dict[str, Message]] = []
    with Progress("paired gate") as progress:
        while True:
            progress.update(0, f"pair {len(pairs) + 1} of jobs")
            pair = JobPair([old, new] if len(pairs) % 2 else [new, old], timeout, janitor)
            # With one length, every pair would cut a cycle of checkpoints at the same place.
            seconds = (max_time or _SECONDS) * random.Random().uniform(0.7, 1.3)
            try:
                if one_at_a_time:
                    pairs.append(pair.run_one_at_a_time(seconds))
                else:  # the first start may fill a cache, which two must not do at once
                    pairs.append(pair.run_in_turns(seconds, start_together=bool(pairs)))
            except JobFailedError as failure:
                outputs = {failure.label: failure.output} if failure.output else {}
                broken = GateFinding(JOB, "broken", rules.threshold_of(JOB))
                return Report("paired", rules, [broken], [], [str(failure)], outputs)
            report = _report(pairs, rules)
            if is_settled(finding := report.findings[0], len(pairs)):
                return report
            if not sys.stderr.isatty():  # a terminal shows the progress
                print(f"devtimer: pair {len(pairs)}, {finding.ratio:.2f}x so far", file=sys.stderr)


def _report(pairs: list[dict[str, Message]], rules: Rules) -> Report:
    summaries = [[pair[label] for pair in pairs] for label in ("old", "new")]
    old, new = ([MeanStep(*each["mean_step"]) for each in side] for side in summaries)
    unit = common_unit([*old, *new])
    was, now = ([run.seconds_for_each(unit) for run in side] for side in (old, new))
    finding = finding_of(was, now, rules.threshold_of(JOB))
    report = Report("paired", rules, [finding], list(_notes(*summaries)))
    explain(report, old, new)
    return report


def _notes(old: list[Message], new: list[Message]) -> Iterator[str]:
    yield from differing_facts(map(facts_in, old), map(facts_in, new))
    if (ranks := (old[0]["ranks"], new[0]["ranks"])) != (1, 1):
        yield (
            f"The old side has {ranks[0]} ranks and the new side {ranks[1]}. Rank 0 was timed, and "
            "every rank is taken to do as much work."
        )
    steps = max(each["steps"] for each in (*old, *new))
    yield (
        f"The jobs ran in {len(old)} pairs, with up to {steps} timed steps in a run. A cost that "
        "comes more seldom is not seen, and --max-time makes the runs longer."
    )
