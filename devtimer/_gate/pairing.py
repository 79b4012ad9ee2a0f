"""Runs the two programs once, and makes their benchmarks of the same name take turns."""

from __future__ import annotations

import contextlib
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from .._benchmarking.findings import Rules
from .._benchmarking.intervals import PairedTest
from .evidence import Bout
from .side import HungError, Message, Program, Side

_FEWEST_PAIRS, _MOST_PAIRS = 8, 20_000
_FEWEST_IF_GROSS, _GROSS = 4, 2.0
_SHORTEST, _LONGEST_MINIMUM, _STOP_AT_EARLIEST = 0.5, 0.5, 0.25  # two in seconds, and a share


@dataclass
class Record:
    """What one side did in one run."""

    names: list[str] = field(default_factory=list)  # in the order offered
    counts: Counter[str] = field(default_factory=Counter)  # of the names before any numbering
    failures: dict[str, str] = field(default_factory=dict)
    problem: str | None = None
    has_hung: bool = False
    output: str = ""


def numbered(name: str, count: int) -> str:
    """The name under which the gate knows the `count`th benchmark that is called `name`."""
    return name if count == 1 else f"{name} #{count}"


class _Player:
    """A side, and where it stands."""

    def __init__(self, side: Side, expected: list[str] | None) -> None:
        self.side, self.record = side, Record()
        self.offer: Message | None = None
        self.name = ""
        self.has_ended = False
        self.places = None if expected is None else {name: at for at, name in enumerate(expected)}
        self.seen: set[str] = set()

    def note_offer(self, offer: Message) -> None:
        self.offer = offer
        if offer.get("late"):
            name = numbered(offer["name"], self.record.counts[offer["name"]])
            self.record.failures[name] = offer["failed"]
            return
        self.record.counts[offer["name"]] += 1
        self.name = numbered(offer["name"], self.record.counts[offer["name"]])
        self.record.names.append(self.name)
        self.seen.add(self.name)
        if "failed" in offer:
            self.record.failures[self.name] = offer["failed"]

    def distance_to(self, name: str) -> float | None:
        """How far ahead a benchmark lies: infinity if it will not come, or None if unknown."""
        if self.has_ended or name in self.seen:
            return float("inf")
        if self.places is None:
            return None
        return self.places.get(name, float("inf")) - self.places.get(self.name, 0)


