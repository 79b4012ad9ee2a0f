"""Rules on whole spans: checkpoints, evaluations, waits for other ranks, and the device's work."""

from __future__ import annotations

from collections.abc import Iterator

from ..._records import where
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
    wait = loader.longest_wait(evidence, "eval", fetching)
    if wait and fetching > _LOADER_IN_EVALUATION * share:
        lines = wait.lines() or lines
        facts = " ".join(
            [f"{facts} Waiting for its batches takes {fetching:.0%}.", *wait.facts(lines)]
        )
    yield Cost("eval", share, share, facts, remedy, path, lines)


def peers(evidence: Evidence) -> Iterator[Cost]:
    """A straggler explains the wait better, and has a rule of its own."""
    analysis = evidence.analysis
    if analysis.ranks.stragglers:
        return
    share, path = evidence.cost_of("peers")
    seen = [line for line in evidence.lines if line.activity == IN_COLLECTIVE]
    unmarked = [line for line in seen if evidence.subject_of(line.path) != "peers"]
    share += sum(line.seconds - line.busy for line in unmarked)
    if not share:
        return
    marked = [line for line in evidence.lines if evidence.subject_of(line.path) == "peers"]
    lines = top_lines([*marked, *unmarked])
    facts = f"Waiting for other ranks takes {share:.0%} of {evidence.whole}{mostly_at(lines)}."
    remedy = "No one rank was shown to be slow. Exchange less data, or do so less often."
    if imbalance := analysis.ranks.imbalance:
        facts += f" Uneven work {where(imbalance.path)} causes {imbalance.share:.0%}."
        remedy = "Give the ranks like work in each step, as by grouping samples of one length."
    yield Cost("peers", share, share, facts, remedy, path, lines)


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
    if evidence.load.seconds:  # a full queue may hold it up in any call
        running = evidence.load.ran / evidence.load.seconds + evidence.waiting_share
        beside_the_device = min(beside_the_device, running)
    dry, others = diagnosis.dry or 0.0, evidence.cost_of("eval")[0] + evidence.cost_of("peers")[0]
    gain = 1 - max(dry + beside_the_device + others, evidence.loader_floor)
    facts = "The device's own work sets the pace"
    facts += f", most of all {where(diagnosis.path)}." if diagnosis.path else "."
    remedy = (
        "Only less or cheaper work on it helps, and the host would limit the step next. "
        f"{evidence.about_operators}"
    )
    yield Cost("device", 0.0, gain, facts, remedy, diagnosis.path)
