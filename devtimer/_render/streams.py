"""Text streams that may have nothing but a `write` method."""

from __future__ import annotations

from typing import Any


class Output:
    """Wraps a stream and supplies whatever it lacks.

    Programs replace `sys.stdout` with small classes of their own, and Python sets it to None
    when there is no console. As with `print`, text written to None is discarded.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    @property
    def encoding(self) -> str:
        try:
            "".encode(encoding := self._stream.encoding)
        except (AttributeError, LookupError, TypeError):
            return "utf-8"
        return str(encoding)

    def isatty(self) -> bool:
        try:
            return bool(self._stream.isatty())
        except (AttributeError, NotImplementedError, OSError, ValueError):
            return False

    def fileno(self) -> int:
        """rich needs this on old Windows consoles, and carries on if it raises."""
        return int(self._stream.fileno())

    def write(self, text: str) -> None:
        """Write text, escaping the characters that the stream's encoding cannot hold."""
        if text and self._stream is not None:
            encoding = self.encoding
            self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))

    def flush(self) -> None:
        if flush := getattr(self._stream, "flush", None):
            flush()
