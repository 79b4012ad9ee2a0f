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

    def begin(self, model: Any, *args: Any, **kwargs: Any) -> End:
        if not self._depth:
            began = time.perf_counter()
            self._running[threading.get_ident()] = min([began, *self._running.copy().values()])
            self._device = HOST if model.device.type in ("cpu", "meta") else model.device
            self._end_phase, self._lengths = self._log.enter(PREFILL, self._device), []
        self._depth += 1
        return self._end

    def note_token(self, criteria: object, input_ids: Any, *args: Any, **kwargs: Any) -> None:
        if self._depth == 1 and self._end_phase and input_ids.shape[-1:] != (*self._lengths[-1:],):
            self._end_phase(True)
            self._lengths.append(input_ids.shape[-1])
            self._end_phase = self._log.enter(DECODE, self._device)

    def _end(self, result: Any) -> None:
        self._depth -= 1
        if self._depth:
            return
        began = self._running.pop(threading.get_ident())
        if not self._end_phase:
            return
        end_phase, self._end_phase, lengths = self._end_phase, None, self._lengths
        end_phase(
            result is not None and not lengths
        )  # what follows the last token is no further one
        if result is None:
            return
        sequences = getattr(result, "sequences", result)
        # With guessed tokens, a round adds any number, and may take some back.
        if lengths and lengths == list(range(lengths[0], lengths[0] + len(lengths))):
            new = min(len(lengths), sequences.shape[-1] - lengths[0] + 1)  # beams can end earlier
            self._log.count(tokens=len(sequences) * new)
        if not self._running:
            self._log.end_step(began, trains=False)
