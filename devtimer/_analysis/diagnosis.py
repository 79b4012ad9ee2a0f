"""The diagnosis: which side limits the step, and which span to look at."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from .._records import HOST, NO_SPAN, OUTSIDE, POLLED, UNTIMED, where
from .._roles import FETCH, PEERS
from .._text import duration
from .analysis import Analysis
from .code_lines import CodeLine
from .sampled import Sampled
from .shares import THE_RUN

Limit = Literal["device", "host", "peers", "mixed"]

_MOST, _HALF, _MUCH = 2 / 3, 0.5, 0.25  # shares of the step
_LITTLE = 0.15  # a device that is dry for less than this limits the step
_LATE = 0.1  # a rank that is this late is the first thing to look at
_ALWAYS_BUSY = 0.9  # markers alone must show this much, since a host may hide beside the rest
_NEARLY_ALL = 0.95  # of a whole, for a part that may be called by the whole's name
_SETTING = "To find out, use configure(monitor=True) or DEVTIMER_MONITOR=1."
_VERDICTS = {
    "device": "The device limits {}",
    "host": "The host limits {}",
    "peers": "Other ranks limit {}",
    "mixed": "No one side limits {}",
    None: "What limits {} is unknown",
}


@dataclass(frozen=True)
class Diagnosis:
    """What limits the step, or a run without steps. A field is None if the profile lacks it.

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
        host_lines: Where the host's time went, with or without a device, largest first.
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
    host_lines: list[CodeLine] = field(default_factory=list)

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __str__(self) -> str:
        return self.text


