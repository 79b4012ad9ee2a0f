"""A program may close every descriptor, as a daemon does, and then reuse devtimer's numbers."""

from __future__ import annotations

import os


class Ownership:
    """Remembers which open file some descriptors stood for."""

    def __init__(self, *descriptors: int) -> None:
        self._files = {descriptor: _file_behind(descriptor) for descriptor in descriptors}

    def holds(self, descriptor: int) -> bool:
        return descriptor in self._files and _file_behind(descriptor) == self._files[descriptor]

    def holds_all(self) -> bool:
        return all(map(self.holds, self._files))


def _file_behind(descriptor: int) -> tuple[int, int] | None:
    try:
        status = os.fstat(descriptor)
    except OSError:  # it is closed, or it is a socket on Windows
        return None
    return status.st_dev, status.st_ino
