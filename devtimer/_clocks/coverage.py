"""Testing that a marker waits for the work queued before it.

The check against the host cannot see this fault. A marker that runs too early is stamped too
early, and the host sees it done too early, so the two clocks agree on the wrong figure.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

from ..backends._registry import overrides
from . import host
from .calibration import Rig, StreamBusyError

FAULT = "its markers do not wait for the work that was queued before them"

_AMOUNTS = (8, 8, 32, 128)
_HELD = 2e-3  # a marker that is still pending after this long is being held back
_EARLY = 5e-3  # work that outlasts its marker by this long was not waited for
_LONGEST_WORK = 2.0  # a queue that is busy for longer has other work on it
_SLOW_LAUNCH = 0.1  # the runtime is doing the work in the call, so more would show nothing


def _launch(rig: Rig, amount: int) -> Callable[[], object]:
    """An adapter with no test work of its own may still be able to flush a cache and drain."""
    backend = rig.backend
    if overrides(type(backend), "launch_test_work") or not overrides(type(backend), "drain"):
        return backend.launch_test_work(rig.stream, amount)
    flush = backend.cache_flusher(rig.stream)
    for _ in range(amount):
        flush()

    def has_ended() -> bool:
        began = time.perf_counter()
        backend.drain()
        return time.perf_counter() - began < _EARLY and flush is not None  # it holds the memory

    return has_ended


def _when_true(rig: Rig, question: Callable[[], object], patience: float) -> tuple[float, float]:
    """The last time at which it was seen false, and the first at which it was seen true."""
    unseen = time.perf_counter()

    def ask() -> bool:
        nonlocal unseen
        asked = time.perf_counter()
        if not (answer := bool(question())):
            unseen = asked
        return answer

    if not host.poll_until(ask, patience, rig.settings):
        raise StreamBusyError
    return unseen, time.perf_counter()


def markers_wait(rig: Rig) -> bool | None:
    """None if the adapter has no work to test with, or none that lasts, or the device is in use."""
    held = early = 0
    for amount in _AMOUNTS:
        has_ended: Callable[[], object] = bool  # this frees the last round's memory for reuse
        began = time.perf_counter()
        try:
            has_ended = _launch(rig, amount)
        except NotImplementedError:
            return None
        launched = time.perf_counter()
        marker = rig.backend.record(rig.stream)
        recorded = time.perf_counter()
        unseen, seen = _when_true(rig, partial(rig.calls.is_done, marker), host.PATIENCE)
        try:
            lead = _when_true(rig, has_ended, _LONGEST_WORK)[1] - seen
        except StreamBusyError:
            return None
        # Pre-emption or another thread's work can feign either finding once.
        early = early + 1 if lead > max(_EARLY, seen - launched) else 0
        held += unseen - recorded > _HELD and lead < _HELD
        if held == 2:
            return True
        if not early and amount > _AMOUNTS[0] and launched - began > _SLOW_LAUNCH:
            break
    if early < 2:
        return True if held and not early else None
    # An adapter may only be able to tell that a whole queue is idle, and other threads may feed it.
    is_fed = host.poll_until(lambda: not has_ended(), min(0.1 + 2 * lead, 0.5), rig.settings)
    return None if is_fed else False
