"""Findings on the job itself: what is slow, where, and since when."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..._records import STEP, where
from ..._text import duration, long_duration, quantity, size, some
from ..analysis import Analysis
from ..hangs import at_work, latest_of_each_rank, place_of, standing_stall
from ..throughput import counted_in, memory_of

_MOST_NAMED, _MOST_SLOW_STEPS = 5, 3
_SLOW, _LEAST_SECONDS = 1.5, 1e-3  # a slow step takes so many times the usual, and this much more
_LEAST_OF_THE_RUN = 0.001  # for a slow first call
_LEAST_GROWTH = 0.01  # of the peak of memory


def stragglers(analysis: Analysis) -> Iterator[str]:
    found = analysis.ranks
    for rank, path, excess in found.stragglers[:_MOST_NAMED]:
        yield f"Straggler: rank {rank} spends {found.how_much_longer(excess)} {where(path)}."
    if others := sorted({straggler.rank for straggler in found.stragglers[_MOST_NAMED:]}):
        yield f"There are more stragglers, on rank {some(map(str, others))}."
    advice = " Give the span that waits peers=True." if analysis.has_own_spans else ""
    if found.stragglers and found.assumed:
        yield f"That assumes that the ranks wait {' and '.join(map(where, found.assumed))}.{advice}"
    if places := " and ".join(map(where, found.unclear[:_MOST_NAMED])):
        yield f"The ranks differ {places}, but nothing shows which is the wait.{advice}"


def imbalance(analysis: Analysis) -> Iterator[str]:
    if found := analysis.ranks.imbalance:
        ranks = {p.rank for p in analysis.job if any(path == found.path for path, _ in p.rows)}
        cause = "No one rank could be shown to cause it."
        if len(ranks) == 1:
            cause = f"Only rank {min(ranks)} runs that span."
        yield (
            f"Imbalance: each step's slowest rank works {duration(found.seconds)} longer than "
            f"the mean, mostly {where(found.path)}. That costs {found.share:.0%} of the "
            f"step. {cause}"
        )


def drift(analysis: Analysis) -> Iterator[str]:
    if found := analysis.changes_and_drift[1]:
        cause = "" if found.path == STEP else f", mostly {where(found.path)}"
        yield (
            f"Drift: between steps {found.from_step} and {found.to_step}, a step went little by "
            f"little from {duration(found.before)} to {duration(found.after)}{cause}."
        )


def changes(analysis: Analysis) -> Iterator[str]:
    found = list(analysis.changes_and_drift[0].items())
    for (step, path, ratio), rank in found[-_MOST_NAMED:]:
        subject = "a step" if path == STEP else f"the code {where(path)}{analysis.on_rank(rank)}"
        if 0 < ratio < math.inf:
            yield f"Change: from about step {step}, {subject} takes {ratio:.2f}x as long."
        else:
            verb = "starts" if ratio else "stops"
            yield f"Change: at about step {step}, {subject} {verb} running."
    if earlier := len(found[:-_MOST_NAMED]):
        yield f"Earlier changes, which the JSON report lists: {earlier}."


def standing_stalls(analysis: Analysis) -> Iterator[str]:
    """Those that make no hang, since something is at work."""
    if analysis.hang:
        return
    latest = latest_of_each_rank(analysis.processes).values()
    stalls = [(process.rank, stall) for process in latest if (stall := standing_stall(process))]
    for rank, stall in [each for each in stalls if each[1].is_unclear][:1]:
        yield (
            f"Rank {rank} has ended no span or step for {long_duration(stall.seconds)}"
            f"{place_of(stall)}, but the job is computing. "
            "That may be long work or an endless loop."
        )
    if waiting := [each for each in stalls if not each[1].is_unclear]:
        (_, stall), ranks = waiting[0], some(str(rank) for rank, _ in waiting)
        working = some(str(each.rank) for each in at_work(analysis.processes))
        yield (
            f"Rank {ranks} has waited for {long_duration(stall.seconds)}{place_of(stall)}, while "
            f"rank {working} is at work."
        )


def past_stalls(analysis: Analysis) -> Iterator[str]:
    """The longest stall after which the job went on."""
    over = [(p.rank, s) for p in analysis.processes for s in p.stalls if s is not standing_stall(p)]
    over = [(rank, stall) for rank, stall in over if not stall.is_unclear]
    if over:
        rank, stall = max(over, key=lambda each: (each[1].waiting == "no", each[1].seconds))
        yield (
            f"Rank {rank} made no progress for {long_duration(stall.seconds)}{place_of(stall)}, "
            f"in step {stall.step}, and then went on."
        )


def throughput(analysis: Analysis) -> Iterator[str]:
    parts = [
        f"{quantity(total)} {name} in all" if rate is None else f"{quantity(rate)} {name}/s"
        for name, total, rate in counted_in(analysis.processes)
    ]
    if parts:
        title = "Throughput, over all ranks" if analysis.has_several_ranks else "Throughput"
        ranks = {process.rank for process in analysis.processes}
        with_steps = {process.rank for process in analysis.processes if process.history}
        if with_steps and any(p.periodic and p.rank not in with_steps for p in analysis.processes):
            title = f"Throughput, over the {len(with_steps)} of {len(ranks)} ranks that saved steps"
        yield f"{title}: {', '.join(parts)}."


def memory(analysis: Analysis) -> Iterator[str]:
    if not (uses := memory_of(analysis.processes)):
        return
    fullest = max(uses, key=lambda each: each.peak)
    growing = max(uses, key=lambda each: each.growth or 0)
    place, other = (f"on {u.device}{analysis.on_rank(u.rank)}" for u in (fullest, growing))
    words = f"Memory: the peak was {size(fullest.peak)}, {place}."
    if growing.growth is not None:
        growth = size(growing.growth) if other == place else f"{size(growing.growth)} {other}"
        if growing.growth <= _LEAST_GROWTH * growing.peak:
            growth = f"under {_LEAST_GROWTH:.0%} of the peak"
        steps = f"from the end of step {growing.from_step} to that of step {growing.to_step}"
        words += f" Use grew by {growth} {steps}."
    yield words


def slow_steps(analysis: Analysis) -> Iterator[str]:
    if any(process.evened_steps for process in analysis.job):  # single lengths are estimates
        return
    found = [
        s for s in analysis.slowest if s.excess and s.seconds > _SLOW * s.usual + _LEAST_SECONDS
    ]
    for slow in found[:_MOST_SLOW_STEPS]:
        events = []
        if slow.collecting >= max(_LEAST_SECONDS, 0.05 * (slow.seconds - slow.usual)):
            events.append(f"{duration(slow.collecting)} of garbage collection")
        if slow.compiles > 0:
            events.append("a recompile")
        rest = slow.seconds - slow.usual - slow.excess
        elsewhere = f" and {duration(rest)} elsewhere" if rest > slow.excess / 2 else ""
        words = (
            f"Slow step {slow.step}: {duration(slow.seconds)}, with {duration(slow.excess)} "
            f"extra {where(slow.path)}{analysis.on_rank(slow.rank)}{elsewhere}."
        )
        yield f"{words} It had {' and '.join(events)}." if events else words


def slow_first_calls(analysis: Analysis) -> Iterator[str]:
    """Each is held against the table's median, and is named only if no later call was slower."""
    worst: dict[str, tuple[float, float]] = {}
    length = analysis.run.times.length if analysis.run else 0.0
    least = max(_LEAST_SECONDS, _LEAST_OF_THE_RUN * length)
    for process in analysis.processes:
        for (path, device), row in process.rows.items():
            if path in analysis.anchor_of:  # calls at different depths of a recursion differ anyway
                continue
            if row.measured > 1 and row.first >= row.maximum > least + 2 * row.minimum:
                on_any = f"{device.rpartition(':')[0] or device}:*"
                shown = analysis.table.get((path, device)) or analysis.table[path, on_any]
                usual = row.minimum if row.measured == 2 else shown.quantiles(0.5)[0]
                if row.first > least + 3 * usual:
                    worst[path] = max(worst.get(path, (0.0, 0.0)), (row.first, usual))
    if worst:
        ordered = sorted(worst.items(), key=lambda item: item[1][1] - item[1][0])
        calls = (f"{p!r} {duration(first)} against {duration(u)}" for p, (first, u) in ordered)
        yield f"Slow first calls, included in the totals: {some(calls)}."
