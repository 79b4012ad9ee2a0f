"""The results of a whole run, and their file."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import IO, Any

from .. import _files
from .._benchmarking.pace import Pace
from .._render import formats, plots
from . import _table
from ._operator import FRAMEWORKS
from ._result import FIELDS, LATER_FIELDS, PREFIXES, Result, case_name, passes, short_names

KIND = "ops"
_NOT_IN_CSV = ("samples", "backward_samples", "pace", "backward_pace")
_HIGHEST_RATE = 1e30
_DEEPEST_PARAMETER = 50  # levels of lists and tables; far deeper ones would overflow the stack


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
        """A dict for each result, ready for pandas."""
        return [{name: _plain(result[name]) for name in FIELDS} for result in self.results]

    def save(self, path: _files.PathLike) -> None:
        """Write them as JSON, atomically."""
        rows = [
            {
                key: value
                for key, value in row.items()
                if value is not None or key not in LATER_FIELDS
            }
            for row in self.rows()
        ]
        _files.write(path, _files.to_json(_document(self, rows)))

    @classmethod
    def load(cls, path: _files.PathLike) -> Results:
        """Read a saved run. Raises ValueError, with the cause, for any other file."""
        found = results_in(_files.read(path), path)
        return cls(found.results, found.environment, found.not_run)

    def report(self, file: IO[str] | None = None, *, format: str = "table") -> None:
        """Print them as "table", "json", "csv" or "markdown", to standard output or `file`."""
        from .._render import terminal

        terminal.show_in(format, present(self), file)

    def plot(self, path: _files.PathLike) -> None:
        """Draw the samples as PNG or SVG, grouped by operator. Needs matplotlib."""
        plots.distributions(series(self), path)

    def _repr_html_(self) -> str:
        return formats.html(_table.blocks(self.results, self.not_run))

    def __repr__(self) -> str:
        self.report(text := io.StringIO())
        return text.getvalue().rstrip()


def _plain(value: object) -> object:
    return asdict(value) if isinstance(value, Pace) else value


def _document(results: Results, rows: list[dict[str, Any]]) -> _files.Document:
    return _files.envelope(KIND) | {
        "results": rows,
        "environment": results.environment,
        "not_run": results.not_run,
    }


def present(results: Results) -> formats.Presentation:
    columns = [name for name in FIELDS if name not in _NOT_IN_CSV]
    blocks, rows = _table.blocks(results.results, results.not_run), results.rows()
    return formats.Presentation(blocks, columns, rows, _document(results, rows))


def series(results: Results) -> plots.Series:
    distributions = (
        plots.Distribution(
            name,
            result[prefix + "samples"],
            group=result.op,
            row=f"{case} {prefix[:-1]}".rstrip(),
            key=result.framework,
            remark=_table.marks(result, prefix),
        )
        for result, case in zip(results, short_names(results.results), strict=True)
        for name, prefix in passes(result)
        if result[prefix + "samples"]
    )
    drawn = list(distributions)
    return plots.Grouped(drawn, FRAMEWORKS, _table.legend(each.remark for each in drawn))


def results_in(document: _files.Document, origin: _files.PathLike) -> Results:
    stored = _files.content(document, KIND, _File, origin)
    return Results(stored.results, stored.environment, stored.not_run)


@dataclass
class _File(Results):
    """A run as it is loaded, with the checks that the fields' types cannot express."""

    def __post_init__(self) -> None:
        _files.check_amount("`not_run`", self.not_run)
        for result in self.results:
            of = f"of {case_name(result, only=())!r:.80}"
            for size in itertools.chain(result.shape, *result.input_shapes or ()):
                _files.check_amount(f"a size in the shape {of}", size)
            _files.check_amount(f"`peak_memory` {of}", result.peak_memory)
            for key in "bytes_per_second", "flops_per_second":
                _files.check_amount(f"`{key}` {of}", result[key], _HIGHEST_RATE)
            if _is_deeper(result.params, _DEEPEST_PARAMETER):
                raise ValueError(f"`params` {of} is nested over {_DEEPEST_PARAMETER} levels deep")
            for prefix in PREFIXES:
                _check_pass(result, prefix, of)


def _check_pass(result: Result, prefix: str, of: str) -> None:
    for key in "median", "p90", "p99":
        _files.check_seconds(f"`{prefix}{key}` {of}", result[prefix + key])
    _files.check_seconds(f"one of the `{prefix}samples` {of}", *result[prefix + "samples"])
    _files.check_amount(f"`{prefix}count` {of}", result[prefix + "count"])
    if interval := result[prefix + "interval"]:
        _files.check_seconds(f"an end of `{prefix}interval` {of}", *interval)
        if interval[0] > interval[1]:
            raise ValueError(f"`{prefix}interval` {of} has its larger end first")
    elif result[prefix + "median"]:
        raise ValueError(f"`{prefix}median` {of} has no `{prefix}interval`")


def _is_deeper(value: object, levels: int) -> bool:
    inside = list(value.values()) if isinstance(value, dict) else value
    return isinstance(inside, list) and any(
        levels == 0 or _is_deeper(each, levels - 1) for each in inside
    )
