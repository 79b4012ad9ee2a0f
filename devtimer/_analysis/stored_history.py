"""A history of steps, and the monitor's samples, as a file holds them."""

from __future__ import annotations

import sys
from array import array
from itertools import pairwise
from typing import Annotated

from msgspec import Meta, Struct, structs

from .. import _files
from .samples import Samples
from .steps import SlowStep, Steps

Count = Annotated[int, Meta(ge=0, le=_files.MOST_COUNT)]
Seconds = Annotated[float, Meta(ge=0, le=_files.MOST_SECONDS)]
Amount = Annotated[float, Meta(ge=0, le=1e60)]
_MOST_WINDOWS, _MOST_COLUMNS = 4096, 1024
_SMALLEST = 1e-30  # a time between this and zero was never measured, and overflows a ratio


def _check_times(what: str, *times: float) -> None:
    if not all(each == 0 or _SMALLEST <= each <= _files.MOST_SECONDS for each in times):
        raise ValueError(f"{what} holds an impossible time")


def _packed(column: array[float]) -> bytes:
    if sys.byteorder == "big":
        (column := column[:]).byteswap()
    return column.tobytes()


def _unpacked(data: bytes) -> array[float]:
    column = array("f", data)
    if sys.byteorder == "big":
        column.byteswap()
    return column


class StoredSteps(Struct):
    cost: dict[str, Seconds]
    host: dict[str, Seconds]
    outlasting: dict[str, Seconds]
    behind: Count
    places: Annotated[list[Count], Meta(min_length=1, max_length=_MOST_WINDOWS)]
    numbers: list[int]
    counts: list[Annotated[int, Meta(ge=1, le=_files.MOST_COUNT)]]
    seconds: list[Seconds]
    window_cost: Annotated[dict[str, bytes], Meta(min_length=1, max_length=_MOST_COLUMNS)]
    window_own: dict[str, bytes]  # only the columns that differ from those of `window_cost`
    slowest: list[SlowStep]
    timed: list[Count] = []
    amounts: dict[str, list[Amount]] = {}

    def __post_init__(self) -> None:
        windows = len(self.places)
        columns = [*self.window_cost.values(), *self.window_own.values()]
        lists = (self.numbers, self.counts, self.seconds, self.timed or self.counts)
        lengths = {len(each) for each in lists} | {len(each) for each in self.amounts.values()}
        if lengths != {windows} or any(len(column) != 4 * windows for column in columns):
            raise ValueError("the history's lists and columns differ in length")
        ends = zip(pairwise(self.places), self.counts, strict=False)
        if any(place + count > following for (place, following), count in ends):
            raise ValueError("the history's windows overlap")
        if not self.window_own.keys() <= self.window_cost.keys() or "" in self.window_cost:
            raise ValueError("a column of the history has no name, or no cost")
        for column in map(_unpacked, columns):
            if not (sum(column) <= _files.MOST_SECONDS and min(column) >= 0):
                raise ValueError("a column of the history holds an impossible time")
        _check_times("the history", *self.seconds, *self.cost.values(), *self.outlasting.values())
        for slow in self.slowest:
            _check_times("a slow step", slow.seconds, slow.collecting, *slow.cost.values())

    @classmethod
    def of(cls, steps: Steps) -> dict[str, object]:
        cost, own = steps.window_cost, steps.window_own
        return vars(steps) | {
            "window_cost": {path: _packed(column) for path, column in cost.items()},
            "window_own": {path: _packed(each) for path, each in own.items() if each != cost[path]},
        }

    def restored(self) -> Steps:
        cost = {path: _unpacked(data) for path, data in self.window_cost.items()}
        own = cost | {path: _unpacked(data) for path, data in self.window_own.items()}
        fields = structs.asdict(self)
        fields.update(window_cost=cost, window_own=own)
        return Steps(**fields)


def check_samples(samples: Samples) -> None:
    if not (0 <= samples.count <= _files.MOST_COUNT and samples.squares >= 0):
        raise ValueError("the monitor's `count` or `squares` is impossible")
    _check_times("the monitor's record", samples.late, samples.blind)
    for seen in samples.by_path.values():
        _check_times("a path of the monitor's", *vars(seen).values())
        if seen.dry + seen.sync + seen.overlap > seen.seconds * 1.001:
            raise ValueError("the parts of a path of the monitor's exceed its `seconds`")
    for line in samples.lines:
        _check_times("a line of the monitor's", line.dry, line.sync)
