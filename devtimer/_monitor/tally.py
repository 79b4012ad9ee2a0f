"""The monitor's sums, in bounded memory. Only its thread changes them, and any thread may read."""

from __future__ import annotations

import linecache
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .._analysis.samples import IMPORTING, IN_COLLECTIVE, Load, Samples, Seen, SeenAt
from .._log.events import Interval
from .places import NOWHERE, Place
from .surroundings import Surroundings

_MOST_PLACES = 2048
_MOST_LINES, _MOST_RIVAL_LINES, _MOST_CALLED = 64, 4, 4  # in a profile
_MOST, _MUCH = 0.5, 0.2  # of a line's time, for a function to be named
_ENOUGH_VOTES = 8
_AGREEMENT = 2 / 3
_WAITING_CALL = re.compile(r"\.(item|cpu|tolist|synchronize)\(\s*\)")


class Sample(NamedTuple):
    at: float
    seconds: float  # that it stands for
    place: Place
    innermost: Interval | None = None
    is_dry: bool | None = None  # None if no device was watched
    is_blind: bool = False  # one was in use all the same
    is_late: bool = False
    lacked_the_gil: bool = False  # that is why it was late
    was_gil_held: bool = False  # when the monitor woke for it
    surroundings: Surroundings | None = None
    on_device: str = ""  # the function that a polled device was running
    called_in_a_loop: str = ""

    def while_blocked(self, seconds: float) -> Sample:
        """The next sample, if the driver blocked the monitor from this one until that was due."""
        return Sample(self.at + seconds, seconds, self.place, self.innermost, is_dry=False)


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
        yes, no = self._votes.get(place._replace(is_approximate=False), (0, 0))
        if yes >= 2 and yes >= _AGREEMENT * (yes + no):
            return True
        return False if no and no >= _AGREEMENT * (yes + no) else None


class _Time(NamedTuple):
    dry: float = 0.0
    busy: float = 0.0
    unwatched: float = 0.0


