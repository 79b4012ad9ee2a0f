"""What an operator is, and the shorthand in which the catalogue defines them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ._inputs import ANY, Input, Params, Shape, ShapeOf

FRAMEWORKS = ("torch", "cupy", "dpnp", "numpy")
MATRIX: Shape = (1024, 1024)

# A function of the array API namespace and the inputs, or the dotted name of one in the namespace.
Body = str | Callable[..., Any]


class Composed(NamedTuple):
    """An implementation built from several of the framework's operations."""

    body: Callable[..., Any]


@dataclass
class Operator:
    name: str
    category: str
    native: Body | None = None
    composed: Callable[..., Any] | None = None  # for frameworks that lack `native`
    # Versions for single frameworks, which are given the framework's module in place of the
    # namespace. None means that the framework does not support the operator.
    special: dict[str, Body | Composed | None] = field(default_factory=dict)
    inputs: Sequence[Input] = (ANY,)
    params: Params = field(default_factory=dict)
    shapes: Sequence[Shape] = (MATRIX,)
    needs: str = "any"  # the shapes that it takes: any, rank (that of its default) or square
    largest: ShapeOf | None = None  # its largest array, where that is not an input
    integers: bool = False
    backward: bool = True
    wants_context: bool = False  # its first argument holds the generator, shape and dtype
    opperf: Sequence[str] = ()

    def misfit(self, shape: Shape) -> str | None:
        """Why the operator cannot take this shape, or None if it can."""
        example = "x".join(map(str, self.shapes[0]))
        if self.needs != "any" and len(shape) != len(self.shapes[0]):
            return f"needs a shape like {example}"
        return (
            f"needs a square shape like {example}"
            if self.needs == "square" and len(set(shape)) > 1
            else None
        )


BUILT_IN: dict[str, Operator] = {}  # filled when the catalogue is imported


def category(title: str, **shared: Any) -> Callable[..., None]:
    """Return a function that adds one built-in operator to this category at each call.

    A keyword that is a framework's name goes into `Operator.special`.
    """

    def add(name: str, native: Body | None = "", opperf: str = "", **options: Any) -> None:
        options = shared | options
        special = {key: options.pop(key) for key in FRAMEWORKS if key in options}
        body = name if native == "" else native
        BUILT_IN[name] = Operator(
            name, title, body, special=special, opperf=opperf.split(), **options
        )

    return add
