"""Everything that a report says, as plain data for the renderers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._statistics import Statistics, merged
from .._text import duration
from . import limits, stragglers
from .data import Key, Process, as_dict, combined, names_of, steps_by_rank
from .paths import Names, in_tree_order, parents, under_anchors

_MOST_NAMED = 5


class Line(NamedTuple):
    """One row of the report's table."""

    row: dict[str, Any]
    name: str  # without its parent's path
    depth: int
    share: float | None  # of its parent, or of all outermost spans
    host_timed: bool
    unconfirmed: bool


class Spread(NamedTuple):
    """A path's median on the fastest, the middle and the slowest rank, as (seconds, rank)."""

    path: str
    ranks: int
    fastest: tuple[float, int]
    middle: tuple[float, int]
    slowest: tuple[float, int]


@dataclass
class Summary:
    heading: str
    lines: list[Line]
    spreads: list[Spread]
    stragglers: list[stragglers.Straggler]
    notes: list[str]
    conclusion: str


def summarise(processes: list[Process]) -> Summary:
    table, names = combined(processes), names_of(processes)
    anchor_of = under_anchors((path for path, _ in table), names)
    found = stragglers.find(processes)
    notes = [
        *_slow_first_calls(processes, anchor_of),
        *_figure_notes(table),
        *_recursion_notes(anchor_of),
        *_process_notes(processes),
        *(
            f"Straggler: rank {rank} spends {duration(excess)} a step longer in {path!r}."
            for rank, path, excess in found[:_MOST_NAMED]
        ),
    ]
    return Summary(
        heading=_heading(processes, table),
        lines=list(_lines(table, names, anchor_of)),
        spreads=list(_spreads(processes, names)),
        stragglers=found,
        notes=notes,
        conclusion=limits.sentence(processes, table) if table else "No span has been timed.",
    )


def _some(items: Iterable[str]) -> str:
    items = list(items)
    more = f" and {len(items) - _MOST_NAMED} more" if items[_MOST_NAMED:] else ""
    return ", ".join(items[:_MOST_NAMED]) + more


def _heading(processes: list[Process], table: dict[Key, Statistics]) -> str:
    parts = ["On " + _some(dict.fromkeys(device for _, device in table))] if table else []
    if (ranks := len({process.rank for process in processes})) > 1:
        parts.append(f"{ranks} ranks")
    elif len(processes) > 1:
        parts.append(f"{len(processes)} processes")
    times = merged(process.step_times for process in processes)
    if times.measured:
        steps = max(steps_by_rank(processes).values())
        parts.append(f"{steps} steps, median {duration(times.quantiles(0.5)[0])}")
    return "; ".join(parts)


def _lines(table: dict[Key, Statistics], names: Names, anchor_of: dict[str, str]) -> Iterator[Line]:
    keys, totals = defaultdict(list), defaultdict[str, float](float)
    for key, statistics in table.items():
        keys[key[0]].append(key)
        totals[key[0]] += statistics.net_total
    parent_of = parents(keys, names)
    totals[""] = sum(totals[path] for path, parent in parent_of.items() if not parent)
    for path, depth in in_tree_order(parent_of):
        parent = parent_of[path]
        for key in keys[path]:
            row = table[key]
            share = row.net_total / totals[parent] if totals[parent] and row.measured else None
            if share and path in anchor_of:  # it may hold calls that were made outside its parent
                share = min(share, 1.0)
            name = path.removeprefix(parent and parent + "/")
            yield Line(
                as_dict(key, row), name, depth, share, row.host_timed > 0, row.unconfirmed > 0
            )


def _spreads(processes: list[Process], names: Names) -> Iterator[Spread]:
    tables = stragglers.by_rank(processes)
    medians = defaultdict(list)
    for rank, table in tables.items() if len(tables) > 1 else ():
        for path, statistics in table.items():
            if statistics.measured:
                medians[path].append((statistics.quantiles(0.5)[0], rank))
    for path, _ in in_tree_order(parents(medians, names)):
        ranked = sorted(medians[path])
        yield Spread(path, len(ranked), ranked[0], ranked[(len(ranked) - 1) // 2], ranked[-1])


def _slow_first_calls(processes: list[Process], anchor_of: dict[str, str]) -> Iterator[str]:
    worst: dict[str, tuple[float, float]] = {}
    for process in processes:
        for (path, _), row in process.rows.items():
            if path in anchor_of:  # calls at different depths of a recursion differ anyway
                continue
            if row.measured > 1 and row.first > 1e-3 + 2 * row.minimum:
                usual = row.minimum if row.measured == 2 else row.quantiles(0.5)[0]
                if row.first > 1e-3 + 3 * usual and row.first >= worst.get(path, (0, 0))[0]:
                    worst[path] = (row.first, usual)
    if worst:
        ordered = sorted(worst.items(), key=lambda item: item[1][1] - item[1][0])
        calls = (f"{p!r} {duration(first)} against {duration(u)}" for p, (first, u) in ordered)
        yield f"Slow first calls, included in the totals: {_some(calls)}."


def _figure_notes(table: dict[Key, Statistics]) -> Iterator[str]:
    kinds: dict[str, Callable[[Statistics], int]] = {
        "* Host-timed, not by the device's clock": lambda row: row.host_timed,
        "? Unconfirmed, though nothing contradicts them": lambda row: row.unconfirmed,
        "Bad, with no figure": lambda row: max(0, row.unmeasured - row.skipped),
        "Skipped": lambda row: row.skipped,
    }
    for title, count in kinds.items():
        affected = [f"{key[0]!r} {count(r)} of {r.count}" for key, r in table.items() if count(r)]
        if affected:
            yield f"{title}: {_some(affected)}."


def _recursion_notes(anchor_of: dict[str, str]) -> Iterator[str]:
    if anchors := _some(map(repr, dict.fromkeys(anchor_of.values()))):
        yield f"Recursion makes rows overlap, so shares do not add up under {anchors}."


def _process_notes(processes: list[Process]) -> Iterator[str]:
    several = len({process.rank for process in processes}) > 1
    faults = [(p.rank, clock) for p in processes for clock in p.clocks if clock.fault]
    faults.sort(key=lambda fault: fault[1].trusted)
    for rank, clock in faults[:_MOST_NAMED]:
        state = "was bad for a time" if clock.trusted else "is bad"
        where = f"{clock.device} on rank {rank}" if several else clock.device
        yield f"The clock of {where} {state}: {clock.fault}."
    if others := sorted({rank for rank, _ in faults[_MOST_NAMED:]}):
        yield f"Clocks were also bad on rank {', '.join(map(str, others))}."
    if running := sum(process.still_running for process in processes):
        yield f"Left out, as still running on the device: {running} spans."
    if dropped := sum(process.dropped for process in processes):
        records = "1 record" if dropped == 1 else f"{dropped} records"
        yield f"Subscribers never got {records}, because too many were waiting."
    if early := {f"rank {each.rank}": None for each in processes if each.periodic}:
        yield f"Saved while still running, so later spans are missing: {_some(early)}."
    if ended := {f"rank {each.rank}": None for each in processes if each.cut_short}:
        yield f"Ended by a signal or an error, so any open spans are missing: {_some(ended)}."
