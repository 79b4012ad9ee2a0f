"""Files of kind "ops", which hold a run of the operator benchmarks."""

from __future__ import annotations

from collections.abc import Iterable

from .._benchmarking.entries import Entry, Medians, runs_on_the_host
from .._files import Document, PathLike
from .._render.formats import Presentation
from ..ops import Result, Results, _result, _results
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
            causes = medians.broken if result.status == "error" else medians.skipped
            prefix = "backward_" if result.median else ""  # the first pass that may lack a time
            if not result[prefix + "median"] and result.reason:
                causes[_result.pass_name(result, prefix)] = result.reason
            for name, prefix in _result.passes(result):
                medians.entries[name] = _entry(result, prefix)
        return medians


def _entry(result: Result, prefix: str) -> Entry:
    median, interval, count = (result[prefix + key] for key in ("median", "interval", "count"))
    source, samples, limit = (result[prefix + key] for key in ("source", "samples", "limited_by"))
    conditions = {
        "device": result.device,
        "clock source": str(source),
        "status": str(result.status),
        # Only the first release, which timed array-api-compat's wrappers, leaves `view` out.
        "calls": "wrapped" if result.view is None and result.framework != "dpnp" else "direct",
        "launch": "hidden" if result[prefix + "hide_launch"] else "included",
    }
    deciles = min(samples[len(samples) // 10 :], default=0.0), result[prefix + "p90"] or median
    on_host = runs_on_the_host(result.device, source) or limit is not None
    # A view has no work that its launch could mask.
    is_limited = limit is not None and not (result.view and not prefix)
    pace = result[prefix + "pace"]
    return Entry(median, interval, count, conditions, deciles, on_host, pace, is_limited)


FILE_KIND = _Operators()
