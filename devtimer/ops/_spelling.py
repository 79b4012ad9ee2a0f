"""Reads names, lists and shapes in the various ways that users write them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import Any

from .._text import suggestion
from ._inputs import Shape

_MOST_DIMENSIONS = 8


def known(word: Any, choices: Collection[str], what: str) -> str:
    """The choice that a word spells, in any case and with hyphens or spaces for underscores."""
    if not isinstance(word, str):
        raise ValueError(f"{what} must be a name in quotes, not {word!r}")
    spellings = {choice.lower().replace("-", "_"): choice for choice in choices}
    found = word if word in choices else spellings.get(re.sub(r"[- ]", "_", word.strip().lower()))
    if found is None:
        advice = f" Use one of: {', '.join(choices)}." if 0 < len(choices) < 30 else ""
        raise ValueError(f"unknown {what} {word!r}.{suggestion(word, choices)}{advice}")
    return found


def listed(value: Any) -> list[Any]:
    """A list, for an argument that may be None, one value or several."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def parse_shapes(value: Any, where: str) -> list[Shape]:
    """One shape or several, each a list of sizes or text such as "1024x1024"."""
    items = listed(value)
    shapes = []
    for item in [items] if items and all(isinstance(n, int) for n in items) else items:
        sizes = listed(item)
        if isinstance(item, str):
            if re.search(r"\d,0\d\d", item):
                raise ValueError(f"{where}: {item!r} is ambiguous; leave thousands separators out")
            words = re.split(r"\s*[xX\u00d7,*]\s*|\s+", item.strip().strip("()[], "))
            sizes = [int(word) if word.isdecimal() and len(word) < 19 else word for word in words]
        if not (
            0 < len(sizes) <= _MOST_DIMENSIONS and all(type(n) is int and n > 0 for n in sizes)
        ):
            raise ValueError(
                f"{where}: {item!r} is not a shape; use up to 8 sizes above 0, as in 1024x1024"
            )
        shapes.append(tuple(sizes))
    return list(dict.fromkeys(shapes))
