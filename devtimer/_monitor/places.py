"""Where another thread is in the program. Nothing here keeps a frame beyond the call."""

from __future__ import annotations

import functools
import os
import sysconfig
import threading
from _thread import get_ident  # gevent replaces the one in `threading`
from types import FrameType
from typing import NamedTuple

from .._frameworks.torch.distributed import is_collective
from .._origin import all_stacks, can_read_frames

# These are libraries even when they are installed from a checkout.
_FRAMEWORKS = {
    *("devtimer", "torch", "torchvision", "triton", "cupy", "cupyx", "dpctl", "dpnp", "jax"),
    *("numpy", "transformers", "accelerate", "lightning", "pytorch_lightning", "deepspeed"),
}
_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")
_INSTALLED = ("site-packages", "dist-packages")
# While the program is in these modules, it is reading or benchmarking, and not running its loop.
_ASIDE = (
    *("devtimer._api", "devtimer._benchmarking", "devtimer._profile"),
    *("devtimer._clocks.calibration", "devtimer._output.recorder"),
)
_OWN, _INSTALLED_PROGRAM, _LIBRARY = range(3)


class Place(NamedTuple):
    file: str  # this and the next two are the innermost line of the program's own code
    line: int
    function: str
    instruction: tuple[str, int, int]  # the innermost of all, which tells calls on one line apart
    in_collective: bool


NOWHERE = Place("", 0, "", ("", 0, 0), False)


@functools.lru_cache(maxsize=4096)
def _kind(file: str, module: str) -> int:
    if module in ("__main__", "__mp_main__"):
        return _OWN
    if module.partition(".")[0] in _FRAMEWORKS or file.startswith("<"):
        return _LIBRARY
    if any(folder in file for folder in _INSTALLED):
        return _INSTALLED_PROGRAM
    return _LIBRARY if file.startswith(_STANDARD_LIBRARY) else _OWN


def _place(frame: FrameType | None) -> Place | None:
    if frame is None:
        return None
    instruction = (frame.f_code.co_name, frame.f_code.co_firstlineno, frame.f_lasti)
    best, line, in_collective = _LIBRARY, NOWHERE[:3], False
    while frame is not None and best != _OWN:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if module.startswith(_ASIDE):
            return None
        if is_collective(module, code.co_name):
            in_collective = True
        kind = _kind(code.co_filename, module)
        # A decorator's wrapper has the file and the first line of the function that it wraps.
        is_wrapper = code.co_name.startswith("timed_") and frame.f_lineno == code.co_firstlineno
        if kind < best and not is_wrapper:
            best, line = kind, (code.co_filename, frame.f_lineno or 0, code.co_name)
        frame = frame.f_back
    return Place(*line, instruction, in_collective)


def place_of(thread: int) -> Place | None:
    """None if the thread has ended, or is not running the program's loop."""
    if not can_read_frames():
        return NOWHERE
    stacks = all_stacks()
    try:
        is_in_native_exit_hook = thread not in stacks and not threading.main_thread().is_alive()
        return NOWHERE if is_in_native_exit_hook else _place(stacks.get(thread))
    finally:
        stacks.clear()  # it holds this frame, which holds it


def instructions_besides(thread: int) -> dict[int, object]:
    """Where every thread is, except that one and the caller."""
    stacks, others = all_stacks(), {}
    try:
        for other in stacks.keys() - {thread, get_ident()}:
            others[other] = (id(stacks[other].f_code), stacks[other].f_lasti)
        return dict(others)
    finally:
        stacks.clear()


def working_thread(preferred: int | None, main: int) -> int:
    """The preferred thread or else the main one or, if that waits for others, one of those."""
    stacks = all_stacks()
    try:
        if preferred in stacks or not can_read_frames():
            return preferred or main
        if _waits_for_a_thread(stacks.get(main)):
            for thread in sorted(stacks.keys() - {main, get_ident()}):
                if not _waits_for_a_thread(stacks[thread]) and (
                    (_place(stacks[thread]) or NOWHERE).file
                ):
                    return thread
        return main
    finally:
        stacks.clear()


def is_idle(thread: int) -> bool:
    """Whether the thread has ended, or is waiting for another."""
    stacks = all_stacks()
    try:
        return can_read_frames() and (thread not in stacks or _waits_for_a_thread(stacks[thread]))
    finally:
        stacks.clear()


def _waits_for_a_thread(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_code.co_filename.startswith(_STANDARD_LIBRARY):
        if frame.f_code.co_name in ("join", "_shutdown", "result", "as_completed"):
            return True
        frame = frame.f_back
    return False
