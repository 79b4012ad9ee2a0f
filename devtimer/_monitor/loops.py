"""Which of the program's functions looks like its step: the outermost that a loop is calling."""

from __future__ import annotations

from .._origin import all_stacks
from . import places
from .callees import loops_of


def called_in_a_loop(thread: int) -> str:
    """As `--step` takes it, or empty."""
    stacks, found, inner = all_stacks(), "", ""
    try:
        frame = stacks.get(thread)
        while frame is not None:
            code, module = frame.f_code, str(frame.f_globals.get("__name__"))
            if places.is_own(code.co_filename, module):
                if inner and any(a <= frame.f_lasti <= b for b, a in loops_of(code).items()):
                    found = inner
                name = getattr(code, "co_qualname", code.co_name)
                inner = "" if "<" in name else f"{module}:{name}"
            frame = frame.f_back
    finally:
        stacks.clear()
    return found
