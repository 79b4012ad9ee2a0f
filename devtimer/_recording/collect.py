"""Take a profile of this process."""

from __future__ import annotations

import time

from .. import _settings
from .._analysis.data import Clock, Process
from .._clocks import device
from .._clocks.load import Occupancy
from .._environment import environment
from .._spans import generators, rows
from .._spans.feed import feed, trace_entry
from .._spans.rows import RowReading
from . import launchers


def this_process(patience: float, with_trace: bool = True) -> Process:
    _settings.check_environment()
    device.settle(patience)
    with device.standstill():
        copies = {row: row.copy() for row in rows.current()}
        unconfirmed = device.unconfirmed()
        for reading in generators.as_calls(unconfirmed):
            if reading.row in copies:  # else it began before a reset
                reading.row = copies[reading.row]
                RowReading.publish([reading])
        still_running = device.still_running()
        trace = []
        if with_trace and _settings.trace:
            trace = list(feed.trace) + [
                trace_entry(each.ticket, each)
                for each in unconfirmed
                if isinstance(each, RowReading) and each.ticket and each.row in copies
            ]
    epoch = time.time() - time.perf_counter()
    for row in copies.values():
        row.fold()
        row.statistics.ended = row.ended and row.ended + epoch
    return Process(
        rows={(r.path, r.device): r.statistics for r in copies.values() if r.statistics.count},
        rank=launchers.rank(),
        environment=environment(),
        clocks=[_clock(each) for each in device.all_devices() if each.facts is not None],
        steps=feed.steps,
        step_times=feed.step_times(),
        still_running=still_running,
        trace=sorted(trace, key=lambda entry: entry.ended)[-_settings.trace :],
        epoch=epoch,
    )


def _clock(opened: device.Device) -> Clock:
    streams = [lane.judge.load.occupancy() for lane in list(opened.lanes.values())]
    busiest = max(streams, key=lambda s: (s.busy, s.covered), default=Occupancy(0.0, 0.0, 0.0))
    trust = opened.trust
    return Clock(
        opened.label,
        opened.name,
        not trust.distrust,
        trust.distrust or trust.first_fault,
        opened.facts or {},
        opened.calibration.tick,
        *busiest,
    )
