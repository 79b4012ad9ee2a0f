"""Keras 3. Its steps, and on torch its passes, are found by the hooks of its back end."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
import time
from collections.abc import Callable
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
        # Building looks at a batch, which is then no fetch.
        patches.replace(keras.Model, "_symbolic_build", log.as_phase("build"))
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

    def begin_fit(self, *args: Any, **kwargs: Any) -> End:
        self._fits += 1
        self._log.note_optimizer()
        return self._end_fit

    def _end_fit(self, result: object) -> None:
        self._fits -= 1

    def _begin_batch(self, samples_in: Callable[[Any], int]) -> End | None:
        if not (end_phase := self._log.enter(DATA)):
            return None

        def end(result: Any) -> None:
            end_phase(result is not None)
            if result is not None and self._fits:
                self._log.count(samples=samples_in(result))

        return end

    def _samples_in(self, batches: Any) -> int:
        return sum(len(self._flatten(batch)[0]) for batch in batches)

    def begin_fetch(self, iterator: object) -> End | None:
        return self._begin_batch(lambda result: self._samples_in(result[-1]))

    def with_timed_batches(self, get_iterator: Any) -> Any:
        def timed(epochs: Any) -> Any:
            samples_in = functools.partial(self._samples_on_jax, epochs)
            fetch = self._log.around(lambda _: self._begin_batch(samples_in))(next)
            batches = iter(get_iterator(epochs))
            with contextlib.suppress(StopIteration):
                while True:
                    yield fetch(batches)

        return timed

    def _samples_on_jax(self, epochs: Any, result: Any) -> int:
        """Newer versions stack the batches of one execution, and list those that are left over."""
        utilities = sys.modules["keras.src.trainers.data_adapters.data_adapter_utils"]
        left_over = getattr(utilities, "PartialBatchList", None)
        if left_over is None or epochs.steps_per_execution == 1:
            return self._samples_in([result])
        if isinstance(result, left_over):
            return self._samples_in(result)
        return math.prod(self._flatten(result)[0].shape[:2])

    def begin_update(self, optimizer: Any, *args: Any, **kwargs: Any) -> End | None:
        if self._log.running() is not None:
            return None
        device = optimizer.iterations.value.device
        phase = Phase(time.perf_counter(), OPTIMIZER, id(optimizer))
        if not self._log.begin(phase, HOST if device.type == "cpu" else device):
            return None
        return lambda result: self._log.end(has_updated=True)
