"""Files of kind "benchmark", which hold the measurements of `bench` and `compare`."""

from __future__ import annotations

from collections.abc import Iterable

from .._benchmarking import entries, results
from .._benchmarking.results import Measurement
from .._files import Document, PathLike
from .._render.formats import Presentation
from .protocol import FileKind

_COLUMNS = ("name", "device", "median", "p90", "p99", "first", "host_time", "source", "verdict")


class _Benchmarks(FileKind[list[Measurement]]):
    def load(self, document: Document, origin: str) -> list[Measurement]:
        return results.measurements_in(document, origin)

    def merge(self, parts: Iterable[tuple[str, list[Measurement]]]) -> list[Measurement]:
        return [measurement for _, part in parts for measurement in part]

    def present(self, content: list[Measurement]) -> Presentation:
        rows = [{column: getattr(each, column) for column in _COLUMNS} for each in content]
        return Presentation(results.blocks(content), _COLUMNS, rows, {"measurements": rows})

    def plot(self, content: list[Measurement], path: PathLike) -> None:
        results.plot(content, path)

    def medians(self, content: list[Measurement]) -> entries.Medians:
        return entries.of_measurements(content)


FILE_KIND = _Benchmarks()
