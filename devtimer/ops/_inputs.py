"""Seeded inputs that are valid for an operator's domain."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

Shape = tuple[int, ...]
Shapes = tuple[Shape, ...]  # one shape that all inputs follow from, or one for each input
Params = dict[str, Any]
ShapeOf = Callable[[Shape, Params], Shape]


def _turned(rng: Any, values: Any) -> Any:
    """Each value gets a random phase and keeps its magnitude, so that nothing overflows."""
    import numpy

    return values * numpy.exp(1j * rng.uniform(-numpy.pi, numpy.pi, values.shape))


def _turned_alike(rng: Any, matrix: Any) -> Any:
    """Rows and columns get opposite phases, so that a symmetric matrix becomes Hermitian."""
    import numpy

    phases = _turned(rng, numpy.ones(len(matrix)))
    return phases[:, None] * matrix * phases.conj()


@dataclass(frozen=True)
class Input:
    """One argument, made on the host by NumPy so that every framework gets the same values."""

    # Called with a random generator, this input's shape, the case's shape and the parameters.
    values: Callable[[Any, Shape, Shape, Params], Any]
    shape: ShapeOf = lambda shape, params: shape
    dtype: str | None = None  # None means the case's dtype
    differentiable: bool = True
    to_complex: Callable[[Any, Any], Any] = _turned  # given a random generator and the values
    shared: bool = False  # a multi-tensor operator takes it once, and not for each tensor

    def shaped(self, shape: ShapeOf) -> Input:
        return replace(self, shape=shape)

    @property
    def constant(self) -> Input:
        return replace(self, differentiable=False)


def between(low: float, high: float) -> Input:
    return Input(lambda rng, own, *_: rng.uniform(low, high, own))


def below(limit: Callable[[Shape, Params], int], least: int = 0) -> Input:
    """Indices from `least` up to, but not including, a limit that depends on the case."""
    return Input(
        lambda rng, own, shape, params: rng.integers(least, limit(shape, params), own),
        dtype="int64",
        differentiable=False,
    )


def _matrix(rng: Any, own: Shape, *_: object) -> Any:
    """Symmetric and diagonally dominant, so positive definite and well conditioned."""
    import numpy

    noise = rng.uniform(-0.25, 0.25, own) / own[-1]
    return noise + noise.T + numpy.eye(own[-1])


def _lower(*arguments: Any) -> Any:
    import numpy

    return numpy.tril(_matrix(*arguments))


ANY = Input(lambda rng, own, *_: rng.standard_normal(own))
POSITIVE = between(0.5, 2)
UNIT = between(-0.9, 0.9)
NEAR_ONE = between(0.999, 1.001)
BOOL = Input(lambda rng, own, *_: rng.random(own) < 0.5, dtype="bool", differentiable=False)
DEFINITE = Input(_matrix, to_complex=_turned_alike)
LOWER = Input(_lower, to_complex=_turned_alike)
COLUMNS = below(lambda shape, _: shape[-1]).shaped(lambda shape, _: (*shape[:-1], 1))
ROWS = below(lambda shape, _: shape[0]).shaped(lambda shape, _: shape[:1])

DOMAINS = {"any": ANY, "positive": POSITIVE, "unit": UNIT, "bool": BOOL, "definite": DEFINITE}
