"""The judge: it turns one stream's finished markers into figures and verdicts.

The judge writes only into the readings that it is given. It calls nothing above it, so whoever
wants a result keeps the reading and looks at it later.
"""

from __future__ import annotations

import math
from typing import Any

from .._verdict import Verdict
from . import host
from .calibration import UNCALIBRATED, disagreement, read
from .device import Device
from .load import Load
from .markers import MarkerStore
from .reading import END, Mark, Reading
from .ticks import TickGauge
from .timeline import DRIFT, Agreement, Timeline
from .trust import JUMP
from .wraps import LEAST_UNSEEN, SHORTEST_PERIOD, Unwrapper, doubt_if_ambiguous, doubt_if_short

_REFERENCE_LIFE = 1.0  # seconds; float32 milliseconds lose precision against an old marker
MOST_UNCONFIRMED = 4096
LONGEST_RUN = 256

_NEVER_CONFIRMED = "nothing contradicts the reading, but no cross-check confirmed it"
_FEW_TICKS = "the reading is only a few ticks of the device's clock long"


class Judge:
    """Takes a stream's marks in the order that they were recorded, under the lane's lock."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._calls = device.calls
        self._trust = device.trust
        self._calibration = device.calibration
        self.unconfirmed: list[Reading] = []  # they have figures, and await a cross-check
        self.markers = MarkerStore(device.backend.reuses_markers)
        self.load = Load()
        self._timeline: Timeline | None = None
        self._unwrapper: Unwrapper | None = None  # it and the gauge begin anew with each timeline
        self._gauge = TickGauge()
        # A span that began before this time lies across a break in the timeline.
        self._unbroken_since = -math.inf
        self._break = ""  # why the timeline broke
        self._clock_broke_at = -math.inf  # the last break that was the clock's fault
        self._clock_fault = ""
        # A span that began before this time will not be confirmed.
        self._undoubted_since = -math.inf
        self._at_work = False  # still true at the next call, if an interrupt cut the last short

    def drop_markers(self) -> None:
        self._start_over("the stream was forgotten")
        self.markers.clear()

    def _start_over(self, cause: str) -> None:
        """Begin a new timeline at the next mark, for a cause that is not the clock's fault."""
        self._timeline, self._break = None, cause

    def settle(self, pending: list[Mark], done: int) -> None:
        """Judge the first `done` marks, whose brackets are complete, and take them off the list.

        A mark leaves the list only after it is judged, and judging it twice does no harm. So an
        interrupt at any line costs at most the confirmation of some readings.
        """
        if self._at_work:
            self._start_over("an interrupt arrived while the stream's markers were being read")
            self.markers.clear()
        self._at_work = True
        if self._calibration is not self._device.calibration:
            self._take_calibration()
        while done:
            # After a disagreement every stamp is read anew, so a bad clock gets short runs.
            run = pending[: 1 if self._trust.distrust else min(done, LONGEST_RUN)]
            timeline = self._place(run)
            if timeline is not None:
                self._note(run, timeline)
                self._weigh(run, timeline)
            del pending[: len(run)]
            done -= len(run)
            if timeline is not None:
                self.markers.take_back(run)
                self._try_cross_check(run[-1], timeline)
        self._at_work = False

    def _take_calibration(self) -> None:
        if self._calibration is UNCALIBRATED:
            self._start_over("the device was calibrated")
        if self._device.calibration.tick > self._calibration.tick:
            self._gauge = TickGauge()  # its older stamps would refute the new tick
        self._calibration = self._device.calibration
        if self._timeline is not None:
            self._timeline.loosen(self._calibration.slack)

    def _note(self, run: list[Mark], timeline: Timeline) -> None:
        assert self._unwrapper is not None
        self._unwrapper.sight(run, timeline)
        self._gauge.note(run)
        self.load.place(run, timeline)

    def _measure_tick(self, now: float, *later_stamps: float) -> bool:
        """Return whether the tick has grown."""
        believed = self._calibration.tick
        if self._calibration is not UNCALIBRATED:
            self._device.note_tick(self._gauge.measure(believed, *later_stamps), now)
            self._take_calibration()
        return self._calibration.tick > believed

    def lose(self, mark: Any, error: Exception) -> None:
        """Give up a mark about which the runtime raised. Its marker is never used again."""
        error = self._device.failed(error)
        if mark.kind is END:
            mark.lose(Verdict.BAD, error)
            self._pass_outward(mark)
            self.markers.open_starts.pop(mark.start, None)
            mark.start.marker = None
        else:
            mark.error = error
        mark.marker = None

    def _place(self, run: list[Mark]) -> Timeline | None:
        """Stamp the marks, and cut the run short at any that needs attention.

        Return None, and leave only the first mark in the run, if that mark is lost.
        """
        timeline = self._timeline
        if run[0].marker is None:  # it was lost just before an interrupt
            del run[1:]
            return None
        if timeline is None:
            del run[1:]
            return self._restart(run[0])
        reference, base = self.markers.reference, self._reference_stamp
        elapsed, unit = self._calls.stopwatch()
        try:
            for mark in run:
                mark.stamp = base + elapsed(reference, mark.marker) * unit
        except NotImplementedError:
            del run[1:]
            run[0].stamp = math.nan
        except Exception as error:
            self._device.failed(error)
            del run[run.index(mark) or 1 :]
            if mark is run[0]:
                return self._place_after_error(mark, error)
        # A marker that was still running long after its stamp may fit, and yet be past a wrap.
        is_late = run[0].missed - run[0].stamp - timeline.high > SHORTEST_PERIOD
        if is_late and self._unwrap(run, timeline):
            return timeline
        placed, misfit = timeline.place(run, until=base + _REFERENCE_LIFE)
        del run[placed or 1 :]
        mark = run[-1]
        if not placed and self._unwrap(run, timeline):
            return timeline
        if not placed and abs(misfit) < JUMP and self._measure_tick(mark.seen, mark.stamp):
            placed, misfit = timeline.place(run)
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

    def _unwrap(self, run: list[Mark], timeline: Timeline) -> bool:
        """If the counter's wrapping explains the first mark's stamp, place that mark alone."""
        mark, unwrapper = run[0], self._unwrapper
        if unwrapper is None or self._trust.distrust:
            return False
        try:
            since_reference = read(self._calls, self.markers.reference, mark.marker)
            if read(self._calls, mark.marker, mark.marker) != 0:
                return False  # it is the reading that is wrong, and not the stamp
        except Exception as error:
            self._device.failed(error)
            return False
        mark.stamp = self._reference_stamp + since_reference
        crossing = unwrapper.explain(mark, timeline)
        if crossing is None:
            return False
        del run[1:]
        unwrapper.cross(crossing, mark, timeline, self.unconfirmed)
        for start in self.markers.open_starts:
            start.crossing = getattr(start, "crossing", crossing)
        if crossing.wraps is None:  # some lies look the same, and a probe will catch those
            self._trust.excuse_pause()
        self._gauge, self._last_submitted = TickGauge(), mark.submitted
        self._refer_to(mark, forget_slew=True)
        return True

    def _place_after_error(self, mark: Mark, error: Exception) -> Timeline | None:
        """A reading names two markers. Find out which of them the runtime's error was about."""
        try:
            self._calls.elapsed(self.markers.reference, self.markers.reference)
        except Exception as second:
            self._device.failed(second)
            self._start_over("the runtime raised an error about another marker")
            return self._restart(mark)
        self.lose(mark, error)
        return None

    def _refer_to(self, mark: Mark, forget_slew: bool) -> None:
        self.markers.refer_to(mark)
        self._reference_at: float = mark.submitted
        self._reference_stamp: float = mark.stamp
        # The slew is compared with its value two references ago, so that a slew which began just
        # before the last change of reference is seen whole.
        slew = host.slew()
        self._slew_before: float = slew if forget_slew else self._slew
        self._slew: float = slew

    def _restart(self, mark: Mark) -> Timeline:
        self._doubt(mark)
        mark.stamp, self.load.offset = 0.0, -math.inf
        self._checked = mark
        self._unwrapper, self._gauge = Unwrapper(self._device.counter, mark), TickGauge()
        self._unbroken_since = self._last_submitted = mark.submitted
        self._refer_to(mark, forget_slew=True)
        calibration = self._calibration
        self._timeline = Timeline(
            calibration.slack, calibration.spin, mark.submitted, mark.unseen, mark.seen
        )
        return self._timeline

    def _disagree(self, mark: Mark, timeline: Timeline) -> None:
        since, ends_span = self._checked, mark.kind is END
        if (
            ends_span
            and mark.start.submitted >= self._unbroken_since
            and mark.start.marker is not None
        ):
            since = mark.start
        counted = mark.stamp - since.stamp
        nearest = min(max(counted, mark.submitted - since.seen), mark.seen - since.submitted)
        if nearest == counted or math.isnan(counted):  # the proof lies in earlier markers
            since = self._checked
            counted, nearest = mark.stamp - since.stamp, mark.submitted - since.submitted
        self._break = self._clock_fault = disagreement(counted, max(0.0, nearest))
        self._clock_broke_at = mark.submitted
        paused = mark.submitted - self._last_submitted > JUMP and not ends_span
        jumped = JUMP < abs(mark.stamp - timeline.stamp) < math.inf
        if paused and self._trust.excuse_pause():
            return
        if not (jumped and self._trust.excuse_jump(id(self), self._last_submitted, mark.seen)):
            self._strike(self._clock_fault, mark)

    def _strike(self, cause: str, mark: Mark) -> None:
        self._trust.strike(cause, mark.seen)
        self._device.counter.forget()
        self._condemn_unconfirmed(cause)

    def _weigh(self, run: list[Any], timeline: Timeline) -> None:
        """Read each span that ends in the run. The ordinary ones then await a cross-check."""
        elapsed, unit = self._calls.stopwatch()
        below, slack = -timeline.slack, timeline.slack
        low, least = timeline.low, self._calibration.shortest
        undoubted_since = math.inf if self._trust.distrust else self._undoubted_since
        period = self._device.counter.least_period
        ordinary: list[Reading] = []
        for end in run:
            if end.kind is not END:
                continue
            start = end.start
            try:
                if start.marker is None:
                    raise start.error
                end.device_elapsed = seconds = elapsed(start.marker, end.marker) * unit
            except NotImplementedError:
                seconds = math.nan
            except Exception as error:
                end.lose(Verdict.BAD, self._device.failed(error))
                self._pass_outward(end)
                continue
            if (
                start.submitted >= undoubted_since
                and seconds >= least
                and below <= start.stamp + seconds - end.stamp <= slack
                and low + start.stamp <= start.due
                and end.pause is None
                and end.seen - start.submitted < period
            ):
                end.elapsed = seconds
                end.source = "device"
                ordinary.append(end)
            else:
                self._accept(ordinary, timeline)
                self._weigh_unusual(end, seconds, timeline)
                undoubted_since = math.inf if self._trust.distrust else undoubted_since
            if (outer := end.outer) is not None:
                outer.inner, end.outer = (
                    outer.inner + end.elapsed,
                    None,
                )  # once, even if interrupted
        self._accept(ordinary, timeline)

    @staticmethod
    def _pass_outward(end: Reading) -> None:
        """Tell the enclosing reading how long this one was."""
        if (outer := end.outer) is not None:
            outer.inner, end.outer = outer.inner + end.elapsed, None

    def _accept(self, readings: list[Reading], timeline: Timeline) -> None:
        if readings:
            self.load.attribute(readings, timeline.spin)
            self.unconfirmed += readings
            readings.clear()

    def _weigh_unusual(self, end: Reading, seconds: float, timeline: Timeline) -> None:
        start, calibration, trust = end.start, self._calibration, self._trust
        unbroken = start.submitted >= self._unbroken_since
        stamped = end.stamp - start.stamp if unbroken else seconds
        unwrapper = self._unwrapper
        straddles = unbroken and unwrapper is not None and unwrapper.straddles(end)
        if straddles or (seconds >= 0 and stamped - seconds > max(seconds, LEAST_UNSEEN)):
            seconds = stamped  # the stamps were checked piece by piece, and one reading cannot be
        mismatch = abs(seconds - stamped)
        if unbroken and not (seconds >= 0 and mismatch <= timeline.slack + 1e-6 * seconds):
            self._strike(disagreement(seconds, end.submitted - start.submitted), end)
        self._gauge.saw_zero |= seconds == 0
        paused = self._count_pause(end, seconds)
        if trust.distrust:
            end.condemn(f"the clock is distrusted: {trust.distrust}", calibration)
        elif start.submitted < self._clock_broke_at:
            trust.warn(self._clock_fault)
            end.condemn(f"the timeline broke during it: {self._clock_fault}", calibration)
        elif not (unbroken or self._fits_its_brackets(end, seconds)):
            end.condemn(f"the timeline broke during it: {self._break}", calibration)
        elif end.verdict is None:
            end.elapsed, end.source = max(0.0, seconds - paused), "device"
            if straddles and unwrapper is not None:
                unwrapper.weigh(end, paused, timeline.slack)
            elif unbroken and not paused:
                self.load.attribute([end], timeline.spin)
            doubt_if_ambiguous(end, self._device.counter.least_period)
            ran_late = timeline.low + start.stamp > start.due  # though its stream was idle
            if seconds < calibration.shortest and not straddles:
                end.conclude(Verdict.UNVERIFIED, _FEW_TICKS)
            elif start.submitted < self._undoubted_since or (ran_late and not straddles):
                doubt_if_short(end)
                end.conclude(Verdict.UNVERIFIED, end.cause or _NEVER_CONFIRMED)
            else:
                self.unconfirmed.append(end)

    @staticmethod
    def _count_pause(end: Reading, seconds: float) -> float:
        """The device's time to leave out of a reading. A pause's own reading supplies that time."""
        for pause in getattr(end, "paused", ()):
            pause.on_device += seconds
        end.paused = []
        return end.pause.on_device if end.pause else 0.0

    def _fits_its_brackets(self, end: Reading, seconds: float) -> bool:
        give = self._calibration.slack + DRIFT * (end.seen - end.start.submitted)
        shortest, longest = end.submitted - end.start.seen, end.seen - end.start.submitted
        return bool(max(0.0, shortest - give) <= seconds <= longest + give)

    def _try_cross_check(self, mark: Mark, timeline: Timeline) -> None:
        """Only a run's last mark is tried, since none of the others has a narrower bracket."""
        agreement = timeline.cross_check(mark.unseen, mark.seen)
        if agreement is Agreement.UNCONFIRMABLE:
            self._doubt(mark)
        elif agreement is Agreement.CONFIRMED:
            self._checked = mark
            self.load.offset = max(self.load.offset, timeline.likely_low)
            if self._trust.distrust:  # another stream, or a probe, found the fault
                self._condemn_unconfirmed(f"the clock is distrusted: {self._trust.distrust}")
            else:
                self._confirm(mark)
        elif len(self.unconfirmed) > MOST_UNCONFIRMED:
            self.give_up()

    def _confirm(self, cross_check: Mark) -> None:
        self._close_stretch()
        self._measure_tick(cross_check.seen)
        ok, unverified, shortest = Verdict.OK, Verdict.UNVERIFIED, self._calibration.shortest
        for reading in self.unconfirmed:
            if reading.verdict is None:
                if reading.elapsed >= shortest:
                    reading.verdict = ok if reading.miss is None else unverified
                else:
                    reading.conclude(unverified, _FEW_TICKS)
        self.unconfirmed = []

    def _close_stretch(self) -> None:
        if self._unwrapper is not None:
            self._unwrapper.close(self.unconfirmed, self._calibration.slack)

    def _doubt(self, mark: Mark) -> None:
        """No span that began before this mark will be confirmed."""
        self._undoubted_since = mark.submitted
        self.give_up()

    def give_up(self) -> None:
        """Stop waiting for a cross-check, and let the waiting readings stand as unverified."""
        self._close_stretch()
        for reading in self.unconfirmed:
            doubt_if_short(reading)
            reading.conclude(Verdict.UNVERIFIED, _NEVER_CONFIRMED)
        self.unconfirmed = []

    def _condemn_unconfirmed(self, cause: str) -> None:
        for reading in self.unconfirmed:
            reading.condemn(cause, self._calibration)
        self.unconfirmed = []
