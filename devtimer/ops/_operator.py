"""What an operator is, and the shorthand in which the catalogue defines them.

Built-in operators are written with NumPy's long-standing names, and are given the framework's own
namespace. No compatibility layer stands between them and it, because its wrappers do extra work.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ._inputs import ANY, Input, Params, Shape, ShapeOf, Shapes

FRAMEWORKS = ("torch", "cupy", "dpnp", "numpy", "jax")  # in the order in which they are tried
MATRIX: Shape = (1024, 1024)


class Named:
    """A function by its dotted name in the namespace, with keywords that it is always given."""

    def __init__(self, path: str, **keywords: Any) -> None:
        self.path, self.keywords = path, keywords


class Prepared(NamedTuple):
    """An implementation with work that a program would do once, and that is therefore not timed.

    `build` takes a `Context`, the inputs and the parameters. It returns the function to time and
    that function's arguments.
    """

    build: Callable[..., tuple[Callable[..., Any], list[Any]]]


# A function of the namespace, the inputs and the parameters, or the dotted name of one.
Body = str | Named | Prepared | Callable[..., Any]


class Composed(NamedTuple):
    """An implementation built from several of the framework's operations."""

    body: Body


class Context(NamedTuple):
    """What an operator that makes arrays from nothing is given in place of the namespace."""

    module: Any
    xp: Any
    rng: Any  # a generator like NumPy's or, in JAX, a key
    shape: Shape
    dtype: Any
    integer: Any  # the case's dtype if that is an integer one, or else int32
    on_device: Mapping[str, Any]  # the keywords that put a new array on the device


class MisfitError(Exception):
    """The shapes of an operator's inputs do not go together."""


@dataclass
class Operator:
    name: str
    category: str
    native: Body | None = None
    composed: Body | None = None  # for frameworks that lack `native`
    # Versions for single frameworks, which are given the framework's module in place of the
    # namespace. None means that the framework does not support the operator.
    special: dict[str, Body | Composed | None] = field(default_factory=dict)
    inputs: Sequence[Input] = (ANY,)
    params: Params = field(default_factory=dict)
    # The values that whole-number parameters may have. One that is not in `params` is optional:
    # it is passed, and is part of the case's name, only when the user gives it.
    ranges: Mapping[str, range] = field(default_factory=dict)
    sizing: Sequence[str] = ()  # parameters that only shape the inputs, and are not passed
    repeats: str | None = None  # the parameter that says how many times it takes each input
    shapes: Sequence[Shapes] = ((MATRIX,),)
    needs: str = "any"  # the shapes that it takes: any, rank (that of its default) or square
    largest: ShapeOf | None = None  # its largest array, where that is not an input
    # With this, each input can have a shape of its own. It returns the shape of the largest array
    # that is made, or raises MisfitError.
    agree: Callable[[Shapes, Params], Shape] | None = None
    leading: int = 0  # the input whose shape is then the case's
    integers: bool = False
    complexes: bool = False
    only_dtypes: Sequence[str] = ()  # the first is then its default
    # What a call has to read: its inputs whole, as many elements as it gives, or nothing.
    traffic: Literal["whole", "picked", "written"] | None = "whole"
    flops: Callable[[Shapes, Params], float] | None = None  # for real numbers
    factors_lu: bool = False
    backward: bool = True
    wants_context: bool = False  # its first argument is a `Context`
    wants_array_api: bool = False  # its namespace follows the array API standard
    opperf: Sequence[str] = ()

    @property
    def parameter_names(self) -> list[str]:
        return list(dict.fromkeys([*self.params, *self.ranges]))


BUILT_IN: dict[str, Operator] = {}  # filled when the catalogue is imported


def category(title: str, **shared: Any) -> Callable[..., None]:
    """Return a function that adds one built-in operator to this category at each call.

    A keyword that is a framework's name goes into `Operator.special`.
    """

    def add(name: str, native: Body | None = "", opperf: str = "", **options: Any) -> None:
        options = shared | options
        special = {key: options.pop(key) for key in FRAMEWORKS if key in options}
        shapes = [(options.pop("shape", MATRIX),)]
        body = name if native == "" else native
        BUILT_IN[name] = Operator(
            name, title, body, special=special, shapes=shapes, opperf=opperf.split(), **options
        )

    return add
