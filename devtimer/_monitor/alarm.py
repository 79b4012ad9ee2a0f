"""Deciding that a standstill is a stall, and telling of it once.

Under `devtimer run`, that command decides, since it sees the whole job.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace

from .. import _processes
from .._analysis.stalls import Activity, Stall, Standstill
from .._spool import Spool, StallVerdict

_KEPT_STALLS = 4


class Alarm:
    def __init__(
        self, spool: Spool | None, rank: Callable[[], int], save: Callable[[], None]
    ) -> None:
        self._spool, self._rank, self._save = spool, rank, save
        self.stalls: list[Stall] = []  # those that have been told of
        self.standstill: Standstill | None = None
        self._began: float | None = None  # it must stay the same, however the clocks drift

    @property
    def is_raised(self) -> bool:
        return bool(self.stalls) and not self.stalls[-1].is_over

    @property
    def standstill_kind(self) -> object:
        """`devtimer run` must hear at once when this changes."""
        found = self.standstill
        return found and (found.stall.began, found.activity, found.is_overdue)

    def consider(self, standstill: Standstill | None) -> StallVerdict | None:
        """Take the watchdog's latest view of a program that has long made no progress.

        Return the verdict if it is new, and so is to be logged.
        """
        before = self.standstill_kind
        if standstill is not None:
            standstill.stall.began = self._began = self._began or standstill.stall.began
        self.standstill = standstill
        if self._spool and self.standstill_kind != before:
            self._save()
        if standstill is None or (self.is_raised and not self.stalls[-1].is_unclear):
            return None
        verdict = self._spool.verdict() if self._spool else self._judge_alone(standstill)
        if verdict is None or verdict.began != self._began:
            return None
        if self.is_raised and verdict.is_unclear:
            return None
        stall = replace(standstill.stall.with_source(), is_unclear=verdict.is_unclear)
        self.stalls = [*(each for each in self.stalls if each.is_over), stall][-_KEPT_STALLS:]
        self._save()
        return verdict

    def _judge_alone(self, standstill: Standstill) -> StallVerdict | None:
        """What other processes do cannot be seen from here, so a wait for them proves nothing."""
        if standstill.is_idle:
            return None
        is_awaiting = standstill.activity is Activity.AWAITS_WORKERS and not standstill.is_overdue
        if is_awaiting and _processes.descendants(os.getpid()) != {}:
            return None
        stall = standstill.as_stall(others_work=False)
        if stall is None or (self.is_raised and stall.is_unclear):
            return None
        return StallVerdict(
            stall.began, stall.is_unclear, stall.with_source().message(self._rank())
        )

    def end(self, seconds: float) -> None:
        """The program has made progress, after so many seconds. An unclear case was long work."""
        had_standstill, self.standstill, self._began = bool(self.standstill), None, None
        if self.is_raised:
            *earlier, last = self.stalls
            ended = [] if last.is_unclear else [replace(last, seconds=seconds, is_over=True)]
            self.stalls = earlier + ended
        if had_standstill and self._spool:
            self._save()
