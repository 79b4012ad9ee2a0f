"""Turns one stream's finished markers into verdicts, by the timeline and the trust policy."""

from __future__ import annotations

import math
from typing import Any

from ..backends import Backend
from . import host
from .calibration import Calibration, disagreement, read
from .load import Load
from .reading import Mark, Reading, Verdict
from .timeline import Finding, Timeline
from .trust import JUMP, Trust

_REFERENCE_LIFE = 1.0  # seconds; float32 milliseconds lose precision against an old marker
MOST_UNCONFIRMED = 4096
_MOST_SPARE = 256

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
        self._epoch = self._stretch = 0
        self._break = ""  # why the last epoch ended

    def recalibrate(self, calibration: Calibration) -> None:
        self.calibration, self._timeline = calibration, None
        self._break = "the device was calibrated during the span"

    def settle(self, mark: Mark) -> None:
        """Take the next mark, whose bracket is complete."""
        role, mark.role = mark.role, False
        mark.epoch = -1  # stays so if the runtime raises
        try:
            timeline = self._place(mark, role)
            self.load.place(mark, timeline)
            if role is True:
                self.open_starts.add(mark)
            elif role is not False:
                self._weigh(role, timeline)
        except Exception as error:
            if isinstance(role, Reading):
                role.conclude(Verdict.BAD, f"the runtime raised {type(error).__name__}")
            raise
        finding = timeline.checkpoint(mark.unseen, mark.seen)
        if finding is Finding.CONFIRMED:
            self._checked = mark
            self.load.offset = max(self.load.offset, timeline.likely_low)
            self._confirm()
        elif finding is Finding.UNCONFIRMABLE:
            self.give_up()
        if role is not True:
            self._release(mark)

    def _place(self, mark: Mark, role: Reading | bool) -> Timeline:
        timeline = self._timeline
        if timeline is None:
            return self._restart(mark)
        stamp = self._reference_stamp + read(self.backend, self._reference, mark.marker)
        misfit = timeline.place(stamp, mark.submitted, mark.seen)
        if misfit:
            slewed = host.slew() - self._slew_before
            if stamp < timeline.stamp - timeline.slack or not 0 < misfit / (slewed or 1e-18) <= 1:
                self._disagree(mark, role, stamp, timeline)
                return self._restart(mark)
            timeline.rebase(stamp, mark.submitted, mark.unseen, mark.seen)  # NTP moved the host
            self.give_up()
        mark.stamp, mark.epoch, mark.stretch = stamp, self._epoch, self._stretch
        self._last_submitted = mark.submitted
        age = max(mark.submitted - self._reference_at, stamp - self._reference_stamp)
        if age > _REFERENCE_LIFE:
            self._refer_to(mark, forget_slew=age > 10 * _REFERENCE_LIFE)
        return timeline

    def _refer_to(self, mark: Mark, forget_slew: bool) -> None:
        self._reference: Any = mark.marker
        self._reference_at: float = mark.submitted
        self._reference_stamp: float = mark.stamp
        # Two renewals back, so that a slew that began just before the last one is seen whole.
        slew = host.slew()
        self._slew_before: float = slew if forget_slew else self._slew
        self._slew: float = slew

    def _restart(self, mark: Mark) -> Timeline:
        self.give_up()
        self._epoch += 1
        self.load.offset = -math.inf
        mark.stamp, mark.epoch, mark.stretch = 0.0, self._epoch, self._stretch
        self._checked, self._last_submitted = mark, mark.submitted
        self._refer_to(mark, forget_slew=True)
        calibration = self.calibration
        self._timeline = Timeline(
            calibration.slack, calibration.spin, mark.submitted, mark.unseen, mark.seen
        )
        return self._timeline

    def _disagree(self, mark: Mark, role: Reading | bool, stamp: float, timeline: Timeline) -> None:
        since = self._checked
        if isinstance(role, Reading) and role.start.epoch == self._epoch:
            since = role.start
        counted = stamp - since.stamp
        nearest = min(max(counted, mark.submitted - since.seen), mark.seen - since.submitted)
        if nearest == counted or math.isnan(counted):  # the proof lies in earlier markers
            since = self._checked
            counted, nearest = stamp - since.stamp, mark.submitted - since.submitted
        self._break = disagreement(counted, max(0.0, nearest))
        paused = mark.submitted - self._last_submitted > JUMP and not isinstance(role, Reading)
        jumped = JUMP < abs(stamp - timeline.stamp) < math.inf
        if paused and self.trust.excuse_pause():
            return
        if not (jumped and self.trust.excuse_jump(id(self), self._last_submitted, mark.seen)):
            self._strike(mark)

    def _strike(self, mark: Mark) -> None:
        self.trust.strike(self._break, mark.seen)
        self._conclude_all(Verdict.BAD, self._break)

    def _weigh(self, reading: Reading, timeline: Timeline) -> None:
        start, end = reading.start, reading.end
        self.open_starts.discard(start)
        reading.device_elapsed = seconds = read(self.backend, start.marker, end.marker)
        self._release(start)
        expected = end.stamp - start.stamp if start.epoch == end.epoch else None
        if expected is not None and not (
            seconds >= 0 and abs(seconds - expected) <= timeline.slack + 1e-6 * seconds
        ):
            self._break = disagreement(seconds, end.submitted - start.submitted)
            self._strike(end)
        if self.trust.distrust:
            reading.condemn(f"the clock is distrusted: {self.trust.distrust}", self.calibration)
        elif start.epoch < 0:
            reading.condemn("the runtime failed to read the span's start", self.calibration)
        elif expected is None:
            self.trust.warn(self._break)
            reading.condemn(f"the clocks disagreed during it: {self._break}", self.calibration)
        else:
            reading.elapsed, reading.source = seconds, "device"
            reading.bound = self.load.bound(start, end, seconds, timeline.spin)
            if seconds < self.calibration.shortest:
                reading.conclude(Verdict.UNVERIFIED, _FEW_TICKS)
            elif start.stretch != end.stretch or timeline.low + start.stamp > start.due:
                # Doubt fell within the span, or an idle stream ran its start marker late.
                reading.conclude(Verdict.UNVERIFIED, _NEVER_CONFIRMED)
            else:
                self.unconfirmed.append(reading)
                if len(self.unconfirmed) > MOST_UNCONFIRMED:
                    self._conclude_all(Verdict.UNVERIFIED, _NEVER_CONFIRMED)
        if reading.outer is not None:
            reading.outer.inner += reading.elapsed
            reading.outer = None

    def _release(self, mark: Mark) -> None:
        marker, mark.marker = mark.marker, None
        reusable = self.backend.reuses_markers and marker is not self._reference
        if reusable and len(self.spare) < _MOST_SPARE:
            self.spare.append(marker)

    def _confirm(self) -> None:
        if self.trust.distrust:  # found on another stream, or by a probe
            self._conclude_all(Verdict.BAD, f"the clock is distrusted: {self.trust.distrust}")
        elif self.unconfirmed:
            self._conclude_all(Verdict.OK, None)

    def give_up(self) -> None:
        """No span that began before now will be confirmed."""
        self._stretch += 1
        self._conclude_all(Verdict.UNVERIFIED, _NEVER_CONFIRMED)

    def _conclude_all(self, verdict: Verdict, cause: str | None) -> None:
        readings, self.unconfirmed = self.unconfirmed, []
        for reading in readings:
            if cause and verdict is Verdict.BAD:
                reading.condemn(cause, self.calibration)
            else:
                reading.conclude(verdict, cause)
