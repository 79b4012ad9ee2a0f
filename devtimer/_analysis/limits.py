"""The report's last sentence, which says whether the host or the device limits the step."""

from __future__ import annotations

from collections import defaultdict

from .._records import HOST
from .._statistics import Statistics
from .data import Key, Process, names_of
from .paths import Names, parents, under_anchors


def sentence(processes: list[Process], table: dict[Key, Statistics]) -> str:
    names = names_of(processes)
    anchor_of = under_anchors((path for path, _ in table), names)
    on_device = {key: row for key, row in table.items() if key[1] != HOST}
    if not on_device:
        path, share = _longest(table, names, anchor_of, on_host=True)
        culprit = path and f"; {path!r} takes the most, {share:.0%} of the usual time"
        return f"Only the host was timed{culprit}."
    busiest = [
        max(trusted, key=lambda clock: (clock.busy, clock.covered))
        for process in processes
        if (trusted := [clock for clock in process.clocks if clock.trusted])
    ]
    covered = sum(clock.covered for clock in busiest)
    if not covered:
        by_host = all(row.host_timed == row.measured for row in on_device.values())
        why = (
            "no device clock could be used"
            if by_host or not busiest
            else "too few spans were timed"
        )
        return f"What limits the step is unknown: {why}."
    busy = sum(clock.busy for clock in busiest) / covered
    caught_up = sum(clock.caught_up for clock in busiest) / covered
    if busy >= 2 / 3:
        path, _ = _longest(on_device, names, anchor_of, on_host=False)
        culprit = path and f", and {path!r} takes the most"
        return (
            f"The device limits the step: it had work queued for {busy:.0%} of the time{culprit}."
        )
    if caught_up > 0.5:
        path, _ = _longest(table, names, anchor_of, on_host=True)
        culprit = path and f", and of the spans {path!r} takes the host longest"
        return (
            f"The host limits the step, unless it blocks on the device itself, as .item() does: "
            f"the device had caught up for {caught_up:.0%} of the time{culprit}."
        )
    return (
        f"Neither side clearly limits the step: the device had work queued for {busy:.0%} of the "
        f"time, and had caught up with the host for {caught_up:.0%}."
    )


def _longest(
    table: dict[Key, Statistics], names: Names, anchor_of: dict[str, str], on_host: bool
) -> tuple[str, float]:
    """The path with the most time outside its children, and its share of all such time.

    The extra time of a slow first call is left out. The rows under an anchor overlap, so the
    anchor answers for them. If it has no row in this table, nothing can, and the path is "".
    """
    parent_of = parents((path for path, _ in table if path not in anchor_of), names)
    if any(anchor_of[path] not in parent_of for path, _ in table if path in anchor_of):
        return "", 0.0
    own: dict[str, float] = defaultdict(float)
    own_start_up: dict[str, float] = defaultdict(float)
    for (path, _), row in table.items():
        if path in anchor_of:
            continue
        seconds = row.net_host_total if on_host else row.net_total
        start_up = min(seconds, max(0.0, row.first - row.after_first()[0])) if row.measured else 0.0
        for target, sign in (path, 1), (parent_of[path], -1):
            own[target] += sign * seconds
            own_start_up[target] += sign * start_up
    usual = {path: max(0.0, own[path] - max(0.0, own_start_up[path])) for path in parent_of}
    longest = max(usual, key=usual.__getitem__)
    return longest, usual[longest] / (sum(usual.values()) or 1)
