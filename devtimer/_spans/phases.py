"""Logging the phases that a framework's hooks see. This module is the framework's `PhaseLog`."""

from __future__ import annotations

import time

from .._errors import DeviceUnavailableError
from .._log.events import BACKWARD, OptimizerMade, Phase
from .._log.log import ThreadLog
from .._process.state import state
from .._records import HOST
from .device_timing import DeviceTiming
from .nesting import ON_DEVICE, SKIPPED, open_span, open_spans
from .observed import LONGEST_OWN_WORK, interval_of, note_as_latest, thread_worked_for
from .steps import note_step_end
from .upkeep import give_notices, upkeep


class _Markers(DeviceTiming):
    __slots__ = ("label",)

    def _learn_device(self, label: str) -> None:
        self.label = label


def begin(phase: Phase, device: object, thread: ThreadLog | None = None) -> bool:
    """Begin a phase in the calling thread, and end any that it has running."""
    log, settings = state.log, state.settings
    if not settings.enabled:
        return False
    if thread is None:
        thread = log.local.thread or log.this_thread()
        if state.current.get() is not None and not _find_parent(phase):
            return False
        if phase.kind is BACKWARD or log.stepping_thread is None:
            log.stepping_thread = thread.ident
    if thread.phase is not None:
        _end(thread, thread.phase)
    if device is not HOST:
        phase.target = device
        _start_markers(thread, phase, device)
    if settings.annotate:
        thread.close_range = state.ranges.open(settings.annotate, phase.kind)
    note_as_latest(phase, thread)
    thread.phase, thread.phase_parent = phase, phase.parent
    log.add(phase)
    phase.began = began = time.perf_counter()
    if began - phase.at > LONGEST_OWN_WORK:
        phase.at = began
    return True


def _find_parent(phase: Phase) -> bool:
    """Return False if the caller is in a benchmark."""
    if (span := open_span()) is not None:
        if span._row is state.table.unread:
            return False
        # A span that an earlier phase left open, as a generator's is, has no row to nest under.
        outside = (each for each in map(interval_of, open_spans(span)) if each.phase is None)
        phase.parent = next(outside, None)
    return True


def _start_markers(thread: ThreadLog, phase: Phase, device: object) -> None:
    untimed = state.reader.sampling.untimed
    if untimed and phase.signature in untimed and device in state.log.device_labels:
        phase.device, phase.is_timed = state.log.device_labels[device], False
        return
    if state.log.device_labels.get(device) is HOST:
        return
    markers = _Markers()
    markers._device, markers._options = device, None
    try:
        kind = markers._start(state.routes.recall(device, None), None)
    except DeviceUnavailableError:  # no adapter serves it, so only the host's time is known
        state.log.device_labels[device] = HOST
        return
    if kind is ON_DEVICE or kind is SKIPPED:
        phase.lane, phase.reading, phase.device = markers._lane, markers._reading, markers.label
        if kind is ON_DEVICE:
            thread.markers, state.log.device_labels[device] = markers, markers.label
            if phase.parent is not None and phase.parent.lane is phase.lane:
                phase.reading.outer = phase.parent.reading


def running() -> Phase | None:
    """The phase of the calling thread or, on one of autograd's, that of the thread it works for."""
    return thread_worked_for().phase


def is_innermost(phase: Phase) -> bool:
    """Whether no span of the program's is open inside this running phase."""
    return next(thread_worked_for().running(), None) is phase


def switch(phase: Phase, device: object) -> None:
    """End the running phase, and begin another in its place."""
    thread = thread_worked_for()
    if thread.phase is not None:
        phase.parent = thread.phase_parent
        _end(thread, thread.phase)
        phase.at = time.perf_counter()
        begin(phase, device, thread)


def end(is_failing: bool = False, has_updated: bool = False) -> None:
    """End the calling thread's phase, if it has one."""
    log = state.log
    thread = log.local.thread
    if thread is None or (phase := thread.phase) is None:
        return
    if has_updated:
        phase.has_updated = True
    _end(thread, phase, is_failing)
    if (log.until_reading < 0 or phase.left > log.upkeep_at) and not is_failing:
        upkeep(phase.left)
        give_notices()


def _end(thread: ThreadLog, phase: Phase, is_failing: bool = False) -> None:
    phase.ended = time.perf_counter()
    if thread.close_range is not None:
        close, thread.close_range = thread.close_range, None
        close()
    if thread.markers is not None:
        markers, thread.markers = thread.markers, None
        markers._finish(is_failing)
        if phase.reading.source == "host":  # it has waited for its device
            phase.ended = time.perf_counter()
    elif phase.reading is not None:
        phase.reading.submitted = phase.ended
    if phase.has_updated or (phase.source and phase.source == state.reader.usual_ender):
        note_step_end(phase.ended, phase.source)
    if state.subscribers.wants_spans and phase.is_timed:
        state.subscribers.take_span(phase, phase.kind)
    phase.left = time.perf_counter()
    thread.phase = None


def note_optimizer() -> None:
    if state.log.is_on:
        state.log.add(OptimizerMade(time.perf_counter()))
