"""Hugging Face's `generate`. Every way of decoding asks its stopping criteria after each token."""

from __future__ import annotations

import sys
import threading
import time
from typing import TYPE_CHECKING, Any

from .._log.events import DECODE, PREFILL
from .._records import HOST
from .protocol import End, EndPhase, Framework, PhaseLog

if TYPE_CHECKING:
    from .._patches import Patches

# With any other, such as a stop string, the result does not show where each sequence ended.
_PLAIN_CRITERIA = ("EosTokenCriteria", "MaxLengthCriteria", "MaxTimeCriteria")


class GenerationFramework(Framework):
    module = "transformers.generation.utils"

    def add_hooks(self, patches: Patches, log: PhaseLog) -> None:
        utilities, hooks = sys.modules[self.module], _Hooks(log, {})
        patches.replace(utilities.GenerationMixin, "generate", log.around(hooks.begin))
        patches.replace(utilities.StoppingCriteriaList, "__call__", log.around(hooks.note_token))


class _Hooks(threading.local):
    def __init__(self, log: PhaseLog, running: dict[int, float]) -> None:
        self._running = running  # all threads share it: when the overlapping calls of each began
        self._log, self._depth = log, 0  # an assistant's calls are a part of its model's
        self._end_phase: EndPhase | None = None
        self._device: object = HOST
        self._lengths: list[int] = []  # of the sequences, after each token
        self._criteria: list[Any] = []

    def begin(self, model: Any, *args: Any, **kwargs: Any) -> End:
        if not self._depth:
            began = time.perf_counter()
            self._running[threading.get_ident()] = min([began, *self._running.copy().values()])
            self._device = HOST if model.device.type in ("cpu", "meta") else model.device
            self._end_phase, self._lengths = self._log.enter(PREFILL, self._device), []
        self._depth += 1
        return self._end

    def note_token(self, criteria: list[Any], input_ids: Any, *args: Any, **kwargs: Any) -> None:
        if self._depth == 1 and self._end_phase and input_ids.shape[-1:] != (*self._lengths[-1:],):
            self._end_phase(True)
            self._lengths.append(input_ids.shape[-1])
            self._criteria = criteria
            self._end_phase = self._log.enter(DECODE, self._device)

    def _end(self, result: Any) -> None:
        self._depth -= 1
        if self._depth:
            return
        began = self._running.pop(threading.get_ident())
        if not self._end_phase:
            return
        end_phase, self._end_phase, lengths = self._end_phase, None, self._lengths
        criteria, self._criteria = self._criteria, []
        # What follows the last token is no further one.
        end_phase(result is not None and not lengths)
        if result is None:
            return
        sequences = getattr(result, "sequences", result)
        # With guessed tokens, a round adds any number, and may take some back.
        if lengths and lengths == list(range(lengths[0], lengths[0] + len(lengths))):
            self._log.safe(self._count)(sequences[..., lengths[0] - 1 : lengths[-1]], criteria)
        else:
            self._log.miss_count("tokens")
        if not self._running:
            self._log.end_step(began, trains=False)

    def _count(self, new_tokens: Any, criteria: list[Any]) -> None:
        """A sequence that ends before the others of its batch is padded to their length."""
        ends = [each.eos_token_id for each in criteria if hasattr(each, "eos_token_id")]
        if len(new_tokens) == 1 or not ends:
            self._log.count(tokens=new_tokens.numel())
        elif all(type(each).__name__ in _PLAIN_CRITERIA for each in criteria):
            is_end = (new_tokens[..., None] == ends[0]).any(-1).long()
            ends_before = is_end.cumsum(-1) - is_end
            self._log.count(tokens=(ends_before == 0).sum())
        else:
            self._log.miss_count("tokens")
