"""How many samples each step had. There are two ways to tell, and each may fail.

The first counts what loaders gave. The second counts the rows of the models' inputs. A way holds
only if it has given a plain answer for every step, and without one no figure is given. A loader may
give batches that are never used, and a model may take one batch twice. So if both ways hold, the
smaller count is right.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from .._log.events import BACKWARD, DATA, Phase

# Steps hold both sums among their counts, under names that no keyword has.
FETCHED, IN_INPUTS = "\0fetched", "\0in inputs"
_SPARE_BATCHES = 2  # a step may fetch so many ahead, beside one more for each that it trains on


class SampleWays:
    def __init__(self) -> None:
        self._totals = {FETCHED: 0, IN_INPUTS: 0}  # of the ways that hold
        self._input: Hashable = None  # what the inputs have had in common
        self._sizes_before: set[int | None] = set()  # of the last step's batches
        self._begin_step()

    def _begin_step(self) -> None:
        self._sums: Counter[str] = Counter()
        self._failed: set[str] = set()
        self._sizes: set[int | None] = set()
        self._batches: Counter[int | None] = Counter()  # by loader
        self._forwards = self._backwards = 0

    @property
    def way(self) -> str | None:
        totals = self._totals.copy()
        return min(totals, key=totals.__getitem__, default=None)

    def add(self, phase: Phase, only_infers: bool) -> None:
        way = FETCHED if phase.kind is DATA else IN_INPUTS
        if phase.samples is None:
            self._failed.add(way)
        if phase.kind is BACKWARD:
            self._backwards += 1
            return
        self._sums[way] += phase.samples or 0
        if way is FETCHED:
            if phase.samples != 0 and FETCHED not in self._failed:
                self._batches[phase.source] += 1
            self._sizes.add(phase.samples)
            return
        self._forwards += 1
        # Inputs that change their shape may be the growing text of one generation.
        this = (phase.source, phase.shape[1:] if only_infers else None)
        self._input = self._input or this
        sizes = self._sizes | self._sizes_before
        if this != self._input or (sizes and phase.samples not in sizes):
            self._failed.add(way)

    def end_step(self, only_infers: bool) -> dict[str, int]:
        """Return the step's samples by each way that holds."""
        sums, failed = self._sums, self._failed
        if sums:
            failed |= {FETCHED, IN_INPUTS} - sums.keys()
        most = 2 * (self._forwards if only_infers else self._backwards) + _SPARE_BATCHES
        if max(self._batches.values(), default=0) > most:
            failed.add(FETCHED)
        if self._forwards > most:
            failed.add(IN_INPUTS)
        self._totals = {way: n + sums[way] for way, n in self._totals.items() if way not in failed}
        if not only_infers:  # each step may train another model
            self._input = None
        self._sizes_before = self._sizes
        self._begin_step()
        return {way: sums[way] for way in self._totals if way in sums}
