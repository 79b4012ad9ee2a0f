"""Where this process came from, and devtimer's one fork hook.

This module is loaded by `import devtimer`, because a program may fork or change its folder before
it opens a span. It must stay quick to import.
"""

import _operator
import gc
import os
import sys
import time
from _thread import get_ident
from itertools import chain, compress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, Protocol

    class ForkAware(Protocol):
        def before_fork(self) -> None: ...
        def after_fork_in_parent(self) -> None: ...
        def after_fork_in_child(self) -> None: ...


_IMPORT_PATIENCE = 10.0
_SUBINTERPRETERS = ("_interpreters", "_xxsubinterpreters")


def has_process_group() -> bool:
    return getattr(sys.modules.get("torch.distributed"), "is_initialized", bool)()


def can_read_frames() -> bool:
    """Without the GIL, another thread's frames can be freed while they are being read.

    From Python 3.12, reading those of a subinterpreter corrupts the memory.
    """
    for name in _SUBINTERPRETERS:
        if len(getattr(sys.modules.get(name), "list_all", list)()) > 1:
            return False
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


def all_stacks() -> "dict[int, FrameType]":
    """Each thread's innermost frame. Clear the result after use, since it holds the caller's."""
    if not can_read_frames():
        return {}
    if sys.version_info[:2] != (3, 11):
        return sys._current_frames()  # noqa: SLF001
    # Python 3.11 can deadlock if a collection starts inside this call. The collector is turned off
    # and back on in one step, so that no other thread can see or change its state in between.
    results: list[Any] = []
    calls = (gc.isenabled, gc.disable, sys._current_frames)  # noqa: SLF001
    results.extend(map(vars(_operator)["call"], chain(calls, compress([gc.enable], results))))
    stacks: dict[int, FrameType] = results[2]
    results.clear()
    return stacks


class Origin:
    def __init__(self) -> None:
        self.began = time.perf_counter()  # a run is counted from here
        try:
            self.folder = os.getcwd()  # a relative DEVTIMER_OUTPUT starts from here
        except OSError:  # the folder has been deleted
            self.folder = ""
        # The modules that a forked child got from its parent, which may have started a runtime.
        self.inherited_modules: set[str] = set()
        self.inherited_process_group = False
        self.state: ForkAware | None = None  # set once the program uses devtimer

    def before_fork(self) -> None:
        _let_our_imports_finish()
        if self.state is not None:
            self.state.before_fork()

    def after_fork_in_parent(self) -> None:
        if self.state is not None:
            self.state.after_fork_in_parent()

    def after_fork_in_child(self) -> None:
        self.began = time.perf_counter()
        self.inherited_modules.update(sys.modules)
        self.inherited_process_group = has_process_group()
        if self.state is not None:
            self.state.after_fork_in_child()


def _imports_for_us(frame: "FrameType | None") -> bool:
    called_importlib = False
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if called_importlib and package == "devtimer":
            return True
        called_importlib, frame = "importlib" in package, frame.f_back
    return False


def _let_our_imports_finish() -> None:
    """A child would wait for ever for a module that another thread had half imported."""
    for _ in range(round(_IMPORT_PATIENCE / 0.01)):
        stacks = all_stacks()
        stacks.pop(get_ident(), None)
        if not any(map(_imports_for_us, stacks.values())):
            return
        time.sleep(0.01)


origin = Origin()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=origin.before_fork,
        after_in_parent=origin.after_fork_in_parent,
        after_in_child=origin.after_fork_in_child,
    )