class _Evidence:
    def __init__(self, analysis: Analysis) -> None:
        processes, shares, sampled = analysis.processes, analysis.shares, analysis.sampled
        self.analysis, self.shares, self.sampled, roles = analysis, shares, sampled, analysis.roles
        self.on_device = {path for path, device in analysis.table if device != HOST}
        self.host_only = all(process.host_only for process in processes)
        self.work = {p: s for p, s in shares.usual.items() if roles.get(p) != PEERS}
        self.waits = {p: s for p, s in shares.own.items() if roles.get(p) == PEERS}
        self.fetches = [path for path in self.work if roles.get(path) == FETCH]
        seen = {p: each for p, each in sampled.by_path.items() if roles.get(p) != PEERS}
        self.dry_by_path = {p: sampled.share(s.dry - s.collective) for p, s in seen.items()}
        # The monitor sees all of the steps, but a run may have begun long before its device did.
        length = sum(process.run.length for process in analysis.job if process.run)
        self.watched = sampled.whole.seconds / length if length and not shares.are_costs else 1.0
        # No side limits the import of a framework, which is much of a short run.
        self.importing = sum(each.samples.importing for each in analysis.job if each.samples)
        self.has_watched_most = self.watched >= _MOST * (1 - self.importing / (length or 1))
        self.peers = sum(self.waits.values())
        # With no marker to show it, the device's backlog may be what a span on the host waits for.
        self.is_unmarked = not (self.on_device or self.host_only)
        if self.is_unmarked and shares.are_costs:
            dry = sum(each.dry for path, each in sampled.by_path.items() if path in self.waits)
            self.peers = min(self.peers, sampled.share(dry))
        if sampled.has_enough:
            in_collectives = sampled.share(sum(each.collective for each in seen.values()))
            self.peers = min(1.0, self.peers + in_collectives * min(1.0, self.watched))

    def judge(self) -> tuple[Limit | None, str]:
        """The limit, and the evidence for it in words."""
        limit, evidence = self._by_the_trace() or self._by_the_monitor() or self._by_spans()
        waiting = f"{self.peers:.0%} of {self.shares.whole} goes to waiting for"
        if self.peers >= _HALF:
            return "peers", f"{waiting} them"
        if self.peers >= _MUCH and limit in ("host", "device"):
            return "mixed", f"{waiting} other ranks. Of the rest, the {limit} takes the most"
        if self.peers >= _MUCH:
            return "mixed", f"{waiting} other ranks"
        return limit, evidence

    def _by_the_trace(self) -> tuple[Limit | None, str] | None:
        traced = self.analysis.traced
        if not traced.is_all:
            return None
        if not traced.device:
            return None, "the trace has no activity on a device of a kind that devtimer reads"
        dry, waits = traced.of_steps("dry"), traced.of_steps("sync") > _LITTLE
        figure = f"dry for {dry:.0%} of the step"
        if (unexplained := traced.of_steps("unexplained")) > max(_LITTLE, dry):
            return None, (
                f"for {unexplained:.0%} of it, work had been launched and the trace shows none "
                "running. The trace may lack some, or another process may have had the device"
            )
        if dry / max(1 - self.peers, _HALF) <= _LITTLE:
            return "device", f"it is {figure}"
        if waits and dry < _MOST:
            waiting = f"the host waits for it for {traced.of_steps('sync'):.0%}"
            return "mixed", f"the device is {figure}, and {waiting}"
        return "host", f"the device is {figure}"

    def _by_the_monitor(self) -> tuple[Limit | None, str] | None:
        sampled = self.sampled
        if not sampled.has_enough or sampled.may_have_missed_the_stream:
            return None
        dry = sum(self.dry_by_path.values()) / max(1 - self.peers, _HALF)
        of = "the time in steps" if self.shares.are_costs else "the time"
        figure = f"queue was dry for {sampled.dry:.0%} of {of} (+/-{sampled.error:.0%})"
        is_fed = dry <= _LITTLE and not sampled.host_never_waits
        if sampled.was_too_busy and not is_fed:  # a busy machine only adds to `dry`
            return None
        if dry >= _MOST:
            return "host", f"the device's {figure}"
        if sampled.host_never_waits and dry - sampled.error > _LITTLE:
            return "host", f"it seldom waits, and the device's {figure}"
        if not self.has_watched_most:
            return None, f"while the monitor watched, the device's {figure}"
        return ("device", f"its {figure}") if is_fed else ("mixed", f"the device's {figure}")

    def _by_spans(self) -> tuple[Limit | None, str]:
        if self.host_only:
            return "host", "no accelerator is at work, unless it is one that devtimer cannot see"
        if self.shares.are_costs and not self.is_unmarked:
            fetching = sum(self.work[path] for path in self.fetches)
            figure = f"{fetching:.0%} of it goes to fetching batches"
            if _MUCH <= fetching < _MOST and self.shares.device_behind >= _MUCH:
                return "mixed", f"{figure}, and much to the device"
            if fetching >= _HALF:
                return "host", figure
        busy, figure = self._busy()
        if busy >= _ALWAYS_BUSY:
            return "device", f"it {figure}"
        if not self.on_device:
            return None, "only the host was timed"
        if figure:
            doubt = "markers cannot tell a slow host from a blocked one"
            return None, f"the device {figure}, and {doubt}"
        clocks = (clock for process in self.analysis.processes for clock in process.clocks)
        rows = (row for (_, device), row in self.analysis.table.items() if device != HOST)
        if any(each.trusted for each in clocks) and any(r.host_timed < r.measured for r in rows):
            return None, "too few spans were timed"
        if any(device == POLLED for _, device in self.analysis.table):
            return None, "only the monitor can see this device, and it saw too little"
        return None, "no device clock could be used"

    def _busy(self) -> tuple[float, str]:
        """The share of the time in which markers show the busiest stream to have had work."""
        busy = covered = whole = 0.0
        for process in self.analysis.processes:
            if trusted := [clock for clock in process.clocks if clock.trusted]:
                stream = max(trusted, key=lambda clock: (clock.busy, clock.covered))
                busy, covered = busy + stream.busy, covered + stream.covered
                if process.history:
                    whole += sum(process.history.seconds)
                elif process.run and not self.shares.are_costs:
                    whole += process.run.length
        if not covered:
            return 0.0, ""
        seconds, of = covered, "the time from its first span to its last"
        if covered < _MOST * whole:
            seconds, of = whole, "the time in steps" if self.shares.are_costs else THE_RUN
        share = min(1.0, busy / seconds)
        return share, f"had work queued for at least {share:.0%} of {of}"

    def culprit(self, limit: Limit | None) -> tuple[str, str]:
        """The path to look at, and a sentence about it."""
        # A straggler is the place to look only if it explains much of the waiting.
        step = self.shares.step or 0.0
        least = step * (_MUCH * self.peers if limit == "peers" else _LATE)
        late = next((each for each in self.analysis.ranks.stragglers if each.path != UNTIMED), None)
        if late and (limit == "peers" or step) and late.excess >= least:
            return late.path, f"Rank {late.rank} is late, {where(late.path)}."
        if limit == "peers":
            path = _largest(self.waits)
            return path, f"The longest wait is {where(path)}." if path else ""
        if self.work.keys() <= {OUTSIDE}:
            return "", ""
        by_cost = self.sampled.host_never_waits and self.shares.are_costs
        runs_dry = self.sampled.is_trusted and sum(self.dry_by_path.values()) > _LITTLE
        if limit in ("host", "mixed") and runs_dry and not by_cost and self.has_watched_most:
            path = _largest(self.dry_by_path)
            share = self.dry_by_path[path]
            return path, f"The device runs dry most {where(path)}, for {share:.0%} of the time."
        path = _largest(self.work)
        if not self.work[path]:
            return "", ""
        if path in NO_SPAN:
            share = self.work[path]
            return path, f"The largest part of {self.shares.whole}, {share:.0%}, is {where(path)}."
        if limit == "device" and path not in self.on_device:
            return "", "No span on the device covers most of its work."
        return path, self._about_the_costliest(path)

    def _about_the_costliest(self, path: str) -> str:
        """It gives the table's figure, and says why if the table shows a larger one elsewhere."""
        shares = self.shares
        own, shown = shares.own[path], shares.with_children[path]
        words = f"{path!r} takes the most, {shown:.0%} of {shares.whole}"
        rivals = [p for p in self.work if not f"{path}/".startswith(f"{p}/")]
        if round(100 * own) < round(100 * shown):
            words += f", or {own:.0%} without the spans inside it"
        if any(shares.own[each] > own for each in self.work):
            return f"Apart from slow first calls, {words}."
        if any(shares.with_children.get(each, 0.0) > shown for each in rivals):
            return f"If no span counts those inside it, {words}."
        return f"{words}."

    def caveats(self, limit: Limit | None) -> Iterator[str]:
        sampled = self.sampled
        blind, cause = sampled.blind
        if self.analysis.traced.is_all:
            return
        if not sampled.was_on:
            if limit is None:
                yield _SETTING
        elif not sampled.has_enough:
            if limit is None and blind < _HALF:
                yield f"The monitor has too few samples of a device: {sampled.count}."
        elif sampled.may_have_missed_the_stream:
            yield (
                "The monitor saw next to no work on the streams that it watched. If the program "
                "uses another stream or device, open a span on that one."
            )
        elif sampled.was_too_busy and sampled.was_late_for_the_gil:
            yield (
                f"For {sampled.late:.0%} of the time, long calls held the GIL, as garbage "
                "collection does. The monitor could look only after each, so the queue may have "
                f"been dry for less than the {sampled.dry:.0%} that it saw."
            )
        elif sampled.was_too_busy:
            yield (
                f"The machine was too busy to trust the monitor: it woke late for "
                f"{sampled.late:.0%} of the time, so the queue may have been dry for less than the "
                f"{sampled.dry:.0%} that it saw."
            )
        if sampled.has_enough and self.watched < _NEARLY_ALL:
            yield f"The monitor's shares are of the {self.watched:.0%} of the run that it watched."
            if self.watched < _MOST and self.has_watched_most:
                yield "Much of the rest went to imports, which are not counted."
        if blind >= _LITTLE:
            yield f"The monitor left the device alone for {blind:.0%} of the time: {cause}."
        if self.analysis.has_several_ranks and not self.waits and limit in ("device", "host"):
            words = f"A wait for other ranks counts as the {limit}'s"
            if self.analysis.has_own_spans:
                yield f"{words}, unless its span has peers=True."
            else:
                yield f"{words}, as no row shows one."


