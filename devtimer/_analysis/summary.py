"""Everything that a report says, as plain data for the renderers."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._records import OUTSIDE, STEP, UNTIMED
from .._statistics import Statistics, merged
from .._text import duration, some
from . import gaps, hangs, overview, slowest, stragglers, throughput
from .analysis import Analysis
from .changes import Change
from .data import Key, Process, steps_by_rank
from .diagnosis import Diagnosis
from .lines import Line, check_limit, lines_of, pruned
from .paths import Names, in_tree_order, parents, under_anchors

_MOST_NAMED = 5
_SLOW = 1.5  # times the median step
_LEAST_COLLECTION = 1e-3


class Spread(NamedTuple):
    """A path's median on the fastest, the middle and the slowest rank, as (seconds, rank)."""

    path: str
    ranks: int
    fastest: tuple[float, int]
    middle: tuple[float, int]
    slowest: tuple[float, int]


@dataclass
class Summary:
    diagnosis: Diagnosis
    heading: str
    lines: list[Line]  # for people, with repeated layers folded
    rows: list[dict[str, Any]]  # for programs
    outside: float | None  # the share of the step that no span accounts for
    spreads: list[Spread]
    ranks: stragglers.Findings
    changes: list[Change]
    slowest: list[slowest.Slow]
    notes: list[str]
    untimed: float  # the share of the step that is in untimed steps, and that nothing explains
    hang: hangs.Hang | None
    amounts: list[throughput.Amount]
    memory: list[throughput.MemoryUse]
    throughput: list[str]  # those two in words
    processes: list[Process]
    waits: set[str]

    @property
    def has_several_ranks(self) -> bool:
        return len({process.rank for process in self.processes}) > 1

    def outermost_shares(self) -> dict[str, float]:
        shares: dict[str, float] = defaultdict(float)
        for line in self.lines:
            if line.share and not line.depth:
                shares[line.name] += line.share
        rest = {UNTIMED: self.untimed, OUTSIDE: self.outside or 0.0}
        return dict(shares) | {name: share for name, share in rest.items() if share}

    def glances(self, now: float | None = None) -> list[overview.Glance]:
        return overview.glances(self.processes, self.waits, self.hang, now)


def summarise(
    processes: list[Process], depth: int | None = None, top: int | None = None
) -> Summary:
    check_limit("depth", depth)
    check_limit("top", top)
    analysis = Analysis(processes)
    table, shares = analysis.table, analysis.shares
    anchor_of = under_anchors((path for path, _ in table), analysis.names)
    rows = {key: analysis.row(key) for key in table}
    folded = lines_of(analysis, rows, fold=True)
    lines = pruned(folded, depth, top)
    shown = {row["path"] for line in lines if len(line.rows) == 1 for row in line.rows}
    slow = slowest.find(processes, analysis.waits)
    step_times = merged(process.step_times for process in processes)
    several = len({process.rank for process in processes}) > 1
    amounts, memory = throughput.amounts_of(processes), throughput.memory_of(processes)
    notes = [
        *gaps.unseen(processes),
        *gaps.sampling(processes, shares),
        *hangs.past_stalls(processes),
        *_rank_notes(analysis.ranks),
        *_change_notes(analysis.changes),
        *_slow_step_notes(slow, step_times, several),
        *_slow_first_calls(processes, anchor_of),
        *_figure_notes(table),
        *_recursion_notes({} if shares.is_of_the_step else anchor_of),
        *_process_notes(processes),
    ]
    if hidden := len(folded) - len(lines):
        notes.append(f"Lines that the depth or the top leaves out: {hidden}.")
    return Summary(
        diagnosis=analysis.diagnosis,
        heading=_heading(analysis, step_times),
        lines=lines,
        rows=[line.rows[0] for line in pruned(lines_of(analysis, rows, fold=False), depth, top)],
        outside=shares.by_path[OUTSIDE] if shares.is_of_the_step else None,
        spreads=[each for each in _spreads(processes, analysis.names) if each.path in shown],
        ranks=analysis.ranks,
        changes=analysis.changes,
        slowest=slow,
        notes=notes,
        untimed=shares.by_path.get(UNTIMED, 0.0),
        hang=hangs.find(processes),
        amounts=amounts,
        memory=memory,
        throughput=list(throughput.sentences(amounts, memory, several)),
        processes=processes,
        waits=(analysis.waits - set(analysis.ranks.assumed)) or analysis.waits,
    )


