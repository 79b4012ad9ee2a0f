"""Who ends a step: the program's own calls of `step()`, or a loader from `steps()`."""

from __future__ import annotations

import sys
from threading import get_ident

from .._roles import words_in

_EVALUATION = frozenset(
    {"eval", "evaluate", "evaluation", "val", "valid", "validate", "validation", "test"}
)
MOST_RETRACTED = 256


def _gradients_are_off() -> bool:
    return not getattr(sys.modules.get("torch"), "is_grad_enabled", lambda: True)()


class StepOwner:
    def __init__(self) -> None:
        self.loops: dict[object, tuple[int, int]] = {}  # each stepping loop's thread and loader
        self.clear()

    def clear(self) -> None:
        self.program_steps = False  # it calls `step()`, so no loader ends a step unless told to
        self.ended_by_loaders = 0  # of the steps that loaders ended without being told to
        self._has_called = self._has_trained = False

    def note_call(self, is_numbered: bool) -> int:
        """The program has called `step()`. Return how many steps turn out to have been fetches.

        One call alone may only give a resumed job its number, or end a warm-up before the loop.
        """
        if self.program_steps:
            return 0
        self.program_steps = self._has_called or (bool(self.loops) and not is_numbered)
        self._has_called = True
        is_early = self.ended_by_loaders <= MOST_RETRACTED
        return self.ended_by_loaders if self.program_steps and is_early else 0

    def lets_step(self, loader: int, name: str, has_steps: bool) -> bool:
        """Whether a loop that is starting now is the main loop, and not an evaluation."""
        me = get_ident()
        if any(thread == me and other != loader for thread, other in self.loops.copy().values()):
            return False
        if _gradients_are_off() or _EVALUATION.intersection(words_in(name)):
            return not (self._has_trained and has_steps)
        self._has_trained = True
        return True
