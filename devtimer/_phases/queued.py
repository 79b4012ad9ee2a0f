"""Steps from calls that return before their device has run them, as JAX's jitted functions do.

The *step function* is the one whose outputs come back as the most of its inputs. One of its steps
ends once the call is seen to have finished and the next has been made. Often several are seen to
finish at once, and they then share their time evenly.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable

from .._log.events import Queued, QueuedFunction, StepOffered

_EARLY_CALLS, _PATIENCE = 512, 10.0  # the step function is chosen after so many, or so long
_FEWEST_CALLS = 3
_CALLS_TO_TAKE_OVER = 64  # in a row, for a function with as large a state
# JAX queues some 32 calls at most. Without a sign of their end, older ones must have finished.
_MOST_HELD, _LONGEST_HELD = 512, 60.0


class QueuedCalls:
    def __init__(self, end_step: Callable[[StepOffered], None]) -> None:
        self._end_step = end_step
        self._early: list[Queued] | None = []
        self._step_function: QueuedFunction | None = None
        self._others: Counter[QueuedFunction] = Counter()  # calls since that function's last
        self._held: list[Queued] = []
        self._last_end: float | None = None
        self._last_length: float | None = None
        self.evened_steps = 0

    @property
    def step_function_name(self) -> str:
        return self._step_function.name if self._step_function else ""

    def may_end_a_step(self, function: QueuedFunction) -> bool:
        """Any thread may ask."""
        return self._step_function in (None, function)

    def add(self, call: Queued) -> None:
        if self._early is not None:
            self._early.append(call)
            if len(self._early) >= _EARLY_CALLS:
                self._choose()
            return
        function, chosen = call.function, self._step_function
        if function is not chosen:
            self._others[function] += 1
            if not self._takes_over(function, self._others[function]):
                return
            self._release(math.inf, is_over=True)
            self._step_function, self._held = function, []
        self._others.clear()
        self._held.append(call)

    def _takes_over(self, function: QueuedFunction, calls: int) -> bool:
        chosen = self._step_function
        if chosen is None or function.state_size > chosen.state_size:
            return calls >= (1 if function.state_size else _FEWEST_CALLS)
        return function.state_size == chosen.state_size and calls >= _CALLS_TO_TAKE_OVER

    def _choose(self) -> None:
        early, self._early = self._early or [], None
        calls = Counter(call.function for call in early)
        recurring = [f for f, count in calls.items() if f.state_size or count >= _FEWEST_CALLS]
        chosen = max(recurring, key=lambda each: (each.state_size, calls[each]), default=None)
        self._step_function = chosen
        self._held = [call for call in early if call.function is chosen]

    def decided_until(self, now: float, decide_all: bool) -> float:
        """End the steps that can be. Return the time before which no other will end."""
        if self._early and (decide_all or self._early[0].at < now - _PATIENCE):
            self._choose()
        if self._early:
            return self._early[0].at
        if self._held:
            self._release(now, is_over=decide_all or self._held[-1].at < now - _PATIENCE)
        return self._held[0].at if self._held else math.inf

    def _release(self, now: float, is_over: bool) -> None:
        """`is_over` says that no further call is to be waited for."""
        held, start = self._held, 0
        while start < len(held):
            seen_at, stop = held[start].progress.ready_at, start + 1
            while stop < len(held) and held[stop].progress.ready_at == seen_at:
                stop += 1
            is_last, size = stop == len(held), stop - start
            if seen_at < math.inf and (is_over or not is_last):
                self._end_evenly(start, size, size, seen_at)
            elif seen_at < math.inf or not self._is_overdue(held[start:], now):
                break
            else:
                self._end_evenly(start, size // 2, size, held[-1].at)
                stop = start + size // 2
                is_last = True
            start = stop
            if is_last:
                break
        del held[:start]

    @staticmethod
    def _is_overdue(calls: list[Queued], now: float) -> bool:
        return len(calls) > _MOST_HELD or calls[0].at < now - _LONGEST_HELD

    def _end_evenly(self, start: int, count: int, size: int, seen_at: float) -> None:
        """End `count` steps of the `size` that had all finished at `seen_at`."""
        held = self._held
        ended = held[start].began if self._last_end is None else self._last_end
        if start + size == len(held) and count == size and self._last_length is not None:
            # The last may have finished long before anybody looked.
            as_usual = max(ended + size * self._last_length, held[-1].progress.unready_at)
            seen_at = min(seen_at, as_usual)
        for at in range(start, start + count):
            call, began = held[at], ended
            following = held[min(at + 1, len(held) - 1)].at
            ended = max(following, began + (seen_at - began) / (start + size - at))
            self.evened_steps += size > 1
            self._last_length = None if self._last_end is None else ended - began
            self._last_end = ended
            self._end_step(
                StepOffered(ended, call.began, call.thread, call.function.state_size > 0)
            )
