"""How an input lies in memory. Strides count elements, as torch's do."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ._inputs import Shape
from ._spelling import by_case_and_input, known, parse_sizes, shapes_text

Strides = tuple[int, ...]
Layout = str | Strides
Layouts = tuple[Layout, ...]  # one for every input that can have it, or one for each input

CONTIGUOUS: Layouts = ("contiguous",)
_LEAST_RANKS = {"contiguous": 0, "transposed": 2, "stepped": 1, "channels_last": 3}


def _layout(item: Any, where: str) -> Layout:
    if isinstance(item, str) and item.strip()[:1].isalpha():
        return known(item, _LEAST_RANKS, f"layout in {where}:")
    if strides := parse_sizes(item, where, least=0):
        return strides
    raise ValueError(
        f"{where}: {item!r:.80} is not a layout; use one of {', '.join(_LEAST_RANKS)}, "
        "or strides from 0 in elements, as in 2048x1"
    )


def parse_layouts(value: Any, where: str) -> list[Layouts]:
    """The layouts of one case or of several."""
    cases = (tuple(_layout(part, where) for part in parts) for parts in by_case_and_input(value))
    return list(dict.fromkeys(CONTIGUOUS if {*each} == {*CONTIGUOUS} else each for each in cases))


def layouts_text(layouts: Layouts) -> str | None:
    """None for contiguous inputs."""
    text = ":".join(each if isinstance(each, str) else shapes_text([each]) for each in layouts)
    return None if layouts == CONTIGUOUS else text


def suits(layout: Layout, shape: Shape) -> bool:
    if isinstance(layout, str):
        return len(shape) >= _LEAST_RANKS[layout]
    return len(shape) == len(layout)


def _packed(shape: Shape, outermost_first: Iterable[int], step: int = 1) -> Strides:
    strides = [0] * len(shape)
    for axis in reversed(list(outermost_first)):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def strides_of(layout: Layout, shape: Shape) -> Strides | None:
    """None if the input is simply contiguous, as it is when the layout does not suit its rank."""
    rank = len(shape)
    if layout == "contiguous" or not suits(layout, shape):
        return None
    if not isinstance(layout, str):
        return layout
    if layout == "stepped":
        return _packed(shape, range(rank), step=2)
    if layout == "transposed":
        return _packed(shape, [*range(rank - 2), rank - 1, rank - 2])
    return _packed(shape, [0, *range(2, rank), 1])


def extent(shape: Shape, strides: Strides | None) -> int:
    """How many elements the memory behind an input has."""
    steps = strides or _packed(shape, range(len(shape)))
    return 1 + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
