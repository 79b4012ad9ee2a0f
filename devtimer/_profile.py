"""`Profile`, which joins a profile's data to its analyses, files and renderings."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable
from typing import IO, Any

from ._analysis import data
from ._analysis.advice import Advice, advise
from ._analysis.analysis import Analysis
from ._analysis.changes import Change
from ._analysis.diagnosis import Diagnosis, diagnose
from ._analysis.stragglers import Straggler
from ._analysis.summary import Summary

PathLike = str | os.PathLike[str]


class Profile:
    """The statistics of one or more processes. Get one from `snapshot`, `gather` or `load`."""

    def __init__(self, processes: list[data.Process]) -> None:
        self._processes = processes

    def rows(self) -> list[dict[str, Any]]:
        """A dict for each path and device, ready for pandas. Times are seconds."""
        analysis = Analysis(self._processes)
        return [analysis.row(key) for key in analysis.table]

    def diagnosis(self) -> Diagnosis:
        """What limits the step, and where to look. The report says the same in words."""
        return diagnose(Analysis(self._processes))

    def advice(self) -> list[Advice]:
        """What to change, largest gain first. The report says why, if there is none."""
        analysis = Analysis(self._processes)
        return advise(analysis, diagnose(analysis)).advice

    def changes(self) -> list[Change]:
        """The lasting changes of speed, oldest first, with `step`, `path` and `ratio`.

        A gradual drift is not among them. The report has it.
        """
        return list(Analysis(self._processes).changes_and_drift[0])

    def stragglers(self) -> list[Straggler]:
        """The spans that make a rank late, worst first, with `rank`, `path` and `excess`."""
        return Analysis(self._processes).ranks.stragglers

    def merge(self: Profile | Iterable[Profile], *others: Profile | Iterable[Profile]) -> Profile:
        """A new profile of all of these: `Profile.merge(profiles)`, or `a.merge(b, c)`."""
        processes: list[data.Process] = []
        for group in (self, *others):
            for profile in group if isinstance(group, Iterable) else [group]:
                if not isinstance(profile, Profile):
                    raise TypeError(f"merge() takes profiles; read {group!r:.80} with Profile.load")
                processes += profile._processes  # noqa: SLF001
        return Profile(processes)

    def save(self, path: PathLike) -> None:
        """Write it as JSON, atomically. The trace is not included."""
        from ._analysis import storage

        storage.save(self._processes, path)

    @classmethod
    def load(cls, path: PathLike) -> Profile:
        """Read a saved profile. Raises ValueError, with the cause, for any other file."""
        from ._analysis import storage

        return cls(storage.load(path))

    def save_trace(self, path: PathLike) -> None:
        """Write the spans kept by `configure(trace=N)` as Chrome trace JSON."""
        from . import _files
        from ._render import trace

        if not any(process.trace for process in self._processes):
            raise ValueError(
                "this profile has no trace; call devtimer.configure(trace=100_000), or set "
                "DEVTIMER_TRACE, before the spans run"
            )
        _files.write(path, trace.chrome_json(self._processes))

    def report(
        self,
        file: IO[str] | None = None,
        *,
        format: str = "table",
        depth: int | None = None,
        top: int | None = None,
    ) -> None:
        """Print it as "table", "json", "csv", "markdown" or "html", to stdout or `file`.

        `depth` keeps that many levels of the tree, and `top` that many of the costliest lines.
        """
        from ._render import report, terminal

        terminal.show_in(format, report.present(Summary(self._processes, depth, top)), file)

    def __str__(self) -> str:
        self.report(text := io.StringIO())
        return text.getvalue().rstrip()

    def _repr_html_(self) -> str:
        from ._render import formats, report

        return formats.styled(report.page(Summary(self._processes)))

    def __repr__(self) -> str:
        rows = len({key for process in self._processes for key in process.rows})
        return f"<Profile: {rows} rows from {len(self._processes)} processes>"
