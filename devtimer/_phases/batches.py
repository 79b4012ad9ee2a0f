"""Which fetches and forwards of one thread were training, evaluation or other inference.

A *pass* is a run of calls of outermost models, such as a teacher, a student and a loss. It ends
when one of them is called again. A *batch* is some fetches and the passes after them. It ends at
the next fetch, or at a backward pass or an optimizer's step, which show that it was trained on.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable

from .._log.events import DATA, EVAL, FORWARD, INFERENCE, NOT_YET, Phase
from .evidence import TrainingEvidence

_MOST_HELD = 1024


class _ForwardPass:
    __slots__ = ("calls", "models", "learning", "is_differentiated")

    def __init__(self) -> None:
        self.calls: list[Phase] = []
        self.models: dict[int, Phase] = {}  # the calls of those that have weights
        self.learning: list[Phase] = []  # those of them that can lead to a backward pass
        self.is_differentiated = False  # the program asked for gradients, as an attack does


class Batches:
    """It names each phase's row, and chooses the phases whose samples count."""

    def __init__(
        self,
        evidence: TrainingEvidence,
        is_main: bool,
        end_inference: Callable[[float, Phase], None],
    ) -> None:
        """`end_inference` gets the start and the last call of each pass, if nothing is trained."""
        self._evidence, self._end_inference = evidence, end_inference
        self._fetches: list[Phase] = []
        self._passes: list[_ForwardPass] = []
        self._learning: list[Phase] = []  # the first call of each such pass since the last backward
        self._runs_models = is_main  # another thread may only fetch ahead, beside the loop
        self._only_fetches = False
        self._evaluated: Hashable = None  # the signature of the fetches of an evaluation
        self._evaluation: Phase | None = None
        self._last_evaluated: Phase | None = None

    @property
    def training_since(self) -> float:
        """When the work began that a backward pass would now train on."""
        first = next((each for each in self._passes if each.learning), None)
        if first is None or (self._fetches and first is self._passes[0]):
            return self._fetches[0].at if self._fetches else math.inf
        return first.calls[0].at

    @property
    def held_since(self) -> float:
        if self._last_evaluated is not None:
            return self._last_evaluated.at
        if self._fetches:
            return self._fetches[0].at
        return self._passes[0].calls[0].at if self._passes else math.inf

    @property
    def newest(self) -> float:
        """When the last phase that is held ended."""
        if self._passes:
            return self._passes[-1].calls[-1].left
        last = self._fetches[-1] if self._fetches else self._last_evaluated
        return -math.inf if last is None else last.left

    def add_fetch(self, fetch: Phase) -> None:
        if self._passes:
            self.end_batch(next_fetch=fetch)
        elif self._fetches and (len(self._fetches) > _MOST_HELD or self._starts_again(fetch)):
            self.end_batch(is_whole=False)
        if not self._only_fetches:
            self._fetches.append(fetch)

    def _starts_again(self, fetch: Phase) -> bool:
        """Whether a loader starts anew though no model took its last batches."""
        last = self._fetches[-1]
        return fetch.samples == 0 and not fetch.joins and fetch.source == last.source

    def add_forward(self, call: Phase) -> None:
        self._runs_models, self._only_fetches = True, False
        if call.source is None or call.is_resumed:  # a loss, say, which has no weights
            if self._passes:
                self._passes[-1].calls.append(call)
            elif call.is_resumed:
                call.name = FORWARD
            return
        can_learn = self._evidence.can_learn(call)
        if not (self._passes and self._continues(call, can_learn)):
            if self._passes and not self._evidence.trains:
                self.end_batch()
            elif len(self._passes) > _MOST_HELD:
                self.end_batch(is_whole=False)
            self._passes.append(_ForwardPass())
        present = self._passes[-1]
        present.calls.append(call)
        present.models[call.source] = call
        if can_learn:
            present.learning.append(call)

    def _continues(self, call: Phase, can_learn: bool) -> bool:
        present = self._passes[-1]
        if can_learn and not present.learning:
            follows_inference = len(self._passes) > 1 and not self._passes[-2].learning
            if follows_inference or (self._evaluated and not self._has_a_batch()):
                return False
        earlier = present.models.get(call.source or 0)
        # A model that gives its own targets is called with and without gradients, in one mode.
        return earlier is None or (
            earlier.has_gradients != call.has_gradients and earlier.is_training == call.is_training
        )

    def _has_a_batch(self) -> bool:
        return any(fetch.samples != 0 for fetch in self._fetches)

    def note_differentiation(self) -> None:
        if self._passes:
            self._passes[-1].is_differentiated = True

    def end_training_batch(self, is_backward: bool) -> None:
        self._runs_models, self._only_fetches = True, False
        if self._passes:
            last = self._passes[-1]
            if is_backward and not last.learning:
                last.learning = [call for call in last.models.values() if call.has_gradients]
            for call in last.learning:
                self._evidence.note_training(call)
        self.end_batch(is_trained=True)
        self._evaluated = None
        if self._evaluation is not None:
            self.end_evaluation()
        if is_backward and self._learning:
            # Several passes may be of one batch or of several, so their samples are unknown.
            if len(self._learning) > 1:
                self._learning[-1].samples = None
            self._learning = []

    def end_batch(
        self, is_trained: bool = False, is_whole: bool = True, next_fetch: Phase | None = None
    ) -> None:
        """A batch that is not whole has been held for too long, and may yet be trained on."""
        fetches, passes, self._fetches, self._passes = self._fetches, self._passes, [], []
        if not self._runs_models:
            self._only_fetches |= bool(fetches)
            return
        earlier = self._evaluated
        for fetch in reversed(fetches):
            if fetch.samples != 0:
                # A teacher's batch is followed by one from the student's loader.
                loaders = {each.source for each in fetches if each.samples != 0}
                is_alone = next_fetch is not None and next_fetch.source not in loaders
                is_evaluation = self._is_evaluation(
                    fetch, passes, is_trained, is_whole and not is_alone
                )
                self._evaluated = fetch.signature if is_evaluation else None
                break
        for fetch in fetches:
            is_used_up = fetch.samples == 0 and fetch.joins
            evaluated = earlier if is_used_up and fetch is fetches[0] else self._evaluated
            if evaluated is not None and evaluated == fetch.signature:
                self._evaluate(fetch)
            else:
                fetch.counts_samples = bool(passes) or self._evidence.has_trained
                self._name(fetch, DATA)
        # One such pass alone may be a part of training, as when it picks a policy's next actions.
        is_series = self._evaluation is not None or sum(map(self._is_like_evaluation, passes)) > 1
        for each in passes:
            self._name_pass(each, fetches, is_series)
            fetches = []

    def _is_evaluation(
        self, fetch: Phase, passes: list[_ForwardPass], is_trained: bool, is_whole: bool
    ) -> bool:
        if not self._evidence.trains or (passes and passes[0].learning):
            return False
        if fetch.signature == self._evaluated and passes:
            return True
        if is_trained:
            return False
        if passes and is_whole:
            return not any(each.learning for each in passes)
        return not fetch.has_gradients

    def _is_like_evaluation(self, present: _ForwardPass) -> bool:
        is_like = any(map(self._evidence.is_like_evaluation, present.models.values()))
        return is_like and not present.is_differentiated

    def _name_pass(self, present: _ForwardPass, fetches: list[Phase], is_series: bool) -> None:
        evidence, calls = self._evidence, present.calls
        for call in calls[1:]:
            call.joins = True
        if present.learning or not evidence.trains:
            self._evaluated = None
            for call in calls:
                self._name(call, FORWARD)
            first, *others = present.learning or present.models.values()
            first.counts_samples = True
            if any(other.samples not in (None, first.samples) for other in others):
                first.samples = None
            if evidence.trains:
                self._learning = [*self._learning[:1], first]
            else:
                self._end_inference((fetches or calls)[0].at, calls[-1])
        elif self._evaluated or (is_series and self._is_like_evaluation(present)):
            for call in calls:
                self._evaluate(call)
        else:
            for call in calls:
                self._name(call, INFERENCE)

    def _name(self, phase: Phase, name: str) -> None:
        if self._evaluation is not None and (phase.kind is not DATA or phase.samples != 0):
            self.end_evaluation()
        self._evidence.seen.add(name)
        phase.name = name

    def _evaluate(self, phase: Phase) -> None:
        phase.name = phase.kind
        if getattr(phase.parent, "is_fetch", False):
            return
        evaluation = self._evaluation
        if evaluation is None or evaluation.parent is not phase.parent:
            self.end_evaluation()
            evaluation = self._evaluation = Phase(phase.at, EVAL)
            evaluation.name, evaluation.thread, evaluation.parent = EVAL, phase.thread, phase.parent
        phase.parent, self._last_evaluated = evaluation, phase

    def end_evaluation(self) -> None:
        evaluation, last = self._evaluation, self._last_evaluated
        if evaluation is not None and last is not None:
            evaluation.ended = evaluation.left = last.left if last.left < NOT_YET else last.began
        self._evaluation = self._last_evaluated = None

    def give_up_on_older_passes(self) -> None:
        """Name all but the last pass, which may still go on."""
        last = self._passes[-1:]
        if len(self._passes) > 1 or not last:
            del self._passes[-1:]
            self.end_batch(is_whole=False)
            self._passes = last