def _largest(shares: Mapping[str, float]) -> str:
    return max(shares, key=shares.__getitem__, default="")


def diagnose(analysis: Analysis) -> Diagnosis:
    host_lines = Sampled(analysis.job).host_lines()
    if not (host_lines or any(process.has_figures for process in analysis.processes)):
        return Diagnosis(None, None, None, None, None, [], [], None, "No span has been timed.")
    evidence, shares, sampled = _Evidence(analysis), analysis.shares, analysis.sampled
    limit, reason = evidence.judge()
    path, advice = evidence.culprit(limit)
    verdict = _VERDICTS[limit].format("the step" if shares.step else THE_RUN)
    sentences = [
        analysis.run.warning() if analysis.run else "",
        f"{verdict}: {reason}.",
        f"A step takes {duration(shares.step)} on average." if shares.step else "",
        advice,
        *evidence.caveats(limit),
    ]
    has_dry, traced = sampled.has_enough, analysis.traced
    dry = traced.of_steps("dry") if traced.is_all and traced.device else None
    return Diagnosis(
        limit=limit,
        path=path if path and path not in NO_SPAN else None,
        step=shares.step,
        outside=shares.host_outside,
        dry=sampled.dry if has_dry else dry,
        dry_lines=sampled.lines("dry") if has_dry else [],
        sync_lines=sampled.lines("sync") if has_dry else [],
        dry_error=sampled.error if has_dry else None,
        text=" ".join(filter(None, sentences)),
        host_lines=host_lines,
    )
