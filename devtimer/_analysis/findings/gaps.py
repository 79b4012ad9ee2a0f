"""Findings on what a profile lacks, and on how far its figures can be trusted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from ..._records import UNTIMED
from ..._statistics import Statistics
from ..._text import some
from ..analysis import Analysis
from ..data import Process

_MOST_CLOCKS = 5
_WHY_UNSEEN = {
    "data": "no torch DataLoader gave the batches",
    "forward": "no module was called outside compiled code",
    "backward": "no backward pass ran outside compiled code",
    "optimizer": "no torch optimizer stepped outside compiled code or a backward pass",
}
_OTHER_STEPS = {"program": "that the program ended", "loader": "that a loader ended"}
_DOUBTS: dict[str, Callable[[Statistics], int]] = {
    "* Host-timed, not by the device's clock": lambda row: row.host_timed,
    "? Unconfirmed, or their work may be elsewhere": lambda row: row.unconfirmed,
    "Bad, with no figure": lambda row: max(0, row.unmeasured - row.skipped),
    "Skipped": lambda row: row.skipped,
}


def bad_clocks(analysis: Analysis) -> Iterator[str]:
    faults = [(p.rank, clock) for p in analysis.processes for clock in p.clocks if clock.fault]
    faults.sort(key=lambda fault: fault[1].trusted)
    for rank, clock in faults[:_MOST_CLOCKS]:
        state = "was bad for a time" if clock.trusted else "is bad"
        yield f"The clock of {clock.device}{analysis.on_rank(rank)} {state}: {clock.fault}."
    if others := sorted({rank for rank, _ in faults[_MOST_CLOCKS:]}):
        yield f"Clocks were also bad on rank {', '.join(map(str, others))}."


def unseen_phases(analysis: Analysis) -> Iterator[str]:
    """A phase is unseen if no process saw it. Those that found nothing at all do not count."""
    automatic = [each for each in analysis.processes if each.automatic]
    working = [each for each in automatic if each.rows] or automatic
    missed = [phase for phase in _WHY_UNSEEN if all(phase in each.unseen for each in working)]
    if working and missed:
        causes = "; ".join(f"{phase!r}, since {_WHY_UNSEEN[phase]}" for phase in missed)
        yield f"Unseen phases, which have no row: {causes}."


def other_steps(analysis: Analysis) -> Iterator[str]:
    counts: Counter[str] = Counter()
    for process in analysis.job:
        if process.rank == analysis.job[0].rank:  # ranks take the same steps
            counts.update(process.other_steps)
    if parts := [f"{n} {_OTHER_STEPS.get(kind, f'of {kind}')}" for kind, n in counts.items() if n]:
        yield f"Steps of another kind are left out of the step's time and shares: {some(parts)}."


def estimates(analysis: Analysis) -> Iterator[str]:
    sparsest = max(analysis.processes, key=lambda each: each.untimed_steps, default=None)
    if sparsest is None or not sparsest.untimed_steps:
        return
    timed = max(0, sparsest.steps - sparsest.untimed_steps)
    rows = analysis.table.values()
    words = (
        f"~ Estimates: the budget allowed timing {timed} of {sparsest.steps} steps. In these rows "
        "and in all shares, each counts for the steps that it stands for. Step times are exact."
    )
    if any(row.untimed for row in rows) and not any(row.stand_ins for row in rows):
        words += " The percentiles are of the timed spans alone."
    yield words
    if share := analysis.shares.in_no_span.get(UNTIMED):
        yield (
            f"{share:.0%} of the step is in untimed steps that were far slower than usual. "
            "DEVTIMER_BUDGET=off would show where it goes."
        )


def doubtful_figures(analysis: Analysis) -> Iterator[str]:
    for title, count in _DOUBTS.items():
        rows = [(path, row) for (path, _), row in analysis.table.items() if count(row)]
        if rows:
            yield f"{title}: {some(f'{path!r} {count(r)} of {r.count}' for path, r in rows)}."


def recursion(analysis: Analysis) -> Iterator[str]:
    anchors = some(map(repr, dict.fromkeys(analysis.anchor_of.values())))
    if anchors and not analysis.shares.are_costs:
        yield f"Recursion makes rows overlap, so shares do not add up under {anchors}."


def missing_spans(analysis: Analysis) -> Iterator[str]:
    processes = analysis.processes
    if running := sum(process.still_running for process in processes):
        yield f"Left out, as still running on the device: {running} spans."
    if dropped := sum(process.dropped for process in processes):
        records = "1 record" if dropped == 1 else f"{dropped} records"
        yield f"Subscribers never got {records}, because too many were waiting."
    if early := {
        f"rank {each.rank}": None for each in processes if each.periodic and not each.died
    }:
        yield f"Saved while still running, so later spans are missing: {some(early)}."
    if died := {_name_of(each): None for each in processes if each.died}:
        yield (
            "A process ended without saving, as in a kill or a crash, so its last spans are "
            f"missing: {some(died)}."
        )
    if ended := {f"rank {each.rank}": None for each in processes if each.cut_short}:
        yield f"Ended by a signal or an error, so any open spans are missing: {some(ended)}."
    for status in {each.job_status for each in processes} - {0}:
        yield f"The command ended {f'with status {status}' if status > 0 else 'by a signal'}."


def _name_of(process: Process) -> str:
    return f"{'a worker of ' if process.is_helper else ''}rank {process.rank}"
