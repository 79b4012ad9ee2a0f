"""Logging the phases that a framework's hooks see."""

from __future__ import annotations

import time

from .._errors import DeviceUnavailableError
from .._loaders.loaders import Loaders
from .._log.events import BACKWARD, OPTIMIZER, OptimizerMade, Phase, StepEnded
from .._log.log import ThreadLog
from .._process.state import state
from .._records import HOST
from .device_timing import DeviceTiming
from .nesting import ON_DEVICE, SKIPPED, open_span, open_spans
from .observed import LONGEST_OWN_WORK, interval_of, thread_worked_for
from .steps import mark_on_device, note_step_end
from .upkeep import give_notices, upkeep


class _Markers(DeviceTiming):
    __slots__ = ("label",)

    def _learn_device(self, label: str) -> None:
        self.label = label


def begin(phase: Phase, device: object = HOST, thread: ThreadLog | None = None) -> bool:
    """Begin a phase in the calling thread, and end any that it has running."""
    log, settings = state.log, state.settings
    if log.at_each_phase:
        is_usual_ender = phase.source is not None and phase.source == state.reader.usual_ender
        log.at_each_phase(phase.kind, is_usual_ender and not phase.joins)
        phase.at = time.perf_counter()
    if not settings.enabled:
        return False
    if thread is None:
        thread = log.local.thread or log.this_thread()
        if thread.phase is not None and thread.phase.is_plain:
            return False
        thread.phase_parent = None
        if state.current.get() is not None and not _find_parent(phase, thread):
            return False
        if phase.kind is BACKWARD or log.stepping_thread is None:
            log.stepping_thread = thread.ident
    if thread.phase is not None:
        end(thread=thread)
    if device is not HOST:
        phase.target = device
        _start_markers(thread, phase, device)
    if settings.annotate:
        thread.close_range = state.ranges.open(settings.annotate, phase.kind)
    phase.thread = thread.label
    thread.phase = phase
    log.events.append(phase)
    log.until_reading -= 1
    phase.began = began = time.perf_counter()
    if began - phase.at > LONGEST_OWN_WORK:
        phase.at = began
    return True


def _find_parent(phase: Phase, thread: ThreadLog) -> bool:
    """Return False if the caller is in a benchmark."""
    if (span := open_span()) is not None:
        if span._row is state.table.unread:
            return False
        # A span that an earlier phase left open, as a generator's is, has no row to nest under.
        outside = (each for each in map(interval_of, open_spans(span)) if each.phase is None)
        phase.parent = thread.phase_parent = next(outside, None)
    return True


def _start_markers(thread: ThreadLog, phase: Phase, device: object) -> None:
    sampling = state.reader.sampling
    is_skipped = sampling.untimed and sampling.skips(phase.signature, phase.at)
    if is_skipped and device in state.log.device_labels:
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
            thread.phase_stream = markers._stream
            if phase.parent is not None and phase.parent.lane is phase.lane:
                phase.reading.outer = phase.parent.reading


def running() -> Phase | None:
    """The phase of the calling thread or, on one of autograd's, that of the thread it works for."""
    return thread_worked_for().phase


def stream() -> object:
    return thread_worked_for().phase_stream


def is_innermost(phase: Phase) -> bool:
    """Whether no span of the program's is open inside this running phase."""
    return next(thread_worked_for().running(), None) is phase


def switch(phase: Phase, device: object) -> None:
    """End the running phase, and begin another in its place."""
    thread = thread_worked_for()
    if thread.phase is not None:
        phase.parent = thread.phase_parent
        end(thread=thread)
        phase.at = time.perf_counter()
        begin(phase, device, thread)


def end(
    is_failing: bool = False, has_updated: bool = False, thread: ThreadLog | None = None
) -> bool:
    """End the calling thread's phase. Given a thread, it ends that one's, and does no upkeep."""
    ended, log = time.perf_counter(), state.log
    owner = thread or log.local.thread
    if owner is None or (phase := owner.phase) is None:
        return False
    phase.ended = ended
    if phase.reading is not None or owner.close_range is not None:
        _end_markers_and_range(owner, phase, is_failing)
    if has_updated:
        phase.has_updated = True
    if is_failing:
        phase.samples = None
    is_usual_ender = phase.source and phase.source == state.reader.usual_ender
    if phase.has_updated or (is_usual_ender and phase.kind is not OPTIMIZER):
        if not phase.is_timed:  # it has no markers to show when the device finished the step
            phase.step_end = StepEnded(ended, phase.thread, None, None)
            mark_on_device(phase.step_end)
        note_step_end(phase.ended, phase.source)
    if state.subscribers.wants_spans and phase.is_timed:
        state.subscribers.take_span(phase, phase.kind)
    phase.left = left = time.perf_counter()
    owner.phase, owner.last_phase_end = None, left
    if (log.until_reading < 0 or left > log.upkeep_at) and not (is_failing or thread):
        upkeep(left)
        give_notices()
    return True


def _end_markers_and_range(thread: ThreadLog, phase: Phase, is_failing: bool) -> None:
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


def note_optimizer() -> None:
    if not state.log.has_optimizer:
        state.log.has_optimizer = True
        state.log.add(OptimizerMade(time.perf_counter()))


def loaders() -> Loaders:
    return state.loaders
