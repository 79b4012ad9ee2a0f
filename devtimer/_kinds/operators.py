"""Files of kind "ops", which hold a run of the operator benchmarks."""

from __future__ import annotations

from collections.abc import Iterable

from .._benchmarking.entries import Entry, Medians
from .._files import Document, PathLike
from .._render.formats import Presentation
from ..ops import Results, _result, _results
from .protocol import FileKind


class _Operators(FileKind[Results]):
    def load(self, document: Document, origin: str) -> Results:
        return _results.results_in(document, origin)

    def merge(self, parts: Iterable[tuple[str, Results]]) -> Results:
        whole, taken = Results([], {}), set[tuple[str, str]]()
        for origin, part in parts:
            cases = {(_result.case_name(result), result.framework) for result in part}
            if cases & taken:
                raise ValueError(
                    f"{origin} repeats a case of an earlier file; use `devtimer compare`"
                )
            taken |= cases
            whole.results += part.results
            whole.environment |= part.environment
            whole.not_run += part.not_run
        return whole

    def present(self, content: Results) -> Presentation:
        return _results.present(content)

    def plot(self, content: Results, path: PathLike) -> None:
        content.plot(path)

    def medians(self, content: Results) -> Medians:
        medians = Medians()
        medians.add_facts(content.environment)
        for result in content:
            for name, prefix in _result.passes(result):
                median, interval, count, source = (
                    result[prefix + key] for key in ("median", "interval", "count", "source")
                )
                conditions = {
                    "device": result.device,
                    "clock source": str(source),
                    "status": str(result.status),
                }
                medians.entries[name] = Entry(median, interval, count, conditions, interval, True)
        return medians


FILE_KIND = _Operators()
