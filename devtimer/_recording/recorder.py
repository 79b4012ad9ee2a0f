"""The recorder: it turns what this process has measured into plain data."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._clocks.devices import Devices
from .._clocks.gate import Gate
from .._clocks.load import NO_OCCUPANCY
from .._settings import Settings
from .feed import Feed
from .launchers import Job
from .table import Table, ancestry

if TYPE_CHECKING:
    from .._analysis.data import Clock, Process


class Recorder:
    def __init__(
        self, settings: Settings, gate: Gate, devices: Devices, table: Table, feed: Feed, job: Job
    ) -> None:
        self._settings, self._gate, self._devices = settings, gate, devices
        self._table, self._feed, self._job = table, feed, job

    def settle(self, patience: float) -> None:
        """Wait, for `patience` seconds at most, for the spans that have ended."""
        self._gate.call(lambda: self._devices.settle(patience))

    def conclude(self, patience: float) -> None:
        """Settle, and then let what is still unconfirmed stand as unverified."""
        self.settle(patience)
        if not self._gate.this_thread.caller.inside:
            self._devices.give_up()

    def has_rows(self) -> bool:
        return bool(self._table.rows())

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
            between_rows()
        process.steps, process.step_times = self._feed.steps.count, self._feed.steps.lengths()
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
