"""What a gate found, whether it compared saved files or two running programs."""

from __future__ import annotations

import contextlib
import fnmatch
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal, NamedTuple

from .. import _files
from .._analysis.traced import short_name
from .._text import duration, some
from .entries import Conditions, is_partial, merged_facts
from .intervals import UNKNOWN, LowAndHigh, Outcome
from .options import parse_threshold

# "missing" is only on the old side, and "new" only on the new one. "broken" is on both, but the
# new side gave no usable time. "failing" gave none on either side.
Status = Outcome | Literal["missing", "new", "broken", "failing"]
JOB = "(job)"  # the name of the one finding about a job with steps
_MOST_NAMES = 20
_LOAD_STEP = 1.0  # load averages this far apart are worth a word


class GateFinding(NamedTuple):
    name: str
    outcome: Status
    threshold: float
    old: float | None = None
    new: float | None = None
    ratio: float | None = None
    interval: LowAndHigh = UNKNOWN
    reason: str | None = None

    @property
    def is_suspect(self) -> bool:
        """Whether it was measured slower, by an amount that the evidence cannot confirm."""
        return self.outcome == "inconclusive" and (self.ratio or 0) > 1 + self.threshold


class Phase(NamedTuple):
    """The seconds that a job spends in a path, for each unit of its work."""

    path: str
    old: float
    new: float


@dataclass
class Rules:
    """What fails a gate."""

    threshold: float = 0.05
    by_name: dict[str, float] = field(default_factory=dict)  # names or patterns; the last wins
    allow_missing: bool = False
    strict: bool = False

    def set_threshold(self, text: str) -> None:
        """Take "5%" for all, or "PATTERN=5%" for some."""
        pattern, equals, share = text.rpartition("=")
        if equals and not pattern:
            raise ValueError(f"threshold {text!r} has no name; write it as 'conv*=5%' or as 5%")
        if equals:
            self.by_name.pop(pattern, None)  # so that it goes last
            self.by_name[pattern] = parse_threshold(share)
        else:
            self.threshold = parse_threshold(share)

    def threshold_of(self, name: str, asked: float | None = None) -> float:
        """`asked` is a threshold from the benchmark's own code."""
        for pattern, share in reversed(self.by_name.items()):
            if _matches(name, pattern):
                return share
        return self.threshold if asked is None else asked

    def fails(self, finding: GateFinding) -> bool:
        if finding.outcome == "missing":
            return not self.allow_missing
        return finding.outcome in ("slower", "broken") or (self.strict and finding.is_suspect)


def _matches(name: str, pattern: str) -> bool:
    """Brackets are plain text, since pytest puts them in names. A test's file may be left out."""
    parts, plain = name.split("::"), pattern.replace("[", "[[]")
    return any(fnmatch.fnmatchcase("::".join(parts[at:]), plain) for at in range(len(parts)))


@dataclass
class Report:
    method: Literal["paired", "saved"]
    rules: Rules
    findings: list[GateFinding]
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each of them fails the gate
    outputs: dict[str, str] = field(default_factory=dict)  # the last lines of a side that failed
    unit: str | None = None  # of a job's work, such as "samples"
    phases: list[Phase] = field(default_factory=list)
    operators: list[Phase] = field(default_factory=list)  # those that changed the most

    @property
    def compared(self) -> list[GateFinding]:
        return [finding for finding in self.findings if finding.ratio is not None]

    @property
    def passed(self) -> bool:
        return bool(self.compared) and not (
            self.problems or any(map(self.rules.fails, self.findings))
        )

    def _named(self, outcome: Status) -> list[str]:
        return [repr(finding.name) for finding in self.findings if finding.outcome == outcome]

    def _remarks(self) -> Iterator[str]:
        for side, outcome in ("old", "missing"), ("new", "new"):
            if names := self._named(outcome):  # type: ignore[arg-type]
                yield f"Only in the {side} run: {some(names, _MOST_NAMES)}."
        by_reason = defaultdict(list)
        for finding in self.findings:
            if finding.reason:
                by_reason[finding.reason].append(repr(finding.name))
        for reason, names in by_reason.items():
            yield f"{some(names, _MOST_NAMES)}: {reason}."
        for pattern in self.rules.by_name:
            if not any(_matches(finding.name, pattern) for finding in self.findings):
                yield f"The threshold for {pattern!r} matches no name."

    def _ending(self, option_prefix: str) -> str:
        counts = Counter(finding.outcome for finding in self.findings)
        summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
        ending = f"{summary}. " if summary else ""
        if not self.compared and [finding.name for finding in self.findings] != [JOB]:
            ending += "The two runs have nothing in common. "
        ending += f"The gate {'passes' if self.passed else 'fails'}."
        if counts["missing"] and self.compared and not (self.rules.allow_missing or self.problems):
            ending += f" Pass {option_prefix}allow-missing if benchmarks were removed on purpose."
        if suspects := sum(finding.is_suspect for finding in self.findings):
            fails = "fails" if self.rules.strict else "would fail"
            ending += (
                f" For {suspects}, the ratio is beyond the threshold but the evidence is too weak, "
                f"which {option_prefix}strict {fails}."
            )
        return ending

    def blocks(self, option_prefix: str = "--") -> list[Any]:
        table = [["name", "old", "new", "ratio", "range", "outcome"], *map(_cells, self.compared)]
        if len({finding.threshold for finding in self.compared} | {self.rules.threshold}) > 1:
            shares = [f"{finding.threshold * 100:g}%" for finding in self.compared]
            for row, cell in zip(table, ["threshold", *shares], strict=True):
                row.insert(-1, cell)
        outputs = [
            line
            for side, text in self.outputs.items()
            for line in (f"The {side} side's output ends:", *text.splitlines())
        ]
        shown = [table] if table[1:] else []
        if self.phases:
            shown.append([["phase", "old", "new", "change"], *map(_phase_cells, self.phases)])
        if self.operators:
            rows = (
                _phase_cells(each._replace(path=short_name(each.path))) for each in self.operators
            )
            shown.append([["operator, in a step", "old", "new", "change"], *rows])
        closing = [*self.notes, *outputs, *self.problems, self._ending(option_prefix)]
        return [*shown, *self._remarks(), *closing]

    def save(self, path: _files.PathLike) -> None:
        from .._render import formats

        _files.write(path, formats.json(self.document()).encode())

    def document(self) -> dict[str, object]:
        findings = [
            finding._asdict()
            | {
                "interval": None if finding.interval == UNKNOWN else finding.interval,
                "fails": self.rules.fails(finding),
            }
            for finding in self.findings
        ]
        return {
            "passed": self.passed,
            "method": self.method,
            "findings": findings,
            "unit": self.unit,
            "phases": [phase._asdict() for phase in self.phases],
            "operators": [
                {"name": name, "old": old, "new": new} for name, old, new in self.operators
            ],
            "problems": self.problems,
            "notes": self.notes,
            "outputs": self.outputs,
        }


