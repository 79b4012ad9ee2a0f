"""The rules for a profile that was read from traces. Those show every gap, and no samples."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..._records import NO_SPAN, where
from ..samples import joined_lines
from .evidence import Cost, Evidence, in_words, top_lines


def costs_of(evidence: Evidence) -> Iterator[Cost]:
    traced, limit = evidence.analysis.traced, evidence.diagnosis.limit
    dry = traced.of_steps("dry") if traced.device else 1.0
    fetching = evidence.host_share_of("data")
    facts = f"The host spends {fetching:.0%} of the step fetching batches."
    remedy = "Give the loader more workers, or make its batches cheaper. `devtimer run` says which."
    yield Cost("loader", fetching, min(fetching, dry), facts, remedy, "data")
    if share := evidence.cost_of("peers")[0]:
        facts = f"Only collectives run on the device for {share:.0%} of the step."
        remedy = "Look for a slow rank in all the ranks' traces. If there is none, exchange less."
        yield Cost("peers", share, share, facts, remedy, "peers")
    if traced.is_launch_bound:
        remedy = "Larger batches, torch.compile and graphs all launch less."
        yield Cost("code", 0.0, traced.of_steps("between_kernels"), traced.about_launches(), remedy)
    sync = traced.of_steps("sync")
    facts = f"The host waits in calls to the device's runtime for {sync:.0%} of the step."
    remedy = "It cannot queue work meanwhile. Read results seldom, and copy from pinned memory."
    yield Cost("sync", sync, min(sync, dry) * (limit != "device"), facts, remedy)
    yield from _long_gaps(evidence)
    if limit == "device":
        facts = f"The device's own work sets the pace. {traced.costliest_in_words()}"
        remedy = (
            "Only less or cheaper work on it helps. Its gain ends where the host limits the step."
        )
        yield Cost("device", 0.0, 1 - dry - share, facts, remedy, evidence.diagnosis.path)


def _long_gaps(evidence: Evidence) -> Iterator[Cost]:
    parts = evidence.analysis.traced.parts
    whole = sum(each.seconds for each in parts) or 1.0
    for gap in joined_lines(gap for each in parts for gap in each.long_gaps if gap.path != "data"):
        share = gap.seconds / whole
        lines = top_lines([replace(gap, seconds=share)] if gap.file else [])
        at = f", under {in_words(lines)}" if lines else ""
        facts = f"Long gaps {where(gap.path)} leave the device dry for {share:.0%} of the step{at}."
        remedy = "`devtimer run` gives the host's lines there."
        yield Cost(
            "code", 0.0, share, facts, remedy, None if gap.path in NO_SPAN else gap.path, lines
        )
