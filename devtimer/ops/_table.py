"""The table of an operator run, and the notes under it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from .._text import duration, rate
from ._result import Result, case_name

_MARKS = {"composed": " c", "host fallback": " H"}


def blocks(results: Sequence[Result], not_run: int) -> list[Any]:
    frameworks = {result.framework: result.device for result in results}
    with_backward = {result.framework for result in results if result.backward_median}
    with_memory = len(frameworks) == 1 and any(result.peak_memory for result in results)
    table: dict[str, dict[str, Result]] = defaultdict(dict)
    for result in results:
        table[case_name(result)][result.framework] = result
    grid = [["operator"]] + [[case] for case in table]
    for name in frameworks:
        found = [each.get(name) for each in table.values()]
        columns = [[name, *(_cell(result, "") for result in found)]]
        if name in with_backward:
            columns.append(["backward", *(_cell(result, "backward_") for result in found)])
        if len(frameworks) == 1:
            columns.insert(1, ["p90", *(duration(r.p90) if r and r.p90 else "-" for r in found)])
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
    return [*shown, *notes(results, not_run)]


def notes(results: Sequence[Result], not_run: int) -> Iterator[str]:
    """What was skipped, what failed, and whether the run was cut short."""
    groups = defaultdict(list)
    for result in results:
        if result.reason:
            title = {"unsupported": "Skipped", "error": "Failed"}.get(result.status, "Note")
            groups[title, result.framework, result.reason].append(result.op)
    for (title, framework, reason), names in sorted(groups.items()):
        yield f"{title} in {framework}: {', '.join(dict.fromkeys(names))} ({reason})."
    if not_run:
        yield f"The run was interrupted, and {not_run} cases were not run."


def _cell(result: Result | None, prefix: str) -> str:
    if result is None or not result[prefix + "median"]:
        return "error" if result and result.status == "error" and not prefix else "-"
    mark = _MARKS.get(result.status, "")
    if result.device != "cpu" and result.status != "host fallback":
        by_host, verdict = result[prefix + "source"] == "host", result[prefix + "verdict"]
        mark += " *" if by_host else " ?" if verdict != "ok" else ""
    return duration(result[prefix + "median"]) + mark
