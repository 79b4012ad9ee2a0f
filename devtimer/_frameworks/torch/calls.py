"""What each hooked call of torch's is logged as.

This code runs once a step and finds the caches cold, so each call of a function in it shows in the
step's length. Whatever is not needed for the usual call is left to a `finish`, or to the reader.
"""

from __future__ import annotations

import functools
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from ..._log.events import BACKWARD, CHECKPOINT, DATA, FORWARD, OPTIMIZER, REPLAY, WAIT, Phase
from ..._records import HOST
from ..protocol import PhaseLog
from . import private, tensors
from .following import FAILED, Here, safely, this_thread
from .private import graph_task, loader_workers, process_groups

_PATIENCE = 64  # backward passes; a program may compile its optimizer after a few eager steps
_MOST_ITERATORS = _MOST_WEIGHTS = 64


class PhaseCalls:
    def __init__(self, log: PhaseLog) -> None:
        self._log, self._models = log, tensors.Models()
        self._epochs: dict[int, private.Epoch] = {}  # by the id of a loader's iterator
        # Without an optimizer that can be seen, a weight shows when it has been updated.
        self._passes = self._passes_until_unseen = 0  # backward passes since an optimizer's step
        self._versions: dict[int, tuple[int, int | None]] = {}  # of weights, after their last pass
        self._has_optimizer = False
        self._has_gradients = False  # an optimizer has had a backward pass or a closure's call
        self._last_optimizer: int | None = None  # the id of the last to step since a capture began
        # For each graph that has captured an update, its optimizer.
        self._graphs: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    # Data.

    def begin_loader(self, here: Here, at: float, args: Any, kwargs: Any) -> bool:
        phase = Phase(at, DATA, id(args[0].dataset))
        phase.has_gradients, here.follows_forward = is_grad_enabled(), False
        return loader_workers._worker_info is None and self._log.begin(phase)

    def begin_fetch(self, here: Here, at: float, args: Any, kwargs: Any) -> bool:
        iterator = args[0]
        so_far, epoch = iterator._num_yielded, self._epochs.get(id(iterator))
        if epoch is None or not so_far:
            if len(self._epochs) >= _MOST_ITERATORS:
                self._epochs.clear()
            epoch = self._epochs[id(iterator)] = private.epoch_of(iterator)
        dataset, batch_size, full_batches, rest = epoch
        phase = Phase(at, DATA, dataset)
        phase.has_gradients, here.follows_forward = is_grad_enabled(), False
        if not so_far:
            phase.joins = True
        if so_far < full_batches:
            phase.samples = batch_size
        else:
            phase.samples = rest if so_far == full_batches else None
            here.finish = functools.partial(self._finish_fetch, phase, iterator)
        return loader_workers._worker_info is None and self._log.begin(phase)

    def _finish_fetch(self, phase: Phase, iterator: object, here: Here, batch: object) -> None:
        try:
            if batch is FAILED:  # the loader is used up
                phase.samples, phase.joins = 0, True
            elif phase.samples is None:
                phase.samples = tensors.samples_in(batch, *private.batching_of(iterator))
        finally:
            self._log.end()

    # Forward.

    def begin_forward(self, here: Here, at: float, args: Any, kwargs: Any) -> bool:
        module = args[0]
        if private.is_outside_the_loop() or (model := self._models.describe(module)) is None:
            return False
        if model.is_weightless and self._models.have_weights:  # a loss, a metric or a transform
            if not here.follows_forward:
                return False
            phase = Phase(at, FORWARD)
        else:
            phase = Phase(at, FORWARD, id(module))
            phase.has_gradients = is_grad_enabled() or private.is_in_a_custom_function()
            phase.is_training = module.training
            is_plain = len(args) > 1 and type(args[1]) is Tensor
            first = args[1] if is_plain else tensors.first_input(args, kwargs)
            shape: tuple[int, ...] = () if first is None or first.is_nested else first.shape
            phase.shape = shape
            is_repeat = here.optimizer is not None and self._passes  # of its closure
            has_rows = shape[1:] and model.is_batch_first and not private.is_transformed()
            phase.samples = shape[0] if has_rows and not is_repeat else None
            if first is not None and first.is_cpu and model.device is HOST:
                here.device = HOST
            else:
                here.device = model.device_for(module, first, (args[1:], kwargs))
        if here.optimizer is not None and self._is_in_a_closure(here) and not phase.has_gradients:
            here.finish = self._finish_in_closure
        here.follows_forward = True
        return self._log.begin(phase, here.device) or self._is_in_anothers_phase(here)

    def _is_in_anothers_phase(self, here: Here) -> bool:
        """The model's layers then need not each ask again."""
        running = self._log.running()
        is_inside = running is not None and running.is_plain
        here.finish = (lambda here, result: None) if is_inside else None
        return is_inside

    @staticmethod
    def _is_in_a_closure(here: Here) -> bool:
        if not private.optimizer_depth():
            here.optimizer = None  # its step raised an error, which torch's hooks do not tell
        return here.optimizer is not None

    def _finish_in_closure(self, here: Here, result: object) -> None:
        """If a closure's end cannot be seen, the time after its passes is its optimizer's."""
        self._log.end(result is FAILED)
        if here.optimizer is not None and not here.closure and result is not FAILED:
            self._log.begin(_later_part_of_a_step(here, here.optimizer), here.device)

    # Backward.

    def begin_backward(self, here: Here, at: float, args: Any, kwargs: Any) -> bool:
        if private.is_outside_the_loop():
            return False
        outputs = args[0] if args else kwargs.get("tensors")
        phase, weight, unhook = Phase(at, BACKWARD), None, None
        is_in_closure = here.optimizer is not None and self._is_in_a_closure(here)
        # `torch.autograd.grad` leaves no gradients on the weights, and so is no sign of training.
        if not kwargs.get("accumulate_grad", True):
            phase.has_gradients = False
        else:
            self._passes += 1
            if self._passes > self._passes_until_unseen and not is_in_closure:
                weight = private.a_leaf_of(outputs)
                phase.follows_update = self._has_changed(weight)
            if process_groups:
                unhook = private.first_after_backward(outputs, self.after_last_layer)
        if not here.follows_forward and (device := tensors.device_among(outputs)) is not HOST:
            here.device = device
        if weight is not None or unhook is not None or is_in_closure:
            here.finish = functools.partial(self._finish_backward, weight, unhook)
        here.follows_forward = False
        return self._log.begin(phase, here.device)

    def _has_changed(self, weight: Any) -> bool | None:
        """Whether it has been updated since its last pass, or has had its gradient cleared."""
        if weight is None:
            return None
        before, now = self._versions.get(id(weight)), private.versions_of(weight)
        if before is None:  # weights that are no parameters are made anew by each update
            is_new = not isinstance(weight, torch.nn.Parameter) and self._versions
            has_changed = bool(is_new) or len(self._versions) >= _MOST_WEIGHTS
        elif self._has_optimizer:  # clipping changes a gradient too
            has_changed = now[0] != before[0] or now[1] is None
        else:
            has_changed = now != before
        if has_changed:
            self._versions.clear()
        return has_changed

    def _finish_backward(self, weight: Any, unhook: Any, here: Here, result: object) -> None:
        if weight is not None:
            self._versions[id(weight)] = private.versions_of(weight)
        if unhook is not None:
            unhook()
        self._finish_in_closure(here, result)

    # Waits for other ranks. Each interrupts the phase that it falls in.

    def _switch(self, running: Phase, following: Phase) -> None:
        """The caller may be one of autograd's threads, while the program's thread waits for it."""
        following.has_updated, running.has_updated = running.has_updated, False
        self._log.switch(following, running.target)

    def after_last_layer(self) -> None:
        """Only autograd's callbacks are left, in which DDP and FSDP wait for the gradients."""
        if not private.is_being_traced():
            safely(self._begin_last_wait)

    def _begin_last_wait(self) -> None:
        running = self._log.running()
        if running is not None and running.kind is BACKWARD:
            self._switch(running, Phase(time.perf_counter(), WAIT))

    def begin_stream_wait(self, at: float, args: Any, kwargs: Any) -> Callable[[], object] | None:
        """FSDP runs its collectives on other streams, and has the phases' stream wait for them."""
        stream = self._log.stream()
        is_for_peers = stream is not None and args[0] == stream and private.is_called_for_peers()
        return self.begin_wait(at, True) if is_for_peers else None

    def begin_wait(self, at: float, only_on_a_device: bool) -> Callable[[], object] | None:
        running, here, stream = self._log.running(), this_thread.here, self._log.stream()
        device = here.device if running is None else running.target
        if device is HOST:
            if only_on_a_device:
                return None
        elif stream is not None and not tensors.is_current(stream):
            return None
        if running is None:
            is_ours = not (here.is_inside or private.is_outside_the_loop())
            return self._log.end if is_ours and self._log.begin(Phase(at, WAIT), device) else None
        if running.kind is WAIT or not self._log.is_innermost(running):
            return None
        self._switch(running, Phase(at, WAIT))
        return functools.partial(self._end_wait, running)

    def _end_wait(self, interrupted: Phase) -> None:
        running = self._log.running()
        if running is not None and running.kind is WAIT:
            self._switch(running, interrupted.resumed(time.perf_counter()))

    # The optimizer.

    def note_optimizer(self, here: Here, at: float, args: Any, kwargs: Any) -> bool:
        self._has_optimizer = True
        self._log.note_optimizer()
        return False

    def begin_optimizer(self, here: Here, at: float, optimizer: object) -> None:
        """Its phase hides nothing, since a closure may run forward and backward passes in it."""
        self._last_optimizer = id(optimizer)
        if graph_task() != -1:  # it steps in a gradient's hook, as a part of that pass
            if (running := self._log.running()) is not None:
                running.has_updated = True
        elif here.optimizer is not None and private.optimizer_depth() > 1:
            here.has_nested = True
        elif not here.is_inside:
            here.follows_forward = here.has_nested = here.has_a_part = False
            here.closure = None
            self._has_gradients |= self._passes > 0
            phase = Phase(at, OPTIMIZER, id(optimizer))
            phase.is_over = private.is_outside_optimizers
            here.optimizer = id(optimizer) if self._log.begin(phase, here.device) else None
        if _PATIENCE + 4 * self._passes > self._passes_until_unseen:
            self._passes_until_unseen = _PATIENCE + 4 * self._passes
        self._passes = 0

    def begin_closure(self, at: float, args: Any, kwargs: Any) -> None:
        """An optimizer works without gradients, and turns them on to call its closure."""
        here = this_thread.here
        if here.optimizer is None or here.closure or here.is_inside or is_grad_enabled():
            return
        running = self._log.running()
        if running is None or running.kind is not OPTIMIZER:
            return
        if self._is_in_a_closure(here) and self._log.is_innermost(running):
            # Before the first gradients it has nothing to do, and its row must follow the passes'.
            running.precedes_closure = here.has_a_part = self._has_gradients
            here.closure = args[0]
            self._log.end()

    def end_closure(self, at: float, args: Any, kwargs: Any) -> None:
        here = this_thread.here
        if here.closure is args[0]:
            here.closure, self._has_gradients = None, True
            if here.optimizer is not None and args[1] is None:  # the closure raised no error
                self._log.begin(_later_part_of_a_step(here, here.optimizer), here.device)

    def end_optimizer(self, here: Here) -> None:
        optimizer = here.optimizer
        if (
            optimizer is None
            or here.is_inside
            or (here.has_nested and private.optimizer_depth() > 1)
        ):
            return
        here.optimizer = None
        if not self._log.end(False, True):  # its closure had no backward pass
            self._log.begin(_later_part_of_a_step(here, optimizer), here.device)
            self._log.end(has_updated=True)

    def begin_scaled_step(self, here: Here, at: float, args: Any, kwargs: Any) -> bool:
        """A scaler skips the optimizer after an overflow, and that is a step all the same."""
        if not args[0].is_enabled():
            return False
        self._passes_until_unseen = max(self._passes_until_unseen, _PATIENCE)
        here.follows_forward, here.finish = False, self._finish_scaled_step
        optimizer = args[1] if args[1:] else kwargs.get("optimizer")
        return self._log.begin(Phase(at, OPTIMIZER, id(optimizer)), here.device)

    def _finish_scaled_step(self, here: Here, result: object) -> None:
        self._log.end(result is FAILED, has_updated=result is not FAILED)

    # Graphs.

    def begin_capture(self, here: Here, at: float, args: Any, kwargs: Any) -> bool:
        self._last_optimizer = None
        return False

    def end_capture(self, here: Here, at: float, args: Any, kwargs: Any) -> bool:
        graph = private.graph_of(args[0])
        self._graphs.pop(graph, None)
        if self._last_optimizer is not None:
            self._graphs[graph] = self._last_optimizer
        return False

    def begin_replay(self, runtime: Any, here: Here, at: float, args: Any, kwargs: Any) -> bool:
        if private.is_outside_the_loop():
            return False
        optimizer = self._graphs.get(args[0])
        phase = Phase(at, REPLAY, optimizer or id(args[0]))
        phase.has_updated, phase.samples = optimizer is not None, None
        here.follows_forward, here.device = False, runtime.current_stream().device
        return self._log.begin(phase, here.device)

    # Saving.

    def begin_checkpoint(self, here: Here, at: float, args: Any, kwargs: Any) -> bool:
        # torch itself pickles each storage through `torch.save`.
        is_storage = args and isinstance(args[0], torch.UntypedStorage | torch.TypedStorage)
        if is_storage or private.is_outside_the_loop():
            return False
        return self._log.begin(Phase(at, CHECKPOINT))


def _later_part_of_a_step(here: Here, optimizer: int) -> Phase:
    phase = Phase(time.perf_counter(), OPTIMIZER, optimizer)
    phase.joins = here.has_a_part
    return phase


private.never_compile(PhaseCalls.after_last_layer)
