"""What a forked child needs to know even if its parent only imported devtimer."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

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


in_child(_note_inheritance)
