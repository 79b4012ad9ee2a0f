"""Who ends a step: the program's own calls of `step()`, or a loader from `steps()`."""

from __future__ import annotations

import sys
from threading import get_ident
from typing import NamedTuple

from .._roles import words_in

_EVALUATION = frozenset(
    {"eval", "evaluate", "evaluation", "val", "valid", "validate", "validation", "test"}
)


def is_evaluation(name: str) -> bool:
    """Whether a loop of this name, which is starting now, looks like an evaluation."""
    has_gradients = getattr(sys.modules.get("torch"), "is_grad_enabled", lambda: True)()
    return not has_gradients or bool(_EVALUATION.intersection(words_in(name)))


class Holder(NamedTuple):
    thread: int
    loader: int
    is_peek: bool  # it has given one batch, and not to a `for` statement


class StepOwner:
    def __init__(self) -> None:
        self.loops: dict[object, Holder] = {}  # those that end steps
        self.clear()

    def clear(self) -> None:
        self.program_steps = False  # it calls `step()`, so no loader ends a step unless told to
        self.ended_by_loaders = 0  # of the steps that loaders ended without being told to
        self.ended_by_phases = 0  # steps that automatic phases ended
        self.peeks = 0  # how many loops in a row were dropped after a peek
        self._calls = self._calls_in_loops = 0
        self._has_trained = False

    def note_call(self, is_numbered: bool) -> int:
        """The program has called `step()`. Return how many steps turn out to have been fetches.

        A call outside every loop may end a warm-up, and one with a number may only resume a job.
        """
        self._calls += 1
        if self.program_steps or not (self.loops or self.ended_by_phases):
            return 0
        self._calls_in_loops += 1
        self.program_steps = self._calls_in_loops > is_numbered
        return (self.ended_by_loaders + self.ended_by_phases) * self.program_steps

    def is_inside_another(self, loader: int) -> bool:
        me = get_ident()
        holders = self.loops.copy().values()
        return any(h.thread == me and h.loader != loader and not h.is_peek for h in holders)

    def lets_evaluation_step(self, has_steps: bool) -> bool:
        """It does only in a program that has done nothing else."""
        return not (has_steps and (self._has_trained or self._calls > 1))

    def begin_training(self) -> int:
        """Return how many steps turn out to have been the batches of an evaluation before it."""
        earlier = 0 if self._has_trained or self._calls else self.ended_by_loaders
        self.ended_by_loaders -= earlier
        self._has_trained = True
        return earlier

    def hold(self, loop: object, holder: Holder) -> None:
        """Let a loop end the steps. One that has only peeked gives way to it."""
        for other, each in self.loops.copy().items():
            if each.is_peek and each.thread == holder.thread:
                self.loops.pop(other, None)
        self.loops[loop] = holder
