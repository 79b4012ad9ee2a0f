"""Turns one stream's finished markers into verdicts, by the timeline and the trust policy."""

from __future__ import annotations

import math
from typing import Any

from ..backends import Backend
from . import host
from .calibration import Calibration, disagreement
from .load import Load
from .reading import Mark, Reading, Verdict
from .timeline import Finding, Timeline
from .trust import JUMP, Trust

_REFERENCE_LIFE = 1.0  # seconds; float32 milliseconds lose precision against an old marker
MOST_UNCONFIRMED = 4096
LONGEST_RUN = 256
_MOST_SPARE = 384

_NEVER_CONFIRMED = "nothing contradicts the reading, but no checkpoint confirmed it"
_FEW_TICKS = "the reading is only a few ticks of the device's clock long"


class Judge:
    """Takes a stream's marks in the order that they were recorded. The lane holds the lock."""

    def __init__(self, backend: Backend, trust: Trust, calibration: Calibration) -> None:
        self.backend = backend
        self.trust = trust
        self.calibration = calibration
        self.unconfirmed: list[Reading] = []
        self.spare: list[Any] = []  # finished markers, to be recorded again
        self.open_starts: set[Mark] = set()  # kept here so that a forked child can retain them
        self.load = Load()
        self._timeline: Timeline | None = None
        self._reference: Any = None
        self._lender: Mark | None = None  # the mark whose marker that is, while it has it
        # Spans that started before the first time are across a break in the timeline; those
        # before the second, across a doubt.
        self._unbroken_since = self._undoubted_since = -math.inf
        self._break = ""
        self._clock_broke_it = False

    def recalibrate(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self._start_over("the device was calibrated")

    def drop_markers(self) -> None:
        self._start_over("the stream was forgotten")
        self._reference = self._lender = None
        self.spare.clear()

    def _start_over(self, cause: str) -> None:
        self._timeline, self._break, self._clock_broke_it = None, cause, False

    def settle(self, pending: list[Mark], done: int) -> None:
        """Take the first `done` marks, whose brackets are complete, off the list."""
        while done:
            # After a disagreement every stamp is read anew, so a bad clock gets short runs.
            run = pending[: 1 if self.trust.distrust else min(done, LONGEST_RUN)]
            try:
                timeline = self._place(run)
                self.load.place(run, timeline)
                self._weigh(run, timeline)
            except BaseException as error:  # also Ctrl-C: no mark may be taken twice, or never
                self._drop(run, f"{type(error).__name__} was raised while it was being read")
                raise
            finally:
                del pending[: len(run)]
                done -= len(run)
            self._try_checkpoint(run[-1], timeline)

    def _drop(self, run: list[Mark], cause: str) -> None:
        self.give_up()
        self._start_over(cause)
        for mark in run:
            if isinstance(mark, Reading) and mark.start is not None:
                self.open_starts.discard(mark.start)
                mark.elapsed, mark.source = math.nan, "none"
                mark.conclude(Verdict.BAD, cause)

    def _place(self, run: list[Mark]) -> Timeline:
        """Stamp the marks, and cut the run short at any that needs attention."""
        timeline = self._timeline
        if timeline is None:
            del run[1:]
            return self._restart(run[0])
        reference, base = self._reference, self._reference_stamp
        elapsed, unit = self.backend._stopwatch()
        try:
            for mark in run:
                mark.stamp = base + elapsed(reference, mark.marker) * unit
        except NotImplementedError:
            del run[1:]
            run[0].stamp = math.nan
        placed, misfit = timeline.place(run, until=base + _REFERENCE_LIFE)
        del run[placed or 1 :]
        mark = run[-1]
        if not placed:
            slewed = host.slew() - self._slew_before
            backwards = mark.stamp < timeline.stamp - timeline.slack
            if backwards or not 0 < misfit / (slewed or 1e-18) <= 1:
                self._disagree(mark, timeline)
                return self._restart(mark)
            timeline.rebase(mark.stamp, mark.submitted, mark.unseen, mark.seen)  # it was NTP
            self._doubt(mark)
        self._last_submitted = mark.submitted
        age = max(mark.submitted - self._reference_at, mark.stamp - base)
        if age > _REFERENCE_LIFE:
            self._refer_to(mark, forget_slew=age > 10 * _REFERENCE_LIFE)
        return timeline

    def _refer_to(self, mark: Mark, forget_slew: bool) -> None:
        self._reference, self._lender = mark.marker, mark
        self._reference_at: float = mark.submitted
        self._reference_stamp: float = mark.stamp
        # Two renewals back, so that a slew that began just before the last one is seen whole.
        slew = host.slew()
        self._slew_before: float = slew if forget_slew else self._slew
        self._slew: float = slew

    def _restart(self, mark: Mark) -> Timeline:
        self._doubt(mark)
        mark.stamp, self.load.offset = 0.0, -math.inf
        self._checked = mark
        self._unbroken_since = self._last_submitted = mark.submitted
        self._refer_to(mark, forget_slew=True)
        calibration = self.calibration
        self._timeline = Timeline(
            calibration.slack, calibration.spin, mark.submitted, mark.unseen, mark.seen
        )
        return self._timeline

    def _disagree(self, mark: Mark, timeline: Timeline) -> None:
        since, ends_span = self._checked, mark.start is not None
        if ends_span and mark.start.submitted >= self._unbroken_since:
            since = mark.start
        counted = mark.stamp - since.stamp
        nearest = min(max(counted, mark.submitted - since.seen), mark.seen - since.submitted)
        if nearest == counted or math.isnan(counted):  # the proof lies in earlier markers
            since = self._checked
            counted, nearest = mark.stamp - since.stamp, mark.submitted - since.submitted
        self._break, self._clock_broke_it = disagreement(counted, max(0.0, nearest)), True
        paused = mark.submitted - self._last_submitted > JUMP and not ends_span
        jumped = JUMP < abs(mark.stamp - timeline.stamp) < math.inf
        if paused and self.trust.excuse_pause():
            return
        if not (jumped and self.trust.excuse_jump(id(self), self._last_submitted, mark.seen)):
            self._strike(self._break, mark)

    def _strike(self, cause: str, mark: Mark) -> None:
        self.trust.strike(cause, mark.seen)
        self._conclude_all(Verdict.BAD, cause)

    def _weigh(self, run: list[Any], timeline: Timeline) -> None:
        """Read each span that ends in the run. The ordinary ones then await a checkpoint."""
        elapsed, unit = self.backend._stopwatch()
        below, slack = -timeline.slack, timeline.slack
        low, least = timeline.low, self.calibration.shortest
        undoubted_since = math.inf if self.trust.distrust else self._undoubted_since
        finished, ordinary = [], []
        for end in run:
            start = end.start
            if start is None:
                continue
            first, second = start.marker, end.marker
            try:
                end.device_elapsed = end.elapsed = seconds = elapsed(first, second) * unit
            except NotImplementedError:
                seconds = math.nan
            end.source = "device"
            if (
                start.submitted >= undoubted_since
                and seconds >= least
                and below <= start.stamp + seconds - end.stamp <= slack
                and low + start.stamp <= start.due
            ):
                ordinary.append(end)
            else:
                self._accept(ordinary, timeline)
                self._weigh_unusual(end, timeline)
                undoubted_since = math.inf if self.trust.distrust else undoubted_since
            if end.outer is not None:
                end.outer.inner += end.elapsed
                end.outer = None
            finished.append(first)
            finished.append(second)
            start.marker = end.marker = None
        self._accept(ordinary, timeline)
        self._release(run, finished)

    def _accept(self, readings: list[Reading], timeline: Timeline) -> None:
        if readings:
            self.load.attribute(readings, timeline.spin)
            self.unconfirmed += readings
            readings.clear()

    def _weigh_unusual(self, end: Reading, timeline: Timeline) -> None:
        start, seconds, calibration = end.start, end.elapsed, self.calibration
        unbroken = start.submitted >= self._unbroken_since
        mismatch = abs(seconds - (end.stamp - start.stamp)) if unbroken else 0.0
        if unbroken and not (seconds >= 0 and mismatch <= timeline.slack + 1e-6 * seconds):
            self._strike(disagreement(seconds, end.submitted - start.submitted), end)
        if self.trust.distrust:
            end.condemn(f"the clock is distrusted: {self.trust.distrust}", calibration)
        elif not unbroken:
            if self._clock_broke_it:
                self.trust.warn(self._break)
            end.condemn(f"the timeline broke during it: {self._break}", calibration)
        else:
            self.load.attribute([end], timeline.spin)
            if seconds < calibration.shortest:
                end.conclude(Verdict.UNVERIFIED, _FEW_TICKS)
            elif start.submitted < self._undoubted_since or timeline.low + start.stamp > start.due:
                # Doubt fell within the span, or an idle stream ran its start marker late.
                end.conclude(Verdict.UNVERIFIED, _NEVER_CONFIRMED)
            else:
                self.unconfirmed.append(end)

    def _release(self, run: list[Mark], finished: list[Any]) -> None:
        """Take back the markers that are no longer needed."""
        if self.open_starts:
            self.open_starts.difference_update([mark.start for mark in run])
        for mark in [mark for mark in run if mark.marker is not None]:
            if mark.due is not None:
                self.open_starts.add(mark)
            else:
                finished.append(mark.marker)
                mark.marker = None
        if self._lender is not None and self._lender.marker is None:  # the reference is among them
            finished, self._lender = [m for m in finished if m is not self._reference], None
        if self.backend.reuses_markers and len(self.spare) < _MOST_SPARE:
            self.spare += finished

    def _try_checkpoint(self, mark: Mark, timeline: Timeline) -> None:
        """Only a run's last mark is tried, since none of the others has a narrower bracket."""
        finding = timeline.checkpoint(mark.unseen, mark.seen)
        if finding is Finding.UNCONFIRMABLE:
            self._doubt(mark)
        elif finding is Finding.CONFIRMED:
            self._checked = mark
            self.load.offset = max(self.load.offset, timeline.likely_low)
            if self.trust.distrust:  # found on another stream, or by a probe
                self._conclude_all(Verdict.BAD, f"the clock is distrusted: {self.trust.distrust}")
            else:
                self._conclude_all(Verdict.OK, None)
        elif len(self.unconfirmed) > MOST_UNCONFIRMED:
            self.give_up()

    def _doubt(self, mark: Mark) -> None:
        """No span that began before this mark will be confirmed."""
        self._undoubted_since = mark.submitted
        self.give_up()

    def give_up(self) -> None:
        self._conclude_all(Verdict.UNVERIFIED, _NEVER_CONFIRMED)

    def _conclude_all(self, verdict: Verdict, cause: str | None) -> None:
        readings, self.unconfirmed = self.unconfirmed, []
        if cause and verdict is Verdict.BAD:
            for reading in readings:
                reading.condemn(cause, self.calibration)
        elif readings:
            for reading in readings:
                reading.verdict, reading.cause = verdict, cause
            readings[0].publish(readings)
