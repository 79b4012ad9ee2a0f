"""Writes the last spans as Chrome trace JSON, which Perfetto opens.

A *track* is one line of the timeline, and a *slice* is a bar on a track. A span has a slice on
its thread's track and, if it ran on a device, another on its stream's track.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import _files
from .._analysis.data import Process
from .._records import TraceEntry

Event = dict[str, Any]


class _Slice(NamedTuple):
    begins: int  # nanoseconds, so that nesting is decided exactly
    ends: int
    number: int  # shared by a span's two slices
    entry: TraceEntry


def chrome_json(processes: list[Process]) -> bytes:
    origin = min(p.epoch + entry.began for p in processes for entry in p.trace)
    numbers = itertools.count(1)
    events = [
        event
        for pid, process in enumerate(processes, 1)
        if process.trace
        for event in _process_events(process, pid, process.epoch - origin, numbers)
    ]
    return _files.to_json({"traceEvents": events, "displayTimeUnit": "ms"})


def _process_events(
    process: Process, pid: int, shift: float, numbers: Iterator[int]
) -> Iterator[Event]:
    tracks: dict[tuple[str, str], list[_Slice]] = defaultdict(list)
    for entry, number in zip(process.trace, numbers, strict=False):
        places = {("host", f"host {entry.thread}"): (entry.began, entry.ended)}
        if entry.on_device:
            places["device", f"{entry.device} stream {entry.stream}"] = entry.on_device
        for track, times in places.items():
            begins, ends = (max(0, round((time + shift) * 1e9)) for time in times)
            tracks[track].append(_Slice(begins, ends, number, entry))
    title = f"rank {process.rank} on {process.environment.get('host', '?')}"
    yield {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": title}}
    for (side, name), slices in sorted(tracks.items(), key=lambda item: item[0][0] != "host"):
        for level, nested in enumerate(_without_overlaps(slices)):
            place = {"pid": pid, "tid": next(numbers)}
            title = f"{name} (overlapping {level})" if level else name
            yield {"ph": "M", "name": "thread_name", "args": {"name": title}} | place
            for each in nested:
                yield from (event | place for event in _slice_events(each, side))


class _Deadlines:
    """For each track, the time by which a new slice must end if it is to nest there.

    An asyncio server can need thousands of tracks, so the times are the leaves of a binary tree
    in which each node holds the later of its two children. Node n has children 2n and 2n + 1.
    """

    def __init__(self) -> None:
        self._leaves = 1
        self._nodes = [math.inf] * 2

    def set(self, track: int, deadline: float) -> None:
        nodes, node = self._nodes, self._leaves + track
        nodes[node] = deadline
        while node := node // 2:
            nodes[node] = max(nodes[2 * node], nodes[2 * node + 1])

    def first_track_for(self, ends: int) -> int:
        if self._nodes[1] < ends:
            self._double()
        node = 1
        while node < self._leaves:
            node = 2 * node + (self._nodes[2 * node] < ends)
        return node - self._leaves

    def _double(self) -> None:
        deadlines = self._nodes[self._leaves :]
        self._leaves *= 2
        self._nodes = [math.inf] * (2 * self._leaves)
        for track, deadline in enumerate(deadlines):
            self.set(track, deadline)


def _without_overlaps(slices: list[_Slice]) -> list[list[_Slice]]:
    """Put each slice on the first track where it nests, adding tracks as needed.

    The format requires the slices of one track to nest, which those of asyncio tasks need not.
    """
    placed: dict[int, list[_Slice]] = defaultdict(list)
    open_until: dict[int, list[float]] = defaultdict(lambda: [math.inf])  # innermost slice last
    endings: list[tuple[int, int]] = []  # a heap of each open slice's end and track
    deadlines = _Deadlines()
    for each in sorted(slices, key=lambda s: (s.begins, -s.ends, -s.number)):
        while endings and endings[0][0] <= each.begins:
            _, track = heapq.heappop(endings)
            open_until[track].pop()
            deadlines.set(track, open_until[track][-1])
        track = deadlines.first_track_for(each.ends)
        placed[track].append(each)
        open_until[track].append(each.ends)
        deadlines.set(track, each.ends)
        heapq.heappush(endings, (each.ends, track))
    return list(placed.values())


def _slice_events(each: _Slice, side: str) -> Iterator[Event]:
    span, begins = each.entry, each.begins / 1e3
    yield {
        "ph": "X",
        "name": each.entry.name,
        "cat": side,
        "ts": begins,
        "dur": (each.ends - each.begins) / 1e3,
        "args": {
            "path": span.path,
            "device": span.device,
            "verdict": span.verdict.value,
            "source": span.source,
            "elapsed_ms": span.elapsed * 1e3,
            "step": span.step,
        },
    }
    if each.entry.on_device:
        flow = {"ph": "s"} if side == "host" else {"ph": "f", "bp": "e"}
        yield flow | {"name": "queued", "cat": "link", "id": each.number, "ts": begins}
