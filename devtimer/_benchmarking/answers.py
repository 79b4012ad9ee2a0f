"""Whether two functions give the same answer.

An answer is an array of any framework, a number, a text, or lists, tuples and dicts of these. Its
*snapshot* is a copy on the host, which later calls cannot change.
"""

from __future__ import annotations

import cmath
import copy
import dataclasses
import math
import numbers
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from .._errors import pass_on_if_from_signal_handler
from .task import Task

# The relative error that reordering the arithmetic may cause, by the end of a dtype's name.
# float32's is wide enough for TF32, in which GPUs may multiply it.
_TOLERANCES = {
    "bfloat16": 5e-2,
    "float16": 1e-2,
    "float32": 2e-3,
    "float64": 1e-7,
    "complex32": 1e-2,
    "complex64": 2e-3,
    "complex128": 1e-7,
}
_FLOAT8_TOLERANCE = 0.25
_LARGEST_SPARSE = 1 << 27  # elements, zeros included, of an array that is made dense
_LARGEST_UNASKED = 1 << 24  # elements that `compare` copies to the host without being told to


class Tolerance(NamedTuple):
    """None stands for a value that suits the dtypes."""

    relative: float | None = None
    absolute: float | None = None


EXACT = Tolerance(0.0, 0.0)


class _Array(NamedTuple):
    values: Any  # a NumPy array
    tolerance: float


class _Opaque(NamedTuple):
    """Stands for an object that cannot be compared."""

    kind: str


def is_array(value: object) -> bool:
    return hasattr(type(value), "shape") and hasattr(type(value), "dtype")


def _tolerance_of(array: Any) -> float:
    name = str(array.dtype)
    if "float8" in name:
        return _FLOAT8_TOLERANCE
    return next((error for end, error in _TOLERANCES.items() if name.endswith(end)), 0.0)


def parts_of(value: Any) -> Any:
    """A container as a list or a dict, or None for anything else."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, types.SimpleNamespace):
        return dict(vars(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return list(value) if isinstance(value, list | tuple | range) else None


def _leaves(value: object) -> Iterator[Any]:
    """What the containers in a value or a snapshot hold, and the empty ones themselves."""
    is_whole = is_array(value) or isinstance(value, (_Array, _Opaque, range))
    if is_whole or not (parts := parts_of(value)):
        yield value
    else:
        for part in parts.values() if isinstance(parts, dict) else parts:
            yield from _leaves(part)


def arrays_in(value: object) -> Iterator[Any]:
    """The arrays that a snapshot or a copy would reach, so none in an object such as a model."""
    return filter(is_array, _leaves(value))


def precision_of(value: object) -> float:
    """The tolerance of the least precise array in a value."""
    return max(map(_tolerance_of, arrays_in(value)), default=0.0)


def _on_host(array: Any) -> Any:
    import numpy

    is_sparse = hasattr(array, "toarray") or "sparse" in str(getattr(array, "layout", ""))
    if is_sparse and math.prod(array.shape) > _LARGEST_SPARSE:
        raise MemoryError
    if isinstance(array, numpy.ma.MaskedArray):
        array = array.filled(math.nan) if array.dtype.kind in "fc" else array.filled()
    elif hasattr(array, "detach"):  # torch, which has dtypes and layouts that NumPy lacks
        array = array.dequantize() if array.is_quantized else array
        array = array.detach().to_dense().cpu().resolve_conj().resolve_neg()
        is_narrow = array.is_floating_point() and array.element_size() < 4
        array = (array.float() if is_narrow else array).numpy()
    elif hasattr(array, "asnumpy"):
        array = array.asnumpy()
    elif hasattr(array, "toarray"):
        return _on_host(array.toarray())
    elif hasattr(array, "__cuda_array_interface__") and hasattr(array, "get"):
        array = array.get()
    is_narrow = _tolerance_of(array) > _TOLERANCES["float32"]
    return numpy.array(array, "float32" if is_narrow else None)


def snapshot(value: Any) -> Any:
    if value is None or (isinstance(value, numbers.Number | str | bytes) and not is_array(value)):
        return value
    if is_array(value):
        try:
            return _Array(_on_host(value), _tolerance_of(value))
        except Exception as error:  # such as JAX's keys, and the arrays that a call has used up
            pass_on_if_from_signal_handler(error)
            return _Opaque(type(value).__name__)
    if isinstance(value, set | frozenset | bytearray):
        return copy.copy(value)
    if (parts := parts_of(value)) is None:
        return _Opaque(type(value).__name__)
    if isinstance(parts, dict):
        return {key: snapshot(part) for key, part in parts.items()}
    return list(map(snapshot, parts))


def is_comparable(snapped: Any) -> bool:
    """Whether a snapshot holds anything that could show a wrong answer."""
    return any(leaf is not None and not isinstance(leaf, _Opaque) for leaf in _leaves(snapped))


def opaque_kinds(snapped: Any) -> list[str]:
    """The types of the parts of a snapshot that cannot be compared."""
    return list(dict.fromkeys(leaf.kind for leaf in _leaves(snapped) if isinstance(leaf, _Opaque)))


def difference(expected: Any, got: Any, tolerance: Tolerance, floor: float = 0.0) -> str | None:
    """How one snapshot differs from another, or None. `floor` is the least default tolerance."""
    if isinstance(expected, _Opaque) or isinstance(got, _Opaque):
        return None if type(expected) is type(got) else _kinds(expected, got)
    if isinstance(expected, _Array) or isinstance(got, _Array):
        if any(each is None or isinstance(each, dict) for each in (expected, got)):
            return _kinds(expected, got)
        return _of_arrays(_as_array(expected), _as_array(got), tolerance, floor)
    if type(expected) in (list, dict) and type(got) is type(expected):
        keys = expected.keys() if isinstance(expected, dict) else range(len(expected))
        if len(got) != len(expected) or (isinstance(got, dict) and got.keys() != keys):
            return f"it has other parts ({len(got)} against {len(expected)})"
        for key in keys:
            if found := difference(expected[key], got[key], tolerance, floor):
                return f"in part {key!r:.40}, {found}"
        return None
    is_number = [isinstance(each, int | float | complex) for each in (expected, got)]
    if all(is_number) and not (isinstance(expected, int) and isinstance(got, int)):
        relative = _relative(tolerance, floor, _precision_of_floats(expected, got))
        absolute = tolerance.absolute or 0.0
        both_nan = cmath.isnan(expected) and cmath.isnan(got)
        agree = both_nan or cmath.isclose(got, expected, rel_tol=relative, abs_tol=absolute)
    else:
        agree = got == expected
    if all(is_number):
        return None if agree else f"it is {got!r:.40} against {expected!r:.40}"
    return None if agree else _kinds(expected, got)


def _precision_of_floats(a: object, b: object) -> float:
    """Two Python floats that need all of float32's digits, and no more, were float32s."""
    if not (isinstance(a, float) and isinstance(b, float)):
        return _TOLERANCES["float64"]
    digits = [math.frexp(each)[0] for each in (a, b)]
    fit = all((each * 2**24).is_integer() for each in digits)
    are_long = not all((each * 2**16).is_integer() for each in digits)
    return _TOLERANCES["float32" if fit and are_long and not a.is_integer() else "float64"]


