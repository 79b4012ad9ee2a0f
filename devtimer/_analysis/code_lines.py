"""Lines of the program, as results and reports give them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from .._records import item_by_name
from .samples import SeenAt, joined_lines


class _CodeLineFields(NamedTuple):
    file: str
    line: int
    function: str
    share: float


class CodeLine(_CodeLineFields):
    """A line of the program, and the share of all the sampled time that was spent there.

    `callee` is the library's function that the line called for most of that time, and `innermost`
    those further inside the library that took much of it. Either may be empty. If
    `is_approximate`, the time may be that of plain Python near the line, such as arithmetic.
    """

    callee = innermost = ""
    is_approximate = False

    def __getitem__(self, key: Any) -> Any:
        return item_by_name(self, key)

    def as_dict(self) -> dict[str, Any]:
        others = ("callee", "innermost", "is_approximate")
        return self._asdict() | {name: getattr(self, name) for name in others}


def code_line(seen: SeenAt, share: float) -> CodeLine:
    line = CodeLine(seen.file, seen.line, seen.function, min(1.0, share))
    line.callee, line.is_approximate = seen.callee, seen.is_approximate
    line.innermost = ", ".join(name for name in seen.innermost.split(", ") if name != seen.callee)
    return line


def code_lines(seen: Iterable[SeenAt], whole: float = 1.0) -> list[CodeLine]:
    """Largest first. `whole` is the seconds that the shares are of."""
    joined = joined_lines(seen, by_span=False)
    return [code_line(each, each.seconds / whole) for each in joined if each.seconds and whole]


def short_place(file: str, line: int, function: str) -> str:
    """Such as "train.py:7 in main"."""
    folder, name = os.path.split(file)
    name = os.path.join(os.path.basename(folder), name) if name.startswith("__") else name
    return f"{name}:{line} in {function}" if file else function


def place_and_callee(line: CodeLine, most: int = 2) -> str:
    called = " > ".join([name for name in (line.callee, line.innermost) if name][:most])
    place = short_place(*line[:3]) + (f" ({called})" if called else "")
    return f"{place} or the Python near it" if line.is_approximate else place
