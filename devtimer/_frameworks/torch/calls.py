"""What each hooked call of torch's is logged as.

Each `begin_` method returns None to leave the call alone, and otherwise the function that ends it.
"""

from __future__ import annotations

import functools
import time
from typing import Any

import torch

from ..._log.events import BACKWARD, CHECKPOINT, DATA, FORWARD, OPTIMIZER, WAIT, Phase
from ..._origin import has_process_group
from ..._records import HOST
from ..protocol import PhaseLog
from . import private, tensors
from .following import FAILED, End, here, safely

_PATIENCE = 64  # backward passes; a program may compile its optimizer after a few eager steps


class Calls:
    def __init__(self, log: PhaseLog) -> None:
        self._log, self._models = log, tensors.Models()
        # Without an optimizer that can be seen, a weight shows when it has been updated.
        self._passes = self._passes_until_unseen = 0  # backward passes since an optimizer's step
        self._weight_after_backward: object = None

    def _begin(self, phase: Phase, device: object) -> bool:
        if here.optimizer is not None and not private.optimizer_depth():
            here.optimizer = None  # its step raised an error, which torch's hooks do not tell
            self._log.end(is_failing=True)
        here.follows_forward = False
        here.is_inside = has_begun = self._log.begin(phase, device)
        return has_begun

    def end(self, result: object) -> None:
        if here.is_inside:
            self._log.end(result is FAILED)
            here.is_inside = False

    # Data.

    def begin_loader(self, at: float, args: Any, kwargs: Any) -> End | None:
        if here.is_inside or private.is_outside_the_loop():
            return None
        phase = Phase(at, DATA, id(args[0].dataset))
        phase.has_gradients = torch.is_grad_enabled()
        return self.end if self._begin(phase, HOST) else None

    def begin_fetch(self, at: float, args: Any, kwargs: Any) -> End | None:
        if here.is_inside or private.is_outside_the_loop():
            return None
        dataset, is_first = private.dataset_and_whether_new(args[0])
        phase = Phase(at, DATA, id(dataset))
        phase.has_gradients, phase.joins, phase.samples = torch.is_grad_enabled(), is_first, None
        if not self._begin(phase, HOST):
            return None
        return functools.partial(self._end_fetch, phase, args[0])

    def _end_fetch(self, phase: Phase, iterator: object, batch: object) -> None:
        try:
            if batch is FAILED:  # the loader is used up
                phase.samples, phase.joins = 0, True
            else:
                phase.samples = tensors.samples_fetched(iterator, batch)
        finally:
            self.end(None)

    # Forward.

    def begin_forward(self, at: float, args: Any, kwargs: Any) -> End | None:
        module = args[0]
        if private.is_outside_the_loop() or private.is_no_model(module):
            return None
        weight, is_batch_first = self._models.weight_and_layout(module)
        if weight is None and self._models.have_weights:  # a loss, a metric or a transform
            if not here.follows_forward:
                return None
            phase = Phase(at, FORWARD)
        else:
            phase = Phase(at, FORWARD, id(module))
            phase.has_gradients = torch.is_grad_enabled()
            phase.is_training = bool(vars(module).get("training"))
            batch = tensors.input_of(args, kwargs)
            if batch is None or not is_batch_first:
                phase.samples = None
            else:
                phase.samples, *phase.shape = batch.shape
            here.device = device = tensors.device_of(weight)
            if device is HOST:
                first = tensors.first_tensor((args[1:], kwargs)) if batch is None else batch
                here.device = tensors.device_of(first)
        if not self._begin(phase, here.device):
            return None
        here.follows_forward = True
        return self.end if phase.has_gradients else self._end_and_resume_optimizer

    def _end_and_resume_optimizer(self, result: object) -> None:
        """After a closure's passes, the time is its optimizer's again."""
        self.end(result)
        if here.optimizer is not None and result is not FAILED:
            self._log.begin(Phase(time.perf_counter(), OPTIMIZER, here.optimizer), here.device)

    # Backward.

    def begin_backward(self, at: float, args: Any, kwargs: Any) -> End | None:
        if here.is_inside or private.is_outside_the_loop():
            return None
        outputs = args[0] if args else kwargs.get("tensors")
        phase, weight, unhook = Phase(at, BACKWARD), None, None
        # `torch.autograd.grad` leaves no gradients on the weights, and so is no sign of training.
        phase.has_gradients = kwargs.get("accumulate_grad", True)
        if phase.has_gradients:
            self._passes += 1
            if self._passes > self._passes_until_unseen and here.optimizer is None:
                weight = private.a_leaf_of(outputs)
                phase.follows_update = self._has_changed(weight)
            if has_process_group():
                unhook = private.first_after_backward(outputs, self.after_last_layer)
        if (device := tensors.device_of(tensors.first_tensor(outputs))) is not HOST:
            here.device = device
        if not self._begin(phase, here.device):
            return None
        return functools.partial(self._end_backward, weight, unhook)

    def _has_changed(self, weight: Any) -> bool | None:
        if weight is None:
            return None
        return self._weight_after_backward not in (None, private.state_of(weight))

    def _end_backward(self, weight: Any, unhook: Any, result: object) -> None:
        self._weight_after_backward = None if weight is None else private.state_of(weight)
        if unhook is not None:
            unhook()
        self._end_and_resume_optimizer(result)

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

    def begin_wait(self, at: float, only_on_a_device: bool) -> End | None:
        running = self._log.running()
        device = here.device if running is None else running.target
        if (only_on_a_device and device is HOST) or not tensors.is_on_main_stream(device):
            return None
        if running is None:
            if here.is_inside or private.is_outside_the_loop():
                return None
            return self.end if self._begin(Phase(at, WAIT), device) else None
        if running.kind is WAIT or not self._log.is_innermost(running):
            return None
        self._switch(running, Phase(at, WAIT))
        return functools.partial(self._end_wait, running)

    def _end_wait(self, interrupted: Phase, result: object) -> None:
        running = self._log.running()
        if running is not None and running.kind is WAIT:
            self._switch(running, interrupted.resumed(time.perf_counter()))

    # The optimizer.

    def begin_optimizer(self, at: float, optimizer: object) -> None:
        """Its phase hides nothing, since a closure may run forward and backward passes in it."""
        if private.is_in_backward():  # it steps in a gradient's hook, as a part of that pass
            if (running := self._log.running()) is not None:
                running.has_updated = True
                self._note_optimizer()
        elif here.is_inside:
            return
        elif here.optimizer is not None and private.optimizer_depth() > 1:
            here.optimizer_has_nested = True
        elif not private.is_outside_the_loop():
            self._note_optimizer()
            here.follows_forward = here.optimizer_has_nested = False
            phase = Phase(at, OPTIMIZER, id(optimizer))
            here.optimizer = phase.source if self._log.begin(phase, here.device) else None

    def _note_optimizer(self) -> None:
        self._passes_until_unseen = max(self._passes_until_unseen, _PATIENCE + 4 * self._passes)
        self._passes = 0

    def end_optimizer(self) -> None:
        optimizer = here.optimizer
        if optimizer is None or here.is_inside:
            return
        if here.optimizer_has_nested and private.optimizer_depth() > 1:
            return
        here.optimizer = None
        if (last := self._log.running()) is None:  # its closure had no backward pass
            self._log.begin(last := Phase(time.perf_counter(), OPTIMIZER, optimizer), here.device)
        last.has_updated = True
        self._log.end()

    def begin_scaled_step(self, at: float, args: Any, kwargs: Any) -> End | None:
        """A scaler skips the optimizer after an overflow, and that is a step all the same."""
        if here.is_inside or not args[0].is_enabled() or private.is_outside_the_loop():
            return None
        self._note_optimizer()
        phase = Phase(at, OPTIMIZER, id(args[1] if args[1:] else kwargs.get("optimizer")))
        return self._end_scaled_step if self._begin(phase, here.device) else None

    def _end_scaled_step(self, result: object) -> None:
        if result is not FAILED and (running := self._log.running()) is not None:
            running.has_updated = True
        self.end(result)

    # Saving.

    def begin_checkpoint(self, at: float, args: Any, kwargs: Any) -> End | None:
        # torch itself pickles each storage through `torch.save`.
        is_storage = args and isinstance(args[0], torch.UntypedStorage | torch.TypedStorage)
        if is_storage or here.is_inside or private.is_outside_the_loop():
            return None
        return self.end if self._begin(Phase(at, CHECKPOINT), HOST) else None


private.never_compile(Calls.after_last_layer)
