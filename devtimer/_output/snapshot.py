"""What this process has measured, as plain data."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable

from .._analysis.data import Clock, Process, Run
from .._clocks.devices import Devices
from .._clocks.load import NO_OCCUPANCY
from .._frameworks.known import spans_wait
from .._records import HOST, POLLED
from .._rows.table import Table, ancestry
from .._statistics import Statistics
from .._steps.reader import Reader
from .._text import near_misses

_NEVER_CALLED = (
    "it was not called by that name once its module had been imported, or after the last line of "
    "the script that binds it."
)


def add_rows(process: Process, table: Table, between_rows: Callable[[], object]) -> None:
    for row in table.rows():
        statistics = row.statistics()
        if statistics.count:
            statistics.ended = statistics.ended and statistics.ended + process.epoch
            process.rows[row.path, row.device] = statistics
            names = tuple(each.name for each in ancestry(row))[::-1]
            if len(names) <= row.path.count("/"):
                process.names[row.path] = names
            # A parent on a device learns the time of its timed children alone.
            outer = row.parent and process.rows.get((row.parent.path, row.device))
            if outer and row.device is not HOST and not outer.untimed:
                outer.inner += statistics.estimated
        if row.role is not None:
            process.roles[row.path] = row.role
        between_rows()


def add_steps(process: Process, reader: Reader, until: float, earlier_own_work: float) -> None:
    """`until` is where the run is taken to end."""
    counts, all_series = reader.counts, reader.all_series[:]
    process.steps, process.untimed_steps = reader.count, reader.sampling.untimed_steps
    process.counts, process.memory = counts.as_reported(counts.totals), reader.memory.copy()
    length = max(0.0, until - reader.began)
    own = min(length, earlier_own_work + reader.stretches.own_seconds)
    process.run = Run(length, after=length - own, devtimer=own)
    if all_series:
        series = max(all_series, key=lambda each: each.importance)
        process.run = series.divide_run(length, own, earlier_own_work)
        process.step_times, process.history = series.history.lengths(), series.history.copy()
        if process.history is not None:
            process.history.amounts = counts.as_reported(process.history.amounts)
        others: Counter[str] = Counter()
        for each in all_series:
            if each is not series:
                others[each.source] += each.count
        process.other_steps = dict(others)


def add_from_frameworks(process: Process, reader: Reader, named: dict[str, str | None]) -> None:
    process.recompiles, process.evened_steps = reader.recompiles.copy(), reader.queued.evened_steps
    process.generated = reader.counts.automatic_among(reader.counts.totals.copy()).get("tokens", 0)
    for by_function in process.samples.on_device.values() if process.samples else ():
        for name, seconds in by_function.items():
            process.rows.setdefault((name, POLLED), Statistics()).estimated += seconds
    process.step_function = reader.queued.step_function_name
    timed = {name for path, _ in process.rows for name in path.split("/")}
    for text, fault in named.copy().items():
        module, _, name = text.partition(":")
        is_unseen = fault == "" and name not in timed and not (process.steps and spans_wait())
        process.named[text] = _NEVER_CALLED if is_unseen else fault or ""
        if fault is None:
            process.named[text] = _never_imported(module)


def _never_imported(module: str) -> str:
    known = [name for name in list(sys.modules) if "._" not in name]
    return f"no module {module} was imported.{near_misses(module, known)}"


def clocks_of(devices: Devices) -> list[Clock]:
    clocks, occupancies = [], devices.occupancies()
    for device in devices.all():
        if device.facts is None:
            continue
        streams = (each for lane, each in occupancies.items() if lane.device is device)
        busiest = max(streams, key=lambda s: (s.busy, s.covered), default=NO_OCCUPANCY)
        trust, tick = device.trust, device.calibration.tick
        fault = trust.distrust or trust.first_fault
        clocks.append(
            Clock(
                device.label, device.name, not trust.distrust, fault, device.facts, tick, *busiest
            )
        )
    return clocks
