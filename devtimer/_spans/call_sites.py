"""The names of spans that the user did not name."""

from __future__ import annotations

import os
import sys

_MOST_NAMES = 10_000  # generated code has no end of them

_names: dict[tuple[str, int], str] = {}


class CallSite(str):
    """A name that the user did not choose. A decorator replaces it with the function's."""

    __slots__ = ()


def call_site(depth: int) -> str:
    frame = sys._getframe(depth)
    key = (frame.f_code.co_filename, frame.f_lineno)
    name = _names.get(key)
    if name is None:
        name = CallSite(f"{os.path.basename(key[0])}:{key[1]}")
        if len(_names) < _MOST_NAMES:
            _names[key] = name
    return name
