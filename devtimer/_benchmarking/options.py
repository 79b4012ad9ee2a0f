"""Checks of the options that `bench`, `compare`, `sweep` and the operator benchmarks share."""

from __future__ import annotations

import math
import numbers
from typing import Any


def require(
    name: str, value: Any, least: float, whole: bool = False, or_equal: bool = False
) -> None:
    kind = numbers.Integral if whole else numbers.Real
    if value is None:
        return
    valid = isinstance(value, kind) and not isinstance(value, bool) and math.isfinite(value)
    if not (valid and (value >= least if whole or or_equal else value > least)):
        wanted = "a whole number" if whole else "a number"
        bound = f"from {least}" if whole or or_equal else f"above {least}"
        raise ValueError(f"{name}={value!r} is not valid: use {wanted} {bound}")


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
