"""Files of kind "sweep", which hold the result of `devtimer.sweep`."""

from __future__ import annotations

from collections.abc import Iterable

from .._benchmarking import entries, sweep_results
from .._benchmarking.sweep_results import Sweep
from .._files import Document, PathLike
from .._render.formats import Presentation
from .protocol import FileKind


class _Sweeps(FileKind[Sweep]):
    def load(self, document: Document, origin: str) -> Sweep:
        return sweep_results.sweep_in(document, origin)

    def merge(self, parts: Iterable[tuple[str, Sweep]]) -> Sweep:
        whole = Sweep([])
        for origin, part in parts:
            if {point.label for point in part} & {point.label for point in whole}:
                raise ValueError(
                    f"{origin} repeats a point of an earlier file; use `devtimer compare`"
                )
            whole = Sweep(whole.points + part.points, whole.not_run + part.not_run, part.name)
        return whole

    def present(self, content: Sweep) -> Presentation:
        return sweep_results.present(content)

    def plot(self, content: Sweep, path: PathLike) -> None:
        content.plot(path)

    def medians(self, content: Sweep) -> entries.Medians:
        results = [(point, result) for point in content for result in point.results]
        medians = entries.of_measurements(
            each.measurement for _, each in results if each.measurement and each.status == "ok"
        )
        for point, each in results:
            if each.measurement and (entry := medians.entries.get(each.measurement.name)):
                entry.conditions.update(entries.answer_condition(point.checked))
        medians.broken = {
            sweep_results.full_name(content.name, each.rival, point.label): str(each.reason)
            for point, each in results
            if each.status != "ok"
        }
        return medians


FILE_KIND = _Sweeps()
