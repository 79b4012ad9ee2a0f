"""Checks of the options that `bench`, `compare`, `sweep` and the operator benchmarks share."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any


def _require(
    options: dict[str, Any], kind: type, is_in_range: Callable[[Any], bool], wanted: str
) -> None:
    """An option that is None was not given, and passes."""
    for name, value in options.items():
        is_number = isinstance(value, kind) and not isinstance(value, bool)
        if value is not None and not (is_number and math.isfinite(value) and is_in_range(value)):
            raise ValueError(f"{name}={value!r} is not valid: use {wanted}")


def require_positive(**options: Any) -> None:
    _require(options, numbers.Real, lambda value: value > 0, "a number above 0")


def require_not_negative(**options: Any) -> None:
    _require(options, numbers.Real, lambda value: value >= 0, "a number from 0")


def require_whole(least: int, **options: Any) -> None:
    _require(options, numbers.Integral, lambda n: n >= least, f"a whole number from {least}")


def require_given(**options: Any) -> None:
    for name, value in options.items():
        if value is None:
            raise ValueError(f"{name}=None is not valid: use a number")


def parse_threshold(given: str | float) -> float:
    """Read a share such as 0.05, or a percentage such as "5%"."""
    text = str(given).strip()
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        value = math.nan
    is_percentage = text.endswith("%")
    if not 0 <= value < (math.inf if is_percentage else 1):
        raise ValueError(f"threshold {given!r} is not valid: write five percent as 0.05 or 5%")
    return value / 100 if is_percentage else value
