"""A profile as a tree."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from .._profiling.profile import Profile
from .._text import duration
from . import terminal


def _figure(seconds: float) -> str:
    return "-" if math.isnan(seconds) else duration(seconds)


def _tree(rows: list[dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    paths = {row["path"] for row in rows}
    children: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        parent = row["path"].rpartition("/")[0]
        while parent and parent not in paths:
            parent = parent.rpartition("/")[0]
        children.setdefault(parent, []).append(row)
    stack = [(row, "", 0) for row in reversed(children.pop("", []))]
    while stack:
        row, parent, depth = stack.pop()
        yield "  " * depth + row["path"].removeprefix(parent and parent + "/"), row
        stack += [(c, row["path"], depth + 1) for c in reversed(children.pop(row["path"], []))]


def report(profile: Profile) -> Iterator[RenderableType]:
    rows = profile.rows()
    if not rows:
        yield "No span has been timed."
        return
    yield terminal.table(
        ("span", "device", "count", "total", "mean", "bad", "unverified"),
        [
            (
                label,
                row["device"],
                str(row["count"]),
                _figure(row["total"]),
                _figure(row["mean"]),
                str(row["bad"]),
                str(row["unverified"]),
            )
            for label, row in _tree(rows)
        ],
        labels=2,
    )
    for clock in profile._process.clocks:
        if clock.fault:
            yield f"The clock of {clock.device} was wrong: {clock.fault}."
