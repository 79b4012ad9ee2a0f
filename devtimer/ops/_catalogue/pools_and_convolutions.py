"""Pooling and convolution, which slide a window over signals or images."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._inputs import ANY
from .._operator import Named, category
from . import geometry
from .networks import IMAGES, WEIGHTS

SIGNALS = (32, 16, 1024)
STRIDES, PADDINGS = range(1, 65537), range(65537)


def _places(
    kernel: Sequence[int], counts: Sequence[int], stride: int
) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
    """The index of each place in the kernel, and that of the elements which it meets."""
    for place in itertools.product(*map(range, kernel)):
        ends = (at + (count - 1) * stride + 1 for at, count in zip(place, counts, strict=True))
        yield (..., *place), (..., *map(slice, place, ends, itertools.repeat(stride)))


def _pool(reduction: str) -> Callable[..., Any]:
    def pool(xp: Any, x: Any, size: int, stride: int | None = None) -> Any:
        counts = [(length - size) // (stride or size) + 1 for length in x.shape[2:]]
        if stride is None or stride == size:  # the windows tile the input
            whole = x[(..., *(slice(count * size) for count in counts))]
            cells = whole.reshape(*x.shape[:2], *(n for count in counts for n in (count, size)))
            return getattr(cells, reduction)(axis=tuple(range(3, cells.ndim, 2)))
        parts = [x[met] for _, met in _places([size] * len(counts), counts, stride)]
        total = functools.reduce(xp.maximum if reduction == "max" else xp.add, parts)
        return total / len(parts) if reduction == "mean" else total

    return pool


def _torch_pool(name: str) -> Callable[..., Any]:
    return lambda torch, x, size, stride=None: getattr(torch.nn.functional, name)(x, size, stride)


def _jax_pool(start: float, combine: str) -> Callable[..., Any]:
    def pool(jax: Any, x: Any, size: int, stride: int | None = None) -> Any:
        window, steps = ((1, 1, *[n] * (x.ndim - 2)) for n in (size, stride or size))
        return jax.lax.reduce_window(x, start, getattr(jax.lax, combine), window, steps, "VALID")

    return pool


def _convolve(xp: Any, x: Any, weights: Any, stride: int = 1, padding: int = 0) -> Any:
    """A matrix product for each place in the kernel."""
    if padding:
        x = xp.pad(x, [(0, 0)] * 2 + [(padding, padding)] * (x.ndim - 2))
    kernel, total = weights.shape[2:], 0
    counts = [(n - k) // stride + 1 for n, k in zip(x.shape[2:], kernel, strict=True)]
    for place, met in _places(kernel, counts, stride):
        total = total + xp.tensordot(x[met], weights[place], axes=((1,), (1,)))
    return xp.moveaxis(total, -1, 1)


def _convolve_transposed(xp: Any, x: Any, weights: Any, stride: int = 1, padding: int = 0) -> Any:
    shape = geometry.transposed_convolution((x.shape, weights.shape), {"stride": stride})
    total = xp.zeros_like(x, shape=shape, order="C")
    for place, met in _places(weights.shape[2:], x.shape[2:], stride):
        total[met] += xp.moveaxis(xp.tensordot(x, weights[place], axes=((1,), (0,))), -1, 1)
    return total[(..., *(slice(padding, n - padding) for n in shape[2:]))]


def _jax_convolve(jax: Any, x: Any, weights: Any, stride: int = 1, padding: int = 0) -> Any:
    rank = x.ndim - 2
    return jax.lax.conv_general_dilated(x, weights, [stride] * rank, [(padding, padding)] * rank)


def _jax_transposed(jax: Any, x: Any, weights: Any, stride: int = 1, padding: int = 0) -> Any:
    axes = "HW"[: x.ndim - 2]
    return jax.lax.conv_transpose(
        x,
        weights,
        [stride] * len(axes),
        [(size - 1 - padding,) * 2 for size in weights.shape[2:]],
        dimension_numbers=(f"NC{axes}", f"OI{axes}", f"NC{axes}"),
        transpose_kernel=True,
    )


KERNEL = WEIGHTS.shaped(lambda s, p: (s[1], s[1], *[p["size"]] * (len(s) - 2)))

for dimensions, shape in (1, SIGNALS), (2, IMAGES):
    axes, suffix = (-2, -1)[-dimensions:], f"{dimensions}d"
    op = category("pooling", needs="rank", shape=shape)
    for kind, reduction, own in (
        ("max", "max", {"jax": _jax_pool(float("-inf"), "max")}),
        ("avg", "mean", {}),
        ("sum", "sum", {"jax": _jax_pool(0.0, "add")}),
    ):
        name, title = f"{kind}_pool{suffix}", f"{kind.title()}Pool{suffix.upper()}"
        op(
            name,
            None,
            title,
            params={"size": 2},
            ranges={"stride": STRIDES},
            composed=_pool(reduction),
            **own,
            **({} if kind == "sum" else {"torch": _torch_pool(name)}),
        )
        op(
            f"global_{name}",
            Named(reduction, axis=axes),
            f"Global{title}",
            torch=Named(reduction.replace("max", "amax"), dim=axes),
        )

    shared = {
        "needs": "rank",
        "shape": shape,
        "inputs": [ANY, KERNEL],
        "params": {"size": 3},
        "sizing": ["size"],
        "ranges": {"stride": STRIDES, "padding": PADDINGS},
    }
    category("convolution", **shared)(
        f"conv{suffix}",
        None,
        f"Conv{suffix.upper()}",
        agree=geometry.convolution,
        flops=geometry.convolution_flops,
        torch=f"conv{suffix}",
        jax=_jax_convolve,
        composed=_convolve,
    )
    category("transposed_convolution", **shared)(
        f"conv_transpose{suffix}",
        None,
        f"Conv{suffix.upper()}Transpose",
        agree=geometry.transposed_convolution,
        flops=geometry.transposed_convolution_flops,
        torch=f"conv_transpose{suffix}",
        jax=_jax_transposed,
        composed=_convolve_transposed,
    )
