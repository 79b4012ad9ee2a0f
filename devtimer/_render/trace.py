"""The last spans as Chrome trace JSON, which Perfetto opens."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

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
    return msgspec.json.encode({"traceEvents": events, "displayTimeUnit": "ms"})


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


def _without_overlaps(slices: list[_Slice]) -> list[list[_Slice]]:
    """Slices on one track must nest. Those of asyncio tasks need not, so they get more tracks."""
    tracks: list[tuple[list[_Slice], list[int]]] = []
    for each in sorted(slices, key=lambda s: (s.begins, -s.ends, -s.number)):
        for track in tracks:
            open_until = track[1]
            while open_until and open_until[-1] <= each.begins:
                open_until.pop()
            if not open_until or each.ends <= open_until[-1]:
                break
        else:
            tracks.append(track := ([], []))
        track[0].append(each)
        track[1].append(each.ends)
    return [placed for placed, _ in tracks]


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
