"""`devtimer.count`."""

from __future__ import annotations

import time
from typing import Any

from .._frameworks.torch.compiling import is_compiling
from .._log.events import Counted
from .._process.state import state
from .._steps.counts import is_amount
from ..backends import _values
from .nesting import is_in_benchmark
from .observed import start_the_log
from .upkeep import upkeep


def count(**amounts: Any) -> None:
    """Add to what this step has processed, as in `count(tokens=n)`. Reports give the rates.

    An amount is a number, or an array of torch, CuPy, JAX or NumPy that holds one. A device's
    value is copied in the background, so this never waits for it.
    """
    if not is_compiling():
        add_counts(amounts)


def add_counts(amounts: dict[str, Any], prefix: str = "") -> None:
    if not state.settings.enabled:
        return
    checked = {prefix + name: _checked(name, value) for name, value in amounts.items()}
    if not is_in_benchmark():
        start_the_log()
        log, now = state.log, time.perf_counter()
        log.add(Counted(now, {name: each for name, each in checked.items() if each is not None}))
        log.counts += 1
        if log.until_reading < 0 or state.lifecycle.is_due:
            upkeep(now)


def _checked(name: str, value: Any) -> float | _values.Later | None:
    if type(value) not in (int, float):
        _values.check_is_one_number(name, value)
        if not _values.is_on_host(value):
            return state.guard.call(lambda: _values.send_to_host(value))
        value = value.item() if hasattr(value, "item") else float(value)
    if not is_amount(value):
        raise ValueError(f"count({name}={value!r:.40}) is not valid: use a finite number from 0")
    amount: float = value
    return amount
