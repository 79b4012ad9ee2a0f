"""Runs fresh pairs of processes until every benchmark has an outcome."""

from __future__ import annotations

from collections.abc import Iterator

from .._benchmarking import ranks
from .._benchmarking.findings import (
    GateFinding,
    Report,
    Rules,
    differing_conditions,
    differing_facts,
)
from .._benchmarking.options import (
    require_positive,
)
from .._benchmarking.turns import VARIABLE
from .._render.progress import Progress
from .evidence import Evidence
from .janitor import Janitor
from .pairing import ProcessPair, SideRun, numbered
from .side import BoundCall, Message

DEFAULT_TIMEOUT = 300.0
_MOST_RUNS = 30


def check_start(max_time: float | None, timeout: float) -> None:
    require_positive(max_time=max_time, timeout=timeout)
    if (count := ranks.count()) > 1:  # the sides would inherit the launcher's variables
        raise ranks.gate_refusal("the gate", count)


def run(
    old: BoundCall,
    new: BoundCall,
    rules: Rules,
    janitor: Janitor,
    max_time: float | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Report:
    check_start(max_time, timeout)
    gate = _Gate(rules)
    with Progress("paired gate") as progress:

        def show(doing: str) -> None:
            progress.update(0, f"pair {gate.runs + 1}: {doing}")

        while gate.runs < _MOST_RUNS:
            pair = ProcessPair(rules, max_time, timeout, gate.is_wanted, show)
            if not gate.take(pair, pair.run([old, new], gate.latest, janitor)):
                break
    return gate.report()


class _Gate:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self.runs = 0
        self.latest: list[SideRun] | None = None
        self._first: list[SideRun] = []
        self._shared: set[str] = set()
        self._ambiguous: dict[str, str] = {}
        self._evidence: dict[str, Evidence] = {}
        self._failures: tuple[dict[str, str], dict[str, str]] = ({}, {})
        self._troubled: dict[str, SideRun] = {}

    def is_wanted(self, name: str) -> bool:
        if not self._first:
            return True
        if name not in self._shared or any(name in side for side in self._failures):
            return False
        return name not in self._evidence or not self._evidence[name].is_settled

    def take(self, pair: ProcessPair, sides: list[SideRun]) -> bool:
        """Take what one pair of processes found. Return whether another pair is needed."""
        self.runs, self.latest = self.runs + 1, sides
        if not self._first:
            self._first = old, new = sides
            self._ambiguous = dict(_ambiguous(old, new))
            self._shared = (old.places.keys() & new.places.keys()) - self._ambiguous.keys()
        for name, (pairs, summaries) in pair.measured.items():
            if name in self._shared:
                earlier = self._evidence[name].runs if name in self._evidence else []
                self._evidence[name] = Evidence(name, [*earlier, pairs], summaries)
        known = sum(map(len, self._failures))
        for side, failures in zip(sides, self._failures, strict=True):
            failures.update(side.failures)
            if side.problem or not side.places:
                self._troubled.setdefault(side.process.label, side)
        has_advanced = self.runs == 1 or pair.measured or sum(map(len, self._failures)) > known
        has_hung = any(side.has_hung for side in sides)
        return bool(has_advanced) and not has_hung and any(map(self.is_wanted, self._shared))

    def _finding(self, name: str) -> GateFinding:
        threshold, (old_failures, new_failures) = self._rules.threshold_of(name), self._failures
        old, new = self._first
        if name in self._ambiguous:
            return GateFinding(name, "broken", threshold, reason=self._ambiguous[name])
        if name in new_failures:
            worked, reason = name in old.places and name not in old.failures, new_failures[name]
            return GateFinding(name, "broken" if worked else "failing", threshold, reason=reason)
        if name in old_failures and name not in self._evidence:
            reason = f"it failed on the old side ({old_failures[name]})"
            return GateFinding(
                name, "new" if name in new.places else "failing", threshold, reason=reason
            )
        if name not in self._shared:
            return GateFinding(name, "missing" if name in old.places else "new", threshold)
        if name not in self._evidence:
            reason = "the two sides never stood at it together; run the benchmarks in one order"
            return GateFinding(name, "broken", threshold, reason=reason)
        finding = self._evidence[name].finding()
        if finding.is_suspect and not self._evidence[name].is_settled:
            reason = "it read slower, and no fresh pair of processes could confirm that"
            return finding._replace(outcome="broken", reason=reason)
        return finding

    def report(self) -> Report:
        old, new = self._first
        findings = list(map(self._finding, new.places | old.places))
        report = Report("paired", self._rules, findings, list(self._notes()))
        for label, side in self._troubled.items():
            problem = side.problem or (
                "ran no benchmark. It must call devtimer's, from a release that has --run, with "
                f"the variable {VARIABLE} passed on to it"
            )
            report.problems.append(f"The {label} side {problem}.")
            if side.output:
                report.outputs[label] = side.output
        return report

    def _notes(self) -> Iterator[str]:
        summaries = {name: each.summaries for name, each in self._evidence.items()}
        yield from differing_conditions(
            {name: (old["conditions"], new["conditions"]) for name, (old, new) in summaries.items()}
        )
        yield from differing_facts(
            [facts_in(old) for old, _ in summaries.values()],
            [facts_in(new) for _, new in summaries.values()],
        )
        if summaries:
            pairs = "one pair" if self.runs == 1 else f"{self.runs} pairs"
            yield f"The sides took turns in {pairs} of processes."


def facts_in(summary: Message) -> dict[str, str]:
    """The machine's load falls on both sides alike."""
    return {key: value for key, value in summary["facts"].items() if key != "load"}


def _ambiguous(old: SideRun, new: SideRun) -> Iterator[tuple[str, str]]:
    """Benchmarks that share a name are matched by their order, if each side has as many."""
    if old.problem or new.problem:
        return
    for name in old.counts.keys() & new.counts.keys():
        if (was := old.counts[name]) != (now := new.counts[name]):
            reason = (
                f"the old side has {was} benchmarks of this name and the new side {now}, so they "
                "cannot be matched; give each its own with name="
            )
            yield from ((numbered(name, n + 1), reason) for n in range(max(was, now)))
