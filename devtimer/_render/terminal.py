"""Prints through rich. Output is styled on a terminal and plain elsewhere.

A user's text is never read as rich's markup.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

from rich import box
from rich.cells import cell_len, chop_cells
from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.table import Column, Table
from rich.text import Text

from .._text import printable
from . import formats
from .streams import Output

WIDTH = 80
Part = RenderableType


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def prose_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A table for a few rows of words, which may wrap."""
    columns = (Column(text(heading), overflow="fold") for heading in headings)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
    table.pad_edge = False
    for row in rows:
        table.add_row(*map(text, row))
    return table


class Grid:
    """A table of headings, and then rows that each hold a name and some figures.

    A name that does not fit gets lines of its own. This class exists because rich's tables take
    over a second for a thousand rows, and would cut or scatter long names.
    """

    def __init__(self, rows: Iterable[Sequence[str]]) -> None:
        self._rows = [[printable(cell) for cell in row] for row in rows]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        name_width, *widths = (max(map(cell_len, cells)) for cells in zip(*self._rows, strict=True))
        gap = 2 if name_width + sum(widths) + 2 * len(widths) <= options.max_width else 1
        name_width = max(0, min(name_width, options.max_width - sum(widths) - gap * len(widths)))
        for number, (name, *figures) in enumerate(self._rows):
            fits = cell_len(name) <= name_width
            lines = [] if fits else chop_cells(name, options.max_width)
            line = name + " " * (name_width - cell_len(name)) if fits else " " * name_width
            for figure, width in zip(figures, widths, strict=True):
                line += " " * (gap + width - cell_len(figure)) + figure
            for each in (*lines, line):
                yield Segment(each, None if number else Style(bold=True))
                yield Segment.line()


def _output(file: IO[str] | None) -> Output:
    return Output(sys.stdout if file is None else file)


def put(words: str, file: IO[str] | None = None) -> None:
    """Write text as it is, to `file` or to standard output."""
    output = _output(file)
    output.write(words)
    output.flush()


def show(parts: Iterable[Part], file: IO[str] | None = None) -> None:
    """Lay out the parts for `file`, or for standard output, and write them there."""
    output: Any = _output(file)
    plain: dict[str, Any] = {} if output.isatty() else {"width": WIDTH, "color_system": None}
    console = Console(
        file=output, markup=False, emoji=False, highlight=False, force_jupyter=False, **plain
    )
    with console.capture() as captured:
        for part in parts:
            console.print(text(part) if isinstance(part, str) else part, crop=False)
    put("".join(line.rstrip() + "\n" for line in captured.get().splitlines()), file)


def _group(parts: Iterable[Part]) -> Group:
    return Group(*(text(part) if isinstance(part, str) else part for part in parts))


def height_of(parts: Iterable[Part], width: int) -> int:
    return len(Console(width=width).render_lines(_group(parts)))


@contextlib.contextmanager
def whole_screen() -> Iterator[Callable[[Callable[[tuple[int, int]], list[Part]]], None]]:
    """Take over the terminal. The function draws the parts that are made for its present size."""
    from rich.live import Live

    console = Console(markup=False, emoji=False, highlight=False)
    with Live(console=console, screen=True, auto_refresh=False) as live:
        yield lambda parts: live.update(_group(parts(console.size)), refresh=True)


def show_blocks(blocks: Iterable[formats.Block], format: str, file: IO[str] | None = None) -> None:
    """Print paragraphs and tables, as Markdown or for a terminal."""
    if format == "markdown":
        put(formats.markdown(blocks), file)
    else:
        parts: list[Part] = []
        for block in blocks:
            parts += [block] if isinstance(block, str) else [Grid(block), ""]
        show(parts, file)


def show_in(format: str, presentation: formats.Presentation, file: IO[str] | None = None) -> None:
    """Print a result as "table", "json", "csv", "markdown" or "html"."""
    if format == "json":
        document = presentation.document
        put(formats.json(document() if callable(document) else document), file)
    elif format == "csv":
        put(formats.csv(presentation.columns, presentation.rows), file)
    elif format == "html":
        body = presentation.html_body
        put(formats.html_page(body() if body else formats.html(presentation.blocks)), file)
    elif format == "table" and presentation.terminal_parts is not None:
        show(presentation.terminal_parts, file)
    elif format in ("table", "markdown"):
        show_blocks(presentation.blocks, format, file)
    else:
        raise ValueError(f"format={format!r} is not valid: use table, json, csv, markdown or html")
