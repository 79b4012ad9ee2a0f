"""What a forked child needs to know even if its parent only imported devtimer."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# Frameworks among these may have been started by the parent.
imported_by_parent: set[str] = set()


def in_child(hook: "Callable[[], object]") -> None:
    """Run the hook in every forked child, on platforms that fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=hook)


in_child(lambda: imported_by_parent.update(sys.modules))
