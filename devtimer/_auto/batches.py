"""Which fetches and forwards are training, and which are evaluation.

A *forward* is a run of calls of outermost modules, such as a teacher, a student and a loss. It ends
at a fetch, at a backward pass, or when its first module is called again. It claims the fetches
before it. In a program that trains, a forward that could not lead to a backward pass is evaluation.
"""

from __future__ import annotations

import time
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from .._recording.row import Row
from .._recording.state import state
from .._roles import FETCH
from .._spans import phases
from .._spans.phases import PhaseCall

DATA, FORWARD, BACKWARD = "data", "forward", "backward"
OPTIMIZER, CHECKPOINT, SAMPLES = "optimizer", "checkpoint", "samples"
_MOST_UNCLAIMED, _MOST_REMEMBERED = 1024, 256


class Called(NamedTuple):
    """What matters about a module as it is called. It does not keep the module alive."""

    module: int
    has_gradients: bool
    is_in_training_mode: bool
    is_part: bool  # its caller is a `forward` that the program called by name


@dataclass
class Fetch:
    call: PhaseCall
    key: Hashable
    has_gradients: bool
    samples: int = 0


@dataclass
class _Forward:
    call: PhaseCall
    first: Called
    fetches: list[Fetch]
    samples: int
    has_gradients: bool = False
    learns: bool = False
    models: int = 0  # how many calls of modules with parameters it has


class _Evaluation:
    def __init__(self, first: PhaseCall, above: Row) -> None:
        self.above, self.began, self.ended, self.inner = above, first.began, first.ended, 0.0

    def add(self, call: PhaseCall) -> None:
        self.began, self.ended = min(self.began, call.began), max(self.ended, call.ended)
        self.inner += call.seconds


