"""Which updates of the weights end a step, in one thread.

An *update* is an optimizer's step, or a run of them straight after one backward pass, as ZeRO makes
for its groups of parameters. Usually each update ends a step. Where optimizers take turns, as a
GAN's do, only those of one optimizer do. It is called the *closing* optimizer.
"""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Callable, Sequence

from .._log.events import BACKWARD, NOT_YET, OPTIMIZER, REPLAY, WAIT, Phase

_MOST_CALLS_IN_A_RUN = 32  # of one optimizer; a longer run is a loop whose passes cannot be seen
_MOST_HELD = 4096
_LONGEST_LOOKAHEAD, _MOST_REPEATS = 64, 8  # in all, and of one optimizer
_MOST_COMPANIONS = 64
_LARGEST_ROUND = 4  # optimizers; if so few have each stepped once, they are taken for one round


class Updates:
    """An update is known by its last phase, whose `source` is the optimizer."""

    def __init__(self, end_step: Callable[[Phase], None]) -> None:
        self._end_step = end_step
        self._latest: Phase | None = None  # it may turn out to have updated, once it has ended
        self._run: list[Phase] = []
        self._follows_backward = False
        self._calls_so_far = 0  # of an update that had to be decided before it was over
        self._undecided: deque[Phase] = deque()
        self._closing: tuple[int | None] | None = None
        self._companions: set[int | None] = set()  # optimizers that have stepped within its steps
        self._in_this_step: set[int | None] = set()
        self._closings_in_a_row = 0
        # These serve a program whose optimizer cannot be seen.
        self._last_backward: Phase | None = None
        self._awaits_weights = False  # the next pass may show that a step ended with the last
        self._passes = self._passes_a_step = 0

    @property
    def held_since(self) -> float:
        held = [*self._undecided, *self._run[:1], self._latest]
        if self._awaits_weights:
            held.append(self._last_backward)
        return min((phase.at for phase in held if phase is not None), default=math.inf)

    @property
    def newest(self) -> float:
        """When the last update that is held ended."""
        held = (self._latest, self._last_backward, *self._run[-1:], *self._undecided)
        return max((phase.left for phase in held if phase is not None), default=-math.inf)

    def add(self, phase: Phase) -> None:
        kind = phase.kind
        if kind is WAIT and (self._latest is None or self._latest.kind is OPTIMIZER):
            return
        latest, self._latest = self._latest, None
        if latest is not None and latest.has_updated:
            self._run.append(latest)
        elif latest is not None and latest.kind is OPTIMIZER and _may_be_anothers(latest, phase):
            latest.name = None
        if kind is OPTIMIZER:
            self._latest, self._last_backward = phase, None
            if self._run and (not self._follows_backward or len(self._run) > _MOST_HELD):
                self.end_run()
        elif kind is WAIT or (kind is BACKWARD and phase.is_resumed):
            self._latest = phase  # the same backward pass goes on
        else:
            if self._run:
                self.end_run()
            self._calls_so_far = 0
            if kind is BACKWARD:
                self._latest, self._follows_backward = phase, True
            elif kind is REPLAY and phase.has_updated:
                self._latest = phase

    def add_replay(self, replay: Phase) -> None:
        """For an instance that takes only graphs without an update. They too may take turns."""
        self._add_update(replay)

    def look_at_weights(self, backward: Phase) -> None:
        """Take a backward pass before which the hooks looked for an update that they cannot see."""
        earlier, self._last_backward = self._last_backward, backward
        if backward.follows_update and earlier is not None:
            self._passes_a_step, self._passes = self._passes, 0
            self._add_update(earlier)
        self._passes, self._awaits_weights = self._passes + 1, True

    def end_run(self) -> None:
        run, self._run = self._run, []
        if 0 < self._calls_so_far <= _MOST_CALLS_IN_A_RUN - len(run):
            self._calls_so_far, run = self._calls_so_far + len(run), []
        elif self._follows_backward and _is_one_update(run):
            self._calls_so_far = len(run)
            del run[:-1]
        self._follows_backward = False
        for update in run:
            self._add_update(update)

    def _add_update(self, update: Phase) -> None:
        self._undecided.append(update)
        self._decide(is_last_chance=False)

    def stop_waiting(self) -> None:
        """No further call of an optimizer belongs to the last update."""
        self._awaits_weights = False
        if (latest := self._latest) is not None and latest.left < NOT_YET:
            self._latest = None
            if latest.has_updated:
                self._run.append(latest)
        if self._run:
            self.end_run()

    def decide_all(self) -> None:
        self.stop_waiting()
        # No later pass shows whether the last one led to an update, so it is taken to be as usual.
        last = self._last_backward
        if last is not None and last.left < NOT_YET and self._passes == self._passes_a_step:
            self._last_backward, self._passes = None, 0
            self._add_update(last)
        self._decide(is_last_chance=True)

    def _decide(self, is_last_chance: bool) -> None:
        undecided = self._undecided
        while undecided:
            optimizer = undecided[0].source
            is_usual = optimizer in self._companions and optimizer not in self._in_this_step
            if (optimizer,) != self._closing and not is_usual:
                ahead = [update.source for update in undecided]
                if self._closings_in_a_row > 1 and ahead[1:2] == ahead[:1]:
                    self._closing, self._companions = (optimizer,), set()  # each has a burst
                elif self._is_enough(ahead):
                    self._choose_closing(ahead, least_recurrences=2)
                elif not is_last_chance:
                    return
                elif self._closing is None and len({*ahead}) == len(ahead) <= _LARGEST_ROUND:
                    self._closing, self._companions = (ahead[-1],), set(ahead[:-1])
                elif optimizer not in self._companions:
                    self._choose_closing(ahead, least_recurrences=1)
            update = undecided.popleft()
            is_closing = (optimizer,) == self._closing
            self._closings_in_a_row = self._closings_in_a_row + 1 if is_closing else 0
            if is_closing:
                self._in_this_step.clear()
                self._end_step(update)
            elif len(self._companions) < _MOST_COMPANIONS:
                self._companions.add(optimizer)
                self._in_this_step.add(optimizer)

    def _is_enough(self, ahead: list[int | None]) -> bool:
        if self._closing is None:
            is_plain = ahead.count(ahead[0]) > 2 or ahead[1:2] == ahead[:1]
        else:
            is_plain = ahead.count(self._closing[0]) > 1
        is_long = len(ahead) >= _LONGEST_LOOKAHEAD or ahead.count(ahead[-1]) >= _MOST_REPEATS
        return is_plain or is_long

    def _choose_closing(self, ahead: list[int | None], least_recurrences: int) -> None:
        times = Counter(ahead)
        # Where most optimizers step only once, as a federation's clients do, none take turns.
        take_turns = 2 * sum(count == 1 for count in times.values()) <= len(ahead)
        if take_turns and self._closing and times[self._closing[0]] >= least_recurrences:
            return
        has_rounds = take_turns and times[ahead[0]] > least_recurrences
        self._closing = (_last_of_each_round(ahead) if has_rounds else ahead[0],)
        self._companions = set()


def _may_be_anothers(part: Phase, following: Phase) -> bool:
    """A part of an optimizer's step that did not finish it may be its closure's, or have failed."""
    return not (part.precedes_closure or following.is_resumed)


def _is_one_update(run: list[Phase]) -> bool:
    if len(run) <= _MOST_CALLS_IN_A_RUN:
        return True
    return max(Counter(call.source for call in run).values()) <= _MOST_CALLS_IN_A_RUN


def _last_of_each_round(ahead: Sequence[int | None]) -> int | None:
    """The last optimizer that steps once in each of the first one's first two rounds."""
    ends = [*(at for at, optimizer in enumerate(ahead) if at and optimizer == ahead[0]), len(ahead)]
    first, second = ahead[: ends[0]], ahead[ends[0] : ends[1]]
    return [each for each in first if first.count(each) == second.count(each) == 1][-1]
