"""Files of kind "profile", which hold one or more processes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from .._analysis import storage
from .._analysis.analysis import Analysis
from .._analysis.data import Process, combined
from .._analysis.runs import job_among
from .._analysis.shares import step_time
from .._analysis.summary import Summary
from .._analysis.throughput import counted_in
from .._analysis.traced import Traced
from .._benchmarking.entries import TRACED_DEVICE, Entry, MeanStep, Medians, runs_on_the_host
from .._benchmarking.intervals import LowAndHigh, median_rank
from .._benchmarking.jobs import BETWEEN_LOOPS
from .._files import Document, PathLike
from .._records import HOST, STEP
from .._render import plots, report
from .._render.formats import Presentation
from .._statistics import Statistics
from .protocol import FileKind

_MOST_QUANTILES = 200  # a profile keeps no samples, so a plot shows evenly spaced quantiles
_STANDARD_ERRORS = 2.5  # to each side of the mean step
_HISTOGRAM_ERROR = 1.0075  # a figure can be this far from the middle of its bucket


class _Profiles(FileKind[list[Process]]):
    def load(self, document: Document, origin: str) -> list[Process]:
        return (
            storage.processes_in(document, origin) if "format" in document else storage.load(origin)
        )

    def merge(self, parts: Iterable[tuple[str, list[Process]]]) -> list[Process]:
        return [process for _, part in parts for process in part]

    def present(self, content: list[Process]) -> Presentation:
        return report.present(Summary(content))

    def plot(self, content: list[Process], path: PathLike) -> None:
        series = [
            (name, row.quantiles(*(n / max(1, count - 1) for n in range(count))))
            for (name, _), row in combined(content).items()
            if (count := min(row.measured, _MOST_QUANTILES))
        ]
        plots.distributions(series, path)

    def medians(self, content: list[Process]) -> Medians:
        medians, table = Medians(are_benchmarks=False), combined(content)
        devices_of = Counter(path for path, _ in table)
        for (path, device), row in table.items():
            if row.measured:
                by_host = device == HOST or 2 * row.host_timed > row.measured
                conditions = {"device": device, "clock source": "host" if by_host else "device"}
                name = path if devices_of[path] == 1 else f"{path}@{device}"
                on_host = runs_on_the_host(device, conditions["clock source"])
                low, middle, high = row.quantiles(0.1, 0.5, 0.9)
                medians.entries[name] = Entry(
                    middle,
                    _interval(row),
                    row.measured,
                    conditions,
                    (low, high),
                    on_host or 2 * row.host_bound > row.measured,
                )
        if step := step_time(job_among(content)):
            mean, variance, count = step
            error = _STANDARD_ERRORS * variance**0.5
            # A file without a history has the times at which steps were queued.
            kind = "finishing" if any(process.history for process in content) else "queueing"
            interval = (max(0.0, mean - error), mean + error)
            # A step keeps no percentiles. It is taken to vary as its longest span does.
            longest = max(
                medians.entries.values(),
                key=lambda entry: entry.median * entry.sample_count,
                default=Entry(mean, interval, count, {}, (0.0, mean), on_host=True),
            )
            medians.entries[STEP] = Entry(
                mean, interval, count, {"step time": kind}, longest.deciles, longest.on_host
            )
            medians.mean_step = _mean_step(Analysis(content))
        traced = Traced(content)
        medians.operators = {each.name: each.seconds / traced.steps for each in traced.operators}
        if traced.parts:
            medians.add_facts({TRACED_DEVICE: traced.device or HOST})
        for process in content:
            for facts in (process.environment, *(clock.facts for clock in process.clocks)):
                medians.add_facts(facts)
        medians.facts.pop("pid", None)  # it always differs
        return medians


def _mean_step(analysis: Analysis) -> MeanStep | None:
    shares, run = analysis.shares, analysis.run
    if not (shares.are_costs and (step := shares.step)):
        return None
    between = step * run.times.between / run.times.steps if run and run.times.steps else 0.0
    work = {each.name: each.rate * step for each in counted_in(analysis.job) if each.rate}
    phases = {path: share * step for path, share in shares.own.items()}
    return MeanStep(step + between, work, phases | {BETWEEN_LOOPS: between})


def _interval(row: Statistics) -> LowAndHigh:
    """A 95% interval on the row's median, widened by the histogram's error."""
    count = row.effective_count
    share = (median_rank(count, 0.95) or 0) / max(1, count - 1)
    low, high = row.quantiles(share, 1 - share)
    return low / _HISTOGRAM_ERROR, high * _HISTOGRAM_ERROR


FILE_KIND = _Profiles()
