"""The operators that can be run: the built-in ones, and those that the program registers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._text import suggestion
from ._catalogue import BUILT_IN
from ._inputs import DOMAINS, Params
from ._operator import FRAMEWORKS, MATRIX, Composed, Operator
from ._spelling import listed, parse_shapes

_operators = dict(BUILT_IN)


def operators() -> Mapping[str, Operator]:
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
        shapes: Its default cases. "128x64:64x32" gives each input a shape of its own.
        composed: False if it is a single operation of the framework's, to be shown as native.
        frameworks: For torch, numpy, cupy, dpnp or jax, a function that takes that module
            instead, or None if the operator is unsupported there.
    """
    if name in _operators and not replace:
        raise ValueError(f"an operator named {name!r} exists; pass replace=True to replace it")
    domains = ["any"] * inputs if isinstance(inputs, int) else listed(inputs)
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
        agree=lambda shapes, _: shapes[0],
        integers=True,
        complexes=True,
        traffic=None,
        wants_array_api=True,
        backward=backward,
    )
