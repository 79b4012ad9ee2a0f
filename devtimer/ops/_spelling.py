"""Reads names, lists and shapes in the various ways that users write them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from .._text import suggestion
from ._inputs import Shape, Shapes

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


def parse_sizes(item: Any, where: str, least: int) -> tuple[int, ...] | None:
    """Whole numbers from `least`, given as a list or as text such as "1024x1024". Else None."""
    sizes = listed(item)
    if isinstance(item, str):
        if re.search(r"\d,0\d\d", item):
            raise ValueError(f"{where}: {item!r} is ambiguous; leave thousands separators out")
        words = re.split(r"\s*[xX\u00d7,*]\s*|\s+", item.strip().strip("()[], "))
        sizes = [int(word) if word.isdecimal() and len(word) < 19 else word for word in words]
    valid = 0 < len(sizes) <= _MOST_DIMENSIONS and all(type(n) is int and n >= least for n in sizes)
    return tuple(sizes) if valid else None


def _are_sizes(items: list[Any]) -> bool:
    return all(isinstance(each, int) for each in items)


def by_case_and_input(value: Any) -> list[list[Any]]:
    """Split a choice of shapes or strides into cases, and each case into its inputs.

    A flat list of numbers is one case. Within a case, colons or a further list part the inputs.
    """
    items = listed(value)
    cases = []
    for item in [items] if items and _are_sizes(items) else items:
        parts = item.split(":") if isinstance(item, str) else listed(item)
        nested = parts and all(isinstance(each, str | list | tuple) for each in parts)
        cases.append(parts if nested else [parts if isinstance(item, Iterable) else item])
    return cases


def _shape(item: Any, where: str) -> Shape:
    if shape := parse_sizes(item, where, least=1):
        return shape
    raise ValueError(
        f"{where}: {item!r:.80} is not a shape; use up to 8 sizes above 0, as in 1024x1024, "
        "or a shape for each input, as in 128x64:64x32"
    )


def parse_shapes(value: Any, where: str) -> list[Shapes]:
    """The shapes of one case or of several."""
    cases = (tuple(_shape(part, where) for part in parts) for parts in by_case_and_input(value))
    return list(dict.fromkeys(cases))


def shapes_text(shapes: Iterable[Iterable[int]]) -> str:
    return ":".join("x".join(map(str, shape)) for shape in shapes)


def params_text(params: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in params.items())
