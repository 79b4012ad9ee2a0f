"""Notes on what a profile lacks: the steps that were not timed, and the phases not seen."""

from __future__ import annotations

from collections.abc import Iterator

from .._records import UNTIMED
from .data import Process
from .shares import Shares

_WHY_UNSEEN = {
    "data": "no torch DataLoader gave the batches",
    "forward": "no module was called outside compiled code",
    "backward": "no backward pass ran outside compiled code",
    "optimizer": "no torch optimizer stepped outside compiled code",
}


def sampling(processes: list[Process], shares: Shares) -> Iterator[str]:
    sparsest = max(processes, key=lambda each: each.untimed_steps, default=None)
    if sparsest is None or not sparsest.untimed_steps:
        return
    timed = sparsest.steps - sparsest.untimed_steps
    yield (
        f"~ Estimates: the budget allowed timing {timed} of {sparsest.steps} steps. These rows' "
        "times and all shares are estimated from those. Counts, step times and rates are exact."
    )
    if (share := shares.by_path.get(UNTIMED, 0.0)) >= 0.005:
        yield (
            f"{share:.0%} of the time is in untimed steps that were slower than any timed one near "
            "them. DEVTIMER_BUDGET=off would show where it goes."
        )


def unseen(processes: list[Process]) -> Iterator[str]:
    """A phase is unseen if no process saw it. Those that found nothing at all do not count."""
    automatic = [each for each in processes if each.automatic]
    working = [each for each in automatic if each.rows] or automatic
    missed = [phase for phase in _WHY_UNSEEN if all(phase in each.unseen for each in working)]
    if working and missed:
        causes = "; ".join(f"{phase!r}, since {_WHY_UNSEEN[phase]}" for phase in missed)
        yield f"Unseen phases, whose time counts as outside any span: {causes}."
