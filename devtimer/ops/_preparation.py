"""Makes a case's inputs, and the call that is to be timed."""

from __future__ import annotations

import zlib
from typing import Any

from . import _dtypes
from ._case import Argument, Case
from ._frameworks import ArrayFramework, BoundCall
from ._layouts import layouts_text
from ._result import Result


def expected_result(case: Case, framework: ArrayFramework) -> Result:
    """The case with the status that it is expected to have. Nothing is allocated or run."""
    result = Result(
        case.op.name,
        case.op.category,
        framework.name,
        framework.label,
        list(case.shapes[0]),
        case.dtype,
        case.params,
        "unsupported",
        input_shapes=list(map(list, case.shapes)) if case.has_own_shapes else None,
        strides=layouts_text(case.layouts),
    )
    try:
        result.status = framework.implementation(case).status
    except NotImplementedError as error:
        result.reason = str(error)
    else:
        if reason := framework.silent_fallback(case):
            result.status, result.reason = "host fallback", reason
    return result


def _values(rng: Any, argument: Argument, case: Case) -> Any:
    import numpy

    kind = argument.input
    if kind.dtype is None and _dtypes.is_integer(case.dtype):
        return rng.integers(1, 10, argument.shape)
    values = numpy.asarray(kind.values(rng, argument.shape, case.shape, case.params))
    is_complex = kind.dtype is None and _dtypes.is_complex(case.dtype)
    return kind.to_complex(rng, values) if is_complex else values


def _array(values: Any, argument: Argument, dtype: str, framework: ArrayFramework) -> Any:
    import numpy

    if argument.strides is None:
        return framework.array(values, dtype)
    memory = numpy.zeros(argument.extent, values.dtype)
    in_bytes = [step * memory.itemsize for step in argument.strides]
    numpy.lib.stride_tricks.as_strided(memory, argument.shape, in_bytes)[...] = values
    return framework.strided(framework.array(memory, dtype), argument.shape, argument.strides)


def prepare(case: Case, framework: ArrayFramework, seed: int) -> tuple[BoundCall, list[Any]]:
    """The call and the inputs. Raises NotImplementedError if the case is unsupported."""
    import numpy

    implementation = framework.implementation(case)
    rng = numpy.random.default_rng([seed, zlib.crc32(case.op.name.encode())])
    inputs = [
        _array(_values(rng, each, case), each, each.input.dtype or case.dtype, framework)
        for each in case.arguments
    ]
    return framework.bind(implementation, case, inputs), inputs
