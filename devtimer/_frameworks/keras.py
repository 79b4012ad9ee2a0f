"""Keras 3. Its steps, and on torch its passes, are found by the hooks of its back end."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Any

from .._log.events import CHECKPOINT, DATA, EVAL, OPTIMIZER, Phase
from .._records import HOST
from .protocol import End, Framework, PhaseLog

if TYPE_CHECKING:
    from .._patches import Patches


class KerasFramework(Framework):
    module = "keras"

    def add_hooks(self, patches: Patches, log: PhaseLog) -> None:
        keras = sys.modules["keras"]
        backend = keras.backend.backend()
        if backend not in ("jax", "torch"):
            return
        hooks = _Hooks(log, keras.tree.flatten)
        patches.replace(keras.Model, "fit", log.around(hooks.begin_fit))
        patches.replace(
            keras.Model, "_symbolic_build", log.as_phase("build")
        )  # it looks at a batch
        patches.replace(keras.Model, "evaluate", log.as_phase(EVAL))
        for name in "save", "save_weights":
            patches.replace(keras.Model, name, log.as_phase(CHECKPOINT))
        iterator = sys.modules["keras.src.trainers.epoch_iterator"].EpochIterator
        if backend == "jax":  # there, a step takes its own batches from what this returns
            trainer = sys.modules["keras.src.backend.jax.trainer"]
            patches.replace(trainer.JAXEpochIterator, "_get_iterator", hooks.with_timed_batches)
        else:
            patches.replace(iterator, "__next__", log.around(hooks.begin_fetch))
            patches.replace(keras.optimizers.Optimizer, "apply", log.around(hooks.begin_update))


class _Hooks:
    def __init__(self, log: PhaseLog, flatten: Any) -> None:
        self._log, self._flatten, self._fits = log, flatten, 0
        self._next = log.around(self._begin_batch)(next)

    def begin_fit(self, *args: Any, **kwargs: Any) -> End:
        self._fits += 1
        self._log.note_optimizer()
        return self._end_fit

    def _end_fit(self, result: object) -> None:
        self._fits -= 1

    def _begin_batch(self, *args: Any, batches_in: Any = lambda batch: [batch]) -> End | None:
        if not (end_phase := self._log.enter(DATA)):
            return None

        def end(result: Any) -> None:
            end_phase(result is not None)
            if result is not None and self._fits:
                inputs = (self._flatten(batch)[0] for batch in batches_in(result))
                self._log.count(samples=sum(len(each) for each in inputs))

        return end

    def begin_fetch(self, iterator: object) -> End | None:
        return self._begin_batch(batches_in=lambda result: result[-1])

    def with_timed_batches(self, get_iterator: Any) -> Any:
        def timed(epochs: Any) -> Any:
            batches, end = iter(get_iterator(epochs)), object()
            return iter(lambda: self._next_or(batches, end), end)

        return timed

    def _next_or(self, batches: Any, end: object) -> object:
        try:
            return self._next(batches)
        except StopIteration:
            return end

    def begin_update(self, optimizer: Any, *args: Any, **kwargs: Any) -> End | None:
        if self._log.running() is not None:
            return None
        device = optimizer.iterations.value.device
        phase = Phase(time.perf_counter(), OPTIMIZER, id(optimizer))
        if not self._log.begin(phase, HOST if device.type == "cpu" else device):
            return None
        return lambda result: self._log.end(has_updated=True)
