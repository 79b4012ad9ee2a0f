"""The names of spans that the user did not name."""

from __future__ import annotations

import os
from types import FrameType

_MOST_NAMES = 10_000  # generated code has no end of call sites


class CallSite(str):
    """A name that the user did not choose. A decorator replaces it with the function's."""

    __slots__ = ()


class CallSites:
    def __init__(self) -> None:
        self._names: dict[tuple[str, int], str] = {}
        self._files: dict[str, str] = {}  # the file that each name was first given to

    def name(self, frame: FrameType) -> str:
        """The file and line, with as many folders as tell it from another of the same name."""
        key = (frame.f_code.co_filename, frame.f_lineno)
        return self._names.get(key) or self._new_name(*key)

    def _new_name(self, file: str, line: int) -> str:
        parts = file.replace(os.sep, "/").split("/")
        if len(self._names) >= _MOST_NAMES:
            return CallSite(f"{parts[-1]}:{line}")
        endings = (f"{'/'.join(parts[-count:])}:{line}" for count in range(1, len(parts) + 1))
        name = next((n for n in endings if self._files.setdefault(n, file) == file), None)
        return self._names.setdefault((file, line), CallSite(name or f"./{file}:{line}"))
