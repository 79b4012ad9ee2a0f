"""The rule on a slow rank. Its cause is sought on that rank, since the mean of all hides it."""

from __future__ import annotations

from collections.abc import Callable

from ..._records import NO_SPAN, where
from ..analysis import Analysis
from ..diagnosis import diagnose
from .evidence import Cost, Evidence


def instead_of_its_cause(
    costs: list[Cost], evidence: Evidence, costs_of: Callable[[Evidence], list[Cost]]
) -> list[Cost]:
    analysis = evidence.analysis
    run, ranks = analysis.run, analysis.ranks
    whole = run.times.length if ranks.is_of_the_run and run else evidence.step
    if not (ranks.stragglers and whole):
        return costs
    late = ranks.stragglers[0]
    gain, path = late.excess / whole, None if late.path in NO_SPAN else late.path
    facts = (
        f"The other ranks wait for rank {late.rank}, which spends "
        f"{ranks.how_much_longer(late.excess)} {where(late.path)}."
    )
    remedy = "Give the ranks equal work there, or look at that rank's machine."
    alone = Analysis([each for each in analysis.job if each.rank == late.rank])
    there = [cost for cost in costs_of(Evidence(alone, diagnose(alone))) if cost.path == path]
    cause = max((c for c in there if c.kind != "startup"), key=lambda c: c.share, default=None)
    if cause is None or 2 * cause.share < gain:
        return [*costs, Cost("peers", gain, gain, facts, remedy, path)]
    facts += f" On that rank: {cause.facts}"
    others = [cost for cost in costs if not _are_one(cost, cause)]
    return [*others, Cost("peers", gain, gain, facts, cause.remedy, path, cause.lines)]


def _are_one(cost: Cost, other: Cost) -> bool:
    functions = [[line.function for line in each.lines[:1]] for each in (cost, other)]
    is_alike = cost.kind != "code" or functions[0] == functions[1]
    return (cost.kind, cost.path) == (other.kind, other.path) and is_alike
