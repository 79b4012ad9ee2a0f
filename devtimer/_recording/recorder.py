"""The recorder: it turns what this process has measured into plain data."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._clocks.devices import Devices
from .._clocks.gate import Gate, interrupted_an_import
from .._clocks.load import NO_OCCUPANCY
from .._settings import Settings
from ..backends._selection import Selector
from .feed import Feed
from .launchers import Job
from .monitoring import Monitoring
from .table import Table, ancestry

if TYPE_CHECKING:
    from .._analysis.data import Clock, Process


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
        job: Job,
    ) -> None:
        self._settings, self._gate, self._devices = settings, gate, devices
        self._table, self._feed, self._job = table, feed, job
        self._selector, self._monitoring = selector, monitoring
        self._uses_device: bool | None = None  # None until a runtime could be asked

    def settle(self, patience: float) -> None:
        """Wait, for `patience` seconds at most, for the spans that have ended."""
        self._gate.call(lambda: self._devices.settle(patience))
        self.look_for_a_device()
        self._feed.steps.on_trial_until = -math.inf
        self._feed.steps.accounts.advance()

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
        samples = self._monitoring.samples()
        return bool(self._table.rows() or self._feed.steps.count > 1 or (samples and samples.count))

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
        history = self._feed.steps.accounts.history
        process.steps, process.step_times = self._feed.steps.count, history.lengths()
        process.history, process.samples = history.copy(), self._monitoring.samples()
        process.host_only = self._uses_device is False and not self._devices.lanes
        process.still_running = self._devices.still_running()
        process.dropped = self._feed.dropped
        if with_trace and self._settings.trace:
            process.trace = sorted(self._feed.trace(), key=lambda entry: entry.ended)
        return process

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
