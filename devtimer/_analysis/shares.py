"""Where the step goes: each path's part of it, pooled over a profile's processes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from .._records import OUTSIDE, UNTIMED
from .._roles import PEERS
from .data import Process
from .paths import Names, parents, under_anchors
from .sampled import Sampled
from .steps import Steps

Roles = Mapping[str, str | None]


@dataclass
class Shares:
    """The shares add up to 1 at most. None of them counts for the path's parents too."""

    step: float | None  # seconds a step
    by_path: dict[str, float]  # it may hold OUTSIDE
    is_of_the_step: bool  # otherwise no step was accounted for, and these rest on the rows' totals
    host_outside: float | None = None  # the host's time in no span, whether or not it was hidden
    device_behind: float = 0.0  # the part of the step that markers show to be the device's


def step_time(processes: list[Process]) -> tuple[float, float, int] | None:
    """The mean step without the first, that mean's variance, and how many steps it rests on."""
    seconds = variance = 0.0
    steps = 0
    for process in processes:
        mean, spread = process.step_times.after_first()
        count = process.step_times.measured
        if process.history:
            mean, count = process.history.mean, process.history.count
        seconds, variance, steps = seconds + mean * count, variance + spread * count, steps + count
    # Ranks move together, so more of them make the mean no surer.
    most = max((process.step_times.measured for process in processes), default=0)
    return (seconds / steps, variance / steps, most) if steps else None


def shares_of(processes: list[Process], names: Names, roles: Roles) -> Shares:
    step = mean[0] if (mean := step_time(processes)) else None
    with_rows = {path for process in processes for path, _ in process.rows}
    seconds: dict[str, float] = defaultdict(float)
    whole = outside = behind = 0.0
    for process in processes:
        if (steps := process.history) is not None:
            whole += sum(steps.seconds)
            # A span that has never ended, such as one around the whole run, explains nothing.
            outside += sum(each for path, each in steps.host.items() if path not in with_rows)
            for path, each in _costs(steps, Sampled([process]), roles).items():
                seconds[path if path in with_rows or path == UNTIMED else OUTSIDE] += each
                if roles.get(path) != PEERS and path != UNTIMED:
                    behind += max(0.0, each - steps.host.get(path, 0.0))
    if whole:
        by_path = {path: min(1.0, each / whole) for path, each in seconds.items()}
        return Shares(
            step, {OUTSIDE: 0.0} | by_path, True, min(1.0, outside / whole), behind / whole
        )
    for process in processes:
        usual = _usual_seconds(process, names)
        in_steps = process.step_times.after_first()[0] * (process.steps - 1)
        usual[OUTSIDE] = max(0.0, in_steps - sum(usual.values()))
        for path, each in usual.items():
            seconds[path] += each
    whole = sum(seconds.values()) or 1.0
    return Shares(step, {path: each / whole for path, each in seconds.items()}, False)


def _costs(steps: Steps, sampled: Sampled, roles: Roles) -> dict[str, float]:
    """Where the host and the device overlap, the time goes to the one that finishes later.

    The sweep gives all of an overlap to the device. That is corrected here for a host that went on
    after the device had finished, unless it was waiting for the device.
    """
    costs = dict.fromkeys(steps.host, 0.0) | steps.cost
    has_waits = any(roles.get(path) == PEERS and each for path, each in costs.items())
    if sampled.is_trusted and sampled.host_never_waits and not has_waits:
        hidden = {path: max(0.0, each - costs[path]) for path, each in steps.host.items()}
    else:
        hidden = {
            path: each * (1 - sampled.waiting_while_busy(path))
            for path, each in steps.outlasting.items()
            if roles.get(path) != PEERS  # a collective waits for the device first
        }
    beyond_host = {
        path: each - steps.host.get(path, 0.0)
        for path, each in costs.items()
        if each > steps.host.get(path, 0.0) and path != UNTIMED
    }
    if moved := min(sum(hidden.values()), sum(beyond_host.values())):
        for part, sign in (hidden, 1), (beyond_host, -1):
            scale = sign * moved / sum(part.values())
            for path, each in part.items():
                costs[path] = max(0.0, costs.get(path, 0.0) + scale * each)
    return costs


def _usual_seconds(process: Process, names: Names) -> dict[str, float]:
    """Each path's time outside its children, without the extra time of a slow first call.

    The rows under an anchor overlap, so the anchor answers for them. If it has no row, nothing can.
    """
    anchor_of = under_anchors((path for path, _ in process.rows), names)
    parent_of = parents((path for path, _ in process.rows if path not in anchor_of), names)
    if any(anchor not in parent_of for anchor in anchor_of.values()):
        return {}
    own: dict[str, float] = defaultdict(float)
    own_start_up: dict[str, float] = defaultdict(float)
    for (path, _), row in process.rows.items():
        if path in anchor_of:
            continue
        seconds = row.net_total
        start_up = min(seconds, max(0.0, row.first - row.after_first()[0])) if row.measured else 0.0
        for target, sign in (path, 1), (parent_of[path], -1):
            own[target] += sign * seconds
            own_start_up[target] += sign * start_up
    return {path: max(0.0, own[path] - max(0.0, own_start_up[path])) for path in parent_of}
