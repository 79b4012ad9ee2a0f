"""Small cases of the built-in operators, and their values in any framework."""

import functools

from devtimer.ops._case import Case
from devtimer.ops._catalogue import BUILT_IN
from devtimer.ops._frameworks import open_framework, outputs_of
from devtimer.ops._layouts import parse_layouts
from devtimer.ops._preparation import prepare
from devtimer.ops._spelling import parse_shapes

QUICK = {"shape": "8x8", "warmup": 1, "runs": 3, "device": "cpu"}
FLAGS = ["--warmup", "1", "--runs", "3", "--device", "cpu", "--framework", "numpy"]

opened = functools.cache(open_framework)


def small_case(name, shape=None, dtype=None, strides="contiguous", **params):
    op = BUILT_IN[name]
    (shapes,) = parse_shapes(shape or [min(size, 8) for size in op.shapes[0][0]], "shape")
    params = op.params | ({op.repeats: 2} if op.repeats else {}) | params
    dtype = dtype or (*op.only_dtypes, "float32")[0]
    return Case(op, shapes, dtype, params, *parse_layouts(strides, "strides"))


def to_numpy(array):
    import numpy

    if hasattr(array, "detach"):  # torch
        return array.detach().cpu().numpy()
    if hasattr(array, "asnumpy"):  # dpnp
        return array.asnumpy()
    return array.get() if hasattr(array, "get") else numpy.asarray(array)  # CuPy has `get`


def compute(case, framework):
    """The inputs and the outputs, in NumPy. None if the case is unsupported."""
    with framework.current(case), framework.fallbacks():
        try:
            call, inputs = prepare(case, framework, seed=0)
        except NotImplementedError:
            return None
        outputs = outputs_of(call.function(*call.arguments))
        return [[to_numpy(x) for x in arrays] for arrays in (inputs, outputs)]