def _scale_of(values: Any) -> float:
    """The size of the terms that made these values. A mask's recurring value counts once."""
    import numpy

    some = values.reshape(-1)[:: 1 + values.size // 100_000 | 1]
    some = numpy.abs(some) if some.dtype.kind == "c" else some
    distinct = numpy.unique(some[numpy.isfinite(some) & (some != 0)]).astype("float64")
    if not distinct.size:
        return 0.0
    spread = numpy.median(numpy.abs(distinct - numpy.median(distinct)))
    size = numpy.median(numpy.abs(distinct))
    return float(max(size, 3 * spread) if distinct.size > 20 else size)


def _relative(tolerance: Tolerance, *defaults: float) -> float:
    return max(defaults) if tolerance.relative is None else tolerance.relative


def _kinds(expected: Any, got: Any) -> str:
    def kind(value: Any) -> str:
        if isinstance(value, _Array | _Opaque):
            return "an array" if isinstance(value, _Array) else f"a {value.kind}"
        return f"a {type(value).__name__}" if type(value) in (list, dict) else f"{value!r:.40}"

    return f"it is {kind(got)} against {kind(expected)}"


def _as_array(value: Any) -> _Array:
    import numpy

    if isinstance(value, _Array):
        return value
    if isinstance(value, list) and any(isinstance(part, _Array | list) for part in value):
        parts = list(map(_as_array, value))
        if len({part.values.shape for part in parts}) > 1:
            return _Array(numpy.full(len(parts), None), 0.0)
        return _Array(numpy.stack([p.values for p in parts]), max(p.tolerance for p in parts))
    return _Array(values := numpy.array(value), _tolerance_of(values))


def _of_arrays(expected: _Array, got: _Array, tolerance: Tolerance, floor: float) -> str | None:
    import numpy

    a, b = expected.values, got.values
    if a.shape != b.shape:
        return f"its shape is {b.shape} against {a.shape}"
    own = max(expected.tolerance, got.tolerance)
    are_numbers = a.dtype.kind in "biufc" and b.dtype.kind in "biufc"
    if are_numbers and (own or any(tolerance)):
        relative, absolute = _relative(tolerance, own, own and floor), tolerance.absolute
        with numpy.errstate(all="ignore"):
            if absolute is None:  # an element near zero carries the error of its larger terms
                absolute = relative * _scale_of(a)
            agree = numpy.isclose(b, a, relative, absolute, equal_nan=True)
    else:
        agree = numpy.asarray((a == b) | ((a != a) & (b != b)))
    if agree.all():
        return None
    at = numpy.unravel_index(numpy.argmin(agree), agree.shape)
    if a.size == 1:
        return f"it is {b[at]!s:.40} against {a[at]!s:.40}"
    return (
        f"{agree.size - int(agree.sum())} of {agree.size} elements differ; element "
        f"{[*map(int, at)]} is {b[at]!s:.40} against {a[at]!s:.40}"
    )


def call_both_first(
    call_first: Callable[[Task], object], a: Task, b: Task, check: bool | None
) -> str | None:
    """Make the first calls for `compare`. Return how b's answer differs from a's, if it does.

    Unless told to check, this speaks only of arrays of one shape, and only if `a` repeats its own.
    """

    def answer(task: Task) -> Any:
        result = call_first(task)
        if check is False or not (check or _is_small_array(result)):
            return None
        return snapshot(result)

    expected, got = answer(a), answer(b)
    if check and not is_comparable(expected):
        raise TypeError(f"{a.name} returns nothing to check; return its result, or drop check=True")
    are_arrays = isinstance(expected, _Array) and isinstance(got, _Array)
    if not (check or (are_arrays and expected.values.shape == got.values.shape)):
        return None
    if not (found := difference(expected, got, Tolerance())):
        return None
    first = a.first
    again = answer(a)
    a.first = first
    if not difference(expected, again, Tolerance()):
        return found
    return f"{found}, but {a.name} does not repeat its own answer either" if check else None


def _is_small_array(value: Any) -> bool:
    return is_array(value) and math.prod(value.shape) <= _LARGEST_UNASKED
