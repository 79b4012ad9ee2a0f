"""What a frame's bytecode shows: the native function that it is calling, and its loops."""

from __future__ import annotations

import dis
import functools
import sys
from bisect import bisect_right
from types import CodeType

_ATTRIBUTES = ("LOAD_METHOD", "LOAD_ATTR")
_VARIABLES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_DEREF")


def callee_at(code: CodeType, offset: int) -> str:
    """As the program spells it, such as "np.dot" or "operator @". Empty before Python 3.11."""
    offsets, callees = _callees_in(code)
    return callees[bisect_right(offsets, offset) - 1] if offsets else ""


@functools.lru_cache(maxsize=256)
def loops_of(code: CodeType) -> dict[int, int]:
    """For the offset of each jump back, the offset that it goes to."""
    jumps = (each for each in dis.get_instructions(code) if "JUMP" in each.opname)
    return {each.offset: each.argval for each in jumps if each.argval < each.offset}


def line_of(code: CodeType, offset: int, line: int) -> int:
    """Plain arithmetic is seen only at the end of its loop's body, so it is given to the loop."""
    if (start := loops_of(code).get(offset)) is None:
        return line
    return next((number for a, b, number in code.co_lines() if a <= start < b and number), line)


def is_at_its_start(code: CodeType, offset: int) -> bool:
    """Python lets other threads look as it enters a function, after the caller's work."""
    return offset < 0 or (
        dis.opname[code.co_code[offset]] == "RESUME" and not code.co_code[offset + 1]
    )


def names_called_at(code: CodeType, offset: int, line: int) -> set[str]:
    """Without their owners. Python 3.10 knows only the line, so there it gives all on that."""
    if sys.version_info >= (3, 11):
        return {callee_at(code, offset).rpartition(".")[2]}
    start = min((at for at, number in dis.findlinestarts(code) if number == line), default=0)
    done = (each for each in dis.get_instructions(code) if start <= each.offset <= offset)
    return {e.argval for e in done if e.opname in (*_ATTRIBUTES, "LOAD_GLOBAL", "LOAD_NAME")}


@functools.lru_cache(maxsize=256)
def _callees_in(code: CodeType) -> tuple[list[int], list[str]]:
    """A call begins at the same place in the source as the names that lead to its function."""
    offsets, callees = [], []
    names: dict[object, list[str]] = {}
    for each in dis.get_instructions(code) if sys.version_info >= (3, 11) else ():
        start, callee = each.positions and each.positions[::2], ""
        if each.opname.startswith(_VARIABLES) and isinstance(each.argval, str):
            names[start] = [each.argval]
        elif each.opname in _ATTRIBUTES:
            names.setdefault(start, []).append(each.argval)
        elif each.opname == "PRECALL":  # Python 3.11 makes some calls here
            callee = ".".join(names.get(start, ()))
        elif each.opname.startswith("CALL"):
            callee = ".".join(names.pop(start, ()))
        elif each.opname.startswith("BINARY_") or each.opname in ("STORE_SUBSCR", "STORE_SLICE"):
            names.pop(start, None)
            callee = f"operator {each.argrepr or '[]'}"
        offsets.append(each.offset)
        callees.append(callee)
    return offsets, callees
