"""Reading a trace of torch's profiler as one process of a profile."""

from __future__ import annotations

import os

STEP_MARK = "devtimer step"  # a capture marks the moments between its steps with this
_SEARCHED_BYTES = 1 << 16
_SIGNS = (b'"traceEvents"', b'"schemaVersion"', b'"deviceProperties"', b'"CPU functions"')


def is_trace(path: str | os.PathLike[str]) -> bool:
    """Any gzipped file is taken for one. A pipe is not, since looking would use it up."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        head = file.read(_SEARCHED_BYTES)
    is_ours = b'"devtimer"' in head[:100]
    return head.startswith(b"\x1f\x8b") or (not is_ours and any(sign in head for sign in _SIGNS))
