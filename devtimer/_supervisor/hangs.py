"""Acting on a stalled job: telling its processes, and saying whether it may be ended."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from .._analysis import hangs
from .._analysis.data import Process
from .._analysis.stalls import Stall
from .._notices import log_now
from .._spool import Part, StallVerdict
from .onlooker import Onlooker
from .outputs import DiskThread
from .parts import Parts
from .stalls import leads_among, stall_of

OtherRanks = Callable[[set[int], int], Iterator[Process]]

_DISK_PATIENCE = 2.0


class HangWatch:
    def __init__(
        self, onlooker: Onlooker, disk: DiskThread, other_ranks: OtherRanks | None, ends_job: bool
    ) -> None:
        self._onlooker, self._disk, self._other_ranks = onlooker, disk, other_ranks
        self._ends_job = ends_job
        self.leads: list[Part] = []
        self.stalls: dict[str, Stall] = {}  # for the profile, by each lead's key
        self.verdicts: dict[str, StallVerdict] = {}  # for the processes, once the whole job stands
        self.must_end = False
        # The stalls that last got a verdict, and the last that were clear enough to tell of.
        self._judged: object = None
        self._told: object = None
        self._asked: tuple[float, Future[list[Process] | None]] | None = None

    def look(self, parts: Parts, now: float) -> None:
        outside, live = self._onlooker.look(parts, now), list(parts.live.values())
        self.leads = leads = leads_among(live)
        found = {lead.key: stall_of(lead, live, leads, outside) for lead in leads}
        stalls = {key: stall.with_source() for key, stall in found.items() if stall}
        is_whole_job = bool(leads) and len(stalls) == len(leads)
        # A rank's wait is worth saving even while another works, since the report explains it.
        self.stalls = {k: s for k, s in self.stalls.items() if k not in found} | {
            lead.key: stalls[lead.key]
            for lead in leads
            if lead.key in stalls and (is_whole_job or lead.process.size > 1)
        }
        if not is_whole_job:
            self.verdicts, self._asked = {}, None
            return
        is_unclear = any(stall.is_unclear for stall in stalls.values())
        news = (is_unclear, sorted(stall.began for stall in stalls.values()))
        if news == self._judged and self.verdicts and not self._ends_job:
            return
        own = parts.profile(leads, self.stalls)
        if (others := self._unless_others_run(own, now)) is None:
            return
        whole = [*own, *others]
        is_all_seen = len({each.rank for each in whole}) >= max(each.size for each in whole)
        self.must_end = self._ends_job and is_all_seen and not is_unclear
        if self.must_end:  # the report will tell of it
            return
        self.verdicts = {
            lead.key: StallVerdict(stall.began, is_unclear, stall.message(lead.process.rank))
            for lead in leads
            if (stall := stalls[lead.key]).is_unclear == is_unclear
        }
        if news != self._told and not is_unclear:
            self._tell_of_the_job(whole, is_all_seen, bool(outside.is_frozen.keys() & found.keys()))
            self._told = news
        self._judged = news

    def _tell_of_the_job(self, whole: list[Process], is_all_seen: bool, has_frozen: bool) -> None:
        """Each process logs its own stall, unless it cannot."""
        if has_frozen:
            log_now(
                "ERROR",
                "devtimer: a process of the job cannot run Python code, or is stuck in its exit.",
            )
        hang = hangs.find(whole)
        if hang and len(hang.ranks) > 1 and is_all_seen:
            log_now("ERROR", f"devtimer: {hang.text}")
        if self._ends_job:
            log_now(
                "ERROR",
                "devtimer will not end the job, since ranks that it cannot see may be at work. Put "
                "`devtimer run` before the launcher, or give -o a folder that all ranks share.",
            )

    def _unless_others_run(self, own: list[Process], now: float) -> list[Process] | None:
        """The ranks that only files show. None if one has no stall, or until they are read."""
        ranks, size = {each.rank for each in own}, max(each.size for each in own)
        read, patience = self._other_ranks, min(lead.hang_after for lead in self.leads)
        if read is None or len(ranks) >= size:
            return []
        latest_save = max(each.saved_at for each in own)

        def read_unless_one_runs() -> list[Process] | None:
            found = []
            for process in read(ranks, size):
                if hangs.state_of(process, latest_save).state == "running":
                    return None
                found.append(process)
            return found

        if self._asked is None or (self._asked[1].done() and now - self._asked[0] > patience / 4):
            self._asked = now, self._disk.submit(read_unless_one_runs)
        asked_at, answer = self._asked
        with contextlib.suppress(Exception):
            return answer.result(0.1)
        return [] if now - asked_at > _DISK_PATIENCE else None
