"""One plain sentence on what limits the step."""

from __future__ import annotations

from collections import defaultdict

from .._records import HOST
from .._statistics import Statistics
from .data import Key, Process, parents


def sentence(processes: list[Process], table: dict[Key, Statistics]) -> str:
    on_device = {key: row for key, row in table.items() if key[1] != HOST}
    if not on_device:
        path, share = _longest(table, on_host=True)
        return f"Only the host was timed; {path!r} takes the most, {share:.0%} of the usual time."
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
        return (
            f"The device limits the step: it had work queued for {busy:.0%} of the time, "
            f"and {_longest(on_device, on_host=False)[0]!r} takes the most."
        )
    if caught_up > 0.5:
        return (
            f"The host limits the step, unless it blocks on the device itself, as .item() does: "
            f"the device had caught up for {caught_up:.0%} of the time, and of the spans "
            f"{_longest(table, on_host=True)[0]!r} takes the host longest."
        )
    return (
        f"Neither side clearly limits the step: the device had work queued for {busy:.0%} of the "
        f"time, and had caught up with the host for {caught_up:.0%}."
    )


def _longest(table: dict[Key, Statistics], on_host: bool) -> tuple[str, float]:
    """The path with the most time of its own, and its share. A slow first call is left out."""
    parent_of = parents(path for path, _ in table)
    own: dict[str, float] = defaultdict(float)
    own_start_up: dict[str, float] = defaultdict(float)
    for (path, _), row in table.items():
        seconds = row.host_total if on_host else row.total
        start_up = min(seconds, max(0.0, row.first - row.after_first()[0])) if row.measured else 0.0
        for target, sign in (path, 1), (parent_of[path], -1):
            own[target] += sign * seconds
            own_start_up[target] += sign * start_up
    usual = {path: max(0.0, own[path] - max(0.0, own_start_up[path])) for path in parent_of}
    longest = max(usual, key=usual.__getitem__)
    return longest, usual[longest] / (sum(usual.values()) or 1)
