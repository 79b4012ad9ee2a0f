"""A progress bar that appears once work has lasted a second.

It is drawn only when `update` is called, because a thread of its own would disturb the timings.
"""

from __future__ import annotations

import sys
import time
from typing import Any

from .._text import printable
from .streams import Output

_SHOWN_AFTER, _GAP = 1.0, 0.25  # seconds before the first drawing, and between drawings


class Progress:
    _outermost: Progress | None = None  # when bars are nested, only this one is drawn

    def __init__(self, title: str | None) -> None:
        self._title = title
        self._bar: Any = None
        self._began = time.perf_counter()
        self._due = self._began + _SHOWN_AFTER

    def __enter__(self) -> Progress:
        if Progress._outermost is None and Output(sys.stderr).isatty():
            Progress._outermost = self
        return self

    def __exit__(self, *exception: object) -> None:
        if Progress._outermost is self:
            Progress._outermost = None
        if self._bar:
            self._bar.stop()

    def update(self, share: float, title: str | None = None) -> None:
        if Progress._outermost is not self or (now := time.perf_counter()) < self._due:
            return
        self._due = now + _GAP
        if self._bar is None:
            from rich import console, progress

            output: Any = Output(sys.stderr)
            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TextColumn("{task.fields[left]}"),
                console=console.Console(file=output),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._bar.add_task("", total=1, left="")
            self._bar.start()
        seconds = (now - self._began) * max(0.0, 1 - share) / share if share else None
        left = "" if seconds is None else f"{seconds // 60:.0f}:{seconds % 60 // 1:02.0f} left"
        words = printable(title or self._title or "")[:48]
        self._bar.update(0, completed=share, description=words, left=left, refresh=True)
