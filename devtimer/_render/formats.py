"""Writes Markdown, CSV, JSON and HTML, escaping users' text so that it stays text."""

from __future__ import annotations

import csv as csv_module
import html as html_module
import io
import json as json_module
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .._text import printable

Block = str | list[list[str]]  # a paragraph, or a table whose first row is its headings

_LONGEST_HTML_TEXT = 2000
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|&~$#@!]|^[-+=]|(?<=^\d)[.)](?= )|:(?=//)|(?<=www)\.")


class Presentation(NamedTuple):
    """One result, ready to be printed once in any format."""

    blocks: Iterable[Block]  # for Markdown, and for a terminal unless `terminal_parts` is given
    columns: Sequence[str]  # for CSV
    rows: Iterable[Mapping[str, object]]  # for CSV
    document: object  # for JSON; a function is called for it
    terminal_parts: Iterable[Any] | None = None
    html_body: Callable[[], str] | None = None  # without it, the page has the blocks


def _markdown_text(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(lambda found: "\\" + found[0], printable(text))


def markdown(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, str):
            parts.append(_markdown_text(block))
            continue
        rows = [[cell if cell == "-" else _markdown_text(cell) for cell in row] for row in block]
        rows.insert(1, ["---"] + ["---:"] * (len(block[0]) - 1))
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    return "\n\n".join(parts) + "\n"


def html_attribute(text: str) -> str:
    if len(text) > _LONGEST_HTML_TEXT:
        text = text[:_LONGEST_HTML_TEXT] + "..."
    return html_module.escape(printable(text)).encode("ascii", "xmlcharrefreplace").decode()


def html_text(text: str) -> str:
    # A notebook's MathJax would read text between dollar signs as a formula.
    return html_attribute(text).replace("$", "<span>$</span>")


def html_table(rows: list[list[str]]) -> str:
    cells = (
        "".join(f"<{tag}>{html_text(cell)}</{tag}>" for cell in row)
        for number, row in enumerate(rows)
        for tag in ["td" if number else "th"]
    )
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + "</table>"


def html(blocks: Iterable[Block]) -> str:
    return "\n".join(
        f"<p>{html_text(block)}</p>" if isinstance(block, str) else html_table(block)
        for block in blocks
    )


def styled(body: str) -> str:
    """The styles apply only inside it, so that it can stand in a notebook."""
    from importlib.resources import files

    styles = files("devtimer._render").joinpath("page.css").read_text("ascii")
    return f'<style>{styles}</style>\n<div class="devtimer">\n{body}\n</div>'


def html_page(body: str) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><title>devtimer</title>\n'
        '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">\n'
        '<meta name="color-scheme" content="light dark"></head>\n'
        f"<body>{styled(body)}</body></html>\n"
    )


def _csv_cell(value: object) -> object:
    if isinstance(value, str):
        text = printable(value)
        # A spreadsheet would run these as formulas.
        return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return None if isinstance(value, float) and math.isnan(value) else value


def csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    text = io.StringIO()
    writer = csv_module.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_csv_cell(row[column]) for column in columns] for row in rows)
    return text.getvalue()


def json(document: object) -> str:
    """NaN becomes null, and the text is ASCII, so that any terminal can show it."""
    from .._files import to_json

    return json_module.dumps(json_module.loads(to_json(document)), indent=2) + "\n"
