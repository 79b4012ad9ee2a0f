"""The tracker: it turns what the hooks see into phases and steps, for one thread.

Each `begin_` method returns None to leave the call alone. Otherwise it returns a function, to be
called with the call's result or with FAILED. Calling that function twice does no harm.
"""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any

import torch

from .._errors import DeviceUnavailableError
from .._layers import torch_private
from .._monitor import places
from .._recording.row import Row
from .._recording.state import state
from .._records import HOST
from .._roles import FETCH, PEERS
from .._spans import span as spans
from .._spans.compiling import is_compiling
from .._spans.phases import PhaseCall
from . import tensors
from .batches import BACKWARD, CHECKPOINT, DATA, FORWARD, OPTIMIZER, Batches, Called, Fetch
from .coasting import Coasting
from .routine import Routine
from .stepper import Stepper

FAILED = object()
End = Callable[[object], None]
_QUIET = 1.0  # another thread takes over from one that has had no phase for this long


class Tracker:
    def __init__(self, guarded: Callable[[Callable[[], None]], Callable[[], None]]) -> None:
        """`guarded` makes an action safe for autograd to call."""
        self._last_wait_hook = guarded(self._begin_last_wait)
        self.is_inside = False  # a phase is running, and calls within it are its own
        self.is_active = True
        self._begin()

    def _begin(self) -> None:
        self._recorder, state.recorder.finder = state.recorder, self
        self.thread, self._worked_at = threading.get_ident(), -_QUIET
        self._is_first = not (state.table.rows() or state.feed.steps.count)  # to record anything
        self._batches, self._models = Batches(), tensors.Models()
        self._stepper = Stepper(may_take_back=not state.feed.steps.count)
        self._device: object = None
        self._unusable: set[object] = set()
        self._running: PhaseCall | None = None
        self._joining: dict[str, PhaseCall] = {}  # calls that their phase's next stretch joins
        self._starting: Fetch | None = None  # it has made an iterator, and takes the next fetch too
        self._optimizer: PhaseCall | None = None
        self.routine = Routine()
        self.coasting = Coasting(self.routine, self._batches, self._stepper)

    def _admits(self, may_take_over: bool = False) -> bool:
        if self.is_inside or not (self.is_active and state.settings.enabled):
            return False
        if is_compiling() or torch_private.is_converting_or_in_backward():
            return False
        if torch.utils.data.get_worker_info() is not None or spans.is_in_benchmark():
            return False
        if self._recorder is not state.recorder:  # the process has forked
            self._begin()
        now = time.monotonic()
        if threading.get_ident() != self.thread:
            is_quiet = now > self._worked_at + _QUIET and not self.routine.is_coasting
            if not (may_take_over and (is_quiet or places.is_idle(self.thread))):
                return False
            self.stop_coasting()
            self.thread = threading.get_ident()
        self._worked_at = now
        if self._optimizer is not None and self._optimizer.is_running:
            if torch_private.optimizer_depth():
                return False
            self._abandon_optimizer()
        return True

    def _run(self, call: PhaseCall, device: object, hides: bool = True) -> None:
        if self._running is not None:  # an interrupt has kept it from ending
            self.pause()
        self._running, self.is_inside = call, hides
        self.routine.note(call)
        try:
            call.run(HOST if self._unusable and device in self._unusable else device)
        except DeviceUnavailableError:  # no adapter serves it, so only the host's time is known
            self._unusable.add(device)
            call.run(HOST)

    def pause(self, result: object = FAILED) -> None:
        """End the stretch that is running."""
        self.is_inside = False
        if (running := self._running) is not None:
            running.pause(result is FAILED)
        state.threads.stand_ins.pop(self.thread, None)
        self._running = None

    def recover(self) -> None:
        """An error or an interrupt has come before a phase's end could be arranged."""
        if threading.get_ident() == self.thread:
            self.pause()

    def _joined(self, name: str, role: str | None = None) -> PhaseCall:
        if name not in self._joining:
            self._joining[name] = PhaseCall(name, role=role)
        return self._joining[name]

    def _close(self, name: str) -> None:
        if (call := self._joining.pop(name, None)) is not None:
            call.close()

    def _end_step(self, is_at_a_call: bool = False) -> None:
        while self._joining:
            self._joining.popitem()[1].close()
        self._batches.end_step()
        self.routine.end_step(is_at_a_call and not self._batches.has_forward)
        self._stepper.end_step()
        self.coasting.start_if_possible()

    def _end_forward(self) -> None:
        batches = self._batches
        ends_a_step = batches.is_in_parts and not batches.has_trained
        batches.end_forward()
        self._close(CHECKPOINT)
        if ends_a_step or self._stepper.has_updated_unseen():
            self._end_step()

    def _begin_training(self) -> None:
        if not self._batches.has_trained:
            self._batches.begin_training(self._is_first and state.at_own_span is not None)
            self._stepper.take_back()

    # Coasting.

    def begin_event(self, key: Hashable, begin: Callable[..., Any], *arguments: object) -> Any:
        """Follow a call in full, with one of the `begin_` methods, and record it."""
        if self.is_inside or not self.is_active or threading.get_ident() != self.thread:
            return begin(*arguments)
        self.stop_coasting()
        event = self.routine.record(key)
        result = begin(*arguments)
        event.hides, event.running = self.is_inside, self._running
        return result

    def stop_coasting(self, has_failed: bool = False) -> None:
        if self.routine.is_coasting:
            self._worked_at = time.monotonic()
            self._optimizer = self.coasting.stop(has_failed)

    def phase_in(self, thread: int) -> Row | None:
        routine = self.routine
        event = routine.events[routine.at - 1] if routine.is_coasting and routine.at else None
        if event is None or thread != self.thread or event.running is None:
            return None
        return event.running.counted_in if self.is_inside or not event.hides else None

    # Data.

    def begin_fetch(self, dataset: object, batch_size: object, is_start: bool) -> End | None:
        if not self._admits() or spans.row_of(spans.open_span()).role == FETCH:
            return None
        self._end_forward()
        fetch = self._batches.new_fetch(id(dataset), torch.is_grad_enabled())
        if self._starting is not None and self._starting.key == fetch.key and not is_start:
            fetch, self._starting = self._starting, None
        self._forget_start()
        self._run(fetch.call, HOST)
        return functools.partial(self._end_fetch, fetch, batch_size, is_start)

    def _forget_start(self) -> None:
        starting, self._starting = self._starting, None
        if starting is not None:
            starting.call.forget()

    def _end_fetch(self, fetch: Fetch, batch_size: object, is_start: bool, batch: object) -> None:
        if self._running is not fetch.call:
            return
        self.pause(None)
        if batch is FAILED:
            self._batches.add_last_fetch(fetch)
        elif is_start:
            self._starting = fetch
        else:
            fetch.samples = tensors.samples_in(batch, batch_size)
            self._batches.add_fetch(fetch)
            for event in self.routine.recorded[-1:]:
                event.has_samples, event.batch_size = True, batch_size
                event.full_batch = (batch_size,)

    # Forward.

    def begin_forward(self, module: Any, inputs: object, is_part: bool) -> End | None:
        may_take_over = not self._batches.has_trained or torch.is_grad_enabled()
        if torch_private.is_compiled_graph(module) or not self._admits(may_take_over):
            return None
        batches, device = self._batches, self._models.device_of(module, inputs)
        is_training = bool(getattr(module, "training", False))
        called = Called(id(module), torch.is_grad_enabled(), is_training, is_part)
        if device is None:  # a loss, a metric or a transform
            if not batches.has_forward:
                return None
            self._run(batches.join_forward(None), self._device)
            return self.pause
        if not batches.continues_forward(called):
            self._end_forward()
            self._forget_start()
            samples = tensors.samples_in(inputs, None) * self._models.is_batch_first(module)
            has_samples = batches.begin_forward(called, samples)
            for event in self.routine.recorded[-1:]:
                event.called, event.has_samples = called, has_samples
        self._device = device
        self._run(batches.join_forward(called), device)
        may_train = batches.has_trained or (
            called.has_gradients and not self._stepper.may_take_back
        )
        return self.pause if may_train or batches.is_in_parts else self._end_inference

    def _end_inference(self, result: object) -> None:
        self.pause(result)
        if result is not FAILED:
            if state.budget.regular_paths and self._batches.infers_in_one_call:  # so it can coast
                self._batches.end_forward()
            self._end_step(is_at_a_call=True)

    # Backward.

    def begin_backward(self, outputs: Any, accumulates: bool) -> End | None:
        """`torch.autograd.grad` accumulates no gradients, and so is no sign of training."""
        if accumulates and not self._batches.has_trained:
            self._worked_at = -_QUIET  # a thread that trains comes before one that infers
        if not self._admits(may_take_over=accumulates):
            return None
        self._close(CHECKPOINT)
        if accumulates:
            self._begin_training()
            if self._stepper.has_updated_unseen():
                self._end_step()
            self._batches.before_backward()
            self._batches.seen.add(BACKWARD)
            self._stepper.before_backward(outputs)
        device = tensors.device_among(outputs)
        self._device = self._device if device == HOST and self._device else device
        unhook = None
        if accumulates and torch_private.has_peers():
            unhook = torch_private.first_after_backward(outputs, self._last_wait_hook)
        self._run(self._joined(BACKWARD), self._device)
        return functools.partial(self._end_backward, accumulates, unhook)

    def _end_backward(self, accumulates: bool, unhook: Any, result: object) -> None:
        self.pause(result)
        if unhook is not None:
            unhook()
        if accumulates:
            self._close(BACKWARD)
            self._stepper.after_backward(in_closure=self._optimizer is not None)

    # Waits for other ranks. Each interrupts the phase that it falls in.

    def _switch(self, call: PhaseCall, device: object) -> None:
        """The caller may be one of autograd's threads, while the stepping thread waits for it."""
        before = self._running.span if self._running else None
        self.pause(None)
        if before is not None:
            spans.continue_under(before)
        self._run(call, device)
        if threading.get_ident() != self.thread:
            state.threads.stand_ins[self.thread] = call.span

    def _begin_last_wait(self) -> None:
        """Only the callbacks are left, in which DDP and FSDP wait for the gradients."""
        if self._running is not None and self._running.name == BACKWARD:
            self._switch(self._joined(PEERS, PEERS), self._device)

    def begin_wait(self, only_on_a_device: bool) -> End | None:
        running = self._running
        if self.routine.is_coasting or (only_on_a_device and self._device in (None, HOST)):
            return None
        if running is None or running is self._optimizer:
            if not (self._admits() or (running and threading.get_ident() == self.thread)):
                return None
            running = self._running
        elif threading.get_ident() != self.thread and not (
            running.name == BACKWARD and torch_private.is_in_backward()
        ):
            return None
        if (running and running.name == PEERS) or not tensors.is_on_main_stream(self._device):
            return None
        if running is None:
            self._run(self._joined(PEERS, PEERS), self._device)
            return self.pause
        if threading.get_ident() == self.thread and spans.open_span() is not running.span:
            return None  # a span of the program's own is open inside the phase, and has this time
        resume = functools.partial(self._end_wait, running, self.is_inside)
        self._switch(self._joined(PEERS, PEERS), self._device)
        return resume

    def _end_wait(self, interrupted: PhaseCall, hid: bool, result: object) -> None:
        if self._running is not None and self._running.name == PEERS:
            is_on_host = interrupted.name in (DATA, CHECKPOINT)
            self._switch(interrupted, HOST if is_on_host else self._device)
            self.is_inside = hid

    # The optimizer. torch's hooks do not report an exception, so the stack shows if it still runs.

    def begin_optimizer(self, hides: bool) -> bool:
        if not hides and torch_private.optimizer_depth() > 1:
            return False
        if not self.is_inside and threading.get_ident() == self.thread:
            self._abandon_optimizer()
        if not self._admits(may_take_over=True):
            return False
        self._stepper.note_optimizer()
        self._begin_training()
        self._batches.end_forward()
        self._batches.end_evaluation()
        self._batches.seen.add(OPTIMIZER)
        self._optimizer = PhaseCall(OPTIMIZER)
        self._run(self._optimizer, self._device, hides)
        return True

    def _abandon_optimizer(self) -> None:
        call, self._optimizer = self._optimizer, None
        if call is not None:
            if self._running is call:
                self.pause()
            call.close()

    def end_optimizer(self, optimizer: object, result: object) -> None:
        call = self._optimizer
        if call is not None and threading.get_ident() == self.thread:
            if self._running is call:
                self.pause(result)
            self._abandon_optimizer()
            if result is not FAILED and self._stepper.is_closer(optimizer):
                self._end_step(is_at_a_call=True)

    def begin_closure(self) -> End | None:
        """A closure runs the forward and backward passes, which are not the optimizer's."""
        if self._optimizer is None or self._running is not self._optimizer:
            return None
        self.pause(None)
        return self._end_closure

    def _end_closure(self, result: object) -> None:
        if self._optimizer is not None and self._running is None and result is not FAILED:
            self._batches.end_forward(before_backward=True)
            self._run(self._optimizer, self._device, hides=False)

    # Saving.

    def begin_checkpoint(self) -> End | None:
        if not self._admits():
            return None
        self._batches.settle()
        self._run(self._joined(CHECKPOINT), HOST)
        return self.pause

    # What the recorder asks.

    def settle(self) -> None:
        if self._running is None and threading.get_ident() == self.thread:
            self.stop_coasting()
            if self._stepper.has_updated_unseen() or (
                self._batches.is_in_parts and not self._batches.has_trained
            ):
                self._end_forward()
            self._batches.settle()

    def after_fork(self) -> None:
        self.routine.is_coasting = False

    def unseen(self) -> list[str]:
        phases = (DATA, FORWARD, BACKWARD, OPTIMIZER)[: 4 if self._batches.has_trained else 2]
        return [phase for phase in phases if not self._batches.has_seen(phase)]

    def stop(self) -> None:
        self.stop_coasting()
        self.is_active = False
        self.pause()
        self._abandon_optimizer()
        self._batches.end_forward()
        self._batches.end_evaluation()
        for name in list(self._joining):
            self._close(name)
