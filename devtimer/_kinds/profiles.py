"""Files of kind "profile", which hold one or more processes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from .._analysis import storage, summary
from .._analysis.data import Process, combined
from .._analysis.shares import step_time
from .._benchmarking.intervals import Interval, median_rank
from .._benchmarking.regression import Entry, Medians
from .._files import Document
from .._records import HOST, STEP
from .._render import report
from .._render.formats import Presentation
from .._render.plots import Series
from .._statistics import Statistics
from .protocol import FileKind

_MOST_QUANTILES = 200  # a profile keeps no samples, so a plot shows evenly spaced quantiles
_STANDARD_ERRORS = 2.5  # to each side of the mean step
_HISTOGRAM_ERROR = 1.0075  # a figure can be this far from the middle of its bucket


class _Profiles(FileKind[list[Process]]):
    def load(self, document: Document, origin: str) -> list[Process]:
        return storage.processes_in(document, origin)

    def merge(self, parts: Iterable[tuple[str, list[Process]]]) -> list[Process]:
        return [process for _, part in parts for process in part]

    def present(self, content: list[Process]) -> Presentation:
        return report.present(summary.summarise(content))

    def series(self, content: list[Process]) -> Series:
        return [
            (path, row.quantiles(*(n / max(1, count - 1) for n in range(count))))
            for (path, _), row in combined(content).items()
            if (count := min(row.measured, _MOST_QUANTILES))
        ]

    def medians(self, content: list[Process]) -> Medians:
        medians, table = Medians(), combined(content)
        devices_of = Counter(path for path, _ in table)
        for (path, device), row in table.items():
            if row.measured:
                by_host = device == HOST or 2 * row.host_timed > row.measured
                conditions = {"device": device, "clock source": "host" if by_host else "device"}
                name = path if devices_of[path] == 1 else f"{path}@{device}"
                medians.entries[name] = Entry(
                    row.quantiles(0.5)[0], _interval(row), row.measured, conditions
                )
        if step := step_time(content):
            mean, variance, count = step
            error = _STANDARD_ERRORS * variance**0.5
            # A file without a history has the times at which steps were queued.
            kind = "finishing" if any(process.history for process in content) else "queueing"
            interval = (max(0.0, mean - error), mean + error)
            medians.entries[STEP] = Entry(mean, interval, count, {"step time": kind})
        for process in content:
            for facts in (process.environment, *(clock.facts for clock in process.clocks)):
                medians.add_facts(facts)
        return medians


def _interval(row: Statistics) -> Interval:
    """A 95% interval on the row's median, widened by the histogram's error."""
    share = (median_rank(row.measured, 0.95) or 0) / max(1, row.measured - 1)
    low, high = row.quantiles(share, 1 - share)
    return low / _HISTOGRAM_ERROR, high * _HISTOGRAM_ERROR


FILE_KIND = _Profiles()
