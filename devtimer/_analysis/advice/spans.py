"""Rules on whole spans: checkpoints, evaluations, waits for other ranks, and the device's work."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..._records import NO_SPAN, where
from ..._text import duration
from ..code_lines import code_lines
from ..samples import IN_COLLECTIVE
from . import loader
from .evidence import Cost, Evidence, mostly_at, top_lines, waits_for_the_device

_LOADER_IN_EVALUATION = 0.25  # of its time, for its loader to be discussed


def checkpoints(evidence: Evidence) -> Iterator[Cost]:
    share, path = evidence.cost_of("checkpoint")
    if path:
        lines = top_lines(evidence.lines_in("checkpoint"))
        facts = f"Saving checkpoints takes {share:.0%} of {evidence.whole}{mostly_at(lines)}."
        remedy = "Save less often, to a faster disk, or in the background from a copy."
        yield Cost("checkpoint", share, evidence.bounded(share), facts, remedy, path, lines)


def evaluations(evidence: Evidence) -> Iterator[Cost]:
    """The device's work in an evaluation goes with it, so a busy device is no bound here."""
    share, path = evidence.cost_of("eval")
    if not path:
        return
    lines = top_lines(evidence.lines_in("eval"))
    facts = f"Evaluation takes {share:.0%} of {evidence.whole}{mostly_at(lines)}."
    remedy = "Evaluate less often, or on fewer samples."
    fetching = evidence.analysis.shares.with_children.get(f"{path}/data", 0.0)
    loaders = [each for each in evidence.loaders if not each.has_gradients]
    wait = loader.longest_wait(loaders, evidence, fetching)
    if wait and fetching > _LOADER_IN_EVALUATION * share:
        lines = wait.lines() or lines
        facts = " ".join(
            [f"{facts} Waiting for its batches takes {fetching:.0%}.", *wait.facts(lines)]
        )
    yield Cost("eval", share, share, facts, remedy, path, lines)


def peers(evidence: Evidence) -> Iterator[Cost]:
    analysis = evidence.analysis
    share, path = evidence.cost_of("peers")
    late = next((each for each in analysis.ranks.stragglers if evidence.step), None)
    if late:
        parts = [each.samples for each in analysis.job if each.rank == late.rank and each.samples]
        seen = [line for each in parts for line in each.lines if line.path == late.path]
        lines = code_lines(seen, sum(each.host_seconds for each in parts))
        facts = (
            f"The other ranks wait for rank {late.rank}, which spends {duration(late.excess)} a "
            f"step longer {where(late.path)}{mostly_at(lines)}."
        )
        remedy = "Give the ranks equal work there, or look at that rank's machine."
        gain, path = late.excess / evidence.step, None if late.path in NO_SPAN else late.path
        yield Cost("peers", gain, gain, facts, remedy, path, lines)
        return
    seen = [line for line in evidence.lines if line.activity == IN_COLLECTIVE]
    unmarked = [line for line in seen if evidence.subject_of(line.path) != "peers"]
    share += sum(line.seconds - line.busy for line in unmarked)
    if not share:
        return
    marked = [line for line in evidence.lines if evidence.subject_of(line.path) == "peers"]
    lines = top_lines([*marked, *unmarked])
    facts = f"Waiting for other ranks takes {share:.0%} of {evidence.whole}{mostly_at(lines)}."
    remedy = "No one rank was shown to be slow. Exchange less, as by accumulating gradients."
    if imbalance := analysis.ranks.imbalance:
        facts += f" Uneven work {where(imbalance.path)} causes {imbalance.share:.0%}."
        remedy = "Give the ranks like work in each step, as by grouping samples of one length."
    yield Cost("peers", share, share, facts, remedy, path, lines)


def without_the_stragglers_excess(costs: list[Cost], evidence: Evidence) -> list[Cost]:
    """What makes one rank slow also shows in the mean of all ranks, where it looks smaller."""
    late = next((cost for cost in costs if cost.kind == "peers"), None)
    if late is None or not evidence.analysis.ranks.stragglers:
        return costs
    left, ranked = late.gain / len(evidence.analysis.job), []
    for cost in sorted(costs, key=lambda cost: -cost.gain):
        is_there = cost.path == late.path and cost.kind not in ("peers", "startup", "cores")
        taken = min(left, cost.gain) * is_there
        ranked.append(replace(cost, share=cost.share - taken, gain=cost.gain - taken))
        left -= taken
    return ranked


def device(evidence: Evidence) -> Iterator[Cost]:
    """The host's own work would limit the step next. A full queue holds it up inside the passes."""
    diagnosis = evidence.diagnosis
    if diagnosis.limit != "device":
        return
    beside_the_device = sum(
        line.busy - line.sync
        for line in evidence.lines
        if evidence.subject_of(line.path) != "passes" and not waits_for_the_device(line)
    )
    dry, others = diagnosis.dry or 0.0, evidence.cost_of("eval")[0] + evidence.cost_of("peers")[0]
    gain = 1 - max(dry + beside_the_device + others, evidence.loader_floor)
    facts = "The device's own work sets the pace"
    facts += f", most of all {where(diagnosis.path)}." if diagnosis.path else "."
    remedy = (
        "Only less or cheaper work on it helps, and the host would limit the step next. A kernel "
        "profiler shows which operators cost the most."
    )
    yield Cost("device", 0.0, gain, facts, remedy, diagnosis.path)
