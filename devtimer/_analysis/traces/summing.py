"""Dividing a trace's time among its steps, phases, operators and kernels."""

from __future__ import annotations

import functools
import heapq
import math
import re
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from statistics import median

from ..._records import HOST, OUTSIDE
from ..._roles import FETCH, PEERS
from ..._statistics import Statistics
from ..data import Process
from ..kernels import Costly, Kernels
from ..steps import Steps
from .events import Activity, Events
from .host import Call, Host, Stretch
from .steps import steps_of

_US = 1e-6
_SHORT_GAP = 500.0  # microseconds; a longer one is more than the launch of the next kernel
_MOST_OPERATORS, _MOST_KERNELS = 500, 50
_COLLECTIVE = re.compile(
    r"^(void )?(nccl|rccl|msccl|xccl|oneccl|ccl::)|nccl\w*Kernel"
    r"|(multimem|one_shot|two_shot)_all_|cross_device_reduce",
    re.IGNORECASE,
)
_ARITHMETIC, _COMMUNICATION, _COPIES = range(3)  # each hides those after it
Piece = tuple[float, float, int, Activity]


def process_of(events: Events) -> Process:
    host = Host(events.threads.values())
    everywhere = sorted(each for device in events.devices.values() for each in device)
    marked, is_a_part = steps_of(host)
    if is_a_part:
        first, last = marked[0][0], marked[-1][1]
        everywhere = [each for each in everywhere if first <= _launched_at(each, host) < last]
        host.own_time = [each for each in host.own_time if first <= each[0].start < last]
    # Several devices work side by side, so the busiest stands for all.
    busiest = set(max(events.devices.values(), key=_time_of, default=[]))
    activities = [each for each in everywhere if each in busiest]
    edges = _edges(marked, activities, host)
    # The device may still have been at an earlier step when the trace began.
    launched = [each for each in everywhere if _launched_at(each, host) > -math.inf] or everywhere
    by_kernel = (
        (each.name, id(each), _place(each, host), each.end - each.start) for each in launched
    )
    kernels = Kernels(
        (events.card or "the device") if activities else "",
        len(marked),
        (edges[-1] - edges[0]) * _US,
        _costliest(_operators(launched, host), _MOST_OPERATORS),
        _costliest(by_kernel, _MOST_KERNELS),
        _time_of(launched) * _US,
    )
    pieces = list(_pieces(activities))
    _add_device_sums(kernels, activities, pieces)
    costs = _costs(kernels, edges, pieces, host)
    # The profiler itself waits for the device after the last step.
    until = (marked or [host.extent])[-1][1]
    waits = [(max(start, edges[0]), min(end, until)) for start, end in host.syncs]
    kernels.sync = _busy_during(waits, pieces) * _US
    process = Process({}, events.rank, size=events.size, kernels=kernels, is_trace=True)
    process.host_only, process.automatic = not activities, True
    process.roles = {"data": FETCH, "peers": PEERS}
    _add_steps(process, edges, costs, host)
    return process


def _time_of(activities: list[Activity]) -> float:
    return sum(each.end - each.start for each in activities)


def _launched_at(activity: Activity, host: Host) -> float:
    """Minus infinity if that was before the trace began."""
    if activity.launch and activity.launch in host.launches:
        return host.launches[activity.launch][0]
    call = host.calls.get(activity.operator) if activity.operator else None
    return call.start if call else -math.inf


def _edges(steps: list[Stretch], activities: list[Activity], host: Host) -> list[float]:
    """A step ends once the device has finished what it launched, and so does the time before."""
    if not steps and activities:  # before its first activity, it may have had untraced work
        return [activities[0].start, max(each.end for each in activities)]
    steps = steps or [host.extent]
    edges = [steps[0][0], *(start for start, _ in steps[1:]), steps[-1][1]]
    on_the_host, has_launch = edges[:], False
    for each in activities:
        launched = _launched_at(each, host)
        if not has_launch and launched >= on_the_host[0]:
            waited = each.start - host.returns.get(each.launch, launched)
            if waited >= max(_SHORT_GAP, launched - on_the_host[0]):  # behind earlier work
                edges[0] = max(edges[0], each.start)
        has_launch |= launched >= on_the_host[0]
        at = bisect_right(on_the_host, launched)
        if at < len(edges) and (at or (host.launches and not has_launch)):
            edges[at] = max(edges[at], each.end)
    return list(accumulate(edges, max))


def _place(activity: Activity, host: Host) -> str:
    call = _call_of(activity, host)
    return call.place if call else ""


def _call_of(activity: Activity, host: Host) -> Call | None:
    if activity.launch and activity.launch in host.launches:
        return host.launches[activity.launch][1]
    return host.calls.get(activity.operator) if activity.operator else None


def _operators(activities: list[Activity], host: Host) -> Iterator[tuple[str, object, str, float]]:
    """A kernel that no operator launched, as a graph's are, stands under its own name.

    Fills are left out, and so are collectives, most of whose time can be waiting.
    """
    if not activities:
        yield from (
            (call.name, at, call.place, own) for at, (call, own) in enumerate(host.own_time)
        )
    for each in activities:
        if _is_collective(each.name) or each.name.startswith("Memset"):
            continue
        call = _call_of(each, host)
        name, place = (call.name, call.place) if call else (each.name, "")
        yield name, id(call or each), place, each.end - each.start


