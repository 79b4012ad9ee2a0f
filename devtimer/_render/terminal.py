"""Printing through rich: styled on a terminal, plain when piped, and text is never markup."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import IO, Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from .._text import printable

WIDTH = 80


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]], labels: int = 1) -> Table:
    """The first `labels` columns hold words and may wrap; the others hold figures."""
    columns = [
        Column(text(heading), overflow="fold")
        if position < labels
        else Column(text(heading), justify="right", no_wrap=True)
        for position, heading in enumerate(headings)
    ]
    result = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
    result.pad_edge = False
    for row in rows:
        result.add_row(*(text(cell) if isinstance(cell, str) else cell for cell in row))
    return result


def show(parts: Iterable[RenderableType], file: IO[str] | None = None) -> None:
    stream: Any = sys.stdout if file is None else file
    console = Console(file=stream, markup=False, emoji=False, highlight=False, force_jupyter=False)
    if not console.is_terminal:
        console.width = WIDTH
    with console.capture() as captured:
        for part in parts:
            console.print(text(part) if isinstance(part, str) else part)
    lines = "".join(line.rstrip() + "\n" for line in captured.get().splitlines())
    stream.write(lines.encode(console.encoding, "backslashreplace").decode(console.encoding))
