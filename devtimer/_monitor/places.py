"""Where another thread is in the program. Nothing here keeps a frame beyond the call."""

from __future__ import annotations

import builtins
import functools
import inspect
import os
import sys
import sysconfig
import threading
from _thread import get_ident  # gevent replaces the one in `threading`
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from .._analysis.samples import COMPILING, IMPORTING, IN_COLLECTIVE, IN_DEVTIMER
from .._frameworks.known import is_compiler
from .._frameworks.torch.distributed import is_collective
from .._origin import all_stacks, can_read_frames, origin
from .callees import callee_at, is_at_its_start, line_of

# These are libraries even when they are installed from a checkout.
_FRAMEWORKS = {
    *("devtimer", "torch", "torchvision", "triton", "cupy", "cupyx", "dpctl", "dpnp", "jax"),
    *("numpy", "transformers", "accelerate", "lightning", "pytorch_lightning", "deepspeed"),
    *("flax", "optax", "keras", "mpi4py"),
}
_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")
_LAUNCHERS = os.path.join(sysconfig.get_path("scripts"), "")  # they only call a package's `main`
_INSTALLED = ("site-packages", "dist-packages")
# While the program is in these modules, it is reading or benchmarking, and not running its loop.
_ASIDE = (
    *("devtimer._api", "devtimer._benchmarking", "devtimer._profile"),
    *("devtimer._clocks.calibration", "devtimer._output.recorder"),
)
_OWN_WORK = {
    ("devtimer._spans.overhead", "aside"),
    ("devtimer._frameworks.torch.following", "safely"),
    ("devtimer._spans.hooking", "call"),
}
_HOOKS = ("devtimer._frameworks", "devtimer._origin")
_FORKED_AT = ("multiprocessing.process", "_bootstrap")  # the frames beyond it are the parent's
_OWN, _INSTALLED_PROGRAM, _LIBRARY = range(3)


class Place(NamedTuple):
    file: str  # this and the next two are the innermost line of the program's own code
    line: int
    function: str
    instruction: tuple[str, int, int]  # the innermost of all, which tells calls on one line apart
    activity: str = ""  # as in `_analysis/samples.py`
    callee: str = ""  # the library's function that the line calls
    innermost: str = ""  # the last function with a public name that this has led to
    is_approximate: bool = False

    def after_an_interruption(self) -> Place:
        """Python gives up the GIL only at a call or at a loop's end, so it has run on to one."""
        is_in_own_code = self.instruction[0] == self.function and not self.activity
        return self._replace(is_approximate=is_in_own_code)


NOWHERE = Place("", 0, "", ("", 0, 0))


class _Function(NamedTuple):
    kind: int
    name: str  # as people know it; it is empty if they do not
    activity: str
    is_aside: bool


@functools.lru_cache(maxsize=8192)
def _function(file: str, module: str, qualified_name: str) -> _Function:
    name = qualified_name.rpartition(".")[2]
    is_private = name.startswith("_") and not name.endswith("__")
    is_hidden = is_private or "<" in qualified_name or module.startswith(_HOOKS)
    home = (part for at, part in enumerate(module.split(".")) if not (at and part.startswith("_")))
    is_method = name != qualified_name
    public_name = "" if is_hidden else qualified_name if is_method else ".".join([*home, name])
    return _Function(
        _kind(file, module), public_name, _activity(module, name), module.startswith(_ASIDE)
    )


@functools.lru_cache(maxsize=4096)
def is_own(file: str, module: str) -> bool:
    return _kind(file, module) == _OWN


def _kind(file: str, module: str) -> int:
    if module in ("__main__", "__mp_main__"):
        return _LIBRARY if file.startswith(_LAUNCHERS) else _OWN
    if module.partition(".")[0] in _FRAMEWORKS or file.startswith("<"):
        return _LIBRARY
    if any(folder in file for folder in _INSTALLED):
        return _INSTALLED_PROGRAM
    if file.startswith(_STANDARD_LIBRARY):
        return _LIBRARY
    folder, is_in_package, _ = file.rpartition(f"{os.sep}{module.partition('.')[0]}{os.sep}")
    return _INSTALLED_PROGRAM if is_in_package and _is_target_of_pip(folder) else _OWN


@functools.lru_cache(maxsize=256)
def _is_target_of_pip(folder: str) -> bool:
    is_the_scripts = folder in (*sys.path[:1], origin.folder)
    return not is_the_scripts and any(Path(folder).glob("*.dist-info"))


def _activity(module: str, function: str) -> str:
    if is_compiler(module):
        return COMPILING
    if function == "_find_and_load" and "importlib" in module:
        return IMPORTING
    if is_collective(module, function):
        return IN_COLLECTIVE
    return IN_DEVTIMER if (module, function) in _OWN_WORK else ""


def _place(frame: FrameType | None) -> Place | None:
    if frame is None:
        return None
    is_entering = is_at_its_start(frame.f_code, frame.f_lasti) and frame.f_back is not None
    frame = (is_entering and frame.f_back) or frame
    last_code, offset = frame.f_code, frame.f_lasti
    best, line = _LIBRARY, NOWHERE[:3]
    passed: list[_Function] = []  # innermost first
    below = passed  # those that the line has called
    while frame is not None and best != _OWN:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if (module, code.co_name) == _FORKED_AT:
            break
        function = _function(code.co_filename, module, getattr(code, "co_qualname", code.co_name))
        if function.is_aside:
            return None
        # A decorator's wrapper has the file and the first line of the function that it wraps.
        is_wrapper = code.co_name.startswith("timed_") and frame.f_lineno == code.co_firstlineno
        if function.kind < best and not is_wrapper:
            best, line = function.kind, (code.co_filename, frame.f_lineno or 0, code.co_name)
            below = passed[:]
        passed.append(function)
        frame = frame.f_back
        if frame is None and best != _OWN and code.co_flags & inspect.CO_GENERATOR:
            return None  # it has yielded meanwhile, and so has lost its caller
    names = [each.name for each in below if each.name] or [""]
    if not below:
        native = callee_at(last_code, offset)
        names = ["" if is_entering or hasattr(builtins, native) else native]
        line = (line[0], line_of(last_code, offset, line[1]), line[2])
    activity = next((each.activity for each in reversed(below) if each.activity), "")
    if activity == IMPORTING:
        names = ["import"]
    instruction = (last_code.co_name, last_code.co_firstlineno, offset)
    return Place(*line, instruction, activity, names[-1], names[0])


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


def place_of_caller() -> Place | None:
    return _place(inspect.currentframe())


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
