"""The recorder: it has the log read, waits for the devices, and takes snapshots."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._clocks import host
from .._clocks.devices import Devices
from .._clocks.guard import Guard, interrupted_an_import
from .._errors import describe, pass_on_if_from_signal_handler
from .._frameworks.known import are_idle, has_passes
from .._loaders.loaders import Loaders
from .._log.events import Paused
from .._log.log import Log
from .._monitor.switch import MonitorSwitch
from .._notices import Notices
from .._records import StepRecord
from .._rows.table import Table
from .._settings import Settings
from .._steps.memory import look_at_memory
from .._steps.reader import Reader
from .._turn import Turn
from ..backends._selection import Selector
from .launchers import Job
from .subscribers import Subscribers, step_record

if TYPE_CHECKING:
    from .._analysis.data import Process

_READER_PATIENCE = 5.0  # for another thread that is reading the log


class Recorder:
    def __init__(
        self,
        settings: Settings,
        notices: Notices,
        guard: Guard,
        devices: Devices,
        selector: Selector,
        table: Table,
        log: Log,
        reader: Reader,
        subscribers: Subscribers,
        monitor: MonitorSwitch,
        loaders: Loaders,
        job: Job,
    ) -> None:
        self._settings, self._notices, self._guard = settings, notices, guard
        self._devices, self._selector, self._table = devices, selector, table
        self._log, self._reader, self._subscribers = log, reader, subscribers
        self._monitor, self._loaders, self._job = monitor, loaders, job
        self.turn = Turn()  # to use the reader
        self._uses_device: bool | None = None  # None until a runtime could be asked
        self._has_failed = False

    # Reading the log.

    def read(self, decide_all: bool = False) -> None:
        """This calls no runtime, so any thread may ask. Only `decide_all` waits for the turn."""
        if self._log.is_on:
            self.turn.run(lambda: self._read(decide_all), _READER_PATIENCE if decide_all else 0.0)

    def _read(self, decide_all: bool) -> None:
        try:
            self._reader.read(self._log.events, time.perf_counter(), decide_all)
            self._subscribers.catch_up(self._reader.read_until, self._reader.counts)
        except Exception as error:
            pass_on_if_from_signal_handler(error)
            if not self._has_failed:
                self._has_failed = True
                self._notices.log(f"devtimer may miss some steps: {describe(error)}")

    def poll_and_read(self, may_poll: bool) -> None:
        """On a thread of the program's: also ask the devices for what the records wait for."""
        self.read()
        subscribers, reader = self._subscribers, self._reader
        is_awaited = (
            may_poll and self._devices.lanes and (subscribers.spans or subscribers.unfinished_steps)
        )
        if reader.counts.awaited:
            self._collect_counts()
        elif not is_awaited:
            return
        if is_awaited:
            self._guard.call(lambda: self._devices.nudge(reader.recently))
        self.read()

    def _collect_counts(self) -> bool:
        self.turn.run(lambda: self._guard.call(self._reader.counts.collect), host.BRIEF_WAIT)
        return not self._reader.counts.awaited

    def main_lane(self) -> Any:
        """The stream that has had most of the recent spans' time."""
        lane = self._reader.stretches.main_lane.lane
        if lane is not None and lane.listed:
            return lane
        return max(list(self._devices.lanes), key=lambda lane: lane.used_at, default=None)

    def pause(self) -> None:
        """The time until the next step has ended belongs to no step."""
        if self._log.is_on:
            self._log.add(Paused(time.perf_counter()))
            self._log.stepping_thread = None

    def start_over(self) -> None:
        def forget() -> None:
            now, subscribers = time.perf_counter(), self._subscribers
            self._reader.stretches.advance(is_last_chance=True)
            counts = self._reader.counts
            # A logger needs the numbers to go on rising.
            self._reader.start_over(now, keep_numbers=bool(subscribers.of_steps))
            subscribers.catch_up(now, counts)
            subscribers.start_over(now)
            self._log.start_over()
            self._table.clear()
            self._monitor.clear()
            self._loaders.clear()
            self._devices.restart_load(now)

        self.read(decide_all=True)
        self.turn.run(forget, _READER_PATIENCE)

    # Waiting for the devices.

    def wait_for_devices(self, patience: float) -> None:
        deadline = time.perf_counter() + patience
        self._guard.call(lambda: self._devices.settle(patience))
        if not are_idle():
            host.poll_until(are_idle, deadline - time.perf_counter(), self._settings)

    def settle(self, patience: float) -> None:
        """Wait, for `patience` seconds at most, for the spans that have ended."""
        deadline = time.perf_counter() + patience
        self.wait_for_devices(patience)
        self.read(decide_all=True)
        if self._reader.counts.awaited and not self._guard.this_thread.caller.inside:
            host.poll_until(self._collect_counts, deadline - time.perf_counter(), self._settings)
            self.read(decide_all=True)
        self._reader.memory.add(self._guard.call(lambda: look_at_memory(self._devices)) or {})

    def conclude(self, patience: float) -> None:
        """Settle, and then let what is still unconfirmed stand as unverified."""
        self.settle(patience)
        self.look_for_a_device()
        if not self._guard.this_thread.caller.inside:
            self._devices.give_up()
            self.read()

    def look_for_a_device(self) -> None:
        """A program that times only the host may still be limited by a device."""
        if self._devices.lanes:
            self._uses_device = True
        elif not self._uses_device and not interrupted_an_import():
            answer = self._guard.call(self._selector.any_is_at_work)
            self._uses_device = self._uses_device if answer is None else answer

    def deliver_the_rest(self, patience: float, leaving: object = None) -> None:
        """Deliver for the last time, to every subscriber or to the one that is `leaving`."""
        subscribers, reader = self._subscribers, self._reader
        last: list[StepRecord] = []

        def take_the_rest() -> None:
            steps = list(subscribers.unfinished_steps)
            if reader.step.has_spans:  # those after the last step make a step of their own
                steps.append(reader.step)
            last.extend(step_record(step, reader.counts) for step in steps)
            if leaving is None or set(subscribers.of_steps) <= {leaving}:
                subscribers.unfinished_steps.clear()
                reader.step.forget_spans()

        self.turn.run(take_the_rest, _READER_PATIENCE)
        subscribers.deliver_the_rest(patience, last, leaving)

    # Snapshots.

    def has_anything(self) -> bool:
        self.read()
        reader = self._reader
        is_monitored = self._monitor.has_seen_a_device() or self._monitor.stalls()
        return bool(self._table.rows() or reader.count > 1 or reader.counts.totals or is_monitored)

    def this_process(
        self, with_trace: bool = True, between_rows: Callable[[], object] = bool
    ) -> Process:
        """What is known now. This calls no runtime and takes no lock, so any thread may ask."""
        # What the log still holds back is in no row yet, and so must not be in the run either.
        until = self._reader.read_until if self._log.is_on else time.perf_counter()
        from .._analysis.data import Process
        from .._environment import environment, script_name
        from . import snapshot

        self._settings.check_environment()
        process = Process({}, self._job.rank(), environment(), snapshot.clocks_of(self._devices))
        process.environment["script"] = script_name()
        process.saved_at = time.time()
        process.epoch = process.saved_at - time.perf_counter()
        snapshot.add_steps(process, self._reader, until, self._log.earlier_own_work)
        snapshot.add_rows(process, self._table, between_rows)
        process.size, process.is_helper = self._job.size(), self._job.is_helper()
        process.stalls, process.samples = self._monitor.stalls(), self._monitor.samples()
        process.loaders = self._loaders.sums(self._reader.fetches.copy())
        if watchdog := self._monitor.watchdog():
            process.active_at = watchdog.active_at()
        if self._log.has_phases:
            process.automatic = True
            process.unseen = self._reader.unseen_phases() if has_passes() else []
        snapshot.add_from_frameworks(process, self._reader, self._log.named)
        process.capture = self._log.capture
        process.host_only = self._uses_device is False and not self._devices.lanes
        process.still_running = self._devices.still_running()
        process.dropped = self._subscribers.dropped
        if with_trace and self._settings.trace:
            process.trace = sorted(self._subscribers.trace(), key=lambda entry: entry.ended)
        return process
