"""Lines of the program's source, without the parts that could be secrets."""

from __future__ import annotations

import functools
import linecache
import tokenize

_LONGEST_LINE = 200
_FORMATTED = ("FSTRING", "TSTRING")  # from Python 3.12, such a string is several tokens


def line_without_literals(file: str, number: int) -> str:
    """Each string becomes "...", and a comment goes. A line that cannot be parsed is empty."""
    lines = _lines_of(file)
    return lines[number - 1].strip()[:_LONGEST_LINE] if 0 < number <= len(lines) else ""


@functools.lru_cache(maxsize=128)
def _lines_of(file: str) -> list[str]:
    source = linecache.getlines(file)
    lines, depth, reached = [""] * len(source), 0, (0, 0)
    try:
        for token in tokenize.generate_tokens(iter([*source, ""]).__next__):
            kind, _, end = tokenize.tok_name[token.type].partition("_")
            is_formatted, (row, column) = kind in _FORMATTED, token.start
            if kind == "ERRORTOKEN":  # the file has changed since it ran
                return lines[: row - 1]
            if not depth and kind != "COMMENT" and row <= len(lines):
                gap = " " * (column - reached[1]) if row == reached[0] else ""
                text = '"..."' if kind == "STRING" or is_formatted else token.string
                lines[row - 1] += gap + text
            if is_formatted:
                depth += {"START": 1, "END": -1}.get(end, 0)
            reached = token.end
    except (SyntaxError, tokenize.TokenError, StopIteration):
        return lines[: max(0, reached[0] - 1)]
    return lines
