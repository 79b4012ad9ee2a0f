"""A stalled thread's Python stack, as plain data."""

from __future__ import annotations

import linecache
import re
import sys
from types import FrameType

from .._analysis.stalls import Frame, Waiting
from .._frameworks.torch.distributed import may_be_waiting
from .._origin import all_stacks
from .._roles import is_collective_call
from . import places

_MOST_FRAMES, _LONGEST_LINE = 64, 200
_CALL = re.compile(r"\b(?:dist|distributed|comm|\w*_comm|COMM_WORLD|world|hvd)\.(\w+)\(", re.I)
_WAITS_FOR_WORKERS = {
    *(("multiprocessing.process", "join"), ("torch.multiprocessing.spawn", "join")),
    *(("subprocess", "wait"), ("subprocess", "communicate"), ("torch.distributed.run", "run")),
    *(("multiprocessing.pool", "wait"), ("multiprocessing.pool", "next")),
}
_WAITS_FOR_CHILDREN = re.compile(r"\bos\.(system|wait\w*)\(")


def _frames(thread: int) -> list[tuple[str, Frame]]:
    """Each frame's module and place, outermost first."""
    stacks, found = all_stacks(), []
    try:
        frame: FrameType | None = stacks.get(thread)
        while frame is not None:
            code, module = frame.f_code, str(frame.f_globals.get("__name__"))
            found.append((module, Frame(code.co_filename, frame.f_lineno or 0, code.co_name)))
            frame = frame.f_back
    finally:
        stacks.clear()
    return found[::-1]


def is_at_a_prompt(thread: int) -> bool:
    """Whether a notebook or an interpreter is waiting for its user."""
    if not (hasattr(sys, "ps1") or sys.flags.interactive or "IPython" in sys.modules):
        return False
    frames = _frames(thread)
    modules = {module.partition(".")[0] for module, _ in frames}
    if modules & {"ipykernel", "IPython", "_pyrepl", "code"}:
        return not any(frame.function in ("run_code", "runcode") for _, frame in frames)
    return not frames


def waits_for_its_workers(thread: int) -> bool:
    """A launcher does nothing while other processes do its work."""
    frames = _frames(thread)
    calls = {(module, frame.function) for module, frame in frames}
    has_pool = "concurrent.futures.process" in sys.modules
    lines = (linecache.getline(frame.file, frame.line) for _, frame in frames[-1:])
    return bool(
        calls & _WAITS_FOR_WORKERS
        or (has_pool and any(module == "concurrent.futures._base" for module, _ in calls))
        or any(map(_WAITS_FOR_CHILDREN.search, lines))
    )


def describe(thread: int) -> tuple[list[Frame], int | None, Waiting]:
    """The frames, which of them has the program's own line, and whether it waits for peers."""
    place, frames = places.place_of(thread), _frames(thread)
    while frames and frames[0][0].partition(".")[0] in ("runpy", "devtimer", "__main__"):
        if not any(module == "devtimer._cli.run" for module, _ in frames):
            break
        del frames[0]  # what `devtimer run` has below the program
    stack = [frame for module, frame in frames if not module.startswith("devtimer._frameworks")]
    stack = stack[-_MOST_FRAMES:]
    for frame in stack:
        frame.text = linecache.getline(frame.file, frame.line).strip()[:_LONGEST_LINE]
    own = [at for at, f in enumerate(stack) if place and (f.file, f.line, f.function) == place[:3]]
    modules = [module for module, _ in frames]
    calls = _CALL.findall(stack[-1].text) if stack else []
    waiting: Waiting = "no"
    if (place and place.in_collective) or any(map(is_collective_call, calls)):
        waiting = "yes"
    elif stack and may_be_waiting(reversed(modules), stack[-1].text):
        waiting = "maybe"
    return stack, own[-1] if own else None, waiting
