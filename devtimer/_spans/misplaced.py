"""A span that named no device and fell on the host, though its work may be on a device.

Either the program first used the device inside the span, or devtimer cannot see the runtime.
"""

from __future__ import annotations

import time
from typing import Any

from .._clocks import host
from .._clocks.device import Device
from .._clocks.guard import interrupted_an_import
from .._clocks.reading import Reading
from .._clocks.routes import Options
from .._clocks.waiting import NO_RESULT
from .._errors import describe, pass_on_if_from_signal_handler
from .._frameworks.torch.compiling import outside_dynamo
from .._process.state import state
from .._verdict import Verdict
from ..backends._selection import ON_HOST, Choice

_Finding = tuple[Verdict, str]
_GAVE_UP = f"misses work that was still running after a wait of {host.PATIENCE:.0f} s"


def reading_for(
    options: Options | None, seconds: float, ended: float, result: object, is_failing: bool
) -> Reading | None:
    """The reading of a block that took `seconds`, or None if that is the right figure."""
    if options is not None and (options.stream is not None or options.backend is not None):
        return None
    reading = Reading().blank()
    reading.began, reading.submitted, reading.seen = ended - seconds, ended, ended
    finding = state.guard.call(lambda: _find(reading, result, is_failing))
    if finding is None:
        return None
    verdict, cause = finding
    if verdict is not Verdict.SKIPPED:
        reading.elapsed, reading.source = reading.seen - reading.began, "host"
    reading.conclude(verdict, cause)
    return reading


def _find(reading: Reading, result: object, is_failing: bool) -> _Finding | None:
    route = state.routes.recall(None, None)
    if route is not None and route.adapter is ON_HOST.adapter and route.whereabouts() is not None:
        unseen = route.unseen
    elif interrupted_an_import():
        return None
    elif (choice := outside_dynamo(state.selector.by_default)) is ON_HOST:
        unseen = state.selector.unseen_runtime()
    else:
        return outside_dynamo(lambda: _after_first_use(choice, reading, result, is_failing))
    if unseen is None:
        return None
    return Verdict.UNVERIFIED, (
        f"the program has imported {unseen}, whose work devtimer cannot see, so the host's clock "
        "may miss that work; name the device, or name 'cpu' and wait for the work in the span"
    )


def _after_first_use(
    choice: Choice, reading: Reading, result: object, is_failing: bool
) -> _Finding:
    """Wait for the device if that is safe. The reading's `seen` is then the end of the wait."""
    if choice.adapter.is_lazy and result is None:
        return Verdict.SKIPPED, NO_RESULT
    outcome = "may miss its work, since an exception was passing"
    try:
        if not is_failing:
            device, stream = state.routes.open(choice)
            if device.is_capturing(stream) or device.capture_elsewhere():
                outcome = "may miss its work, since a graph was being captured or traced"
            else:
                is_idle = _wait(device, stream, result)
                reading.seen = time.perf_counter()
                outcome = "includes a wait for its stream" if is_idle else _GAVE_UP
    except Exception as error:
        pass_on_if_from_signal_handler(error)
        outcome = f"may miss its work, since the runtime raised {describe(error)}"
    return Verdict.UNVERIFIED, (
        f"{choice.name} was first used during the span, so the figure is the host's, and {outcome}"
    )


def _wait(device: Device, stream: Any, result: object) -> bool:
    """False if the device was still busy at the deadline."""
    if device.backend.has_clock:
        return device.is_reached(stream)
    is_idle = device.synchronize_within(stream, host.PATIENCE)
    if is_idle and result is not None:
        device.backend.wait_for_result(result)
    return is_idle