def _cells(finding: GateFinding) -> list[str]:
    times = (duration(seconds or 0.0) for seconds in (finding.old, finding.new))
    known = finding.interval[1] < math.inf
    interval = "{:.2f} to {:.2f}".format(*finding.interval) if known else "-"
    return [finding.name, *times, f"{finding.ratio:.2f}x", interval, finding.outcome]


def _phase_cells(phase: Phase) -> list[str]:
    change = ("+" if phase.new > phase.old else "") + duration(phase.new - phase.old)
    return [phase.path, duration(phase.old), duration(phase.new), change]


def qualified(
    finding: GateFinding, is_limited: bool, old: list[Conditions], new: list[Conditions]
) -> GateFinding:
    """Withdraw an outcome that the conditions in each side's runs would make misleading."""
    if old[-1].get("answer") == "checked" and new[-1].get("answer", "checked") != "checked":
        return finding._replace(outcome="broken", reason="its answer can no longer be checked")
    if any(map(is_partial, old)):
        reason = "work on another stream is not timed"
        return finding._replace(outcome="inconclusive", reason=reason)
    if any(map(is_partial, new)):
        reason = "some of its work now runs on another stream, and is not timed"
        return finding._replace(outcome="broken", reason=reason)
    if is_limited and finding.outcome == "same":
        reason = "launch-limited, so its work could change unseen; hide_launch would show that"
        return finding._replace(outcome="inconclusive", reason=reason)
    return finding


def differing_conditions(conditions: dict[str, tuple[Conditions, Conditions]]) -> Iterator[str]:
    """Takes the old and the new conditions of each benchmark."""
    differing = defaultdict(list)
    for name, (old, new) in conditions.items():
        for key, was in old.items():
            if (now := new.get(key, was)) != was:
                differing[key, was, now].append(repr(name))
    for (key, was, now), names in differing.items():
        which = "all" if len(names) == len(conditions) else some(names, _MOST_NAMES)
        yield f"Different {key} for {which}: {was}, then {now}."


def differing_facts(*sides: Iterable[dict[str, str]]) -> Iterator[str]:
    """Takes the facts of each part of the old side, and then those of the new side."""
    old, new = (merged_facts(*parts) for parts in sides)
    keys = dict.fromkeys([*old, *new])
    for key in (key for key in keys if key in old and key in new):
        if key == "load":
            yield from _differing_load(old[key].split(" and "), new[key].split(" and "))
        elif old[key] != new[key]:
            yield f"Different {key}: {old[key]}, then {new[key]}."
    # A side need not be in a repository.
    unrecorded = [key for key in keys if (key in old) != (key in new) and key != "commit"]
    if unrecorded:
        yield f"Only one side records {some(unrecorded, 8)}."


def _differing_load(old: Iterable[str], new: Iterable[str]) -> Iterator[str]:
    with contextlib.suppress(ValueError):  # the text was edited
        was, now = (fmean(map(float, side)) for side in (old, new))
        if abs(now - was) >= max(_LOAD_STEP, min(was, now) / 4):
            yield f"Different load: {was:.1f}, then {now:.1f}."
