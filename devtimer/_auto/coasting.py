"""The accounts of steps that coast: when coasting starts, what it has counted, and how it ends."""

from __future__ import annotations

import time

from .._recording.state import state
from .._spans.phases import PhaseCall
from .._spans.steps import end_quickly
from . import tensors
from .batches import BACKWARD, DATA, OPTIMIZER, Batches
from .routine import Event, Routine
from .stepper import Stepper


class Coasting:
    def __init__(self, routine: Routine, batches: Batches, stepper: Stepper) -> None:
        self._routine, self._batches, self._stepper = routine, batches, stepper

    def start_if_possible(self) -> None:
        """The program's own spans would need those of the phases, to nest in."""
        routine, owner, untimed = self._routine, state.feed.steps.owner, state.budget.untimed_paths
        ends_steps = not (owner.program_steps or owner.loops)
        is_plain = state.at_own_span is not None and not state.settings.annotate
        routine.at, routine.longest_fetch = 0, state.budget.step_length
        routine.is_coasting = ends_steps and is_plain and routine.may_coast(untimed)

    def count_batch(self, event: Event, began: float, batch: object) -> None:
        """`batch` is what a fetch has given, or a forward has taken."""
        routine = self._routine
        routine.samples += tensors.samples_in(batch, event.batch_size)
        if event.called is None:
            routine.fetching += (seconds := time.perf_counter() - began)
            if seconds > routine.longest_fetch:
                state.journal.entries.append((event.rows[0], began, began + seconds, None, None))

    def end_step(self) -> None:
        routine, log = self._routine, state.feed.steps
        routine.at, routine.rounds = 0, routine.rounds + 1
        if log.accounts.quick_left and end_quickly(None):
            log.owner.ended_by_phases += 1
        else:
            self._count(with_this_step=False)
            self._stepper.end_step()
            self.start_if_possible()

    def _count(self, with_this_step: bool) -> None:
        routine = self._routine
        routine.count(with_this_step)
        samples, routine.samples = routine.samples, 0
        self._batches.add_coasted(samples)

    def stop(self, has_failed: bool) -> PhaseCall | None:
        """Take up the calls that are not over. Return the optimizer's, if it is one of them."""
        routine = self._routine
        done, routine.is_coasting = routine.events[: routine.at], False
        if has_failed and done and done[-1].running and done[-1].running.name == DATA:
            routine.at -= 1  # the loader was used up
            done.pop()
        self._count(with_this_step=True)
        if done:
            routine.spoil()
        forward = optimizer = None
        for event in done:
            name = event.running.name if event.running else None
            if event.called is not None or name in (DATA, BACKWARD):
                forward = event if event.called else None
            if name == OPTIMIZER and not event.hides:
                optimizer = event.running
        if forward and forward.running and forward.called:
            self._batches.resume_forward(forward.running.again(), forward.called)
        return optimizer and optimizer.again()
