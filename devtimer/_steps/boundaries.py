"""Who ends a step. No other module decides that.

The program's calls of `step()` come first, then a loop over `steps(loader)`, then the framework's
training. A loop over an evaluation's loader, and last a model's inference, end steps only in a
program that does nothing else. So do the replays of a graph that holds no update, and other calls
that a framework offers as steps, such as generations. Each of these is a *source* of steps.

A source that a better one has *overruled* ends no more steps. Its first steps are on trial, so
that they are never given out if it is overruled soon. Those that it has ended before stay.
"""

from __future__ import annotations

import math
from bisect import bisect_right, insort
from collections.abc import Hashable
from operator import attrgetter

from .._log.events import NOT_YET, Loop, LoopChanged, Phase, StepEnded, StepOffered

PROGRAM, LOADER, TRAINING = "program", "loader", "training"
EVALUATION, INFERENCE, REPLAYS = "evaluation", "inference", "replays"
CALLS = "calls"
_TRIAL_STEPS, _TRIAL_SECONDS = 64, 10.0
_time_of = attrgetter("at")


class Boundary:
    """A step ends here. Without a source, the time since the last boundary is in no step."""

    __slots__ = ("at", "thread", "source", "signature", "call", "starts_step")

    def __init__(self, at: float, thread: str, source: str | None, signature: Hashable) -> None:
        self.at, self.thread, self.source = at, thread, source
        self.signature = signature  # of what ended the step, which is likely to end the next
        self.call: StepEnded | None = None
        self.starts_step = True  # false if the next step's start is unknown


class Boundaries:
    def __init__(self) -> None:
        self._decided: list[Boundary] = []  # in the order of time
        self._loops: dict[Loop, bool] = {}  # those that end steps, and whether each only peeks
        self.has_offers = False  # a framework has offered whole steps
        self._peeks = 0  # how many loops in a row were dropped after one batch
        self.start_over()

    def start_over(self) -> None:
        self.overruled: set[str] = set()
        self._on_trial: dict[str, list[Boundary]] = {}
        self._established: set[str] = set()
        self._has_numbered = False
        self._first_replay = math.inf
        self._started: set[str] = set()

    def _overrule(self, *sources: str) -> None:
        for source in sources:
            self.overruled.add(source)
            self._on_trial.pop(source, None)

    def _offer(self, boundary: Boundary, source: str) -> None:
        if source in self._established:
            insort(self._decided, boundary, key=_time_of)
            return
        held = self._on_trial.setdefault(source, [])
        held.append(boundary)
        if len(held) >= _TRIAL_STEPS:
            self._establish(source)

    def _establish(self, source: str) -> None:
        for boundary in self._on_trial.pop(source, ()):
            self._established.add(source)
            insort(self._decided, boundary, key=_time_of)

    def _add_gap(self, at: float, thread: str) -> Boundary:
        insort(self._decided, gap := Boundary(at, thread, None, None), key=_time_of)
        return gap

    def pause(self, at: float) -> None:
        self._add_gap(at, "").starts_step = False

    # The program and its loops.

    def take_call(self, call: StepEnded) -> None:
        loop = call.loop
        if loop is None:
            source = PROGRAM
            # One call with a number may only resume a job, and one outside loops end a warm-up.
            if call.number is None or self._has_numbered:
                self._overrule(TRAINING, EVALUATION, CALLS, INFERENCE, REPLAYS)
                if self._loops:
                    self._overrule(LOADER)
            self._has_numbered |= call.number is not None
        elif loop.every is not None:
            source = PROGRAM
        else:
            source = _source_of(loop)
            if source in self.overruled or loop not in self._loops:
                return
        boundary = Boundary(call.left, call.thread, source, loop and loop.loader)
        boundary.call = call
        if source is PROGRAM:
            insort(self._decided, boundary, key=_time_of)
        else:
            self._offer(boundary, source)

    def take_loop(self, change: LoopChanged) -> None:
        loop, is_peek = change.loop, change.state is LoopChanged.PEEKING
        if change.is_new:
            self._begin_loop(loop, is_peek, change.at)
        elif loop not in self._loops:
            return
        elif change.state is LoopChanged.RUNNING:
            self._loops[loop] = False
        else:
            self._peeks = self._peeks + 1 if self._loops.pop(loop) else 0
            self._establish(LOADER)

    def _begin_loop(self, loop: Loop, is_peek: bool, at: float) -> None:
        source = _source_of(loop)
        mine = {each: peeks for each, peeks in self._loops.items() if each.thread == loop.thread}
        is_inner = any(each.loader != loop.loader and not peeks for each, peeks in mine.items())
        if loop.every == 0 or (loop.every is None and (is_inner or source in self.overruled)):
            return
        for each, peeks in mine.items():
            if peeks:
                del self._loops[each]
        self._loops[loop] = is_peek
        self._overrule(CALLS, INFERENCE, REPLAYS)
        if source is LOADER:
            self._overrule(EVALUATION)
        if self._peeks < 2:  # otherwise each step takes its batch from a new iterator
            self._add_gap(at, loop.thread)

    # The framework.

    def offer_start(self, at: float, thread: str, is_training: bool) -> None:
        self._start(at, thread, TRAINING if is_training else INFERENCE)

    def take_offer(self, offer: StepOffered) -> None:
        source = TRAINING if offer.trains else CALLS
        self.has_offers = True
        self._start(offer.began, offer.thread, source)
        if source not in self.overruled and not self._has_a_leading_loop():
            self._offer(Boundary(offer.at, offer.thread, source, None), source)

    def _start(self, at: float, thread: str, source: str) -> None:
        if source not in self._started:
            self._started.add(source)
            if source is TRAINING:
                self._overrule(EVALUATION, CALLS, INFERENCE)
            elif source is CALLS:
                self._overrule(INFERENCE, REPLAYS)
            if source not in self.overruled and not self._has_a_leading_loop():
                self._add_gap(at, thread)

    def offer_phase(self, phase: Phase, is_training: bool) -> None:
        if phase.at > self._first_replay:  # the replays were then only a part of this step
            self._on_trial.pop(REPLAYS, None)
            if is_training:
                self._overrule(REPLAYS)
        self._offer_phase(phase, TRAINING if is_training else INFERENCE)

    def offer_replay(self, phase: Phase) -> None:
        self._first_replay = min(self._first_replay, phase.at)
        self._offer_phase(phase, REPLAYS)

    def _offer_phase(self, phase: Phase, source: str) -> None:
        if source in self.overruled or phase.left == NOT_YET:
            return
        if not (self._loops and self._has_a_leading_loop()):
            boundary = Boundary(phase.left, phase.thread, source, phase.source)
            boundary.call = phase.step_end
            self._offer(boundary, source)

    def _has_a_leading_loop(self) -> bool:
        return any(
            not peeks and (loop.every is not None or _source_of(loop) not in self.overruled)
            for loop, peeks in self._loops.items()
        )

    # What has been decided.

    def decide_all(self) -> None:
        for source in list(self._on_trial):
            self._establish(source)

    def decided_until(self, now: float) -> float:
        """End the trials that have lasted long enough. Return when the earliest other began."""
        for source, held in list(self._on_trial.items()):
            if held[0].at < now - _TRIAL_SECONDS:
                self._establish(source)
        return min((held[0].at for held in self._on_trial.values()), default=math.inf)

    def take_before(self, moment: float) -> list[Boundary]:
        count = bisect_right(self._decided, moment, key=_time_of)
        taken, self._decided = self._decided[:count], self._decided[count:]
        return taken


def _source_of(loop: Loop) -> str:
    return EVALUATION if loop.is_evaluation else LOADER
