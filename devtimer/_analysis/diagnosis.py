"""The diagnosis: which side limits the step, and which span to look at."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from .._records import HOST, OUTSIDE, UNTIMED
from .._roles import FETCH, PEERS
from .._text import duration
from .data import Process
from .sampled import CodeLine, Sampled
from .shares import Roles, Shares
from .stragglers import Straggler

Limit = Literal["device", "host", "peers", "mixed"]

_MOST, _HALF, _MUCH = 2 / 3, 0.5, 0.25  # shares of the step
_LITTLE = 0.15  # a device that is dry for less than this limits the step
_LATE = 0.1  # a rank that is this late is the first thing to look at
_ALWAYS_BUSY = 0.9  # markers alone must show this much, since a host may hide beside the rest
_SETTING = "The monitor would settle it: use configure(monitor=True) or DEVTIMER_MONITOR=1."


@dataclass(frozen=True)
class Diagnosis:
    """What limits the step. A field is None if the profile does not show it.

    Attributes:
        limit: The side whose speeding up would shorten the step.
        path: The span to look at.
        step: Seconds a step.
        outside: The share of the step that the host spent in no span.
        dry: The share of the time in which the device had next to no work queued.
        dry_lines: Where the program was while the device was dry, largest first.
        sync_lines: Where the program waited for the device, largest first.
        dry_error: Half the width of a 95% interval on `dry`, from sampling alone.
        text: The report's words for all this.
    """

    limit: Limit | None
    path: str | None
    step: float | None
    outside: float | None
    dry: float | None
    dry_lines: list[CodeLine]
    sync_lines: list[CodeLine]
    dry_error: float | None
    text: str

    def __getitem__(self, field: str) -> Any:
        return vars(self)[field]

    def __str__(self) -> str:
        return self.text


class _Evidence:
    def __init__(
        self, processes: list[Process], shares: Shares, sampled: Sampled, roles: Roles
    ) -> None:
        self.processes, self.shares, self.sampled, self.roles = processes, shares, sampled, roles
        self.on_device = {
            path for process in processes for path, device in process.rows if device != HOST
        }
        streams = [
            max(trusted, key=lambda clock: (clock.busy, clock.covered))
            for process in processes
            if (trusted := [clock for clock in process.clocks if clock.trusted])
        ]
        self.has_trusted_clock = bool(streams)
        covered = sum(clock.covered for clock in streams)
        self.busy = min(1.0, sum(clock.busy for clock in streams) / covered) if covered else None
        self.own = {p: s for p, s in shares.by_path.items() if roles.get(p) != PEERS}
        self.waits = {p: s for p, s in shares.by_path.items() if roles.get(p) == PEERS}
        seen = {p: each for p, each in sampled.by_path.items() if roles.get(p) != PEERS}
        self.dry_by_path = {p: sampled.share(s.dry - s.collective) for p, s in seen.items()}
        self.peers = sum(self.waits.values())
        # With no marker to show it, the device's backlog may be what a span on the host waits for.
        self.is_unmarked = not (self.on_device or all(each.host_only for each in processes))
        if self.is_unmarked and shares.is_of_the_step:
            dry = sum(each.dry for path, each in sampled.by_path.items() if path in self.waits)
            self.peers = min(self.peers, sampled.share(dry))
        if sampled.has_enough:
            in_collectives = sampled.share(sum(each.collective for each in seen.values()))
            self.peers = min(1.0, self.peers + in_collectives)

    def judge(self) -> tuple[Limit | None, str]:
        """The limit, and a sentence that gives the evidence for it."""
        limit, sentence = self._by_the_monitor() or self._by_spans()
        waiting = f"{self.peers:.0%} of the {self._whole} goes to waiting for"
        if self.peers >= _HALF:
            return "peers", f"Other ranks limit the step: {waiting} them."
        if self.peers >= _MUCH:
            rest = f" Of the rest, the {limit} takes the most." * (limit in ("host", "device"))
            return "mixed", f"No one side limits the step: {waiting} other ranks.{rest}"
        return limit, sentence

    @property
    def _whole(self) -> str:
        return "step" if self.shares.is_of_the_step else "time in spans"

    def _by_the_monitor(self) -> tuple[Limit, str] | None:
        sampled = self.sampled
        if not sampled.has_enough or sampled.may_have_missed_the_stream:
            return None
        dry = sum(self.dry_by_path.values()) / max(1 - self.peers, _HALF)
        figure = f"dry for {sampled.dry:.0%} of the time (+/-{sampled.error:.0%})"
        if dry <= _LITTLE and not sampled.host_never_waits:  # a busy machine only adds to `dry`
            return "device", f"The device limits the step: its queue was {figure}."
        if sampled.was_too_busy:
            return None
        figure = f"the device's queue was {figure}"
        if dry >= _MOST:
            return "host", f"The host limits the step: {figure}."
        if sampled.host_never_waits and dry > _LITTLE:
            return "host", f"The host limits the step: it seldom waits, and {figure}."
        return "mixed", f"Both the host and the device limit the step: {figure}."

    def _by_spans(self) -> tuple[Limit | None, str]:
        if all(process.host_only for process in self.processes):
            return "host", "The host limits the step: the program uses no accelerator."
        if self.shares.is_of_the_step and not self.is_unmarked:
            fetching = sum(s for path, s in self.own.items() if self.roles.get(path) == FETCH)
            figure = f"{fetching:.0%} of it goes to fetching batches"
            if _MUCH <= fetching < _MOST and self.shares.device_behind >= _MUCH:
                return "mixed", f"Both the host and the device limit the step: {figure}."
            if fetching >= _HALF:
                return "host", f"The host limits the step: {figure}."
        figure = f"had work queued for at least {self.busy or 0:.0%} of the time"
        if self.busy is not None and self.busy >= _ALWAYS_BUSY:
            return "device", f"The device limits the step: it {figure}."
        if not self.on_device:
            why = "only the host was timed"
        elif self.busy is not None:
            why = f"the device {figure}, and markers cannot tell a slow host from a blocked one"
        elif self.has_trusted_clock and self._has_device_readings():
            why = "too few spans were timed"
        else:
            why = "no device clock could be used"
        return None, f"What limits the step is unknown: {why}."

    def _has_device_readings(self) -> bool:
        return any(
            device != HOST and row.host_timed < row.measured
            for process in self.processes
            for (_, device), row in process.rows.items()
        )

    def culprit(self, limit: Limit | None, stragglers: list[Straggler]) -> tuple[str | None, str]:
        """The span to look at, and a sentence about it."""
        # A straggler is the place to look only if it explains much of the waiting.
        step = self.shares.step or 0.0
        least = step * (_MUCH * self.peers if limit == "peers" else _LATE)
        stragglers = [each for each in stragglers if each.path != UNTIMED]
        if stragglers and (limit == "peers" or step) and stragglers[0].excess >= least:
            rank, path, _ = stragglers[0]
            where = "outside its spans" if path == OUTSIDE else f"in {path!r}"
            return None if path == OUTSIDE else path, f"Rank {rank} is late, {where}."
        if limit == "peers":
            path, _ = _largest(self.waits)
            return path or None, f"The longest wait is in {path!r}." if path else ""
        if self.sampled.is_trusted and limit in ("host", "mixed"):
            path, share = _largest(self.dry_by_path)
            by_cost = self.sampled.host_never_waits and self.shares.is_of_the_step
            if sum(self.dry_by_path.values()) > _LITTLE and not by_cost:
                if path == OUTSIDE:
                    return None, "It runs dry mostly outside any span." * bool(
                        self.own.keys() - {path}
                    )
                return path, f"It runs dry most in {path!r}, for {share:.0%} of the time."
        path, share = _largest(self.own)
        if not share or not self.own.keys() - {OUTSIDE}:
            return None, ""
        if path == UNTIMED:
            return None, f"The largest part, {share:.0%}, is in slow steps that were not timed."
        if path == OUTSIDE:
            return None, f"The largest part of the step, {share:.0%}, is outside any span."
        if limit == "device" and path not in self.on_device:
            return None, "No span on the device covers most of its work."
        whole = "step" if self.shares.is_of_the_step else "usual time"
        apart = ", counting no span's children" * self._has_a_larger_parent(path, share)
        return path, f"{path!r} takes the most, {share:.0%} of the {whole}{apart}."

    def _has_a_larger_parent(self, path: str, share: float) -> bool:
        """Whether the table shows more for another outermost span, whose children count there."""
        wholes: dict[str, float] = defaultdict(float)
        for each, part in self.own.items():
            wholes[each.partition("/")[0]] += part
        return any(part > share for top, part in wholes.items() if top != path.partition("/")[0])

    def caveats(self, limit: Limit | None) -> Iterator[str]:
        sampled = self.sampled
        blind, cause = sampled.blind
        if not sampled.was_on:
            if limit is None:
                yield _SETTING
        elif sampled.may_have_missed_the_stream and sampled.has_enough:
            yield (
                "The monitor saw next to no work on the streams that it watched. If the program "
                "uses another stream or device, open a span on that one."
            )
        elif sampled.has_enough and sampled.was_too_busy:
            yield (
                f"The machine was too busy to trust the monitor: it woke late for "
                f"{sampled.late:.0%} of the time, so the queue may have been dry for less than the "
                f"{sampled.dry:.0%} that it saw."
            )
        elif not sampled.has_enough and limit is None and blind < _HALF:
            yield f"The monitor has too few samples of a device: {sampled.count}."
        if blind >= _LITTLE:
            yield f"The monitor left the device alone for {blind:.0%} of the time: {cause}."
        several = len({process.rank for process in self.processes}) > 1
        if several and not self.waits and limit in ("device", "host"):
            yield f"A wait for other ranks counts as the {limit}'s, unless its span has peers=True."


def _largest(shares: Mapping[str, float]) -> tuple[str, float]:
    return max(shares.items(), key=lambda item: item[1], default=("", 0.0))


def diagnose(
    processes: list[Process],
    shares: Shares,
    sampled: Sampled,
    roles: Roles,
    stragglers: list[Straggler],
) -> Diagnosis:
    if all(process.is_empty for process in processes):
        return Diagnosis(None, None, None, None, None, [], [], None, "No span has been timed.")
    evidence = _Evidence(processes, shares, sampled, roles)
    limit, verdict = evidence.judge()
    path, advice = evidence.culprit(limit, stragglers)
    length = f"A step takes {duration(shares.step)}." if shares.step else ""
    has_dry = sampled.has_enough
    return Diagnosis(
        limit=limit,
        path=path,
        step=shares.step,
        outside=shares.host_outside,
        dry=sampled.dry if has_dry else None,
        dry_lines=sampled.lines("dry") if has_dry else [],
        sync_lines=sampled.lines("sync") if has_dry else [],
        dry_error=sampled.error if has_dry else None,
        text=" ".join(filter(None, [verdict, length, advice, *evidence.caveats(limit)])),
    )
