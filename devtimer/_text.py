"""Durations and names as people read them."""

from __future__ import annotations

import math
from collections.abc import Iterable

_UNITS = ((1, "s"), (1e3, "ms"), (1e6, "us"), (1e9, "ns"))


def duration(seconds: float) -> str:
    """Three significant digits in the unit that suits: '4.31 ms'."""
    if not math.isfinite(seconds):
        return str(seconds)
    if seconds == 0:
        return "0 ms"
    size = abs(float(f"{seconds:.3g}"))
    scale, unit = next((each for each in _UNITS if size * each[0] >= 1), _UNITS[-1])
    decimals = 0 if size * scale >= 100 else 1 if size * scale >= 10 else 2
    return f"{seconds * scale:.{decimals}f} {unit}"


def long_duration(seconds: float) -> str:
    """As `duration`, but in minutes or hours where those read better."""
    if seconds < 600:
        return duration(seconds)
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def some(items: Iterable[str], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    items = list(items)
    shown = ", ".join(items[:most])
    return f"{shown} and {len(items) - most} more" if len(items) > most else shown


def _with_prefix(amount: float) -> tuple[str, str]:
    rounded = float(f"{amount:.3g}")
    power = sum(abs(rounded) >= 1000**n for n in range(1, 6))
    return f"{rounded / 1000**power:g}", ("", "k", "M", "G", "T", "P")[power]


def rate(amount: float, unit: str) -> str:
    """Three significant digits with a decimal prefix: '12.5 GB/s'."""
    return " ".join(_with_prefix(amount)) + unit


def quantity(amount: float) -> str:
    """The same without a unit: '12.5k'."""
    return "".join(_with_prefix(amount))


def size(amount: float) -> str:
    return rate(amount, "B")


def encodable(text: str) -> str:
    """Escape lone surrogates, which no UTF-8 file can hold."""
    return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot drive the terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """' Did you mean ...?' for the nearest choice, or nothing if none is near."""
    import difflib

    near = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""


def near_misses(name: str, choices: Iterable[str]) -> str:
    """The same for a few dotted names, which may also match in their last part alone."""
    import difflib

    choices, last = list(choices), name.rpartition(".")[2]
    near = [each for each in choices if each.rpartition(".")[2] == last]
    near = [*dict.fromkeys(near + difflib.get_close_matches(name, choices, cutoff=0.5))][:3]
    return f" Did you mean {' or '.join(near)}?" if near else ""
