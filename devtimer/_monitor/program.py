"""What the monitor asks about the program, from its own thread."""

from __future__ import annotations

from typing import Any, Protocol

OpenSpans = list[tuple[Any, Any]]  # each one's row and any reading, innermost first


class Program(Protocol):
    def stepping_thread(self) -> int | None: ...
    def steps(self) -> tuple[int, int]:
        """How many steps have ended, and how many gaps there have been between loops."""

    def step_number(self) -> int: ...
    def rank(self) -> int: ...
    def open_spans(self, thread: int) -> OpenSpans: ...
    def open_path(self, thread: int) -> str | None:
        """The path of the innermost open span. None while the thread is benchmarking."""

    def sign_of_life(self, thread: int) -> tuple[object, ...]:
        """It changes with every span and step, and all its items are false before the first."""
