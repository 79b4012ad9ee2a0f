"""Reading the phases of all threads, with hindsight."""

from __future__ import annotations

import functools
from typing import NamedTuple, Protocol

from .._log.events import BACKWARD, CHECKPOINT, DATA, FORWARD, OPTIMIZER, REPLAY, WAIT, Phase
from .batches import Batches
from .evidence import TrainingEvidence
from .updates import Updates

PATIENCE = 10.0  # seconds for which a phase waits for the later ones that explain it
_BETWEEN_SAVES = 1.0  # seconds; saves that are further apart are not of one checkpoint
_MOST_EARLY = 4096
_MOST_THREADS = 64


class StepEnds(Protocol):
    def offer_phase(self, phase: Phase, is_training: bool) -> None:
        """A step may end with this phase."""

    def offer_replay(self, phase: Phase) -> None:
        """A step may end with this replay of a graph, if nothing else ends one."""

    def offer_start(self, at: float, thread: str, is_training: bool) -> None:
        """A first step may begin at this time."""


class _Thread(NamedTuple):
    batches: Batches
    updates: Updates


class PhaseReader:
    """The first phases are held until they show whether the program trains."""

    def __init__(self, ends: StepEnds, main_thread: str) -> None:
        self._ends, self._main_thread = ends, main_thread
        self.evidence = TrainingEvidence()
        self._threads: dict[str, _Thread] = {}
        self._early: list[Phase] | None = []
        self._replays = Updates(ends.offer_replay)
        self._has_optimizer = False
        self._optimizer_is_due = False  # an early phase is an optimizer's, and has yet to be read
        self._last_save: Phase | None = None  # until a phase of another kind comes

    def note_optimizer(self) -> None:
        """The program has made an optimizer, so what it infers meanwhile makes no steps."""
        self._has_optimizer = True
        if self._early is None:
            self.evidence.trains = True

    def add(self, phase: Phase) -> None:
        kind = phase.kind
        if phase.is_plain:
            if kind is not CHECKPOINT and kind is not WAIT:
                self._last_save = None
            self._name_plainly(phase)
            return
        if self._early is not None:
            if kind in (CHECKPOINT, WAIT) and not self._early:
                self._name_plainly(phase)
                return
            self._early.append(phase)
            if kind is OPTIMIZER or len(self._early) > _MOST_EARLY:
                self._read_early_phases(self._has_optimizer)
            return
        if kind is not CHECKPOINT and kind is not WAIT:
            self._last_save = None
        batches, updates = self._threads.get(phase.thread) or self._add_thread(phase.thread)
        updates.add(phase)
        if kind is FORWARD:
            batches.add_forward(phase)
        elif kind is DATA:
            batches.add_fetch(phase)
        elif kind is REPLAY:
            self._add_replay(phase, batches, updates)
        else:
            if kind is CHECKPOINT:
                batches.end_batch()
                batches.end_evaluation()
            elif kind is not WAIT and phase.has_gradients and not phase.is_resumed:
                self._add_training(phase, batches, updates)
            elif kind is BACKWARD and not phase.has_gradients:
                batches.note_differentiation()
            self._name_plainly(phase)

    def _add_replay(self, phase: Phase, batches: Batches, updates: Updates) -> None:
        if phase.has_updated:
            self._add_training(phase, batches, updates)
        else:
            if not self.evidence.trains:
                batches.end_batch()
            self._replays.add_replay(phase)
        phase.counts_samples = True  # it has none that can be seen, which the count must know
        self._name_plainly(phase)

    def _add_training(self, phase: Phase, batches: Batches, updates: Updates) -> None:
        evidence = self.evidence
        if not evidence.has_trained:
            evidence.trains = evidence.has_trained = True
            evidence.seen.clear()
            self._ends.offer_start(min(batches.training_since, phase.at), phase.thread, True)
        phase.counts_samples = phase.kind is BACKWARD
        batches.end_training_batch(phase.kind is BACKWARD)
        if phase.kind is OPTIMIZER:
            self._optimizer_is_due = False
        elif phase.follows_update is not None and not self._optimizer_is_due:
            updates.look_at_weights(phase)

    def _name_plainly(self, phase: Phase) -> None:
        phase.name = phase.kind
        self.evidence.seen.add(phase.kind)
        if phase.kind is CHECKPOINT:
            last, self._last_save = self._last_save, phase
            phase.joins = last is not None and phase.at < last.left + _BETWEEN_SAVES

    def _add_thread(self, label: str) -> _Thread:
        if len(self._threads) >= _MOST_THREADS:
            _decide_all(self._threads.pop(next(iter(self._threads))))
        batches = Batches(self.evidence, label == self._main_thread, self._end_inference)
        updates = Updates(functools.partial(self._ends.offer_phase, is_training=True))
        return self._threads.setdefault(label, _Thread(batches, updates))

    def _end_inference(self, began: float, last: Phase) -> None:
        self._ends.offer_start(began, last.thread, False)
        self._ends.offer_phase(last, False)

    def _read_early_phases(self, expects_training: bool) -> None:
        early, self._early = self._early or [], None
        kinds = {phase.kind for phase in early if phase.has_gradients}
        self._optimizer_is_due = OPTIMIZER in kinds
        if expects_training or kinds & {BACKWARD, OPTIMIZER}:
            self.evidence.trains = True
            for phase in early:
                if phase.kind is FORWARD:
                    self.evidence.note_training(phase)
        for phase in early:
            self.add(phase)

    def end_of_step(self, thread: str, may_be_evaluation: bool) -> None:
        """The program or a loader has ended a step, or may have, so no batch goes on."""
        if self._early and not may_be_evaluation:
            self._read_early_phases(self._has_optimizer)
        if (found := self._threads.get(thread)) is not None:
            found.batches.end_batch()
            found.updates.decide_all()

    def decide_all(self) -> None:
        """Somebody is reading the profile, so nothing may wait for hindsight."""
        if self._early:
            self._read_early_phases(expects_training=False)
        for thread in self._threads.values():
            _decide_all(thread)
        self._replays.decide_all()

    def decided_until(self, now: float) -> float:
        """Decide what has waited for too long. Return the time before which all is decided."""
        long_ago = now - PATIENCE
        if self._early and self._early[0].left < long_ago:
            self._read_early_phases(self._has_optimizer)
        if self._early:
            return self._early[0].at
        last_update = max((each.updates.newest for each in self._threads.values()), default=now)
        if self._replays.newest < long_ago:
            self._replays.decide_all()
        until = self._replays.held_since
        for batches, updates in self._threads.values():
            if batches.held_since < long_ago:
                if batches.newest < long_ago:
                    batches.end_batch(is_whole=False)
                    batches.end_evaluation()
                else:
                    batches.give_up_on_older_passes()
            if updates.newest < min(now, last_update) - PATIENCE:  # another thread has taken over
                updates.decide_all()
            elif updates.newest < long_ago:
                updates.stop_waiting()
            until = min(until, batches.held_since, updates.held_since)
        return until

    @property
    def expects_training(self) -> bool:
        return self._has_optimizer or self.evidence.trains

    def unseen(self) -> list[str]:
        phases = (
            [DATA, FORWARD, BACKWARD, OPTIMIZER] if self.evidence.has_trained else [DATA, FORWARD]
        )
        return [phase for phase in phases if phase not in self.evidence.seen]


def _decide_all(thread: _Thread) -> None:
    thread.batches.end_batch()
    thread.batches.end_evaluation()
    thread.updates.decide_all()