class Batches:
    def __init__(self) -> None:
        self.has_trained = False
        self.seen: set[str] = set()  # the phases that were found outside evaluation
        self._unclaimed: list[Fetch] = []
        self._forward: _Forward | None = None
        self._evaluation: _Evaluation | None = None
        self._was_eval: dict[Hashable, bool] = {}  # what each loader and module turned out to be
        self._trained_in_training_mode: set[int] = set()
        self._leader: int | None = None  # without a loader, this module's inputs are the samples
        self._has_loader = self._had_one_model = False
        self._inferred_samples = 0

    @property
    def has_forward(self) -> bool:
        return self._forward is not None

    @property
    def is_in_parts(self) -> bool:
        return self._forward is not None and self._forward.first.is_part

    @property
    def infers_in_one_call(self) -> bool:
        """Whether the present forward is over, if it is like the last."""
        return self._had_one_model and self._forward is not None and not self._forward.has_gradients

    def has_seen(self, phase: str) -> bool:
        return phase in self.seen or (phase == DATA and bool(self._unclaimed))

    def add_coasted(self, samples: int) -> None:
        log = state.feed.steps
        if samples:
            log.counts.add_found(log.current.counts, SAMPLES, samples)
        if not self.has_trained and self._evaluation is not None:
            self._inferred_samples += samples
            now, evaluation = time.perf_counter(), self._evaluation
            evaluation.ended, evaluation.inner = now, evaluation.inner + now - evaluation.ended

    def _guess(self, key: Hashable, learns: bool) -> bool:
        return self.has_trained and self._was_eval.get(key, not learns)

    def new_fetch(self, dataset: int, has_gradients: bool) -> Fetch:
        key = (dataset, has_gradients)
        return Fetch(PhaseCall(DATA, self._guess(key, has_gradients), FETCH), key, has_gradients)

    def add_fetch(self, fetch: Fetch) -> None:
        self._unclaimed.append(fetch)
        if len(self._unclaimed) > _MOST_UNCLAIMED:
            self._close_unclaimed()

    def add_last_fetch(self, fetch: Fetch) -> None:
        """It found its loader used up."""
        if fetch.call.is_eval and self._evaluation is not None:
            self._evaluation.ended = fetch.call.ended
        fetch.call.forget()

    def _learns(self, called: Called) -> bool:
        """Some programs train in evaluation mode, and some evaluate with gradients on."""
        has_changed_mode = called.module in self._trained_in_training_mode
        return called.has_gradients and (called.is_in_training_mode or not has_changed_mode)

    def continues_forward(self, called: Called) -> bool:
        forward, learns = self._forward, self._learns(called)
        if forward is None or (learns and not forward.learns and self._evaluation):
            return False
        if called.module != forward.first.module:
            return True
        # A model that gives its own targets is called with and without gradients, in one mode.
        is_same_mode = called.is_in_training_mode == forward.first.is_in_training_mode
        return learns != forward.learns and is_same_mode

    def begin_forward(self, called: Called, samples: int) -> bool:
        """`samples` are those in its inputs. Return whether they are the ones that count."""
        fetches, self._unclaimed = self._unclaimed, []
        if fetches:
            samples = sum(fetch.samples for fetch in fetches)
            self._has_loader |= self._learns(called) or not self.has_trained
        elif self._has_loader or self._leader not in (None, called.module):
            samples = 0
        call = PhaseCall(FORWARD, self._guess(called[:2], self._learns(called)))
        self._forward = forward = _Forward(call, called, fetches, samples)
        if not self.has_trained:  # the call may end a step before the forward is known to be over
            self._inferred_samples += samples * (not called.has_gradients)
            self._count_samples(forward)
            self.seen.update([FORWARD, DATA] if fetches else [FORWARD])
        return bool(samples and not fetches)

    def resume_forward(self, call: PhaseCall, called: Called) -> None:
        """The forward began while the hooks were coasting."""
        learns = self._learns(called)
        self._forward = _Forward(call, called, [], 0, called.has_gradients, learns)

    def join_forward(self, called: Called | None) -> PhaseCall:
        """`called` is None for a module without parameters, whose mode says nothing."""
        forward = self._forward
        assert forward is not None
        if called is not None:
            forward.has_gradients |= called.has_gradients
            forward.learns |= self._learns(called)
            forward.models += 1
        return forward.call

    def end_forward(self, before_backward: bool = False) -> None:
        forward, self._forward = self._forward, None
        if forward is None:
            return
        first, trains = forward.first, forward.learns
        self._had_one_model = forward.models == 1
        if before_backward:
            trains = forward.has_gradients or self._evaluation is None
            if first.has_gradients and first.is_in_training_mode:
                self._trained_in_training_mode.add(first.module)
        is_eval = not trains and self.has_trained
        if not (trains or self.has_trained):  # it is evaluation if the program goes on to train
            for call in *(fetch.call for fetch in forward.fetches), forward.call:
                self._note_evaluation(call)
        for fetch in forward.fetches:
            self._close(fetch.call, fetch.key, is_eval)
        self._close(forward.call, first[:2], is_eval)
        if not is_eval:
            self._count_samples(forward)

    def _count_samples(self, batch: _Forward | Fetch) -> None:
        samples, batch.samples, log = batch.samples, 0, state.feed.steps
        if samples:
            log.counts.add_found(log.current.counts, SAMPLES, samples)
            if isinstance(batch, _Forward) and self._leader is None:
                self._leader = batch.first.module

    def _close(self, call: PhaseCall, key: Hashable, is_eval: bool) -> None:
        if len(self._was_eval) > _MOST_REMEMBERED:
            self._was_eval.clear()
            self._trained_in_training_mode.clear()
        if self.has_trained:
            self._was_eval[key] = is_eval
        if call.is_eval != is_eval:
            call.move(is_eval)
        call.close()
        if is_eval:
            self._note_evaluation(call)
        elif self.has_trained:
            self.seen.add(call.name)
            self.end_evaluation()

    def _note_evaluation(self, call: PhaseCall) -> None:
        if self.has_trained and self._evaluation and self._evaluation.above is not call.above:
            self.end_evaluation()
        if call.above is not None:
            self._evaluation = self._evaluation or _Evaluation(call, call.above)
            self._evaluation.add(call)

    def end_evaluation(self) -> None:
        if self.has_trained and (whole := self._evaluation) is not None:
            self._evaluation = None
            phases.record_evaluation(whole.above, whole.began, whole.ended, whole.inner)

    def _close_unclaimed(self) -> None:
        """No forward was seen for these, as when a compiled function hides it."""
        fetches, self._unclaimed = self._unclaimed, []
        for fetch in fetches:
            is_eval = self.has_trained and not fetch.has_gradients
            self._close(fetch.call, fetch.key, is_eval)
            if not is_eval:
                self._count_samples(fetch)

    def before_backward(self) -> None:
        had_forward = self._forward is not None
        self.end_forward(before_backward=True)
        if not had_forward:
            self._close_unclaimed()
        self.end_evaluation()

    def end_step(self) -> None:
        self._leader = None

    def begin_training(self, owns_rows: bool) -> None:
        """What has been inferred so far was an evaluation. It moves, unless it shares its rows."""
        forward, earlier = self._forward, self._evaluation
        if forward is not None and not forward.has_gradients and earlier is not None:
            self.end_forward()
            forward = None
        self.has_trained, self.seen = True, set()
        if earlier is None or not owns_rows:
            self._evaluation = None
            return
        self._has_loader = bool(self._unclaimed or (forward and forward.fetches))
        phases.turn_into_evaluation(earlier.above, (DATA, FORWARD))
        still_open = [
            fetch.call for fetch in self._unclaimed + (forward.fetches if forward else [])
        ]
        for call in still_open + ([forward.call] if forward else []):
            call.return_from_evaluation()
        state.feed.steps.counts.take_back(SAMPLES, self._inferred_samples)
        self.end_evaluation()

    def settle(self) -> None:
        """The profile is being read. An evaluation that is under way gets its span."""
        if self._forward is not None and not self._forward.learns:
            self.end_forward()
        self.end_evaluation()
