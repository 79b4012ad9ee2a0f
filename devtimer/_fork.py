"""What a fork needs even if the program has only imported devtimer."""

import os
import sys
import time
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

_IMPORT_PATIENCE = 10.0

# Frameworks among these may have been started by the parent.
imported_by_parent: set[str] = set()
inherited_process_group = False


def in_child(hook: "Callable[[], object]") -> None:
    """Run the hook in every forked child, on platforms that fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=hook)


def has_process_group() -> bool:
    return getattr(sys.modules.get("torch.distributed"), "is_initialized", bool)()


def _note_inheritance() -> None:
    global inherited_process_group
    imported_by_parent.update(sys.modules)
    inherited_process_group = has_process_group()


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
        stacks = sys._current_frames()
        del stacks[get_ident()]
        if not any(map(_imports_for_us, stacks.values())):
            return
        time.sleep(0.01)


in_child(_note_inheritance)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_let_our_imports_finish)
