"""What the search for slow ranks finds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._records import item_by_name

LEAST_SHARE = 0.02  # of a step; a smaller excess is not reported
LEAST_EXCESS = 100e-6


class Straggler(NamedTuple):
    """A span that makes a rank late, by `excess` seconds a step."""

    rank: int
    path: str
    excess: float

    def __getitem__(self, key: Any) -> Any:
        return item_by_name(self, key)


class Imbalance(NamedTuple):
    """How much longer each step's slowest rank works than the mean of the ranks."""

    seconds: float
    share: float  # of the step
    path: str


@dataclass
class Findings:
    stragglers: list[Straggler] = field(default_factory=list)
    imbalance: Imbalance | None = None
    waits: set[str] = field(default_factory=set)  # paths that were found to wait for other ranks
    assumed: list[str] = field(default_factory=list)  # those of them that nobody had marked
    unclear: list[str] = field(default_factory=list)  # of these, some wait and some are slow
