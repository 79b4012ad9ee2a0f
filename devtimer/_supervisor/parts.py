"""What the job's processes have sent, and the one profile that it makes."""

from __future__ import annotations

import contextlib
import math
import os
import pickle
from collections import Counter
from dataclasses import astuple, replace
from operator import attrgetter

from .. import _processes, _spool
from .._analysis.data import Process, Run
from .._analysis.samples import Samples, joined_lines
from .._analysis.stalls import Stall
from .._notices import log_now
from .._spool import Part
from .._statistics import merged

_LONGEST_EXIT = 60.0  # seconds in which a process that is exiting may save once more
_MOST_LINES = 64
_began = attrgetter("began")


def take_parts(folder: str) -> list[Part]:
    """Each file is taken away as it is read, so a look costs only as much as is new."""
    parts = []
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            if name.endswith(_spool.PART):
                os.replace(os.path.join(folder, name), taken := os.path.join(folder, "taken"))
                try:
                    parts.append(_spool.read_part(taken))
                except (pickle.UnpicklingError, EOFError, AttributeError, PermissionError) as error:
                    log_now("ERROR", f"devtimer has left out a process's profile: {error}")
    return parts


def has_measured(part: Part) -> bool:
    """Whether it has had a span, a step, a count or a device."""
    process = part.process
    has_open_span = bool(part.standstill and part.standstill.has_spans)
    return has_open_span or bool(process.still_running) or process.has_figures


class Parts:
    """Its size depends on the processes that live or that took steps, and not on all there were."""

    def __init__(self) -> None:
        self.live: dict[str, Part] = {}
        self.heard_at: dict[str, float] = {}
        self.last_end = -math.inf  # when a process was last seen to have ended
        self._ended: dict[str, Part] = {}
        self._ended_workers: dict[int, Process] = {}  # for each rank, their sum
        self._empty: dict[int, Process] = {}  # the same for runs that measured nothing

    def gone(self) -> set[str]:
        """Ask this before taking the parts, since a process may send its last one and then end."""
        here = _processes.machine()
        return {
            k for k, p in self.live.items() if p.machine == here and _processes.has_ended(p.pid)
        }

    def update(self, parts: list[Part], gone: set[str], now: float) -> None:
        for part in parts:
            if (earlier := self.live.get(part.key)) and not has_measured(part):
                part.process.is_helper |= earlier.process.is_helper  # it may outlive its parent
            self.live[part.key], self.heard_at[part.key] = part, now
        newest = {(part.machine, part.pid): part for part in sorted(self.live.values(), key=_began)}
        here = _processes.machine()
        for key, part in list(self.live.items()):
            part.process.is_helper |= self._works_for_an_ancestor(part)
            has_called_exec = newest[part.machine, part.pid] is not part
            is_unseen = part.machine != here or os.name != "posix"
            has_left = not part.process.periodic and now - self.heard_at[key] > _LONGEST_EXIT
            if key in gone or has_called_exec or (is_unseen and has_left):
                self._end(part)
                self.last_end = now

    def end_all(self) -> None:
        """The command has ended. Only a process that has left the job can still be running."""
        for part in list(self.live.values()):
            if not part.process.periodic:
                self._end(part)

    def _works_for_an_ancestor(self, part: Part) -> bool:
        """A measured process below one that measures nothing is the job, and that is a launcher."""
        above = filter(None, map(self.live.get, part.ancestors))
        return any(
            (each.process.rank, each.process.size) == (part.process.rank, part.process.size)
            and (has_measured(each) or not has_measured(part))
            for each in above
        )

    def _end(self, part: Part) -> None:
        del self.live[part.key], self.heard_at[part.key]
        process = part.process
        process.died = process.periodic
        if not (has_measured(part) or process.stalls):
            earlier = self._empty.get(process.rank)
            if process.is_helper or (earlier and earlier.size > process.size):  # it is a launcher
                return
            is_alike = earlier and earlier.size == process.size
            self._empty[process.rank] = (
                _sum_of(earlier, process) if earlier and is_alike else process
            )
        elif process.is_helper and not (
            process.steps or (process.samples and process.samples.count)
        ):
            earlier = self._ended_workers.get(process.rank)
            self._ended_workers[process.rank] = _sum_of(earlier, process) if earlier else process
        else:
            self._ended[part.key] = part

    def profile(self, leads: list[Part], stalls: dict[str, Stall]) -> list[Process]:
        """`leads` are the live processes that stand for the job, and `stalls` the standing ones."""
        parts = [*self._ended.values(), *self.live.values()]
        kept = [part for part in parts if has_measured(part) or part.process.stalls]
        processes = [_with_stall(part, stalls.get(part.key)) for part in sorted(kept, key=_began)]
        processes += self._ended_workers.values()
        # The state of a rank that has measured nothing matters only if there is a hang to explain.
        is_hung = any(each.stalls for each in processes) or any(p.key in stalls for p in leads)
        if is_hung or not processes:
            keys = {part.key for part in kept}
            processes += [_with_stall(p, stalls.get(p.key)) for p in leads if p.key not in keys]
            ranks = {each.rank for each in processes if not each.is_helper}
            processes += [
                each
                for rank, each in self._empty.items()
                if rank not in ranks and (each.size > 1 or not processes)
            ]
        return sorted(processes, key=lambda each: (each.rank, each.is_helper))


def _with_stall(part: Part, stall: Stall | None) -> Process:
    """The process's own copy of a standing stall lacks its workers."""
    if stall is None:
        return part.process
    is_silence = stall.began == part.process.saved_at
    if not (is_silence or (part.standstill and part.standstill.stall.began == stall.began)):
        return part.process
    earlier = [each for each in part.process.stalls if each.began != stall.began]
    is_in_its_exit = is_silence and not part.process.periodic
    cut_short = part.process.cut_short or is_in_its_exit
    return replace(part.process, stalls=[*earlier, stall], cut_short=cut_short)


def _sum_of(earlier: Process, later: Process) -> Process:
    """Workers without steps, such as a loader's, are new in each epoch."""
    rows = dict(earlier.rows)
    for key, row in later.rows.items():
        rows[key] = merged([rows[key], row]) if key in rows else row
    counts = Counter(earlier.counts)
    counts.update(later.counts)
    clocks = {clock.device: clock for clock in (*earlier.clocks, *later.clocks)}
    clocks |= {clock.device: clock for clock in earlier.clocks if clock.fault}
    runs = [astuple(each.run or Run(0.0)) for each in (earlier, later)]
    return replace(
        later,
        rows=rows,
        clocks=list(clocks.values()),
        counts=dict(counts),
        names=earlier.names | later.names,
        named=later.named | {name: "" for name, fault in earlier.named.items() if not fault},
        roles=earlier.roles | later.roles,
        run=Run(*map(sum, zip(*runs, strict=True))),
        still_running=earlier.still_running + later.still_running,
        dropped=earlier.dropped + later.dropped,
        host_only=earlier.host_only and later.host_only,
        periodic=earlier.periodic or later.periodic,
        died=earlier.died or later.died,
        others=earlier.others + 1,
        samples=_lines_of_both(earlier.samples, later.samples),
    )


def _lines_of_both(earlier: Samples | None, later: Samples | None) -> Samples | None:
    """What the monitor saw of a device stays that of the later process."""
    if not (earlier and later):
        return later or earlier
    return replace(
        later,
        lines=joined_lines([*earlier.lines, *later.lines])[:_MOST_LINES],
        host_count=earlier.host_count + later.host_count,
        host_seconds=earlier.host_seconds + later.host_seconds,
        gil_held=earlier.gil_held + later.gil_held,
    )
