"""What each hooked call of torch's is logged as.

Each `begin_` method returns None to leave the call alone, and otherwise the function that ends it.
"""

from __future__ import annotations

import functools
import time
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from ..._log.events import BACKWARD, CHECKPOINT, DATA, FORWARD, OPTIMIZER, WAIT, Phase
from ..._records import HOST
from ..protocol import PhaseLog
from . import private, tensors
from .following import FAILED, End, Here, safely

_PATIENCE = 64  # backward passes; a program may compile its optimizer after a few eager steps


class Calls:
    """This code runs once a step with the caches cold, so the usual call does little."""

    def __init__(self, log: PhaseLog) -> None:
        self._log, self._models = log, tensors.Models()
        # Without an optimizer that can be seen, a weight shows when it has been updated.
        self._passes = self._passes_until_unseen = 0  # backward passes since an optimizer's step
        self._weight_after_backward: object = None

    def _begin(self, here: Here, phase: Phase, device: object) -> bool:
        if here.optimizer is not None and not private.optimizer_depth():
            here.optimizer = None  # its step raised an error, which torch's hooks do not tell
        here.follows_forward = False
        here.is_inside = has_begun = self._log.begin(phase, device)
        return has_begun

    def end(self, here: Here, result: object) -> None:
        if here.is_inside:
            self._log.end(result is FAILED)
            here.is_inside, here.held = False, None

    # Data.

    def begin_loader(self, here: Here, at: float, args: Any, kwargs: Any) -> End | None:
        if here.is_inside or private.is_in_a_worker():
            return None
        phase = Phase(at, DATA, id(args[0].dataset))
        phase.has_gradients = is_grad_enabled()
        return self.end if self._begin(here, phase, HOST) else None

    def begin_fetch(self, here: Here, at: float, args: Any, kwargs: Any) -> End | None:
        if here.is_inside or private.is_in_a_worker():
            return None
        dataset, batches_so_far, samples = private.coming_fetch(args[0])
        phase = Phase(at, DATA, id(dataset))
        phase.has_gradients, phase.samples = is_grad_enabled(), samples
        if not batches_so_far:
            phase.joins = True
        if not self._begin(here, phase, HOST):
            return None
        here.held = (phase, args[0])
        return self._end_fetch

    def _end_fetch(self, here: Here, batch: object) -> None:
        try:
            phase, iterator = here.held or (None, None)
            if phase is not None and batch is FAILED:  # the loader is used up
                phase.samples, phase.joins = 0, True
            elif phase is not None and phase.samples is None:
                phase.samples = tensors.samples_in(batch, *private.batching_of(iterator))
        finally:
            self.end(here, None)

    # Forward.

    def begin_forward(self, here: Here, at: float, args: Any, kwargs: Any) -> End | None:
        module = args[0]
        if private.is_traced_or_in_backward() or private.is_in_a_worker():
            return None
        model = self._models.describe(module)
        if model is None:
            return None
        if model.is_weightless and self._models.have_weights:  # a loss, a metric or a transform
            if not here.follows_forward:
                return None
            phase = Phase(at, FORWARD)
        else:
            phase = Phase(at, FORWARD, id(module))
            phase.has_gradients, phase.is_training = is_grad_enabled(), module.training
            first = args[1] if len(args) > 1 and type(args[1]) is Tensor else None
            first = tensors.first_input(args, kwargs) if first is None else first
            phase.shape = shape = () if first is None or first.is_nested else first.shape
            phase.samples = shape[0] if len(shape) > 1 and model.is_batch_first else None
            if first is not None and not first.is_cpu:
                here.device = tensors.device_of(first)
            elif first is None and model.device is HOST:
                here.device = tensors.device_among((args[1:], kwargs))
            elif model.device is not HOST:  # it moves its inputs itself, or has been moved
                model.look_at_weights(module)
                here.device = model.device
            else:
                here.device = HOST
        if not self._begin(here, phase, here.device):
            return None
        here.follows_forward = True
        return self.end if here.optimizer is None or phase.has_gradients else self._end_in_closure

    def _end_in_closure(self, here: Here, result: object) -> None:
        """After a closure's passes, the time is its optimizer's again."""
        self.end(here, result)
        if here.optimizer is not None and result is not FAILED:
            self._log.begin(Phase(time.perf_counter(), OPTIMIZER, here.optimizer), here.device)

    # Backward.

    def begin_backward(self, here: Here, at: float, args: Any, kwargs: Any) -> End | None:
        if here.is_inside or private.is_traced_or_in_backward():
            return None
        outputs = args[0] if args else kwargs.get("tensors")
        phase, weight, unhook = Phase(at, BACKWARD), None, None
        # `torch.autograd.grad` leaves no gradients on the weights, and so is no sign of training.
        if not kwargs.get("accumulate_grad", True):
            phase.has_gradients = False
        else:
            self._passes += 1
            if self._passes > self._passes_until_unseen and here.optimizer is None:
                weight = private.a_leaf_of(outputs)
                phase.follows_update = self._has_changed(weight)
            if private.has_peers():
                unhook = private.first_after_backward(outputs, self.after_last_layer)
        if not here.follows_forward and (device := tensors.device_among(outputs)) is not HOST:
            here.device = device
        is_plain = weight is None and unhook is None and here.optimizer is None
        if not self._begin(here, phase, here.device):
            return None
        here.held = (weight, unhook)
        return self.end if is_plain else self._end_backward

    def _has_changed(self, weight: Any) -> bool | None:
        if weight is None:
            return None
        return self._weight_after_backward not in (None, private.state_of(weight))

    def _end_backward(self, here: Here, result: object) -> None:
        weight, unhook = here.held or (None, None)
        self._weight_after_backward = None if weight is None else private.state_of(weight)
        if unhook is not None:
            unhook()
        self._end_in_closure(here, result)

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

    def begin_wait(self, here: Here, at: float, only_on_a_device: bool) -> End | None:
        running = self._log.running()
        device = here.device if running is None else running.target
        if (only_on_a_device and device is HOST) or not tensors.is_on_main_stream(device):
            return None
        if running is None:
            if here.is_inside or private.is_traced_or_in_backward() or private.is_in_a_worker():
                return None
            return self.end if self._begin(here, Phase(at, WAIT), device) else None
        if running.kind is WAIT or not self._log.is_innermost(running):
            return None
        self._switch(running, Phase(at, WAIT))
        return functools.partial(self._end_wait, running)

    def _end_wait(self, interrupted: Phase, here: Here, result: object) -> None:
        running = self._log.running()
        if running is not None and running.kind is WAIT:
            self._switch(running, interrupted.resumed(time.perf_counter()))

    # The optimizer.

    def begin_optimizer(self, here: Here, at: float, optimizer: object) -> None:
        """Its phase hides nothing, since a closure may run forward and backward passes in it."""
        if private.is_in_backward():  # it steps in a gradient's hook, as a part of that pass
            if (running := self._log.running()) is not None:
                running.has_updated = True
                self._note_optimizer()
        elif here.optimizer is not None and private.optimizer_depth() > 1:
            here.has_nested = True
        elif not here.is_inside:
            self._note_optimizer()
            here.follows_forward = here.has_nested = False
            phase = Phase(at, OPTIMIZER, id(optimizer))
            here.optimizer = phase.source if self._log.begin(phase, here.device) else None

    def _note_optimizer(self) -> None:
        if _PATIENCE + 4 * self._passes > self._passes_until_unseen:
            self._passes_until_unseen = _PATIENCE + 4 * self._passes
        self._passes = 0

    def end_optimizer(self, here: Here) -> None:
        optimizer = here.optimizer
        if (
            optimizer is None
            or here.is_inside
            or (here.has_nested and private.optimizer_depth() > 1)
        ):
            return
        here.optimizer = None
        if self._log.running() is None:  # its closure had no backward pass
            self._log.begin(Phase(time.perf_counter(), OPTIMIZER, optimizer), here.device)
        self._log.end(has_updated=True)

    def begin_scaled_step(self, here: Here, at: float, args: Any, kwargs: Any) -> End | None:
        """A scaler skips the optimizer after an overflow, and that is a step all the same."""
        if here.is_inside or not args[0].is_enabled():
            return None
        self._note_optimizer()
        phase = Phase(at, OPTIMIZER, id(args[1] if args[1:] else kwargs.get("optimizer")))
        return self._end_scaled_step if self._begin(here, phase, here.device) else None

    def _end_scaled_step(self, here: Here, result: object) -> None:
        if here.is_inside:
            self._log.end(result is FAILED, has_updated=result is not FAILED)
            here.is_inside = False

    # Saving.

    def begin_checkpoint(self, here: Here, at: float, args: Any, kwargs: Any) -> End | None:
        # torch itself pickles each storage through `torch.save`.
        is_storage = args and isinstance(args[0], torch.UntypedStorage | torch.TypedStorage)
        if is_storage or here.is_inside or private.is_in_a_worker():
            return None
        if private.is_traced_or_in_backward():
            return None
        return self.end if self._begin(here, Phase(at, CHECKPOINT), HOST) else None


private.never_compile(Calls.after_last_layer)
