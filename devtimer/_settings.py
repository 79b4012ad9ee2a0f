"""The switches, and the DEVTIMER_* variable behind each."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from ._notices import Notices
from ._text import suggestion

RUN_VARIABLE = "_DEVTIMER_RUN"  # `devtimer run` gives its instructions in this
JOB_GATE_VARIABLE = "_DEVTIMER_JOB_GATE"  # it is set in a job that `devtimer compare --run` starts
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


def _share(value: object) -> float:
    try:
        share = 1.0 if str(value).strip().lower() in _NO[1:] else float(str(value))
    except ValueError:
        share = 0.0
    if not 0 < share <= 1:
        raise ValueError("use a share above 0 and up to 1, such as 0.01 for 1%, or off")
    return share


def _range_kind(value: object) -> str:
    word = str(value).strip().lower()
    if word not in ("record_function", "nvtx", "itt", "", *_NO):
        raise ValueError("use record_function, nvtx, itt or off")
    return "" if word in _NO else word


def _redirections(value: object) -> dict[str, str]:
    text = str(value).strip().lower()
    found: dict[str, str] = {}
    for pair in () if text in ("", *_NO) else text.removesuffix(",").split(","):
        kind, _, target = (part.strip() for part in pair.partition("="))
        is_kind = kind.replace(".", "_").replace("-", "_").isidentifier()
        if not (is_kind and target) or "=" in target or kind in ("cpu", *found):
            raise ValueError(
                "name each kind of accelerator once, without a number, and the device to time in "
                "its place, as in xpu=dpctl,cuda=cpu; or use off"
            )
        found[kind] = target
    return found


def file_pattern(value: object) -> str:
    """The name as an absolute path, since the program may change folder before it is written."""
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
    "monitor": _switch,
    "max_rows": _count(1, 100_000),
    "trace": _count(0, 10_000_000),
    "annotate": _range_kind,
    "output": file_pattern,
    "save_interval": _seconds,
    "budget": _share,
    "hang_after": _seconds,
    "redirect": _redirections,
}


def _parse(name: str, value: object) -> Any:
    try:
        return _PARSERS[name](value)
    except ValueError as error:
        raise ValueError(f"{name}={value!r} is not valid: {error}") from None


class Settings:
    """The values in force. `devtimer.configure` describes each."""

    __slots__ = (*_PARSERS, "given", "_mistake", "_unknown_variables", "_notices")

    def __init__(self, notices: Notices) -> None:
        self.enabled = True
        self.fallback = True
        self.monitor = False
        self.max_rows = 2000
        self.trace = 0
        self.annotate = ""
        self.output = ""
        self.save_interval = 30.0
        self.hang_after = 300.0
        self.budget = 1.0
        self.redirect: dict[str, str] = {}
        self.given: set[str] = set()  # the settings that the environment gave
        # A mistake in the environment is raised at first use. Raised at import, it would break
        # every program that merely depends on devtimer, and the command line's own messages.
        self._mistake: str | None = None
        self._unknown_variables: list[str] = []
        self._notices = notices

    @property
    def longest_silence(self) -> float:
        """The longest time between saves. A rank must be missed before the others report a hang."""
        return min(self.save_interval, self.hang_after / 4) if self.monitor else self.save_interval

    def validate(self, changes: Mapping[str, object]) -> dict[str, Any]:
        self.check_environment()
        return {name: _parse(name, value) for name, value in changes.items()}

    def apply(self, validated: Mapping[str, Any]) -> None:
        for name, value in validated.items():
            setattr(self, name, value)

    def read_environment(self, environment: Mapping[str, str], folder: str) -> None:
        """Take the DEVTIMER_* variables. A relative file name starts from `folder`."""
        for variable, value in list(environment.items()):
            if not variable.startswith("DEVTIMER_") or not value.strip():
                continue
            name = variable.removeprefix("DEVTIMER_").lower()
            if name not in _PARSERS:
                self._unknown_variables.append(variable)
                continue
            given = os.path.join(folder, os.path.expanduser(value)) if name == "output" else value
            try:
                setattr(self, name, _PARSERS[name](given))
                self.given.add(name)
            except ValueError as error:
                self._mistake = f"{variable}={value!r} is not valid: {error}"

    def check_environment(self) -> None:
        """Raise for a bad DEVTIMER_* value, and warn once about a name that looks mistyped."""
        if self._mistake:
            raise ValueError(self._mistake)
        while self._unknown_variables:
            variable = self._unknown_variables.pop()
            meant = suggestion(variable.removeprefix("DEVTIMER_"), map(str.upper, _PARSERS))
            if meant:
                hint = meant.replace("'", "'DEVTIMER_", 1)
                self._notices.warn(RuntimeWarning(f"{variable} is not a setting.{hint}"))
