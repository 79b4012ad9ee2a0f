"""The reader: it takes the log's events in batches, and gives one record of each finished step.

It calls no runtime and reads no clock. An event waits until the phases and the boundaries around
it are decided. It then gets its step and its row, and nothing about it changes afterwards.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Hashable
from typing import Protocol

from .._log import events
from .._log.events import NOT_YET, Event, Interval, OwnWork, Phase, SpanInterval
from .._notices import Notices
from .._phases.queued import QueuedCalls
from .._phases.reader import PhaseReader
from .._rows.table import Table
from .._settings import Settings
from .boundaries import Boundaries, Boundary
from .collector import Collections
from .counts import Counts
from .filing import Filing
from .history import History
from .memory import MemoryCurves, Use
from .recompiles import Recompiles
from .sampling import Sampling
from .series import Series
from .step import Step
from .stretches import LONGEST_STRETCH, Stretches

_MOST_WAITING = 131072  # events; with more, all is decided at once
_KEPT_PERIODS = 1024
_RECENT_STEPS = 8
_MOST_DATASETS = 1024


class Listener(Protocol):
    def take_step(self, step: Step) -> None:
        """The step has ended on the host. It may not be finished yet."""

    def take_evaluation(self, evaluation: Phase) -> None: ...


class Reader:
    """One thread at a time calls its methods."""

    def __init__(
        self,
        began: float,
        main_thread: str,
        table: Table,
        settings: Settings,
        notices: Notices,
        collections: Collections,
        listener: Listener,
    ) -> None:
        self._table, self._settings, self._notices = table, settings, notices
        self._collections, self._listener = collections, listener
        self._boundaries = Boundaries()
        self.phases = PhaseReader(self._boundaries, main_thread)
        self.queued = QueuedCalls(self._boundaries.take_offer)
        self._filing = Filing(table)
        self._waiting: deque[Event] = deque()
        self._unfiled: list[Interval] = []  # they were still running
        self._evaluations: list[Phase] = []
        self._thread = main_thread  # the last that ended a step
        self.usual_ender: Hashable = None  # the signature of what ended the last step
        self._begin(began, 0)

    def _begin(self, now: float, number: int) -> None:
        self.began = self.read_until = now
        self.step = Step(number, now, has_start=False)
        self.count = 0  # of the steps that have ended
        # When the steps of the histories ran. Those that follow each other share a period.
        self.periods: deque[list[float]] = deque(maxlen=_KEPT_PERIODS)
        self._recent_ends: deque[float] = deque([-math.inf], maxlen=_RECENT_STEPS)
        self.all_series: list[Series] = []
        self.counts, self.memory = Counts(self._notices), MemoryCurves()
        self.fetches: dict[tuple[int, str], int] = {}  # in all steps, by data set and path
        self.recompiles, self.queued.evened_steps = Recompiles(), 0
        self.sampling = Sampling(self._settings)
        self.stretches = Stretches(now, self._take_finished_step)
        self._memory_seen: Use | None = None

    @property
    def recently(self) -> float:
        """When the last few steps began."""
        return self._recent_ends[0]

    def unseen_phases(self) -> list[str]:
        return [] if self._boundaries.has_offers else self.phases.unseen()

    def start_over(self, now: float, keep_numbers: bool) -> None:
        """Forget all that has been read, but not what the program is in the middle of."""
        self._boundaries.start_over()
        self._begin(now, self.step.number if keep_numbers else 0)

    def read(self, log: deque[Event], now: float, decide_all: bool = False) -> None:
        """With `decide_all`, no event waits for later ones."""
        phases, boundaries, waiting = self.phases, self._boundaries, self._waiting
        for _ in range(len(log)):
            event = log.popleft()
            if type(event) is Phase:
                waiting.append(event)
                phases.add(event)
            elif type(event) is SpanInterval or not self._take_if_about_steps(event):
                waiting.append(event)
        is_overfull = len(waiting) > _MOST_WAITING
        calls_until = self.queued.decided_until(now, decide_all or is_overfull)
        if decide_all or is_overfull:
            phases.decide_all()
            boundaries.decide_all()
            until = math.inf
        else:
            until = min(calls_until, phases.decided_until(now), boundaries.decided_until(now))
        self._file_those_ended()
        for boundary in boundaries.take_before(until):
            self._take_events_before(boundary.at)
            self._take_boundary(boundary)
        self._take_events_before(until)
        self.read_until = min(now, until)
        self._end_evaluations()
        if decide_all:
            self.stretches.cut(now, self._thread, goes_on=True)
        self.stretches.advance()
        if decide_all and self.all_series:
            self.sampling.end_group(self.all_series[-1].history)

    def _take_if_about_steps(self, event: Event) -> bool:
        if isinstance(event, events.StepEnded):
            loop = event.loop
            self.phases.end_of_step(event.thread, loop is not None and loop.is_evaluation)
            self._boundaries.take_call(event)
        elif isinstance(event, events.LoopChanged):
            self.phases.end_of_step(event.loop.thread, event.loop.is_evaluation)
            self._boundaries.take_loop(event)
        elif isinstance(event, events.StepOffered):
            if event.trains or not self.phases.expects_training:
                self.phases.end_of_step(event.thread, False)
                self._boundaries.take_offer(event)
        elif isinstance(event, events.Queued):
            self.queued.add(event)
            self._filing.count_call(event)
        elif isinstance(event, events.Paused):
            self.phases.decide_all()
            self._boundaries.pause(event.at)
        elif isinstance(event, events.OptimizerMade):
            self.phases.note_optimizer()
        elif isinstance(event, events.StepChosen):
            self.sampling.note_choice(event)
        else:
            return False
        return True

    def _take_events_before(self, moment: float) -> None:
        waiting, step = self._waiting, self.step
        while waiting and waiting[0].at < moment:
            event = waiting.popleft()
            if isinstance(event, Interval):
                self._take_interval(event)
            elif isinstance(event, OwnWork):
                self._take_own_work(event)
            elif isinstance(event, events.Counted):
                self.counts.add_given(step, event.amounts)
            elif isinstance(event, events.StepMissed):
                step.number += 1
            elif isinstance(event, events.Compiled):
                step.compiles += event.graphs
            elif isinstance(event, events.Recompiled):
                # JAX's own operators are compiled for every shape that a start-up has.
                if event.detail.change or self.count:
                    step.compiles += event.is_sure
                    self.recompiles.add(event)
            elif isinstance(event, events.MemorySeen):
                self._memory_seen = event.use

    def _take_interval(self, interval: Interval) -> None:
        if isinstance(interval, Phase):
            parent = interval.parent
            if isinstance(parent, Phase) and parent.step is None:
                self._take_interval(parent)  # it is an evaluation, which only hindsight has made
            self._filing.find_row(interval)
            if interval.kind is events.EVAL:
                self._evaluations.append(interval)
            else:
                self._file(interval)
        elif isinstance(interval, SpanInterval):
            if interval.provisional_row is not None:
                self._filing.find_real_row(interval, interval.provisional_row)
            if interval.provisional_row is not None or interval.is_fetch:
                self._file(interval)
        step, stretches = self.step, self.stretches
        interval.step = step.number
        step.intervals.append(interval)
        stretches.intervals.append(interval)
        if len(stretches.intervals) >= LONGEST_STRETCH:
            stretches.cut(interval.at, self._thread, goes_on=True)
            step.sum_final_intervals()

    def _file(self, interval: Interval) -> None:
        if interval.left == NOT_YET and interval.is_running():
            self._unfiled.append(interval)
        elif isinstance(interval, SpanInterval):
            self._filing.file_span(interval)
        elif isinstance(interval, Phase):
            self._filing.file_phase(interval)
            if interval.counts_samples:
                self.counts.samples.add(interval, not self.phases.evidence.trains)

    def _file_those_ended(self) -> None:
        unfiled, self._unfiled = self._unfiled, []
        for interval in unfiled:
            self._file(interval)

    def _end_evaluations(self) -> None:
        """An evaluation is filed once all of devtimer's own work inside it has been read."""
        evaluations, self._evaluations = self._evaluations, []
        for evaluation in evaluations:
            if evaluation.left > self.read_until:
                self._evaluations.append(evaluation)
            else:
                self._filing.file_phase(evaluation)
                self._listener.take_evaluation(evaluation)

    def _take_own_work(self, work: OwnWork) -> None:
        for evaluation in self._evaluations:
            if evaluation.thread == work.thread and evaluation.at <= work.at < evaluation.left:
                evaluation.paused += work.left - work.at
        self.stretches.own_work.append(work)
        if len(self.stretches.own_work) >= LONGEST_STRETCH:
            self.stretches.cut(work.left, self._thread, goes_on=True)

    def _take_boundary(self, boundary: Boundary) -> None:
        step, call = self.step, boundary.call
        self._thread = boundary.thread or self._thread
        if call is not None and call.number is not None:
            step.number = call.number
        is_off = call is not None and not call.is_enabled
        if boundary.source is None or (is_off and not step.has_spans):
            self.stretches.cut(boundary.at, self._thread)
            step.began, step.has_start = boundary.at, boundary.starts_step and not is_off
            step.number += is_off  # later steps keep the program's numbers
            return
        step.place, step.ended, step.source = self.count, boundary.at, boundary.source
        self.count, self.usual_ender = self.count + 1, boundary.signature
        self.step = Step(step.number + 1, boundary.at, has_start=not is_off)
        self.stretches.cut(boundary.at, self._thread, step, call)
        self._recent_ends.append(boundary.at)
        for key, count in self._filing.end_step().items():
            if key in self.fetches or len(self.fetches) < _MOST_DATASETS:
                self.fetches[key] = self.fetches.get(key, 0) + count
        for way, samples in self.counts.samples.end_step(not self.phases.evidence.trains).items():
            self.counts.add(step, way, samples)
        self.sampling.label(step)
        if step.place and step.has_start:
            self._note_period(step)
        if self._memory_seen is not None:
            self.memory.add(self._memory_seen, step.place, step.number)
            self._memory_seen = None
        self._listener.take_step(step)

    def _note_period(self, step: Step) -> None:
        if self.periods and self.periods[-1][1] == step.began:
            self.periods[-1][1] = step.ended
        else:
            self.periods.append([step.began, step.ended])

    def _take_finished_step(self, step: Step) -> None:
        series = self.all_series[-1] if self.all_series else None
        if series is None or (
            series.source != step.source and series.source in self._boundaries.overruled
        ):
            if series is not None:
                self.sampling.end_group(series.history)
            history = History(self._table.is_wait, self._collections.seconds_between)
            self.all_series.append(series := Series(step, history))
        series.add(step, self.sampling)
