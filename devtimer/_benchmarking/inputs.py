"""Copies of a function's inputs, laid out in memory as the originals are."""

from __future__ import annotations

import copy
import dataclasses
import sys
import types
from typing import Any

from .answers import arrays_in, is_array


def _of_numpy(array: Any) -> Any:
    import numpy

    if type(array) is not numpy.ndarray or array.flags.forc or array.dtype.hasobject:
        return copy.copy(array)
    reaches = [step * (size - 1) for step, size in zip(array.strides, array.shape, strict=True)]
    memory = numpy.empty(sum(map(abs, reaches)) + array.itemsize, "uint8")
    start = -sum(reach for reach in reaches if reach < 0)
    result: Any = numpy.ndarray(array.shape, array.dtype, memory, start, array.strides)
    result[...] = array
    return result


def _of_array(array: Any, keeps_graph: bool) -> Any:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(array, torch.Tensor):
        if keeps_graph and array.requires_grad:
            return array
        is_dense = array.layout is not torch.strided or array.is_contiguous()
        result = array.detach().clone() if is_dense else copy.deepcopy(array.detach())
        return result.requires_grad_(array.requires_grad)
    return _of_numpy(array) if numpy and isinstance(array, numpy.ndarray) else copy.copy(array)


def copied(whole: Any) -> Any:
    """A copy of the arrays and the plain containers in a value. Other objects are shared.

    So are the tensors of an autograd graph, since their copies would not be connected.
    """
    keeps_graph = any(getattr(each, "grad_fn", None) for each in arrays_in(whole))
    arrays: dict[int, Any] = {}  # an array that is given twice stays one array

    def of(value: Any) -> Any:
        if is_array(value):
            if id(value) not in arrays:
                arrays[id(value)] = _of_array(value, keeps_graph)
            return arrays[id(value)]
        if type(value) in (list, tuple):
            return type(value)(map(of, value))
        if isinstance(value, tuple) and hasattr(value, "_make"):
            return value._make(map(of, value))
        is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
        if not (is_record or isinstance(value, dict | set | bytearray | types.SimpleNamespace)):
            return value
        result = copy.copy(value)
        if is_record:
            for each in dataclasses.fields(value):
                object.__setattr__(result, each.name, of(getattr(value, each.name)))
        elif isinstance(value, dict):
            result.update({key: of(part) for key, part in value.items()})
        elif isinstance(value, types.SimpleNamespace):
            vars(result).update(of(vars(value)))
        return result

    return of(whole)


def copies_lose_strides(value: Any) -> bool:
    pairs = zip(arrays_in(value), arrays_in(copied(value)), strict=True)
    return any(getattr(a, "strides", None) != getattr(b, "strides", None) for a, b in pairs)
