"""First use of a device: warm it up, measure its markers and probe its clock."""

import math
import time
from itertools import pairwise
from typing import Any, NamedTuple

from .._settings import Settings
from .._text import duration
from ..backends import Backend
from ..backends._shortcuts import Calls
from . import host
from .timeline import DRIFT, SLACK

_WARM_UP_ROUNDS = 5
COARSEST_TICK = 2.5e-3  # anything coarser fails the probe, and the host clock is used
FINE_TICK = 10e-6  # a tick up to this is lost in what a marker costs
_A_WRAP = 1.0  # seconds; a reading that falls back by more may be across a wrap of the counter
_UNSIGNED = 1e9  # seconds; a longer reading is a negative one that the runtime subtracted unsigned
# Irregular, so that the readings share no divisor but the tick.
_PAUSES_US = (0, 0, 0, 37, 83, 131, 179, 229, 277, 331, 389, 443, 499)


class Calibration(NamedTuple):
    trip: float  # from recording a marker on an idle stream to seeing it done
    tick: float  # 0 if it could not be measured
    batches: bool  # the runtime holds markers back until one is polled

    @property
    def slack(self) -> float:
        return max(SLACK, self.tick)

    @property
    def spin(self) -> float:
        """The widest bracket to expect on an idle stream."""
        return 4 * self.trip + 50e-6

    @property
    def shortest(self) -> float:
        """Readings below this are only a few ticks long."""
        if self.tick > SLACK:
            return 20 * self.tick
        return 3 * self.tick if self.tick > FINE_TICK else max(self.tick / 2, 1e-12)


# This stands in for a calibration on a stream that never fell idle. Under it only a gross error
# counts against the clock, and no short span is confirmed.
UNCALIBRATED = Calibration(trip=50e-6, tick=COARSEST_TICK, batches=True)


class StreamBusyError(Exception):
    """A marker did not run in time, or timing was disabled meanwhile."""


class Rig(NamedTuple):
    """One stream under test. The settings let a wait end as soon as timing is turned off."""

    calls: Calls
    stream: Any
    settings: Settings

    @property
    def backend(self) -> Backend:
        return self.calls.backend


class Bracket(NamedTuple):
    marker: Any
    submitted: float
    seen: float


class TwoClocks(NamedTuple):
    """One interval on both clocks. The host knows only that it lies between two figures."""

    device: float
    shortest: float
    longest: float
    slew: float
    period: float = 0.0  # of the counter, if it wrapped in a first try at this interval

    @property
    def host(self) -> float:
        return (self.shortest + self.longest) / 2

    def agrees(self, slack: float) -> bool:
        give = slack + DRIFT * self.longest + abs(self.slew)
        return self.shortest - give <= self.device <= self.longest + give


def read(calls: Calls, start: Any, end: Any) -> float:
    try:
        seconds = calls.elapsed(start, end)
        return -calls.elapsed(end, start) if _UNSIGNED < seconds < math.inf else seconds
    except NotImplementedError:
        return math.nan


def disagreement(device: float, host_time: float) -> str:
    """Both clocks' figures, as a clause."""
    if math.isnan(device):
        return f"the runtime cannot time (it gave nan where the host saw {duration(host_time)})"
    return f"the device counted {duration(device)} where the host saw {duration(host_time)}"


def _await_marker(rig: Rig, marker: Any) -> None:
    if not host.poll_until(lambda: bool(rig.calls.is_done(marker)), host.PATIENCE, rig.settings):
        raise StreamBusyError


def round_trip(rig: Rig, marker: Any = None) -> Bracket:
    """Record a new marker, or a finished one again, and wait for it."""
    submitted = time.perf_counter()
    if marker is None:
        marker = rig.backend.record(rig.stream)
    else:
        rig.calls.record_again(marker, rig.stream)
    _await_marker(rig, marker)
    return Bracket(marker, submitted, time.perf_counter())


def time_sleep(rig: Rig, seconds: float, work: bool = False) -> TwoClocks:
    """Time a sleep between two markers, with a trivial kernel on each side of it if `work`."""
    first = _time_sleep_once(rig, seconds, work)
    if first.device < 0 and first.shortest - first.device > _A_WRAP:
        # A counter that has just wrapped will not do so again, whereas a lie is repeated.
        return _time_sleep_once(rig, seconds, work)._replace(period=first.host - first.device)
    return first


def _time_sleep_once(rig: Rig, seconds: float, work: bool) -> TwoClocks:
    backend, stream = rig.backend, rig.stream
    # Spans reuse markers where they can, and a runtime may fail to stamp such a marker anew.
    used = [round_trip(rig).marker if backend.reuses_markers else None for _ in range(2)]
    slew = host.slew()
    start = round_trip(rig, used[0])
    if work:
        backend.launch_trivial(stream)
    time.sleep(seconds)
    if work:
        backend.launch_trivial(stream)
    end = round_trip(rig, used[1])
    return TwoClocks(
        device=read(rig.calls, start.marker, end.marker),
        shortest=end.submitted - start.seen,
        longest=end.seen - start.submitted,
        slew=host.slew() - slew,
    )


def probe(rig: Rig, calibration: Calibration) -> str | None:
    """Test the clock on a sleep just long enough to show an error of 5%. Return the fault."""
    seconds = min(20e-3, max(5e-3, 40 * (calibration.slack + 2 * calibration.trip)))
    result = time_sleep(rig, seconds)
    return None if result.agrees(calibration.slack) else disagreement(result.device, result.host)


def calibrate(rig: Rig) -> Calibration:
    round_trip(rig)
    for _ in range(_WARM_UP_ROUNDS):
        rig.backend.record(rig.stream)
        rig.backend.launch_trivial(rig.stream)
        round_trip(rig)
    trips = sorted(b.seen - b.submitted for b in (round_trip(rig) for _ in range(7)))
    batches = _gaps(rig, [2e-3], poll=False)[0] < 1e-3
    return Calibration(trips[3], measure_tick(rig, batches), batches)


def measure_tick(rig: Rig, batches: bool) -> float:
    return tick_of(_gaps(rig, [us * 1e-6 for us in _PAUSES_US], poll=batches))


def _gaps(rig: Rig, pauses: list[float], poll: bool) -> list[float]:
    markers = []
    for pause in (*pauses, 0):
        markers.append(rig.backend.record(rig.stream))
        if poll:
            rig.calls.is_done(markers[-1])
        if pause:
            time.sleep(pause)
    for marker in markers:
        _await_marker(rig, marker)
    return [read(rig.calls, start, end) for start, end in pairwise(markers)]


def tick_of(gaps: list[float]) -> float:
    """The step that all of these readings are multiples of, or 0 if they do not show one."""
    if not all(0 <= gap < math.inf for gap in gaps):
        return 0.0
    nanoseconds = sorted({0, *(round(gap * 1e9) for gap in gaps)})
    steps = [b - a for a, b in pairwise(nanoseconds) if b - a > 2]  # not mere rounding
    # A few equal readings show only what a marker costs, unless some read nothing at all.
    if not steps or (len(steps) < 4 and 0 not in gaps):
        return 0.0
    step = min(steps)
    if any(abs(n / step - round(n / step)) > 0.02 for n in nanoseconds):
        step = math.gcd(*nanoseconds)
    return step / 1e9 if step / 1e9 < COARSEST_TICK else 0.0
