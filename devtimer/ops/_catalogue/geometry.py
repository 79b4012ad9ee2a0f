"""Which shapes of inputs go together, and how much arithmetic they make.

The rules are for `Operator.agree`, and the counts for `Operator.flops`. A multiply-add is two.
"""

from __future__ import annotations

import itertools
import math

from .._inputs import Params, Shape, Shapes
from .._operator import MisfitError


def _require(holds: bool, form: str) -> None:
    if not holds:
        raise MisfitError(f"needs shapes of the form {form}, with one size for each letter")


def broadcast(shapes: Shapes, _: Params) -> Shape:
    columns = list(itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1))
    if any(len({*sizes} - {1}) > 1 for sizes in columns):
        raise MisfitError("needs shapes that broadcast together")
    return tuple(map(max, reversed(columns)))


def joined(shapes: Shapes, _: Params) -> Shape:
    _require(len({shape[1:] for shape in shapes}) == 1, "AxN:BxN:CxN")
    return (sum(shape[0] for shape in shapes), *shapes[0][1:])


def taken(shapes: Shapes, _: Params) -> Shape:
    table, at = shapes
    _require(len(at) == 1, "RxC:N")
    return (*at, *table[1:])


def embedded(shapes: Shapes, _: Params) -> Shape:
    at, table = shapes
    return (*at, *table[1:])


def gathered(shapes: Shapes, _: Params) -> Shape:
    source, at = shapes
    _require(source[:-1] == at[:-1], "RxC:RxN")
    return at


def product(shapes: Shapes, _: Params) -> Shape:
    a, b = shapes
    form = "MxK:KxN" if len(a) == 2 else "BxMxK:BxKxN"
    _require(len(a) == len(b) and a[:-2] == b[:-2] and a[-1] == b[-2], form)
    return (*a[:-1], b[-1])


def product_flops(shapes: Shapes, _: Params) -> float:
    a, b = shapes[-2:]
    return 2 * math.prod(a) * b[-1]


def product_and_sum(shapes: Shapes, _: Params) -> Shape:
    c, a, b = shapes
    _require(len(a) == len(b) == 2 and a[1] == b[0] and c == (a[0], b[1]), "MxN:MxK:KxN")
    return c


def column_products(shapes: Shapes, _: Params) -> Shape:
    a, b = shapes
    _require(a[1:] == b[1:], "MxK:NxK")
    return (a[0], *b)


def system(shapes: Shapes, _: Params) -> Shape:
    a, b = shapes
    _require(len(b) == 2 and a[0] == b[0], "NxN:NxK")
    return b


def triangular_flops(shapes: Shapes, _: Params) -> float:
    return shapes[0][0] ** 2 * shapes[1][1]


def solve_flops(shapes: Shapes, params: Params) -> float:
    return 2 / 3 * shapes[0][0] ** 3 + 2 * triangular_flops(shapes, params)


def linear(shapes: Shapes, _: Params) -> Shape:
    x, weights, bias = shapes
    _require(weights == (*bias, x[-1]) and len(bias) == 1, "MxK:NxK:N")
    return (*x[:-1], *bias)


def linear_flops(shapes: Shapes, _: Params) -> float:
    return 2 * math.prod(shapes[0]) * shapes[1][0]


def lstm_flops(shapes: Shapes, _: Params) -> float:
    x, *weights = shapes
    return 2 * math.prod(x[:2]) * sum(map(math.prod, weights))


def attention(shapes: Shapes, _: Params) -> Shape:
    q, k, v = shapes
    fits = len(k) == len(q) and q[:2] == k[:2] and q[-1] == k[-1] and k[:-1] == v[:-1]
    _require(fits, "BxHxLxD:BxHxSxD:BxHxSxE")
    return (*q[:-1], max(k[-2], v[-1]))


def attention_flops(shapes: Shapes, _: Params) -> float:
    q, k, v = shapes
    return 2 * math.prod(q[:-1]) * k[-2] * (q[-1] + v[-1])


def _windows(shapes: Shapes, params: Params) -> Shape:
    """How many places the kernel takes along each axis."""
    x, kernel = shapes
    stride, padding = params.get("stride", 1), params.get("padding", 0)
    return tuple(
        (n + 2 * padding - k) // stride + 1 for n, k in zip(x[2:], kernel[2:], strict=True)
    )


def convolution(shapes: Shapes, params: Params) -> Shape:
    x, kernel = shapes
    form = "NxCxL:OxCxK" if len(x) == 3 else "NxCxHxW:OxCxKxK"
    _require(len(x) == len(kernel) and x[1] == kernel[1], form)
    if min(_windows(shapes, params)) < 1:
        raise MisfitError("needs a kernel no larger than its padded input")
    padded = (*x[:2], *(n + 2 * params.get("padding", 0) for n in x[2:]))
    return max(padded, (x[0], kernel[0], *_windows(shapes, params)), key=math.prod)


def convolution_flops(shapes: Shapes, params: Params) -> float:
    return 2 * shapes[0][0] * math.prod(_windows(shapes, params)) * math.prod(shapes[1])


def transposed_convolution(shapes: Shapes, params: Params) -> Shape:
    x, kernel = shapes
    form = "NxCxL:CxOxK" if len(x) == 3 else "NxCxHxW:CxOxKxK"
    _require(len(x) == len(kernel) and x[1] == kernel[0], form)
    sizes = [(n - 1) * params.get("stride", 1) + k for n, k in zip(x[2:], kernel[2:], strict=True)]
    if min(sizes) <= 2 * params.get("padding", 0):
        raise MisfitError("needs less padding, to leave some output")
    return (x[0], kernel[1], *sizes)


def transposed_convolution_flops(shapes: Shapes, _: Params) -> float:
    return 2 * math.prod(shapes[0]) * math.prod(shapes[1][1:])
