"""What an operator is, and the registry of them."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._text import suggestion
from ._inputs import ANY, DOMAINS, Input, Params, Shape, ShapeOf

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
    # By framework. These get its own module in place of the namespace; None is unsupported.
    special: dict[str, Body | Composed | None] = field(default_factory=dict)
    inputs: Sequence[Input] = (ANY,)
    params: Params = field(default_factory=dict)
    shapes: Sequence[Shape] = (MATRIX,)
    needs: str = "any"  # the shapes that it takes: any, rank (that of its default) or square
    largest: ShapeOf | None = None  # its largest array, where that is not an input
    integers: bool = False
    backward: bool = True
    wants_context: bool = False  # the first argument is a Context, as for random sampling
    opperf: Sequence[str] = ()

    def misfit(self, shape: Shape) -> str | None:
        example = "x".join(map(str, self.shapes[0]))
        if self.needs != "any" and len(shape) != len(self.shapes[0]):
            return f"needs a shape like {example}"
        return (
            f"needs a square shape like {example}"
            if self.needs == "square" and len(set(shape)) > 1
            else None
        )


_operators: dict[str, Operator] = {}


def category(title: str, **shared: Any) -> Callable[..., None]:
    """A function that adds one operator a line. Keywords that are frameworks' names are special."""

    def add(name: str, native: Body | None = "", opperf: str = "", **options: Any) -> None:
        options = shared | options
        special = {key: options.pop(key) for key in FRAMEWORKS if key in options}
        body = name if native == "" else native
        _operators[name] = Operator(
            name, title, body, special=special, opperf=opperf.split(), **options
        )

    return add


def operators() -> dict[str, Operator]:
    importlib.import_module("._catalogue", __package__)
    return _operators


def register(
    name: str,
    function: Callable[..., Any] | None = None,
    *,
    category: str = "custom",
    inputs: int | Sequence[str] = 1,
    shapes: Sequence[Sequence[int] | str] = (MATRIX,),
    params: Params | None = None,
    backward: bool = True,
    composed: bool = True,
    replace: bool = False,
    **frameworks: Callable[..., Any] | None,
) -> None:
    """Add an operator: `register("cube", lambda xp, x: x * x * x)`.

    Args:
        function: Takes an array API namespace, the inputs, and `params` as keywords.
        inputs: How many, or each one's domain: any, positive, unit, bool or definite.
        composed: False if it is a single operation of the framework's, to be shown as native.
        frameworks: For torch, numpy, cupy or dpnp, a function that takes that module instead,
            or None if the operator is unsupported there.
    """
    from ._plan import parse_shapes

    if name in operators() and not replace:
        raise ValueError(f"an operator named {name!r} exists; pass replace=True to replace it")
    domains = (
        ["any"] * inputs
        if isinstance(inputs, int)
        else [inputs]
        if isinstance(inputs, str)
        else inputs
    )
    for kind, words, known in ("keyword", frameworks, FRAMEWORKS), ("domain", domains, DOMAINS):
        for word in words:
            if word not in known:
                raise ValueError(
                    f"unknown {kind} {word!r}.{suggestion(word, known)} Use {', '.join(known)}."
                )
    bodies = [body for body in (function, *frameworks.values()) if body is not None]
    if not (bodies and all(map(callable, bodies))):
        raise TypeError("an operator needs a function, such as `lambda xp, x: xp.sin(x)`")
    _operators[name] = Operator(
        name,
        category,
        native=None if composed else function,
        composed=function,
        special={
            key: Composed(body) if body and composed else body for key, body in frameworks.items()
        },
        inputs=[DOMAINS[domain] for domain in domains],
        params=dict(params or {}),
        shapes=parse_shapes(shapes, "shapes"),
        needs="square" if "definite" in domains else "any",
        integers=True,
        backward=backward,
    )
