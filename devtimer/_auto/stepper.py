"""When an automatic step ends."""

from __future__ import annotations

import math
import time
import weakref
from typing import Any

from .._layers import torch_private
from .._recording.state import state
from .._spans.steps import end_step

_MOST_OPTIMIZERS = 16
_PATIENCE = 64  # backward passes; a program may compile its optimizer after a few eager steps
_TRIAL_SECONDS = 10.0  # subscribers wait this long for first steps, which may be taken back


class Stepper:
    """With several optimizers, the last of their first round ends each step. It is the *closer*."""

    def __init__(self, may_take_back: bool) -> None:
        self.may_take_back = may_take_back  # that clears the history, so none may have come before
        self._passes_left = 0  # until an optimizer that was seen counts as gone
        self._passes = self._longest_step = 0  # in backward passes
        self._closer: weakref.ref[Any] | None = None
        self._first_round: set[int] | None = set()
        self._stepped: set[int] = set()
        self._witness: weakref.ref[Any] | None = None  # a parameter that gets gradients
        self._after_backward: object = None  # its state then, until a step ends

    def end_step(self) -> None:
        """The program's own steps come first."""
        log = state.feed.steps
        self._after_backward = None
        if not (log.owner.program_steps or log.owner.loops):
            if not log.count:
                log.on_trial_until = time.perf_counter() + _TRIAL_SECONDS
            log.owner.ended_by_phases += 1
            end_step()

    def take_back(self) -> None:
        """The steps so far were only the beginning of the first."""
        log, owner = state.feed.steps, state.feed.steps.owner
        if owner.ended_by_phases and self.may_take_back and not owner.program_steps:
            ended, owner.ended_by_phases = owner.ended_by_phases, 0
            log.retract(ended)

    def note_optimizer(self) -> None:
        self._longest_step = max(self._longest_step, self._passes)
        self._passes_left, self._passes = _PATIENCE + 4 * self._longest_step, 0
        self._after_backward = None

    def is_closer(self, optimizer: object) -> bool:
        """Call it when an optimizer has stepped."""
        closer, key, first_round = self._closer and self._closer(), id(optimizer), self._first_round
        if first_round is not None and key not in first_round and (closer or not first_round):
            self._first_round = first_round | {key} if len(first_round) < _MOST_OPTIMIZERS else None
            self.take_back()
        else:
            if first_round is not None:
                self._first_round, state.feed.steps.on_trial_until = None, -math.inf
            if closer is not None and optimizer is not closer and key not in self._stepped:
                self._stepped.add(key)
                return False
        self._closer, self._stepped = weakref.ref(optimizer), set()
        return True

    # Without an optimizer that can be seen, a parameter shows when it has been updated.

    def before_backward(self, outputs: Any) -> None:
        if not (self._passes_left or (self._witness and self._witness() is not None)):
            leaf = torch_private.a_leaf_of(outputs)
            self._witness = None if leaf is None else weakref.ref(leaf)

    def after_backward(self, in_closure: bool) -> None:
        self._passes += 1
        if self._passes_left:
            self._passes_left -= not in_closure
        else:
            self._after_backward = [self._state_of_witness()] if self._witness else None

    def has_updated_unseen(self) -> bool:
        if self._after_backward is None:
            return False
        now = self._state_of_witness()
        return now is None or [now] != self._after_backward

    def _state_of_witness(self) -> object:
        leaf = self._witness and self._witness()
        return None if leaf is None else torch_private.versions_of(leaf)
