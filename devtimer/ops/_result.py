"""What was found for one case in one framework.

A *pass* is the forward or the backward computation. Both have the same fields, and the names of
the backward pass's begin with the prefix "backward_".
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, Literal

Status = Literal["native", "composed", "host fallback", "unsupported", "error"]

PREFIXES = ("", "backward_")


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

    def __getitem__(self, name: str) -> Any:
        """Fields can be read by name too, as in the entries of the JSON."""
        # A field that a loaded file left out is not in vars(): its value is the class's default.
        return getattr(self, name) if name in FIELDS else vars(self)[name]


FIELDS = tuple(each.name for each in fields(Result))


def case_name(result: Result) -> str:
    dtype = [] if result.dtype == "float32" else [result.dtype]
    return " ".join([result.op, "x".join(map(str, result.shape)), *dtype])


def passes(result: Result) -> Iterator[tuple[str, str]]:
    """The full name and the prefix of each pass that was measured."""
    params = (f"{key}={value}" for key, value in result.params.items())
    name = " ".join([case_name(result), *params, result.framework])
    for prefix in PREFIXES:
        if result[prefix + "median"] and result[prefix + "interval"]:
            yield f"{name} {prefix[:-1]}".rstrip(), prefix
