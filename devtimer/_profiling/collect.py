"""Take a profile of this process."""

from __future__ import annotations

from .. import _settings
from .._clocks import device
from .._spans import generators, rows
from .profile import Clock, Process, Profile


def snapshot(patience: float) -> Profile:
    _settings.check_environment()
    device.settle(patience)
    with device.standstill():
        copies = {row: row.copy() for row in rows.current()}
        for reading in generators.as_calls(device.unconfirmed()):
            if reading.row in copies:  # else it began before a reset
                copies[reading.row].take(reading)
        still_running = device.still_running()
    for row in copies.values():
        row.fold()
    clocks = [
        Clock(each.label, each.name, not each.trust.distrust, each.trust.first_fault)
        for each in device.all_devices()
        if each.label != rows.HOST
    ]
    table = {(r.path, r.device): r.statistics for r in copies.values() if r.statistics.count}
    return Profile(Process(table, clocks, still_running))
