"""What a run found, as data, files and tables."""

from __future__ import annotations

import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any, Literal

from .._benchmarking.regression import Entry, Run
from .._text import duration, rate

Path = str | os.PathLike[str]
Status = Literal["native", "composed", "host fallback", "unsupported", "error"]

KIND = "ops"
_MARKS = {"composed": " c", "host fallback": " H"}
_NOT_IN_CSV = ("samples", "backward_samples")


@dataclass
class Result:
    """One operator on one input in one framework. Times are seconds, and None if not measured."""

    op: str
    category: str
    framework: str
    device: str
    shape: list[int]
    dtype: str
    params: dict[str, Any]
    status: Status
    reason: str | None = None
    inputs: list[str] = field(default_factory=list)
    output_dtype: str | None = None
    peak_memory: int | None = None
    median: float | None = None
    interval: tuple[float, float] | None = None
    p90: float | None = None
    p99: float | None = None
    count: int = 0
    samples: list[float] = field(default_factory=list)
    verdict: str | None = None
    source: str | None = None
    backward_median: float | None = None
    backward_interval: tuple[float, float] | None = None
    backward_p90: float | None = None
    backward_p99: float | None = None
    backward_count: int = 0
    backward_samples: list[float] = field(default_factory=list)
    backward_verdict: str | None = None
    backward_source: str | None = None

    def __getitem__(self, name: str) -> Any:
        """By name too, like the entries of the JSON."""
        return vars(self)[name]

    @property
    def _case(self) -> str:
        dtype = [] if self.dtype == "float32" else [self.dtype]
        return " ".join([self.op, "x".join(map(str, self.shape)), *dtype])

    def _passes(self) -> Iterator[tuple[str, str]]:
        """The name and the fields' prefix of each pass that was measured."""
        params = (f"{key}={value}" for key, value in self.params.items())
        name = " ".join([self._case, *params, self.framework])
        for prefix in "", "backward_":
            if self[prefix + "median"] and self[prefix + "interval"]:
                yield f"{name} {prefix[:-1]}".rstrip(), prefix


@dataclass(repr=False)
class Results:
    """What `devtimer.ops.run` returns. Iterate over it for each `Result`."""

    results: list[Result]
    environment: dict[str, str]
    not_run: int = 0
    """Cases that Ctrl-C, or a crash, kept from running."""

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, index: int) -> Result:
        return self.results[index]

    def rows(self) -> list[dict[str, Any]]:
        return [dict(vars(result)) for result in self.results]

    def save(self, path: Path) -> None:
        from .. import _files

        _files.write(path, _files.encode(KIND, **vars(self)))

    @classmethod
    def load(cls, path: Path) -> Results:
        from .. import _files

        return _files.content(_files.read(path), KIND, cls, path)

    def report(self, file: IO[str] | None = None, *, format: str = "table") -> None:
        from .. import _files
        from .._render import terminal

        columns = [each.name for each in dataclasses.fields(Result) if each.name not in _NOT_IN_CSV]
        document = _files.envelope(KIND) | vars(self)
        terminal.show_in(format, self._blocks(), columns, self.rows(), document, file)

    def plot(self, path: Path) -> None:
        from .._render import plots

        plots.distributions(self._series(), path)

    def _series(self) -> list[tuple[str, list[float]]]:
        return [
            (name, r[p + "samples"]) for r in self for name, p in r._passes() if r[p + "samples"]
        ]

    def _as_run(self) -> Run:
        run = Run()
        run.learn(self.environment)
        for result in self:
            for name, prefix in result._passes():
                conditions = {
                    "device": result.device,
                    "clock source": str(result[prefix + "source"]),
                    "status": str(result.status),
                }
                figures = (result[prefix + key] for key in ("median", "interval", "count"))
                run.entries[name] = Entry(*figures, conditions)  # type: ignore[call-arg]
        return run

    def _blocks(self) -> list[Any]:
        frameworks = {result.framework: result.device for result in self}
        with_backward = {result.framework for result in self if result.backward_median}
        with_memory = len(frameworks) == 1 and any(result.peak_memory for result in self)
        table: dict[str, dict[str, Result]] = defaultdict(dict)
        for result in self:
            table[result._case][result.framework] = result
        grid = [["operator"]] + [[case] for case in table]
        for name in frameworks:
            found = [each.get(name) for each in table.values()]
            columns = [[name, *(_cell(result, "") for result in found)]]
            if name in with_backward:
                columns.append(["backward", *(_cell(result, "backward_") for result in found)])
            if len(frameworks) == 1:
                columns.insert(
                    1, ["p90", *(duration(r.p90) if r and r.p90 else "-" for r in found)]
                )
            if with_memory:
                columns.append(
                    [
                        "memory",
                        *(rate(r.peak_memory, "B") if r and r.peak_memory else "-" for r in found),
                    ]
                )
            for row, *cells in zip(grid, *columns, strict=True):
                row.extend(cells)
        where = ", ".join(f"{name} on {device}" for name, device in frameworks.items())
        legend = (
            "c: composed of several operations. H: fell back to the host, and timed there. "
            "*: host-timed for want of a usable device clock. ?: unconfirmed."
        )
        shown = [f"Medians; {where}", grid, legend] if table else []
        return [*shown, *self._notes()]

    def _notes(self) -> Iterator[str]:
        groups = defaultdict(list)
        for result in self:
            if result.reason:
                title = {"unsupported": "Skipped", "error": "Failed"}.get(result.status, "Note")
                groups[title, result.framework, result.reason].append(result.op)
        for (title, framework, reason), names in sorted(groups.items()):
            yield f"{title} in {framework}: {', '.join(dict.fromkeys(names))} ({reason})."
        if self.not_run:
            yield f"The run was interrupted, and {self.not_run} cases were not run."

    def _repr_html_(self) -> str:
        from .._render import formats

        return formats.html(self._blocks())

    def __repr__(self) -> str:
        import io

        self.report(text := io.StringIO())
        return text.getvalue().rstrip()


def _cell(result: Result | None, prefix: str) -> str:
    if result is None or not result[prefix + "median"]:
        return "error" if result and result.status == "error" and not prefix else "-"
    mark = _MARKS.get(result.status, "")
    if result.device != "cpu" and result.status != "host fallback":
        by_host, verdict = result[prefix + "source"] == "host", result[prefix + "verdict"]
        mark += " *" if by_host else " ?" if verdict != "ok" else ""
    return duration(result[prefix + "median"]) + mark
