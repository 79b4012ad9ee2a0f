"""The section on the operators and kernels of a trace."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict

from .._analysis.kernels import Costly
from .._analysis.traced import Traced, short_name
from .._text import duration
from .formats import Block

_LEAST_SHARE = 0.005
_BESIDE_A_PLACE = 29  # characters of a name, and of the place


def blocks(traced: Traced, most: int) -> Iterator[Block]:
    if not traced.parts:
        return
    words = "With no activity on a device to read, these are the host's operators, by own time."
    if traced.device:
        parts = {
            "arithmetic": "arithmetic",
            "copies": "copies",
            "communication": "exposed communication",
        }
        split = ", ".join(f"{traced.of_active(part):.0%} {name}" for part, name in parts.items())
        words = (
            f"In the {duration(traced.active)} from its first activity to its last, "
            f"{traced.device} is busy for {traced.busy:.0%}: {split}."
        )
        if traced.is_launch_bound and not traced.is_all:  # otherwise the advice says it
            words += f" {traced.about_launches()}"
    if not all(each.steps for each in traced.parts):
        words += " The trace marks no steps, so all of it counts as one."
    yield f"{words} These figures include the profiler's own cost."
    tables = {"operator": traced.operators, "kernel": traced.kernels}
    if {e.name for e in traced.kernels[:most]} == {e.name for e in traced.operators[:most]}:
        del tables["kernel"]
    for heading, found in tables.items():
        whole = traced.kernel_seconds if heading == "kernel" else traced.operator_seconds
        if shown := [each for each in found[:most] if each.seconds > _LEAST_SHARE * whole]:
            yield _table(heading, shown, whole)


def _table(heading: str, shown: list[Costly], whole: float) -> list[list[str]]:
    has_places = heading == "operator" and any(each.place for each in shown)
    rows = [[heading, "calls", "total", "share", "mostly from"]]
    for each in shown:
        name = short_name(each.name, _BESIDE_A_PLACE) if has_places else short_name(each.name)
        place = each.place.rpartition("/")[2]
        if len(place) > _BESIDE_A_PLACE:  # its line and function come last
            place = f"...{place[3 - _BESIDE_A_PLACE :]}"
        share = f"{min(1.0, each.seconds / whole):.0%}"
        rows.append([name, str(each.count), duration(each.seconds), share, place])
    return rows if has_places else [row[:-1] for row in rows]


def document(traced: Traced) -> dict[str, object]:
    kernels = None
    if traced.device:
        kernels = {
            "device": traced.device,
            "busy": traced.busy,
            **{part: traced.of_active(part) for part in ("arithmetic", "copies", "communication")},
            "launch_bound": traced.is_launch_bound,
            "costliest": list(map(asdict, traced.kernels)),
        }
    return {"kernels": kernels, "operators": list(map(asdict, traced.operators))}
