"""The switches, and the DEVTIMER_* variable behind each."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from ._errors import queued_warnings
from ._text import suggestion

enabled = True
fallback = True
max_rows = 2000

_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


def _switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _YES + _NO:
        raise ValueError("use 1 or 0 (also true/false, yes/no, on/off)")
    return word in _YES


def _count(least: int, most: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        digits = str(value).strip().replace("_", "")
        if not digits.isdecimal() or len(digits) > 12 or not least <= int(digits) <= most:
            raise ValueError(f"use a whole number from {least} to {most}")
        return int(digits)

    return parse


_PARSERS: dict[str, Callable[[object], Any]] = {
    "enabled": _switch,
    "fallback": _switch,
    "max_rows": _count(1, 100_000),
}

# A mistake in the environment is raised at first use and not at import, where it would
# break every program that merely depends on devtimer, and the command line's own messages.
_mistake: str | None = None
_unknown_variables: list[str] = []


def _parse(name: str, value: object, spelling: str) -> Any:
    try:
        return _PARSERS[name](value)
    except ValueError as error:
        raise ValueError(f"{spelling}={value!r} is not valid: {error}") from None


def validate(changes: Mapping[str, object]) -> dict[str, Any]:
    check_environment()
    return {name: _parse(name, value, name) for name, value in changes.items()}


def apply(validated: Mapping[str, Any]) -> None:
    globals().update(validated)


def read_environment(environment: Mapping[str, str]) -> None:
    global _mistake
    for variable, value in environment.items():
        if not variable.startswith("DEVTIMER_") or not value.strip():
            continue
        name = variable.removeprefix("DEVTIMER_").lower()
        if name not in _PARSERS:
            _unknown_variables.append(variable)
            continue
        try:
            globals()[name] = _parse(name, value, variable)
        except ValueError as error:
            _mistake = str(error)


def check_environment() -> None:
    """Raise for a bad DEVTIMER_* value, and warn once about a name that looks mistyped."""
    if _mistake:
        raise ValueError(_mistake)
    while _unknown_variables:
        variable = _unknown_variables.pop()
        meant = suggestion(variable.removeprefix("DEVTIMER_"), map(str.upper, _PARSERS))
        if meant:
            hint = meant.replace("'", "'DEVTIMER_", 1)
            queued_warnings.append(RuntimeWarning(f"{variable} is not a setting.{hint}"))


read_environment(os.environ)
