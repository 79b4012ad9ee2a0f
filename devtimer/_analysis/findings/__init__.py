"""What a report says after its diagnosis. A new kind of finding is one more entry of `_SOURCES`."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..analysis import Analysis
from . import captures, frameworks, gaps, speed


class Urgency(enum.Enum):
    ALARM = enum.auto()  # it comes before the diagnosis, which it may put in doubt
    NOTE = enum.auto()
    DETAIL = enum.auto()  # `devtimer top` leaves it out


class Finding(NamedTuple):
    kind: str
    text: str
    urgency: Urgency


_SOURCES: list[tuple[str, Urgency, Callable[[Analysis], Iterable[str]]]] = [
    ("clock", Urgency.ALARM, gaps.bad_clocks),
    ("standstill", Urgency.ALARM, speed.standing_stalls),
    ("unmatched name", Urgency.ALARM, frameworks.unmatched_names),
    ("straggler", Urgency.NOTE, speed.stragglers),
    ("imbalance", Urgency.NOTE, speed.imbalance),
    ("drift", Urgency.NOTE, speed.drift),
    ("change", Urgency.NOTE, speed.changes),
    ("stall", Urgency.NOTE, speed.past_stalls),
    ("throughput", Urgency.NOTE, speed.throughput),
    ("generation", Urgency.NOTE, frameworks.generation),
    ("capture", Urgency.NOTE, captures.captures),
    ("recompile", Urgency.NOTE, frameworks.recompiles),
    ("step hint", Urgency.NOTE, frameworks.step_hint),
    ("memory", Urgency.NOTE, speed.memory),
    ("unseen phase", Urgency.NOTE, gaps.unseen_phases),
    ("slow step", Urgency.DETAIL, speed.slow_steps),
    ("slow first call", Urgency.DETAIL, speed.slow_first_calls),
    ("other steps", Urgency.DETAIL, gaps.other_steps),
    ("budget", Urgency.DETAIL, gaps.estimates),
    ("polling", Urgency.DETAIL, frameworks.polled),
    ("verdict", Urgency.DETAIL, gaps.doubtful_figures),
    ("recursion", Urgency.DETAIL, gaps.recursion),
    ("missing", Urgency.DETAIL, gaps.missing_spans),
]


def findings_of(analysis: Analysis, urgency: Urgency) -> list[Finding]:
    sources = [(kind, source) for kind, its, source in _SOURCES if its is urgency]
    return [Finding(kind, text, urgency) for kind, source in sources for text in source(analysis)]