class SampleSums:
    _SUMS = ("count", "squares", "late", "late_for_the_gil", "blind", "host_count", "gil_held")

    def __init__(self) -> None:
        self.seconds: dict[tuple[str, Place], _Time] = {}
        self.count = self.host_count = 0
        self.squares = self.late = self.late_for_the_gil = self.blind = self.gil_held = 0.0
        self.load = Load()
        self.on_device: Counter[tuple[str, str]] = Counter()  # by path and function
        self.called_in_loops: Counter[str] = Counter()
        self.rivals: dict[Place, float] = defaultdict(float)

    def add(self, path: str, sample: Sample) -> None:
        seconds = sample.seconds
        self.host_count += 1
        self.gil_held += seconds * sample.was_gil_held
        if sample.on_device:
            self.on_device.update({(path, sample.on_device): seconds})
        if sample.called_in_a_loop:
            self.called_in_loops.update({sample.called_in_a_loop: seconds})
        if sample.surroundings:
            load, rival = sample.surroundings
            self.load = self.load.plus(load)
            self.rivals[rival or NOWHERE] += load.rival
        if sample.is_dry is None:
            self._add((path, sample.place), _Time(unwatched=seconds))
            self.blind += seconds * sample.is_blind
            return
        self._add(
            (path, sample.place), _Time(dry=seconds) if sample.is_dry else _Time(busy=seconds)
        )
        self.count += 1
        self.squares += seconds**2
        self.late += seconds * sample.is_late
        self.late_for_the_gil += seconds * sample.lacked_the_gil

    def _add(self, key: tuple[str, Place], time: _Time) -> None:
        dry, busy, unwatched = self.seconds.get(key, (0.0, 0.0, 0.0))
        self.seconds[key] = _Time(dry + time.dry, busy + time.busy, unwatched + time.unwatched)

    def absorb(self, other: SampleSums, path: str | None = None) -> None:
        """With a `path`, all the other's time goes to that."""
        for (its_path, place), time in other.seconds.copy().items():
            self._add((path or its_path, place), time)
        for name in self._SUMS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.load = self.load.plus(other.load)
        self.on_device.update(other.on_device.copy())
        self.called_in_loops.update(other.called_in_loops.copy())
        for place, seconds in other.rivals.copy().items():
            self.rivals[place] += seconds

    def trim(self) -> None:
        """The rarest places are forgotten, but their time stays with their spans."""
        placed = [key for key in self.seconds if key[1] is not NOWHERE]
        if len(placed) > _MOST_PLACES:
            smaller = SampleSums()
            kept = set(sorted(placed, key=lambda key: -sum(self.seconds[key]))[: _MOST_PLACES // 2])
            for key, time in self.seconds.items():
                smaller._add(key if key in kept else (key[0], NOWHERE), time)
            self.seconds = smaller.seconds
        if len(self.rivals) > _MOST_PLACES:
            ranked = sorted(self.rivals.items(), key=lambda item: -item[1])
            self.rivals = defaultdict(float, ranked[: _MOST_PLACES // 2])

    def as_samples(self, votes: Votes) -> Samples:
        by_path: dict[str, Seen] = defaultdict(Seen)
        on_device: dict[str, dict[str, float]] = defaultdict(dict)
        importing = 0.0
        for (path, place), (dry, busy, unwatched) in self.seconds.items():
            importing += unwatched * (place.activity == IMPORTING)
            if dry or busy:
                waits, collective = votes.waits(place), dry * (place.activity == IN_COLLECTIVE)
                sync, overlap = busy * (waits is True), busy * (waits is False)
                by_path[path].add(Seen(dry + busy, dry, sync, overlap, collective))
        for (path, function), seconds in self.on_device.items():
            on_device[path][function] = seconds
        return Samples(
            **{name: getattr(self, name) for name in self._SUMS},
            by_path=dict(by_path),
            lines=self.lines(votes, _MOST_LINES),
            waits_elsewhere=self._waits_elsewhere(),
            importing=importing,
            on_device=dict(on_device),
            called_in_loops=dict(self.called_in_loops.most_common(_MOST_CALLED)),
            host_seconds=sum(map(sum, self.seconds.values())),
            load=self.load if self.load.seconds else None,
            rival_lines=lines_of_places(self.rivals, _MOST_RIVAL_LINES),
        )

    def lines(self, votes: Votes, most: int) -> list[SeenAt]:
        """A device may be at work for little of a run, and then its lines must still be kept."""
        lines = list(_lines_of(self.seconds.items(), votes))
        whole = sum(line.seconds for line in lines)
        watched = sum(line.dry + line.busy for line in lines) or 1.0
        lines.sort(key=lambda line: -max(line.seconds / whole, (line.dry + line.sync) / watched))
        return lines[:most]

    def _waits_elsewhere(self) -> bool:
        """Whether most of the time went to one wait for a device, with the watched streams dry."""
        whole = sum(time.dry + time.busy for time in self.seconds.values())
        return any(
            place.instruction[0] == "synchronize"
            or _WAITING_CALL.search(linecache.getline(place.file, place.line))
            for (_, place), time in self.seconds.items()
            if time.dry > whole / 2
        )


def lines_of_places(seconds: dict[Place, float], most: int) -> list[SeenAt]:
    times = ((("", place), _Time(unwatched=each)) for place, each in seconds.items())
    return sorted(_lines_of(times, Votes()), key=lambda line: -line.seconds)[:most]


def _lines_of(times: Iterable[tuple[tuple[str, Place], _Time]], votes: Votes) -> Iterator[SeenAt]:
    groups: dict[tuple[str, int, str, str, str], list[tuple[Place, _Time]]] = defaultdict(list)
    for (path, place), time in times:
        function = place.function or place.innermost
        if function and sum(time):
            groups[place.file, place.line, function, path, place.activity].append((place, time))
    for (file, line, function, path, activity), group in groups.items():
        seconds = sum(sum(time) for _, time in group)
        approximate = sum(sum(time) for place, time in group if place.is_approximate)
        yield SeenAt(
            *(file, line, function),
            dry=sum(time.dry for _, time in group),
            sync=sum(time.busy for place, time in group if votes.waits(place)),
            seconds=seconds,
            busy=sum(time.busy for _, time in group),
            path=path,
            activity=activity,
            callee=_leading([(e.callee, sum(time)) for e, time in group if file], _MOST),
            innermost=_leading([(e.innermost, sum(time)) for e, time in group if file], _MUCH),
            is_approximate=approximate > _MOST * seconds,
        )


def _leading(names: list[tuple[str, float]], least: float) -> str:
    """The names that have over that share of the seconds, largest first."""
    seconds: dict[str, float] = defaultdict(float)
    for name, each in names:
        seconds[name] += each
    ranked = sorted(filter(None, seconds), key=lambda name: -seconds[name])
    return ", ".join(name for name in ranked if seconds[name] > least * sum(seconds.values()))