def _heading(analysis: Analysis, step_times: Statistics) -> str:
    processes, table = analysis.processes, analysis.table
    parts = ["On " + some(dict.fromkeys(device for _, device in table))] if table else []
    if (ranks := len({process.rank for process in processes})) > 1:
        parts.append(f"{ranks} ranks")
    elif len(processes) > 1:
        parts.append(f"{len(processes)} processes")
    elif processes and processes[0].size > 1:
        parts.append(f"rank {processes[0].rank} of {processes[0].size}")
    if step_times.measured:
        steps = max(steps_by_rank(processes).values())
        parts.append(f"{steps} steps, median {duration(step_times.quantiles(0.5)[0])}")
    return "; ".join(parts)


def _where(path: str) -> str:
    places = {OUTSIDE: "outside any span", UNTIMED: "in spans that were not timed"}
    return places.get(path) or f"in {path!r}"


def _rank_notes(findings: stragglers.Findings) -> Iterator[str]:
    for rank, path, excess in findings.stragglers[:_MOST_NAMED]:
        yield f"Straggler: rank {rank} spends {duration(excess)} a step longer {_where(path)}."
    if others := sorted({straggler.rank for straggler in findings.stragglers[_MOST_NAMED:]}):
        yield f"There are more stragglers, on rank {some(map(str, others))}."
    if findings.stragglers and findings.assumed:
        yield (
            f"That assumes that the ranks wait {' and '.join(map(_where, findings.assumed))}. If "
            "they wait elsewhere, give that span peers=True."
        )
    if imbalance := findings.imbalance:
        yield (
            f"Imbalance: each step's slowest rank works {duration(imbalance.seconds)} longer than "
            f"the mean, mostly {_where(imbalance.path)}. That costs {imbalance.share:.0%} of the "
            "step. No one rank could be shown to cause it."
        )
    if findings.unclear:
        yield (
            f"The ranks differ {' and '.join(map(_where, findings.unclear[:_MOST_NAMED]))}, but "
            "nothing shows which is the wait. Give the span that waits peers=True."
        )


def _change_notes(changes: list[Change]) -> Iterator[str]:
    for step, path, ratio in changes[-_MOST_NAMED:]:
        subject = "a step" if path == STEP else f"the code {_where(path)}"
        if 0 < ratio < math.inf:
            yield f"Change: from about step {step}, {subject} takes {ratio:.2f}x as long."
        else:
            verb = "starts" if ratio else "stops"
            yield f"Change: at about step {step}, {subject} {verb} running."
    if earlier := len(changes[:-_MOST_NAMED]):
        yield f"Earlier changes, which the JSON report lists: {earlier}."


def _slow_step_notes(steps: list[slowest.Slow], times: Statistics, several: bool) -> Iterator[str]:
    usual = times.quantiles(0.5)[0]
    for slow in steps[:3]:
        if slow.seconds > _SLOW * usual + 1e-3 and slow.excess > 0:
            events = [f"{duration(slow.collecting)} of garbage collection"] * (
                slow.collecting >= max(_LEAST_COLLECTION, 0.05 * (slow.seconds - usual))
            ) + ["a recompile"] * (slow.compiles > 0)
            yield (
                f"Slow step {slow.step}: {duration(slow.seconds)}, with {duration(slow.excess)} "
                f"extra {_where(slow.path)}{f' on rank {slow.rank}' * several}."
                + f" It had {' and '.join(events)}."
                * bool(events)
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
        yield f"Slow first calls, included in the totals: {some(calls)}."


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
            yield f"{title}: {some(affected)}."


def _recursion_notes(anchor_of: dict[str, str]) -> Iterator[str]:
    if anchors := some(map(repr, dict.fromkeys(anchor_of.values()))):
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
        yield f"Saved while still running, so later spans are missing: {some(early)}."
    if ended := {f"rank {each.rank}": None for each in processes if each.cut_short}:
        yield f"Ended by a signal or an error, so any open spans are missing: {some(ended)}."
