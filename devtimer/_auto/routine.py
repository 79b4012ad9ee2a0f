"""The routine: the calls that a steady loop makes in each step.

Following a step in full costs too much for short steps, even if nothing is timed. So the tracker
records the calls that it sees. Once several steps have had the same ones, an untimed step *coasts*:
the hooks only check that each call is the next one of the routine, and the rows' counts are brought
up to date later. Any other call ends the coasting.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from .._recording.row import Row
from .._roles import FETCH
from .._spans.phases import PhaseCall
from .batches import Called

_REPEATS, _LONGEST = 3, 4096


class Event:
    """One call that the hooks saw, and what the tracker made of it."""

    __slots__ = (
        "key",
        "hides",
        "calls",
        "rows",
        "running",
        "called",
        "has_samples",
        "batch_size",
        "full_batch",
    )

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.hides = False  # the calls inside it are its own
        self.calls: list[PhaseCall] = []  # those that began with it
        self.rows: list[Row] = []  # which count them
        self.running: PhaseCall | None = None  # the call that went on during it
        self.called: Called | None = None  # set if it began a forward
        self.has_samples = False
        self.batch_size: Any = None
        self.full_batch: object = None  # how the shape of a tensor of that size begins


class Routine:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.is_coasting = False
        self.at = 0  # while coasting: how many events of this step have begun
        self.rounds = self.samples = 0  # these and the next are not in the rows yet
        self.fetching = 0.0
        self.longest_fetch = 0.0  # a longer one is noted, so that a slow step can name it
        self.recorded: list[Event] = []
        self._begun: set[PhaseCall] = set()
        self._repeats = 0

    def record(self, key: Hashable) -> Event:
        if len(self.recorded) > _LONGEST:
            self.spoil()
        self.recorded.append(event := Event(key))
        return event

    def note(self, call: PhaseCall) -> None:
        """A stretch of this call is beginning."""
        if self.recorded and call not in self._begun:
            self._begun.add(call)
            self.recorded[-1].calls.append(call)

    def spoil(self) -> None:
        """This step is unlike the others."""
        self.recorded, self._begun = [Event(object())], set()

    def end_step(self, is_at_a_call: bool) -> None:
        """A step can coast only if it ends just as a call does."""
        events, self.recorded, self._begun = self.recorded, [], set()
        calls = [call for event in events for call in event.calls]
        if not (is_at_a_call and calls) or any(c.is_eval or not c.counted_in for c in calls):
            return
        if [event.key for event in events] == [event.key for event in self.events]:
            self._repeats += 1
        elif self._repeats > 0:  # one odd step, as at the end of an epoch, changes nothing
            self._repeats = min(self._repeats, 2 * _REPEATS) - 1
            return
        for event in events:
            event.rows = [call.counted_in for call in event.calls if call.counted_in]
        self.events = events

    def may_coast(self, untimed_paths: frozenset[str]) -> bool:
        rows = (row for event in self.events for row in event.rows)
        return self._repeats >= _REPEATS and all(row.path in untimed_paths for row in rows)

    def count(self, with_this_step: bool) -> None:
        """Bring the rows up to date."""
        rounds, at = self.rounds, self.at if with_this_step else 0
        fetching, self.fetching, self.rounds = self.fetching, 0.0, 0
        self.at -= at
        for number, event in enumerate(self.events):
            for row in event.rows:
                row.untimed += rounds + (number < at)
                row.unclocked += (rounds + (number < at)) * (row.role != FETCH)
            if fetching and event.rows and event.rows[0].role == FETCH:
                event.rows[0].untimed_seconds += fetching
                fetching = 0.0
