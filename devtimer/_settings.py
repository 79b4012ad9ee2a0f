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
trace = 0
annotate = ""
output = ""
save_interval = 30.0

_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


def _switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _YES + _NO:
        raise ValueError("use 1 or 0 (also true/false, yes/no, on/off)")
    return word in _YES


def _count(least: int, most: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        digits = "0" if value is False else str(value).strip().replace("_", "")
        if not digits.isdecimal() or len(digits) > 12 or not least <= int(digits) <= most:
            raise ValueError(f"use a whole number from {least} to {most}")
        return int(digits)

    return parse


def _seconds(value: object) -> float:
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = 0.0
    if not seconds > 0:
        raise ValueError("use a number of seconds above 0")
    return seconds


def _range_kind(value: object) -> str:
    word = str(value).strip().lower()
    if word not in ("record_function", "nvtx", "itt", "", *_NO):
        raise ValueError("use record_function, nvtx, itt or off")
    return "" if word in _NO else word


def file_pattern(value: object) -> str:
    """Absolute, since the program may change directory before the file is written."""
    if not isinstance(value, str | os.PathLike):
        raise ValueError("use a file name such as run-{rank}.json, or '' for none")
    pattern = os.path.expanduser(value)
    rest = pattern.replace("{rank}", "").replace("{pid}", "").replace("{host}", "")
    if "{" in rest or "}" in rest:
        raise ValueError("the fields that a file name may have are {rank}, {pid} and {host}")
    if os.path.isdir(pattern) or pattern.endswith(("/", os.sep)):
        raise ValueError("that is a folder; name a file in it, such as run-{rank}.json")
    return pattern and os.path.abspath(pattern)


_PARSERS: dict[str, Callable[[object], Any]] = {
    "enabled": _switch,
    "fallback": _switch,
    "max_rows": _count(1, 100_000),
    "trace": _count(0, 10_000_000),
    "annotate": _range_kind,
    "output": file_pattern,
    "save_interval": _seconds,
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
