"""Where the time goes: each path's share of the step or the run, pooled over processes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from .._records import NO_SPAN, OUTSIDE, UNTIMED
from .._roles import FETCH, PEERS
from .data import Process
from .paths import in_tree_order, parents, under_anchors
from .roles import Roles
from .runs import NEGLIGIBLE
from .sampled import Sampled
from .steps import Steps

THE_STEP, THE_RUN = "the step", "the run"


@dataclass
class Shares:
    whole: str  # what they are shares of, in words
    seconds: float  # that whole, summed over the job's processes
    step: float | None  # seconds a step
    own: dict[str, float]  # without the children's, so they add up to 1 at most; it has NO_SPAN's
    usual: dict[str, float]  # the same, without the extra time of slow first calls
    with_children: dict[str, float]  # as the table shows them
    host_outside: float | None = None  # the host's time in no span, whether or not it was hidden
    device_behind: float = 0.0  # the part of the step that markers show to be the device's

    @property
    def are_costs(self) -> bool:
        """Otherwise no step was accounted for, and they rest on the rows' totals."""
        return self.whole == THE_STEP

    @property
    def in_no_span(self) -> dict[str, float]:
        """These get lines of their own in a table."""
        parts = {path: self.own[path] for path in NO_SPAN if path in self.own}
        return {p: share for p, share in parts.items() if p == OUTSIDE or share >= NEGLIGIBLE}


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


def shares_of(
    processes: list[Process], job: list[Process], parent_of: Mapping[str, str], roles: Roles
) -> Shares:
    step = mean[0] if (mean := step_time(job)) else None
    whole = sum(sum(process.history.seconds) for process in job if process.history)
    if not whole:
        return _of_totals(processes, job, step)
    own: dict[str, float] = defaultdict(float, {OUTSIDE: 0.0})
    outside = behind = 0.0
    for process in job:
        steps = process.history
        assert steps is not None
        costs = _costs(steps, Sampled([process]), roles)
        _give_to_polled_functions(costs, process, roles)
        # Under a budget, the costs add up to the steps' time only within the sample's error.
        scale = sum(steps.seconds) / whole / (sum(costs.values()) or 1.0)
        for path, cost in costs.items():
            # A span that has never ended, such as one around the whole run, explains nothing.
            owner = path if path in parent_of or path in NO_SPAN else OUTSIDE
            own[owner] += scale * cost
            if owner == OUTSIDE:
                outside += scale * steps.host.get(path, 0.0)
            if roles.get(path) != PEERS and path != UNTIMED:
                behind += scale * max(0.0, cost - steps.host.get(path, 0.0))
    with_children = dict(own)
    for path, _ in in_tree_order(parent_of, children_first=True):
        if path in with_children and (parent := parent_of[path]):
            with_children[parent] = with_children.get(parent, 0.0) + with_children[path]
    own = dict(own)
    return Shares(
        THE_STEP, whole, step, own, own, _over(with_children, 1), min(1.0, outside), behind
    )


def _over(seconds: Mapping[str, float], whole: float) -> dict[str, float]:
    return {path: min(1.0, each / whole) for path, each in seconds.items() if whole}


def _of_totals(processes: list[Process], job: list[Process], step: float | None) -> Shares:
    """They are of the run, unless its length is unknown, or spans overlap and so exceed it."""
    own, usual, totals = (defaultdict[str, float](float) for _ in range(3))
    # A worker's spans run beside the job's time, and so say nothing of its time in no span.
    is_known = len(processes) == len(job)
    for process in processes:
        is_known &= _add_own_seconds(process, own, usual)
        for (path, _), row in process.rows.items():
            totals[path] += row.net_total
    runs = [process.run for process in job if process.run]
    if runs and len(runs) == len(job):
        whole, seconds = THE_RUN, sum(run.length for run in runs)
    else:
        whole, seconds = "the time in steps", sum(process.step_times.total for process in job)
    in_spans = sum(own.values())
    if in_spans > seconds or not seconds:
        whole, seconds = "the time in spans", in_spans
    elif is_known:
        in_devtimer = sum(run.devtimer for run in runs)
        own[OUTSIDE] = usual[OUTSIDE] = max(0.0, seconds - in_spans - in_devtimer)
    own_shares, usual_shares, with_children = (_over(s, seconds) for s in (own, usual, totals))
    return Shares(whole, seconds, step, own_shares, usual_shares, with_children)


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


def _give_to_polled_functions(costs: dict[str, float], process: Process, roles: Roles) -> None:
    """They take the time in no span, or in a fetch, for which the device was seen to run them.

    An evaluation or a checkpoint first waits for the steps that were queued before it.
    """
    samples, sampled = process.samples, Sampled([process])
    if samples is None or sampled.host_never_waits or not sampled.has_enough:
        return
    for path, by_function in samples.on_device.items():
        seen, cost = samples.by_path.get(path), costs.get(path, 0.0)
        is_free = path == OUTSIDE or roles.get(path) == FETCH
        follows_steps = path.partition("/")[0] in ("eval", "checkpoint")
        for function, seconds in by_function.items():
            is_earlier = follows_steps and process.step_function in function.split(" or ")
            if seen and seen.seconds and (is_free or is_earlier):
                moved = min(costs.get(path, 0.0), cost * seconds / seen.seconds)
                costs[function] = costs.get(function, 0.0) + moved
                costs[path] = costs.get(path, 0.0) - moved


def _add_own_seconds(process: Process, own: dict[str, float], usual: dict[str, float]) -> bool:
    """Add each path's time outside its children, with and without a slow first call's extra time.

    The rows under an anchor overlap, so the anchor answers for them. If it has no row, nothing
    can, and this returns False.
    """
    anchor_of = under_anchors((path for path, _ in process.rows), process.names)
    parent_of = parents((path for path, _ in process.rows if path not in anchor_of), process.names)
    if any(anchor not in parent_of for anchor in anchor_of.values()):
        return False
    seconds: dict[str, float] = defaultdict(float)
    warm_up: dict[str, float] = defaultdict(float)
    for (path, _), row in process.rows.items():
        if path in parent_of and row.measured:
            extra = min(row.net_total, max(0.0, row.first - row.after_first()[0]))
            for target, sign in (path, 1), (parent_of[path], -1):
                seconds[target] += sign * row.net_total
                warm_up[target] += sign * extra
    for path in parent_of:
        own[path] += max(0.0, seconds[path])
        usual[path] += max(0.0, seconds[path] - max(0.0, warm_up[path]))
    return True