def _costliest(parts: Iterable[tuple[str, object, str, float]], most: int) -> list[Costly]:
    """Each part has a name, the call that it belongs to, a place and its microseconds."""
    by_place: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    calls: dict[str, set[object]] = defaultdict(set)
    for name, call, place, time in parts:
        by_place[name][place] += max(0.0, time)
        calls[name].add(call)
    found = [
        Costly(name, sum(times.values()) * _US, len(calls[name]), max(times, key=times.__getitem__))
        for name, times in by_place.items()
    ]
    return sorted(found, key=lambda each: -each.seconds)[:most]


@functools.lru_cache(maxsize=4096)
def _is_collective(name: str) -> bool:
    return bool(_COLLECTIVE.search(name))


def _kind_of(activity: Activity) -> int:
    if activity.is_copy:
        return _COPIES
    return _COMMUNICATION if _is_collective(activity.name) else _ARITHMETIC


def _pieces(activities: list[Activity]) -> Iterator[Piece]:
    """Stretches that do not overlap, each with the kind of work that shows, and an example."""
    running: list[tuple[int, Activity]] = []
    now = 0.0
    for following in [*activities, None]:
        until = following.start if following else math.inf
        while running and now < until:
            kind, shown = running[0]
            end = min(until, shown.end)
            if end > now:
                yield now, end, kind, shown
                now = end
            if shown.end <= now:
                heapq.heappop(running)
        if following:
            heapq.heappush(running, (_kind_of(following), following))
            now = following.start


def _add_device_sums(kernels: Kernels, activities: list[Activity], pieces: list[Piece]) -> None:
    times = [0.0, 0.0, 0.0]
    for start, end, kind, _ in pieces:
        times[kind] += (end - start) * _US
    kernels.arithmetic, kernels.communication, kernels.copies = times
    if activities:
        kernels.active = (max(each.end for each in activities) - activities[0].start) * _US
        kernels.launches = len(activities)
        kernels.median_kernel = median(each.end - each.start for each in activities) * _US


def _costs(
    kernels: Kernels,
    edges: list[float],
    pieces: list[Piece],
    host: Host,
) -> list[dict[str, float]]:
    """For each step: the device's time goes to the phase that launched it, a gap to the host's."""
    costs: list[dict[str, float]] = [defaultdict(float) for _ in edges[1:]]
    long_gaps: list[tuple[float, float, str]] = []

    def in_steps(start: float, end: float) -> Iterator[tuple[dict[str, float], float, float]]:
        for at in range(max(0, bisect_right(edges, start) - 1), bisect_left(edges, end)):
            if at < len(costs):
                yield costs[at], max(start, edges[at]), min(end, edges[at + 1])

    def add_gap(gap_start: float, gap_end: float) -> None:
        for cost, start, end in in_steps(gap_start, gap_end):
            parts = host.by_phase(start, end)
            for phase, time in parts.items():
                cost[phase] += time
            kernels.dry += (end - start) * _US
            if gap_end - gap_start < _SHORT_GAP:
                kernels.between_kernels += (end - start - parts["data"]) * _US
            else:
                long_gaps.append((start, end, max(parts, key=parts.__getitem__) or OUTSIDE))

    reached = edges[0]
    for piece_start, piece_end, kind, activity in pieces:
        launched = _launched_at(activity, host)
        # The host is not to blame for a long wait of work that it had already launched.
        queued = max(reached, host.returns.get(activity.launch, launched))
        queued = queued if piece_start - queued >= _SHORT_GAP else piece_start
        if queued > reached:
            add_gap(reached, queued)
        phase = "peers" if kind == _COMMUNICATION else host.phase_at(launched)
        for cost, start, end in in_steps(queued, piece_end):
            cost[phase] += end - start
            kernels.unexplained += max(0.0, min(end, piece_start) - start) * _US
        reached = max(reached, piece_end)
    if reached < edges[-1]:
        add_gap(reached, edges[-1])
    kernels.long_gaps = host.functions_in(long_gaps) if pieces else []
    return costs


def _busy_during(waits: list[Stretch], pieces: list[Piece]) -> float:
    starts = [start for start, *_ in pieces]
    before = [0.0, *accumulate(end - start for start, end, *_ in pieces)]

    def busy_until(moment: float) -> float:
        at = bisect_right(starts, moment)
        return before[at] - (max(0.0, pieces[at - 1][1] - moment) if at else 0.0)

    return sum(max(0.0, busy_until(end) - busy_until(start)) for start, end in waits)


def _add_steps(
    process: Process, edges: list[float], costs: list[dict[str, float]], host: Host
) -> None:
    paths = [
        path
        for path in ("data", "forward", "backward", "peers", "optimizer", "")
        if any(cost.get(path) for cost in costs)
    ]
    columns = {p or OUTSIDE: array("f", (cost.get(p, 0.0) * _US for cost in costs)) for p in paths}
    lengths = [(end - start) * _US for start, end in pairwise(edges)]
    on_the_host = host.by_phase(edges[0], edges[-1])
    device = HOST if process.host_only else "device"
    for path in filter(None, paths):
        process.rows[path, HOST if path == "data" else device] = row = Statistics()
        row.add(list(columns[path]))
    process.steps, places = len(lengths), list(range(len(lengths)))
    process.step_times.add(lengths)
    if sum(lengths):
        process.history = Steps(
            cost={path: sum(column) for path, column in columns.items()},
            host={path or OUTSIDE: time * _US for path, time in on_the_host.items()},
            outlasting={},
            behind=0,
            places=places,
            numbers=places,
            counts=[1] * len(places),
            seconds=lengths,
            window_cost=columns,
            window_own=columns,
            slowest=[],
        )
