"""The monitor's sums, in bounded memory. Only its thread changes them, and any thread may read."""

from __future__ import annotations

import linecache
import re
from collections import defaultdict

from .._analysis.samples import Samples, Seen, SeenAt
from .places import NOWHERE, Place

_MOST_PLACES = 2048
_MOST_LINES = 40  # in a profile
_ENOUGH_VOTES = 8
_AGREEMENT = 2 / 3
_WAITING_CALL = re.compile(r"\.(item|cpu|tolist|synchronize)\(\s*\)")


class Votes:
    """Whether the host, at each place, was seen to wait for the device."""

    def __init__(self) -> None:
        self._votes: dict[Place, tuple[int, int]] = {}

    def add(self, place: Place, weight: int) -> None:
        """A positive weight says that it waited, and a negative one that it did not."""
        if len(self._votes) >= _MOST_PLACES and place not in self._votes:
            ranked = sorted(self._votes.items(), key=lambda item: -sum(item[1]))
            self._votes = dict(ranked[: _MOST_PLACES // 2])
        yes, no = self._votes.get(place, (0, 0))
        self._votes[place] = (yes + max(0, weight), no + max(0, -weight))

    def are_enough(self, place: Place) -> bool:
        return sum(self._votes.get(place, ())) >= _ENOUGH_VOTES

    def waits(self, place: Place) -> bool | None:
        yes, no = self._votes.get(place, (0, 0))
        if yes >= 2 and yes >= _AGREEMENT * (yes + no):
            return True
        return False if no and no >= _AGREEMENT * (yes + no) else None


class SampleSums:
    def __init__(self) -> None:
        self.seconds: dict[tuple[str, Place], tuple[float, float]] = {}  # dry, and busy
        self.count = 0
        self.squares = self.late = self.late_for_the_gil = self.blind = 0.0

    def add(self, path: str, place: Place, seconds: float, is_dry: bool, is_late: bool) -> None:
        self._add((path, place), seconds * is_dry, seconds * (not is_dry))
        self.count += 1
        self.squares += seconds**2
        self.late += seconds * is_late

    def _add(self, key: tuple[str, Place], dry: float, busy: float) -> None:
        before = self.seconds.get(key, (0.0, 0.0))
        self.seconds[key] = (before[0] + dry, before[1] + busy)

    def absorb(self, other: SampleSums) -> None:
        for key, (dry, busy) in other.seconds.copy().items():
            self._add(key, dry, busy)
        for name in "count", "squares", "late", "late_for_the_gil", "blind":
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def trim(self) -> None:
        """The rarest places are forgotten, but their time stays with their spans."""
        placed = [key for key in self.seconds if key[1] is not NOWHERE]
        if len(placed) > _MOST_PLACES:
            smaller = SampleSums()
            kept = set(sorted(placed, key=lambda key: -sum(self.seconds[key]))[: _MOST_PLACES // 2])
            for key, (dry, busy) in self.seconds.items():
                smaller._add(key if key in kept else (key[0], NOWHERE), dry, busy)
            self.seconds = smaller.seconds

    def as_samples(self, votes: Votes) -> Samples:
        by_path: dict[str, Seen] = defaultdict(Seen)
        by_line: dict[tuple[str, int, str], Seen] = defaultdict(Seen)
        for (path, place), (dry, busy) in self.seconds.items():
            waits = votes.waits(place)
            seen = Seen(dry + busy, dry, busy * (waits is True), busy * (waits is False))
            if place.in_collective:
                seen.collective = dry
            by_path[path].add(seen)
            if place.file:
                by_line[place[:3]].add(seen)
        lines = [SeenAt(*line, seen.dry, seen.sync) for line, seen in by_line.items()]
        lines.sort(key=lambda line: -line.dry - line.sync)
        lines = [line for line in lines[:_MOST_LINES] if line.dry or line.sync]
        return Samples(
            self.count,
            self.squares,
            self.late,
            self.blind,
            by_path=dict(by_path),
            lines=lines,
            late_for_the_gil=self.late_for_the_gil,
            waits_elsewhere=self._waits_elsewhere(),
        )

    def _waits_elsewhere(self) -> bool:
        """Whether most of the time went to one wait for a device, with the watched streams dry."""
        whole = sum(map(sum, self.seconds.values()))
        return any(
            place.instruction[0] == "synchronize"
            or _WAITING_CALL.search(linecache.getline(place.file, place.line))
            for (_, place), (dry, _) in self.seconds.items()
            if dry > whole / 2
        )
