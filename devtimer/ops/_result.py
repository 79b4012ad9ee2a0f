"""What was found for one case in one framework.

A *pass* is the forward or the backward computation. Both have the same fields, and the names of
the backward pass's begin with the prefix "backward_".
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from .._benchmarking.pace import Pace
from . import _dtypes
from ._spelling import params_text, shapes_text

Status = Literal["native", "composed", "host fallback", "unsupported", "error"]

PREFIXES = ("", "backward_")
NOISY_BEYOND = 0.1  # the share of the median that its interval may reach to either side
_FEWEST_TO_JUDGE = 3  # samples


@dataclass
class Result:
    """One operator on one input in one framework. Times are seconds, and None if not measured."""

    op: str
    category: str
    framework: str
    device: str
    shape: list[int]
    dtype: str
    params: dict[str, Any]
    status: Status
    reason: str | None = None
    inputs: list[str] = field(default_factory=list)
    output_dtype: str | None = None
    peak_memory: int | None = None
    median: float | None = None
    interval: tuple[float, float] | None = None
    p90: float | None = None
    p99: float | None = None
    count: int = 0
    samples: list[float] = field(default_factory=list)
    verdict: str | None = None
    source: str | None = None
    backward_median: float | None = None
    backward_interval: tuple[float, float] | None = None
    backward_p90: float | None = None
    backward_p99: float | None = None
    backward_count: int = 0
    backward_samples: list[float] = field(default_factory=list)
    backward_verdict: str | None = None
    backward_source: str | None = None
    input_shapes: list[list[int]] | None = None
    strides: str | None = None
    view: bool | None = None
    bytes_per_second: float | None = None
    flops_per_second: float | None = None
    limited_by: str | None = None
    noisy: bool | None = None
    backward_limited_by: str | None = None
    backward_noisy: bool | None = None
    hide_launch: bool | None = None
    backward_hide_launch: bool | None = None
    pace: Pace | None = None
    backward_pace: Pace | None = None

    def __getitem__(self, name: str) -> Any:
        """Fields can be read by name too, as in the entries of the JSON."""
        # A field that a loaded file left out is not in vars(): its value is the class's default.
        return getattr(self, name) if name in FIELDS else vars(self)[name]


FIELDS = tuple(each.name for each in fields(Result))
# These came after the format's first release. A file leaves them out where they are None.
LATER_FIELDS = FIELDS[FIELDS.index("input_shapes") :]


def case_name(result: Result, only: Collection[str] | None = None) -> str:
    """A name that no other case has. With `only`, the other parameters are left out of it."""
    params = {key: value for key, value in result.params.items() if only is None or key in only}
    words = [
        result.op,
        shapes_text(result.input_shapes or [result.shape]),
        result.dtype != _dtypes.DEFAULT and result.dtype,
        result.strides and f"strides={result.strides}",
        params_text(params),
    ]
    return " ".join(word for word in words if word)


def short_names(results: Sequence[Result]) -> list[str]:
    """Each result's case, with only those parameters that differ among its operator's cases."""
    seen: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for result in results:
        seen[result.op].append(result.params)
    varying = {
        op: {key for key in set().union(*cases) if len({repr(each.get(key)) for each in cases}) > 1}
        for op, cases in seen.items()
    }
    return [case_name(result, varying[result.op]) for result in results]


def pass_name(result: Result, prefix: str) -> str:
    return f"{case_name(result)} {result.framework} {prefix[:-1]}".rstrip()


def passes(result: Result) -> Iterator[tuple[str, str]]:
    """The full name and the prefix of each pass that was measured."""
    for prefix in PREFIXES:
        if result[prefix + "median"] and result[prefix + "interval"]:
            yield pass_name(result, prefix), prefix


def is_noisy(result: Result, prefix: str) -> bool:
    """Whether a pass that was measured has a wide interval, or too few samples to tell."""
    median, (low, high) = result[prefix + "median"], result[prefix + "interval"]
    is_wide = max(median - low, high - median) > NOISY_BEYOND * median
    return bool(is_wide or result[prefix + "count"] < _FEWEST_TO_JUDGE)
