"""The recompiles that a framework has told of, added up by function and line."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._log.events import Recompiled

if TYPE_CHECKING:
    from .._analysis.samples import Recompile

_MOST = 64
_FEWEST_UNSURE = 3  # a few may well be the first compiles of functions that only look alike


class Recompiles:
    def __init__(self) -> None:
        self._sums: dict[object, Recompiled] = {}

    def add(self, event: Recompiled) -> None:
        detail = event.detail
        key = (detail.function, detail.file, detail.line, event.is_sure)
        if earlier := self._sums.get(key):
            detail.count += earlier.detail.count
            detail.seconds += earlier.detail.seconds
        if earlier or len(self._sums) < _MOST:
            self._sums[key] = event

    def copy(self) -> list[Recompile]:
        events = list(self._sums.values())
        return [e.detail for e in events if e.is_sure or e.detail.count >= _FEWEST_UNSURE]
