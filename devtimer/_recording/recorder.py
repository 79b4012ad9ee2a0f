"""The recorder: it turns what this process has measured into plain data."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable
from threading import get_ident
from typing import TYPE_CHECKING, Protocol

from .._clocks import host
from .._clocks.devices import Devices
from .._clocks.gate import Gate, interrupted_an_import
from .._clocks.load import NO_OCCUPANCY
from .._records import HOST
from .._settings import Settings
from .._statistics import Statistics
from ..backends._selection import Selector
from .feed import Feed
from .launchers import Job
from .memory import MemoryLog
from .monitoring import Monitoring
from .row import Row
from .table import Table, ancestry

if TYPE_CHECKING:
    from .._analysis.data import Clock, Process


class Finder(Protocol):
    """What finds a program's phases without its help."""

    def settle(self) -> None: ...
    def after_fork(self) -> None: ...
    def phase_in(self, thread: int) -> Row | None:
        """The row of a phase that is running without a span."""

    def unseen(self) -> list[str]: ...


def _estimate_of(row: Statistics, from_history: float, spans: int) -> float:
    """The history lacks steps that were taken back, and those that it has yet to be given."""
    each = from_history / row.untimed if from_history and row.untimed else row.after_first()[0]
    return each * spans


class Recorder:
    def __init__(
        self,
        settings: Settings,
        gate: Gate,
        devices: Devices,
        selector: Selector,
        table: Table,
        feed: Feed,
        monitoring: Monitoring,
        memory: MemoryLog,
        job: Job,
    ) -> None:
        self._settings, self._gate, self._devices = settings, gate, devices
        self._table, self._feed, self._job = table, feed, job
        self._selector, self._monitoring, self._memory = selector, monitoring, memory
        self.finder: Finder | None = None
        self._uses_device: bool | None = None  # None until a runtime could be asked

    def settle(self, patience: float) -> None:
        """Wait, for `patience` seconds at most, for the spans that have ended."""
        if self.finder is not None:
            self.finder.settle()
        if self._feed.steps.accounts.journal.thread == get_ident():
            self._feed.steps.accounts.end_quick_steps()
        self._gate.call(lambda: self._settle_devices(patience))
        self.look_for_a_device()
        self._feed.steps.on_trial_until = -math.inf
        self._feed.steps.accounts.advance(wholly=True)

    def _settle_devices(self, patience: float) -> None:
        deadline, counts = time.perf_counter() + patience, self._feed.steps.counts
        self._devices.settle(patience)
        if counts.awaited:
            host.poll_until(counts.collect, deadline - time.perf_counter(), self._settings)
        self._memory.look()

    def look_for_a_device(self) -> None:
        """A program that times only the host may still be limited by a device."""
        if self._devices.lanes:
            self._uses_device = True
        elif not self._uses_device and not interrupted_an_import():
            answer = self._gate.call(self._selector.any_is_at_work)
            self._uses_device = self._uses_device if answer is None else answer

    def conclude(self, patience: float) -> None:
        """Settle, and then let what is still unconfirmed stand as unverified."""
        self.settle(patience)
        if not self._gate.this_thread.caller.inside:
            self._devices.give_up()

    def has_anything(self) -> bool:
        log, samples = self._feed.steps, self._monitoring.samples()
        is_monitored = (samples and samples.count) or self._monitoring.stalls()
        return bool(self._table.rows() or log.count > 1 or log.counts.names or is_monitored)

    def this_process(
        self, with_trace: bool = True, between_rows: Callable[[], object] = bool
    ) -> Process:
        """What is known now. This calls no runtime and takes no lock, so any thread may ask."""
        from .._analysis.data import Process
        from .._environment import environment

        self._settings.check_environment()
        epoch = time.time() - time.perf_counter()
        process = Process({}, self._job.rank(), environment(), self._clocks(), epoch=epoch)
        in_inbox = self._table.inbox.waiting_by_row()
        for row in self._table.rows():
            statistics = row.statistics(in_inbox)
            if statistics.count:
                statistics.ended = statistics.ended and statistics.ended + epoch
                process.rows[row.path, row.device] = statistics
                names = tuple(each.name for each in ancestry(row))[::-1]
                if len(names) <= row.path.count("/"):
                    process.names[row.path] = names
            if row.role is not None:
                process.roles[row.path] = row.role
            between_rows()
        accounts = self._feed.steps.accounts
        history = accounts.history
        self._estimate(process, history.estimated.copy())
        process.untimed_steps, process.size = accounts.untimed_steps, self._job.size()
        process.counts, process.memory = (
            self._feed.steps.counts.in_all.totals(),
            self._memory.copy(),
        )
        process.is_helper = self._job.is_helper()
        process.stalls, process.saved_at = self._monitoring.stalls(), time.time()
        if self.finder is not None:
            process.automatic, process.unseen = True, self.finder.unseen()
        process.steps, process.step_times = self._feed.steps.count, history.lengths()
        process.history, process.samples = history.copy(), self._monitoring.samples()
        process.host_only = self._uses_device is False and not self._devices.lanes
        process.still_running = self._devices.still_running()
        process.dropped = self._feed.dropped
        if with_trace and self._settings.trace:
            process.trace = sorted(self._feed.trace(), key=lambda entry: entry.ended)
        return process

    def _estimate(self, process: Process, own: dict[str, float]) -> None:
        """Untimed spans that no clock has read get their time from the history."""
        whole: dict[str, float] = defaultdict(float)  # with the children's
        rows = [row for row in self._table.rows() if row.untimed > 0]
        for row in {row.path: row for row in rows}.values():
            for each in ancestry(row):
                whole[each.path] += own.get(row.path, 0.0)
        for row in rows:
            statistics = process.rows.get((row.path, row.device))
            if statistics and row.device == HOST:
                statistics.estimated += _estimate_of(statistics, whole[row.path], row.unclocked)
            elif statistics:
                statistics.estimated = _estimate_of(statistics, whole[row.path], row.untimed)
                outer = row.parent and process.rows.get((row.parent.path, row.device))
                if outer and not outer.untimed:
                    outer.inner += statistics.estimated

    def _clocks(self) -> list[Clock]:
        from .._analysis.data import Clock

        clocks, occupancies = [], self._devices.occupancies()
        for device in self._devices.all():
            if device.facts is None:
                continue
            streams = (each for lane, each in occupancies.items() if lane.device is device)
            busiest = max(streams, key=lambda s: (s.busy, s.covered), default=NO_OCCUPANCY)
            trust, tick = device.trust, device.calibration.tick
            fault = trust.distrust or trust.first_fault
            clocks.append(
                Clock(
                    device.label,
                    device.name,
                    not trust.distrust,
                    fault,
                    device.facts,
                    tick,
                    *busiest,
                )
            )
        return clocks