class Pairing:
    """One pair of processes. At any moment, only one of the two is allowed to run."""

    def __init__(
        self,
        rules: Rules,
        seconds: float | None,
        timeout: float,
        is_wanted: Callable[[str], bool],
        show: Callable[[str], object],
    ) -> None:
        self._rules, self._seconds, self._timeout = rules, seconds, timeout
        self._is_wanted, self._show = is_wanted, show
        self._running: _Player | None = None
        self._coin = random.Random()
        self.bouts: dict[str, tuple[float, Bout]] = {}  # with each one's threshold

    def run(self, programs: list[Program], earlier: list[Record] | None) -> list[Record]:
        """`earlier` shows the order in which each side will offer its benchmarks."""
        with contextlib.ExitStack() as stack:
            players = [
                _Player(stack.enter_context(Side(program, self._timeout)), record and record.names)  # type: ignore[arg-type]
                for program, record in zip(programs, earlier or (None, None), strict=True)
            ]
            old, new = players
            for player in self._coin.sample(players, 2):
                self._advance(player)
            while not (old.has_ended and new.has_ended):
                leaving = self._must_go_on(old, new)
                if not leaving:
                    self._take_turns(old, new)
                for player in leaving or players:
                    self._advance(player)
        return [player.record for player in players]

    def _must_go_on(self, old: _Player, new: _Player) -> list[_Player]:
        """The sides that leave their present benchmark unpaired; none if the two can meet."""
        for player in old, new:
            if player.offer and ("failed" in player.offer or not self._is_wanted(player.name)):
                return [player]
        if old.has_ended or new.has_ended:
            return [new if old.has_ended else old]
        if old.name == new.name:
            return []
        for_old, for_new = old.distance_to(new.name), new.distance_to(old.name)
        if for_old is None or for_new is None:  # benchmarks are added more often than removed
            return [old if for_new is not None else new]
        return [old if for_old < for_new else new]

    @contextlib.contextmanager
    def _turn_of(self, player: _Player, doing: str) -> Iterator[None]:
        if self._running is not player:
            if self._running is not None:
                self._running.side.pause()
            self._running = player
            player.side.resume()
        try:
            yield
        except HungError:
            player.record.has_hung = True
            self._end(
                player,
                f"hung {doing}: it gave no sample for {self._timeout:g} s, which is the time-out",
            )

    def _end(self, player: _Player, problem: str | None) -> None:
        player.side.kill()
        player.has_ended, player.offer = True, None
        if problem or not player.record.names:
            player.record.problem = problem
            player.record.output = player.side.last_output()

    def _advance(self, player: _Player) -> None:
        if player.has_ended:
            return
        where = f"after {player.name!r}" if player.name else "before its first benchmark"
        self._show(f"the {player.side.label} side")
        with self._turn_of(player, where):
            player.side.release()
            if offer := player.side.next_benchmark():
                player.note_offer(offer)
            elif status := player.side.status:
                ending = f"with status {status}" if status > 0 else f"by signal {-status}"
                self._end(player, f"ended {ending} {where}")
            else:
                self._end(player, None)

    def _ask(self, player: _Player, **order: object) -> Message | None:
        """None if the benchmark failed, which is then on record."""
        answer, cause = None, "it hung"
        with self._turn_of(player, f"in {player.name!r}"):
            answer, cause = player.side.ask(**order), "the program crashed or left in it"
        if answer is None or "failed" in answer:
            player.record.failures[player.name] = answer["failed"] if answer else cause
            return None
        return answer

    def _take_turns(self, old: _Player, new: _Player) -> None:
        assert old.offer and new.offer
        self._show(new.name)
        threshold = self._rules.threshold_of(new.name, new.offer["threshold"])
        seconds = self._seconds or max(_SHORTEST, new.offer["seconds"])
        sizes = {player: player.offer["size"] for player in (old, new) if player.offer}
        if max(sizes.values()) <= 4 * min(sizes.values()):  # then the markers weigh the same
            sizes = dict.fromkeys(sizes, max(sizes.values()))
        while bout := self._sample(sizes, threshold, seconds):
            for player in old, new:
                if (summary := self._ask(player, do="sum up")) is None:
                    return
                bout.summaries.append(summary)
            if all(summary["kept"] >= len(bout.old) for summary in bout.summaries):
                self.bouts[new.name] = threshold, bout
                return

    def _sample(self, sizes: dict[_Player, int], threshold: float, seconds: float) -> Bout | None:
        (old, new), began = sizes, time.perf_counter()
        bout, test = Bout(), PairedTest(threshold)
        while len(bout.old) < _MOST_PAIRS:
            answers = {}
            for player in self._coin.sample([old, new], 2):
                if (answer := self._ask(player, do="sample", size=sizes[player])) is None:
                    return None
                answers[player] = answer
            if any(answer["kept"] <= len(bout.old) for answer in answers.values()):
                bout, test = Bout(), PairedTest(threshold)  # a side has dropped its samples
            bout.old.append(answers[old]["seconds"])
            bout.new.append(answers[new]["seconds"])
            test.ratios.append(bout.new[-1] / bout.old[-1])
            spent = time.perf_counter() - began
            if spent > seconds and _are_enough(test.ratios):
                break
            is_decided = spent > min(_LONGEST_MINIMUM, _STOP_AT_EARLIEST * seconds) and test.look()
            if is_decided and not bout.may_have_a_slower_tail(threshold):
                break
        return bout


def _are_enough(ratios: list[float]) -> bool:
    is_gross = min(ratios) > _GROSS or max(ratios) < 1 / _GROSS
    return len(ratios) >= (_FEWEST_IF_GROSS if is_gross else _FEWEST_PAIRS)
