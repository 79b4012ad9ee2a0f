"""The work in one forward call, from which its rates follow.

Both counts are what the operator has to do, and not what an implementation spends. They are
therefore the same for a native and a composed implementation.
"""

from __future__ import annotations

import math
from typing import Any

from . import _dtypes
from ._case import Case

_REAL_OPERATIONS_IN_A_COMPLEX_ONE = 4  # a complex multiply-add is four real ones


def _bytes_in(array: Any) -> int:
    return int(math.prod(array.shape) * array.dtype.itemsize)


def bytes_moved(case: Case, inputs: list[Any], outputs: list[Any]) -> int | None:
    """Each element that is needed is read once, and each output is written once."""
    if case.op.traffic is None:
        return None
    written = sum(map(_bytes_in, outputs))
    if case.op.traffic == "written":
        return written
    sizes = [
        (argument.input, min(_bytes_in(array), argument.extent * array.dtype.itemsize))
        for argument, array in zip(case.arguments, inputs, strict=True)
    ]
    if case.op.traffic == "picked":  # the inputs with a dtype of their own say what to pick
        return 2 * written + sum(size for kind, size in sizes if kind.dtype)
    first, *others = [size for _, size in sizes] or [0]
    return written + round(first * _share_under_windows(case)) + sum(others)


def _share_under_windows(case: Case) -> float:
    """Windows that are smaller than their stride leave part of the input unread."""
    stride, name = case.params.get("stride"), case.op.name
    if not stride or "transpose" in name:
        return 1.0
    _, _, *lengths = case.input_shapes[0]
    window = case.input_shapes[1][2:] if "conv" in name else [case.params["size"]] * len(lengths)
    return math.prod(min(1.0, size / stride) for size in window)


def flops(case: Case) -> float | None:
    if case.op.flops is None:
        return None
    factor = _REAL_OPERATIONS_IN_A_COMPLEX_ONE if _dtypes.is_complex(case.dtype) else 1
    return factor * case.op.flops(case.input_shapes, case.params)
