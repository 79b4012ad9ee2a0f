"""How many samples each step had. There are two ways to tell, and each may fail.

The first counts what loaders gave. The second counts the rows of the models' inputs. A way holds
only if it has given a plain answer for every step, and without one no figure is given.
"""

from __future__ import annotations

from collections.abc import Hashable

from .._log.events import DATA, Phase

# Steps hold both sums among their counts, under names that no keyword has.
FETCHED, IN_INPUTS = "\0fetched", "\0in inputs"


class SampleWays:
    def __init__(self) -> None:
        self._holding = [FETCHED, IN_INPUTS]
        self._input: Hashable = None  # what the inputs have had in common
        self._used: set[str] = set()  # the ways that this step has had a phase for

    @property
    def way(self) -> str | None:
        return self._holding[0] if self._holding else None

    def way_for(self, phase: Phase, only_infers: bool) -> str:
        """The way for which this phase's samples count."""
        way = FETCHED if phase.kind is DATA else IN_INPUTS
        self._used.add(way)
        if way is IN_INPUTS:
            # Inputs that change their shape may be the growing text of one generation.
            this = (phase.source, phase.shape[1:] if only_infers else None)
            if self._input is None:
                self._input = this
            elif this != self._input:
                self._drop(way)
        if phase.samples is None:
            self._drop(way)
        return way

    def end_step(self, only_infers: bool) -> None:
        if self._used:
            if len(self._used) == 1:
                self._drop(IN_INPUTS if FETCHED in self._used else FETCHED)
            self._used = set()
        if not only_infers:  # each step may train another model
            self._input = None

    def _drop(self, way: str) -> None:
        if way in self._holding:
            self._holding.remove(way)
