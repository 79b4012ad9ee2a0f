"""`devtimer.count`."""

from __future__ import annotations

from typing import Any

from .._recording.counts import is_amount
from .._recording.state import state
from ..backends import _values
from . import span as spans
from .compiling import is_compiling, modules


def count(**amounts: Any) -> None:
    """Add to what this step has processed, as in `count(tokens=n)`. Reports give the rates.

    An amount is a number, or an array of torch, CuPy, JAX or NumPy that holds one. A device's
    value is copied in the background, so this never waits for it.
    """
    if ("torch" in modules and is_compiling()) or not state.settings.enabled:
        return
    log = state.feed.steps
    checked = {name: _checked(name, value) for name, value in amounts.items()}
    if spans.is_in_benchmark():
        return
    for name, amount in checked.items():
        if amount is not None:
            log.counts.add(log.current.counts, name, amount)
    if len(log.counts.awaited) > len(checked):
        state.gate.call(log.counts.collect)


def _checked(name: str, value: Any) -> float | _values.Later | None:
    if type(value) not in (int, float):
        _values.check_is_one_number(name, value)
        if not _values.is_on_host(value):
            return state.gate.call(lambda: _values.send_to_host(value))
        value = value.item() if hasattr(value, "item") else float(value)
    if not is_amount(value):
        raise ValueError(f"count({name}={value!r:.40}) is not valid: use a finite number from 0")
    amount: float = value
    return amount
