"""The shape of a profile's file, made from the annotations of the classes that hold its data.

To save a new field, declare it in its class as `Added[...]`. msgspec checks each value against the
bounds of its type. The functions here check what must hold between values.
"""

from __future__ import annotations

import math
import sys
from array import array
from collections.abc import Callable, Sized
from itertools import pairwise
from typing import Annotated, Any, get_type_hints

from msgspec import UNSET, Meta, Struct, defstruct, structs

from .. import _files
from .._statistics import LAST_BUCKET, ZERO_BUCKET, Statistics
from .data import Clock, Memory, Process, Run
from .kernels import Capture, Costly, Kernels
from .samples import Load, Loader, Recompile, Samples, Seen, SeenAt
from .stalls import Frame, Stall, Worker
from .steps import Column, SlowStep, Steps

_MOST_WINDOWS, _MOST_COLUMNS = 4096, 1024
_Count = Annotated[int, Meta(ge=0, le=_files.MOST_COUNT)]
_Seconds = Annotated[float, Meta(ge=0, le=_files.MOST_SECONDS)]
# What each name in an annotation stands for in a file. `_declare` adds the classes.
_TYPES: dict[str, Any] = {
    "Count": _Count,
    "Seconds": _Seconds,
    "Figure": _Seconds | None,
    "Amount": Annotated[float, Meta(ge=0, le=1e60)],
    "Column": bytes,
}
_MAKERS: dict[type, Callable[..., Any]] = {}
SAVED_FIELDS: dict[type, dict[str, bool]] = {}  # for each class, and whether a file may lack each


def _declare(cls: type, make: Callable[..., Any] | None = None, *more: Any) -> Any:
    """The struct that checks a saved `cls`. It may have `more` fields, which `make` takes too."""
    fields, SAVED_FIELDS[cls] = list(more), {}
    for name, hint in get_type_hints(cls, localns=_TYPES, include_extras=True).items():
        marks = getattr(hint, "__metadata__", ())
        if "unsaved" not in marks:
            SAVED_FIELDS[cls][name] = "added" in marks
            fields.append((name, hint, UNSET) if "added" in marks else (name, hint))
    _TYPES[cls.__name__] = struct = defstruct(cls.__name__, fields, kw_only=True)
    _MAKERS[struct] = make or cls
    return struct


def _restored(value: Any) -> Any:
    """Plain data, from what msgspec has checked."""
    if isinstance(value, float):  # a smaller one was never measured, and would overflow a ratio
        return value if value >= _files.LEAST_SECONDS else 0.0
    if isinstance(value, Struct):
        fields = {n: _restored(v) for n, v in structs.asdict(value).items() if v is not UNSET}
        return _MAKERS[type(value)](**fields)
    if isinstance(value, dict):
        return {key: _restored(each) for key, each in value.items()}
    if isinstance(value, list) and value and not isinstance(value[0], int):
        return list(map(_restored, value))
    return little_endian(array("f", value)) if isinstance(value, bytes) else value


def little_endian(column: Column) -> Column:
    """Convert to or from a file's order of bytes."""
    if sys.byteorder == "big":
        column = column[:]
        column.byteswap()
    return column


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _statistics(
    buckets: list[int], counts: list[int], stand_ins: list[int], **fields: Any
) -> Statistics:
    lengths = {len(buckets), len(set(buckets)), len(counts), len(stand_ins or counts)}
    _require(len(lengths) == 1, "buckets, counts and stand_ins do not pair up")
    row = Statistics()
    for name, value in fields.items():
        setattr(row, name, math.nan if value is None else value)
    row.buckets, row.measured = dict(zip(buckets, counts, strict=True)), sum(counts)
    row.stand_ins = {index: n for index, n in zip(buckets, stand_ins, strict=False) if n}
    if row.measured and math.isnan(row.minimum + row.maximum + row.first):
        raise ValueError("a row with figures lacks its minimum, maximum or first")
    if row.minimum > row.maximum:
        raise ValueError(f"the minimum, {row.minimum}, is above the maximum, {row.maximum}")
    return row


def _steps(**fields: Any) -> Steps:
    steps = Steps(**fields)
    cost, own = steps.window_cost, steps.window_own
    columns = [*cost.values(), *own.values()]
    lists: list[Sized] = [steps.numbers, steps.counts, steps.seconds, steps.timed or steps.counts]
    lengths = set(map(len, [*lists, *columns, *steps.amounts.values()]))
    _require(lengths == {len(steps.places)}, "the history's lists and columns differ in length")
    is_bounded = 0 < len(steps.places) <= _MOST_WINDOWS and 0 < len(cost) <= _MOST_COLUMNS
    _require(is_bounded, "the history has no windows or columns, or too many")
    _require(all(steps.counts), "a window of the history has no steps")
    ends = zip(pairwise(steps.places), steps.counts, strict=False)
    _require(all(a + count <= b for (a, b), count in ends), "the history's windows overlap")
    is_named = own.keys() <= cost.keys() and "" not in cost
    _require(is_named, "a column of the history has no name, or no cost")
    are_times = all(sum(each) <= _files.MOST_SECONDS and min(each) >= 0 for each in columns)
    _require(are_times, "a column of the history holds an impossible time")
    steps.window_own = cost | own  # a file has only the columns that differ
    return steps


def _process(rows: list[tuple[Any, Statistics]], **fields: Any) -> Process:
    process = Process(dict(rows), **fields)
    _require(len(process.rows) == len(rows), "a path and device have two rows")
    for path, names in process.names.items():
        is_joined = "/".join(names) == path and all(names)
        _require(is_joined, f"the names given for {path!r:.80} do not join to make that path")
    for memory in process.memory:
        is_paired = len(memory.steps) == len(memory.in_use)
        _require(is_paired, "the memory's `steps` and `in_use` differ in length")
    for seen in process.samples.by_path.values() if process.samples else ():
        fits = seen.dry + seen.sync + seen.overlap <= seen.seconds * 1.001
        _require(fits, "the parts of a path of the monitor's exceed its `seconds`")
    return process


def _row(path: str, device: str, **fields: Any) -> tuple[tuple[str, str], Statistics]:
    return (path, device), _statistics(**fields)


_HISTOGRAM: Any = (
    ("buckets", list[Annotated[int, Meta(ge=ZERO_BUCKET, le=LAST_BUCKET)]]),
    ("counts", list[_Count]),
    ("stand_ins", list[_Count], []),
)
_KEY = (("path", Annotated[str, Meta(min_length=1)]), ("device", str))
_Row: Any = _declare(Statistics, _row, *_KEY, *_HISTOGRAM)
_TYPES["Rows"] = list[_Row]
_declare(Statistics, _statistics, *_HISTOGRAM)
_PLAIN = (
    Clock,
    Memory,
    Run,
    Recompile,
    Seen,
    SeenAt,
    Load,
    Samples,
    Loader,
    Frame,
    Worker,
    Stall,
    SlowStep,
)
for _class in *_PLAIN, Costly, Kernels, Capture:
    _declare(_class)
_declare(Steps, _steps)
_Process: Any = _declare(Process, _process)


class File(Struct):
    processes: list[_Process]

    def __post_init__(self) -> None:
        self.processes = _restored(self.processes)  # here, msgspec reports a fault as damage
