"""Whether a job as a whole is stalled, from what each of its processes is seen to do.

A *lead* is a process that stands for the job, or for one of its ranks. The others are its workers
and launchers. A process is *silent* if it has long sent nothing.
"""

from __future__ import annotations

import math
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

    is_frozen: Mapping[str, bool]  # for each silent process, whether it is shown to be stuck
    since_work: float  # seconds since they, or the job's other programs, last worked
    since_change: float  # since any process of the job began or ended
    since_end: float  # since one that recorded ended, which is progress


def leads_among(parts: Collection[Part]) -> list[Part]:
    own = [part for part in parts if not part.process.is_helper]
    return [part for part in own if part.process.size > 1 or has_measured(part)] or own


def stall_of(
    lead: Part, parts: Collection[Part], leads: list[Part], outside: Outside
) -> Stall | None:
    """None while it, or a process that it may be waiting for, makes progress."""
    if outside.since_end < lead.hang_after:
        return None
    if lead.key in outside.is_frozen:
        return _stall_of_a_silent(lead, outside)
    if (own := lead.standstill) is None or not lead.process.periodic:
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
    since_work = min(outside.since_work, outside.since_change if is_awaited else math.inf)
    others_work = since_work < lead.hang_after / 2 or any(
        _is_at_work(part, is_awaited and lead.key in part.ancestors) for part in speaking
    )
    is_settled = own.is_overdue or own.activity is Activity.HELD
    if not (others_work or is_settled) and since_work < lead.hang_after:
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
    """Native code may hold the GIL while it computes."""
    if not outside.is_frozen[lead.key] or outside.since_work < lead.hang_after:
        return None
    began = lead.process.saved_at
    return Stall(began, time.time() - began, lead.process.steps, [], [], None, "no")


def _worth_showing(workers: list[Part], is_awaited: bool, outside: Outside) -> list[Worker]:
    """One for each place. Idle workers and the services that libraries start explain nothing."""
    by_place: dict[object, Worker] = {}
    for part in workers:
        standstill = part.standstill
        if outside.is_frozen.get(part.key):
            by_place.setdefault(None, Worker(part.pid, [], None))
        elif standstill and not standstill.is_idle and part.key not in outside.is_frozen:
            stall = standstill.stall
            if standstill.is_worker or (
                is_awaited and stall.line and stall.line.file != "<string>"
            ):
                by_place.setdefault(str(stall.line), Worker(part.pid, stall.stack, stall.own))
    return list(by_place.values())[:_MOST_WORKERS]
