"""Whether a job as a whole is stalled, from what each of its processes is seen to do.

A *lead* is a process that stands for the job, or for one of its ranks. The others are its workers
and launchers. A process is *silent* if it has sent nothing for its `hang_after`.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from .._analysis.stalls import Activity, Stall, Worker
from .._spool import Part
from .parts import has_measured

_MOST_WORKERS = 3


@dataclass
class Outside:
    """What the operating system shows of the processes that cannot speak for themselves."""

    # For each silent process, whether its main thread has not run at all meanwhile.
    is_frozen: Mapping[str, bool]
    since_work: float  # seconds since they, or the job's other programs, last worked


def leads_among(parts: Collection[Part]) -> list[Part]:
    own = [part for part in parts if not part.process.is_helper]
    return [part for part in own if part.process.size > 1 or has_measured(part)] or own


def stall_of(
    lead: Part, parts: Collection[Part], leads: list[Part], outside: Outside
) -> Stall | None:
    """None while it, or a process that it may be waiting for, makes progress."""
    if lead.key in outside.is_frozen:
        return _stall_of_a_silent(lead, outside)
    if (own := lead.standstill) is None:
        return None
    lead_keys = {each.key for each in leads}
    related = [
        part
        for part in parts
        if part.process.saves_every  # it has a monitor
        and (lead.key in part.ancestors or part.key not in lead_keys)
        and (lead.key in part.ancestors or part.process.rank == lead.process.rank)
    ]
    speaking = [part for part in related if part.key not in outside.is_frozen]
    if any(part.standstill is None for part in speaking):
        return None
    is_awaited = own.activity is Activity.AWAITS_WORKERS
    others_work = outside.since_work < lead.hang_after / 2 or any(
        _is_at_work(part, is_awaited and lead.key in part.ancestors) for part in speaking
    )
    is_settled = own.is_overdue or own.activity is Activity.HELD
    if not (others_work or is_settled) and outside.since_work < lead.hang_after:
        return None
    stall = own.as_stall(others_work)
    workers = [part for part in related if lead.key in part.ancestors]
    return stall and replace(stall, workers=_worth_showing(workers, is_awaited, outside))


def _is_at_work(part: Part, is_awaited: bool) -> bool:
    """A service that only polls, such as a tracker's or a launcher, is not."""
    assert part.standstill is not None
    activity = part.standstill.activity
    is_for_the_job = is_awaited or part.standstill.is_worker
    return activity is Activity.COMPUTING or (activity is Activity.LOOPING and is_for_the_job)


def _stall_of_a_silent(lead: Part, outside: Outside) -> Stall | None:
    """Native code may hold the GIL while it computes, and a full disk silences a healthy job."""
    if not outside.is_frozen[lead.key]:
        return None
    began = lead.process.saved_at
    return Stall(began, time.time() - began, lead.process.steps, [], [], None, "no")


def _worth_showing(workers: list[Part], is_awaited: bool, outside: Outside) -> list[Worker]:
    """One for each place. Idle workers and the services that libraries start explain nothing."""
    by_place: dict[object, Worker] = {}
    for part in workers:
        standstill = part.standstill
        if part.key in outside.is_frozen:
            by_place.setdefault(None, Worker(part.pid, [], None))
        elif standstill and standstill.activity is not Activity.AWAITS_TASK:
            stall = standstill.stall
            if standstill.is_worker or (
                is_awaited and stall.line and stall.line.file != "<string>"
            ):
                by_place.setdefault(str(stall.line), Worker(part.pid, stall.stack, stall.own))
    return list(by_place.values())[:_MOST_WORKERS]
