"""The table of an operator run, and the notes under it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from .._text import duration, rate
from . import _dtypes
from ._result import NOISY_BEYOND, PREFIXES, Result, is_noisy, passes, short_names

_MEANINGS = {
    "c": "composed of several operations",
    "H": "fell back to the host, and timed there",
    "v": "a view, which moves no data",
    "L": "limited by the launch, or by a call that blocks",
    "M": "too short for the markers",
    "+": "its launch could not be hidden",
    "~": f"noisy: unsure by over {NOISY_BEYOND:.0%}, or too few samples",
    "*": "host-timed for want of a usable device clock",
    "?": "unconfirmed",
}

_Column = tuple[str, str, Callable[[Result], str]]  # a heading, a framework, and each cell's text


def marks(result: Result, prefix: str) -> str:
    """What a reader must know about a measured pass, as characters that `legend` explains."""
    on_device = result.device != "cpu" and result.status != "host fallback"
    by_host, limit = result[prefix + "source"] == "host", result[prefix + "limited_by"]
    applies = {
        "c": result.status == "composed",
        "H": result.status == "host fallback",
        "v": result.view and not prefix,
        "L": limit == "launch",
        "M": limit == "markers",
        "+": (result.device != "cpu" or result.framework == "jax")
        and result[prefix + "hide_launch"] is False,
        "~": is_noisy(result, prefix),
        "*": on_device and by_host,
        "?": on_device and not by_host and result[prefix + "verdict"] != "ok",
    }
    return "".join(mark for mark in _MEANINGS if applies[mark])


def legend(used: Iterable[str]) -> str:
    found = set("".join(used))
    return " ".join(f"{mark}: {text}." for mark, text in _MEANINGS.items() if mark in found)


def _median(result: Result, prefix: str = "") -> str:
    if not result[prefix + "median"]:
        return "error" if result.status == "error" and not prefix else "-"
    return f"{duration(result[prefix + 'median'])} {marks(result, prefix)}".rstrip()


def _throughput(result: Result) -> str:
    if result.flops_per_second:
        unit = "OP/s" if _dtypes.is_integer(result.dtype) else "FLOP/s"
        return rate(result.flops_per_second, unit)
    return rate(result.bytes_per_second, "B/s") if result.bytes_per_second else "-"


def _grid(rows: dict[str, dict[str, Result]], columns: list[_Column]) -> list[list[str]]:
    return [["operator", *(heading for heading, _, _ in columns)]] + [
        [case, *(cell(found[name]) if name in found else "-" for _, name, cell in columns)]
        for case, found in rows.items()
    ]


def _tables(results: Sequence[Result], frameworks: list[str]) -> list[Any]:
    rows: dict[str, dict[str, Result]] = defaultdict(dict)
    for result, case in zip(results, short_names(results), strict=True):
        rows[case][result.framework] = result
    with_backward = {result.framework for result in results if result.backward_median}
    with_rates = {result.framework for result in results if _throughput(result) != "-"}
    is_alone, columns = len(frameworks) == 1, list[_Column]()
    for name in frameworks:
        columns.append((name, name, _median))
        if is_alone:
            columns.append(("p90", name, lambda r: duration(r.p90) if r.p90 else "-"))
        if name in with_backward:
            columns.append(("backward", name, lambda r: _median(r, "backward_")))
        if is_alone and any(result.peak_memory for result in results):
            columns.append(
                ("memory", name, lambda r: rate(r.peak_memory, "B") if r.peak_memory else "-")
            )
        if is_alone and with_rates:
            columns.append(("throughput", name, _throughput))
    if is_alone or not with_rates:
        return [_grid(rows, columns)]
    rates = _grid(rows, [(name, name, _throughput) for name in frameworks])
    defined = [row for row in rates if set(row[1:]) != {"-"}]
    return [_grid(rows, columns), "Throughput of the forward pass", defined]


def blocks(results: Sequence[Result], not_run: int) -> list[Any]:
    if not results:
        return list(notes(results, not_run))
    frameworks = {result.framework: result.device for result in results}
    where = ", ".join(f"{name} on {device}" for name, device in frameworks.items())
    key = legend(marks(result, prefix) for result in results for _, prefix in passes(result))
    tables = _tables(results, list(frameworks))
    hidden = " with the launch hidden" if any(result.hide_launch for result in results) else ""
    closing = [*filter(None, [key]), *notes(results, not_run)]
    return [f"Medians{hidden}; {where}", *tables, *closing]


def _could_hide_launch(result: Result, prefix: str) -> bool:
    is_limited = result[prefix + "limited_by"] and not (result.view and not prefix)
    was_asked = result[prefix + "hide_launch"] is not None
    return bool(is_limited) and result[prefix + "source"] == "device" and not was_asked


def notes(results: Sequence[Result], not_run: int) -> Iterator[str]:
    """What was skipped, what failed, and whether the run was cut short."""
    groups = defaultdict(list)
    for result in results:
        if result.reason:
            title = {"unsupported": "Skipped", "error": "Failed"}.get(result.status, "Note")
            groups[title, result.framework, result.reason].append(result.op)
    for (title, framework, reason), names in sorted(groups.items()):
        yield f"{title} in {framework}: {', '.join(dict.fromkeys(names))} ({reason})."
    if any(_could_hide_launch(result, prefix) for result in results for prefix in PREFIXES):
        yield "--hide-launch, or hide_launch=True, times the device's work alone."
    if not_run:
        yield f"The run was interrupted, and {not_run} cases were not run."
