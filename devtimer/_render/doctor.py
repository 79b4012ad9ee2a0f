"""Lays out the findings of `devtimer doctor` for a terminal."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from rich.console import RenderableType
from rich.padding import Padding

from .._records import HOST
from .._text import duration
from . import terminal

if TYPE_CHECKING:
    from .._clocks.selftest import ClockCheck


_MARKERS = {
    True: "Timings include long queued work, as they should.",
    False: "Timings do NOT include long queued work, since markers do not wait for it.",
    None: "Whether timings include long queued work is unknown, because the device was busy or "
    "its adapter has no work to test with.",
}


def _pairs(facts: dict[str, str]) -> str:
    return ", ".join(f"{key} {value}" for key, value in facts.items())


def overview(environment: dict[str, str], adapters: list[dict[str, Any]]) -> list[RenderableType]:
    rows = [(a["name"], ", ".join(a["devices"]) or f"none: {a['reason']}") for a in adapters]
    table = terminal.prose_table(("adapter", "devices"), rows)
    return [_pairs(environment), "", *([table] if rows else [])]


def clock(check: ClockCheck) -> Iterator[RenderableType]:
    yield ""
    yield terminal.text(str(check), "bold green" if check.ok else "bold red")
    details: list[RenderableType] = [
        terminal.text(_pairs({"adapter": check.adapter} | check.facts))
    ]
    if check.trials:
        rows = [
            (
                "sleep and work" if trial.work else "sleep",
                duration(trial.sleep),
                f"{trial.host * 1e3:.3f}",
                f"{trial.device * 1e3:.3f}",
                "ok" if trial.ok else "BAD",
            )
            for trial in check.trials
        ]
        tick = duration(check.tick) if check.tick else "not measurable"
        details += [
            terminal.Grid([("test", "length", "host ms", "device ms", "verdict"), *rows]),
            f"rate {check.rate:.5g}, tick {tick}, marker cost {duration(check.marker_cost)}",
        ]
    if check.device != HOST and (check.trials or check.markers_wait is not None):
        details.append(_MARKERS[check.markers_wait])
    for detail in (*details, *(f"Advice: {advice}" for advice in check.advice)):
        yield Padding.indent(detail, 2)
