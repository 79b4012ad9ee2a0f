"""What to change, and the most that it can gain. A new rule is one more entry of `_RULES`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..analysis import Analysis
from ..code_lines import CodeLine
from ..diagnosis import Diagnosis
from . import code, cores, loader, spans, straggler, traces
from .evidence import Cost, Evidence, Kind

_LARGE = 0.2  # a cost that is so large, and yet not worth removing, is said to be harmless

_RULES: list[Callable[[Evidence], Iterable[Cost]]] = [
    cores.too_few_cores,
    cores.gil_held,
    loader.loaders,
    code.syncs,
    code.collector,
    code.compiler,
    spans.checkpoints,
    spans.evaluations,
    spans.peers,
    spans.device,
    code.functions,
    code.start_up,
]


@dataclass(frozen=True)
class Advice:
    """One thing to change.

    Attributes:
        kind: What sort of cost it is.
        gain: The most that removing it could save, as a share of the step. It is a share of the
            run for "startup", and in a program without steps.
        path: The span that holds the cost, if one does.
        lines: The lines behind it, largest first, where they are known.
        text: The evidence, and what to try.
    """

    kind: Kind
    gain: float
    path: str | None
    lines: list[CodeLine]
    text: str

    def __getitem__(self, field: str) -> Any:
        return vars(self)[field]

    def __str__(self) -> str:
        return self.text


class Advised(NamedTuple):
    advice: list[Advice]  # largest gain first
    notes: list[str]  # on harmless costs, and on the evidence that is missing


def _costs_of(evidence: Evidence) -> list[Cost]:
    rules = [traces.costs_of] if evidence.analysis.traced.is_all else _RULES
    return [cost for rule in rules for cost in rule(evidence)]


def advise(analysis: Analysis, diagnosis: Diagnosis) -> Advised:
    evidence = Evidence(analysis, diagnosis)
    if evidence.why_none is not None:
        return Advised([], [evidence.why_none] if evidence.why_none else [])
    costs = straggler.instead_of_its_cause(_costs_of(evidence), evidence, _costs_of)
    worthwhile = [cost for cost in costs if evidence.is_worthwhile(cost.gain)]
    if any(cost.kind != "startup" and not cost.is_the_work for cost in worthwhile):
        worthwhile = [cost for cost in worthwhile if not cost.is_the_work]
    advice = [
        Advice(cost.kind, min(1.0, cost.gain), cost.path, cost.lines, f"{cost.facts} {cost.remedy}")
        for cost in sorted(worthwhile, key=lambda cost: -cost.gain)
    ]
    notes = [
        f"Harmless: {cost.facts} Removing that would gain next to nothing, since "
        f"{evidence.what_hides_costs}."
        for cost in costs
        if cost.share >= _LARGE and not evidence.is_worthwhile(cost.gain)
    ]
    return Advised(advice, [*notes, *evidence.missing()])
