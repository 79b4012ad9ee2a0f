"""Test a clock on known sleeps, and say in words what is wrong with it."""

from __future__ import annotations

import math
import statistics
import time
from dataclasses import dataclass, field

from .._errors import describe, pass_on_if_from_signal_handler
from .._text import duration
from ..backends import Backend
from ..backends._registry import facts_of, overrides
from . import advice, coverage
from .calibration import (
    Calibration,
    Rig,
    StreamBusyError,
    TwoClocks,
    calibrate,
    round_trip,
    time_sleep,
)

_SLEEPS = (0.005, 0.02, 0.05, 0.2)
_LONG_SLEEPS = (1.0,) * 10
_TIMED_MARKERS = 50
_NO_CLOCK = "no device clock: spans wait at both ends and use the host's"
_MISSES_WORK = f"misses work: {coverage.FAULT}"


@dataclass(frozen=True)
class Trial:
    """One sleep between two markers, in seconds on each clock."""

    sleep: float
    work: bool
    host: float
    device: float
    ok: bool


@dataclass(frozen=True)
class ClockCheck:
    """The result of `devtimer.check`. Times are seconds."""

    device: str
    adapter: str
    ok: bool
    diagnosis: str
    rate: float
    """Device seconds per host second."""
    tick: float
    """0 if it could not be measured."""
    marker_cost: float
    trials: list[Trial] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    advice: list[str] = field(default_factory=list)
    markers_wait: bool | None = None
    """Whether a marker waits for long work. None if the adapter has no work to test that with."""

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return f"{self.device}: {self.diagnosis}"


def examine(label: str, adapter: str, rig: Rig, long: bool) -> ClockCheck:
    """An error of the runtime's own is a finding about it, so it becomes the diagnosis."""
    try:
        return _examine(label, adapter, rig, long)
    except StreamBusyError:
        raise
    except Exception as error:
        pass_on_if_from_signal_handler(error)
        return failed(label, adapter, rig.backend, error)


def failed(label: str, adapter: str, backend: Backend, error: Exception) -> ClockCheck:
    diagnosis, facts = f"cannot time: {describe(error)}", facts_of(backend)
    return ClockCheck(label, adapter, False, diagnosis, math.nan, 0.0, math.nan, facts=facts)


def _examine(label: str, adapter: str, rig: Rig, long: bool) -> ClockCheck:
    backend = rig.backend
    if not backend.has_clock:
        round_trip(rig)
        waits, facts = coverage.markers_wait(rig), facts_of(backend)
        ok = waits is not False or overrides(type(backend), "drain")  # spans then drain too
        diagnosis = _NO_CLOCK if ok else _MISSES_WORK
        return ClockCheck(
            label, adapter, ok, diagnosis, math.nan, 0.0, math.nan, facts=facts, markers_wait=waits
        )
    calibration = calibrate(rig)
    plan = [(seconds, work) for work in (False, True) for seconds in _SLEEPS]
    plan += [(seconds, False) for seconds in _LONG_SLEEPS if long]
    trials, periods = [], []
    for seconds, work in plan:
        result = _closely_watched(rig, seconds, work, calibration)
        ok = result.agrees(calibration.slack)
        trials.append(Trial(seconds, work, result.host, result.device, ok))
        periods += [result.period] * bool(ok and result.period)
    waits, facts = coverage.markers_wait(rig), facts_of(backend)
    notes = [
        f"The counter wraps about every {duration(period)}, and devtimer unwraps it."
        for period in periods[:1]
    ]
    return ClockCheck(
        device=label,
        adapter=adapter,
        ok=all(trial.ok for trial in trials) and waits is not False,
        diagnosis=_MISSES_WORK if waits is False else diagnose(trials),
        rate=sum(t.device for t in trials) / sum(t.host for t in trials),
        tick=calibration.tick,
        marker_cost=_marker_cost(rig),
        trials=trials,
        facts=facts,
        advice=advice.for_stack(adapter, facts) + notes,
        markers_wait=waits,
    )


def _closely_watched(rig: Rig, seconds: float, work: bool, calibration: Calibration) -> TwoClocks:
    """Try once more if the host was pre-empted, since wide brackets agree with anything."""
    result = time_sleep(rig, seconds, work)
    blurred = result.longest - result.shortest > 2 * calibration.spin + 0.02 * seconds
    if blurred and seconds < 0.1 and result.agrees(calibration.slack):
        return time_sleep(rig, seconds, work)
    return result


def _marker_cost(rig: Rig) -> float:
    costs, markers = [], []
    for _ in range(_TIMED_MARKERS):
        began = time.perf_counter()
        markers.append(rig.backend.record(rig.stream))
        costs.append(time.perf_counter() - began)
    round_trip(rig)
    return statistics.median(costs)


def diagnose(trials: list[Trial]) -> str:
    failed = [trial for trial in trials if not trial.ok]
    if not failed:
        return "healthy"
    if any(math.isnan(trial.device) for trial in failed):
        return "cannot time: the runtime gives no reading between two markers"
    if any(trial.device < 0 for trial in failed):
        return "negative: a later marker was stamped before an earlier one"
    if all(trial.device == 0 for trial in trials):
        return "zero: every reading is 0"
    longer = [trial for trial in trials if trial.sleep >= 0.02]
    rates = [trial.device / trial.host for trial in longer]
    rate = statistics.median(rates)
    if rate > 0 and sum(abs(each / rate - 1) < 0.1 for each in rates) >= len(rates) - 1:
        # A constant marker cost, and no time at all, would not grow with the sleep.
        if rate > 1.005:
            return f"wrong scale by {rate:.4g}: readings are {rate:.4g} times too large"
        if rate < 0.995:
            return f"wrong scale by {rate:.4g}: readings are {1 / rate:.4g} times too small"
    if all(trial.device < 0.5 * trial.host for trial in longer if not trial.work):
        return "loses idle time: a sleep between two markers is missing from the reading"
    return f"erratic: {len(failed)} of {len(trials)} readings disagree with the host"
