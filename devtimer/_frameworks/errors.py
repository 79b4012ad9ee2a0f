"""An error in one of devtimer's hooks, which must not reach the program."""

from __future__ import annotations

from .._errors import describe, pass_on_if_from_signal_handler
from .._notices import log_now

logged_errors: set[type] = set()


def log_once(error: Exception) -> None:
    pass_on_if_from_signal_handler(error)
    if type(error) not in logged_errors:
        logged_errors.add(type(error))
        log_now("WARNING", f"devtimer may miss some phases: {describe(error)}")
