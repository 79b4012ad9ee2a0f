"""Runs the two programs once, and makes their benchmarks of the same name take turns."""

from __future__ import annotations

import contextlib
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator

from .._benchmarking import ranks
from .._benchmarking.findings import Rules
from .._benchmarking.intervals import outcome_of
from .._benchmarking.measuring import TimeLimit
from .._benchmarking.pairs import Pairs
from .._benchmarking.rounds import EARLY_RISK, Rounds
from .evidence import may_hide_a_slowdown
from .janitor import Janitor
from .side import BoundCall, HungError, Message, Side

_FEWEST_PAIRS = 8
_FEWEST_IF_GROSS, _GROSS = 4, 2.0
_SHORTEST = 0.5  # seconds for a benchmark's turns


def numbered(name: str, count: int) -> str:
    """The name under which the gate knows the `count`th benchmark that is called `name`."""
    return name if count == 1 else f"{name} #{count}"


class SideRun:
    """Where one side stands in one run, and what it has done."""

    def __init__(self, process: Side, earlier: SideRun | None) -> None:
        self.process = process
        self.offer: Message | None = None  # the present benchmark's, as are the next two
        self.name = ""
        self.samples: list[float] = []
        self.places: dict[str, int] = {}  # the benchmarks so far, in the order offered
        self._expected = earlier.places if earlier else None
        self.counts: Counter[str] = Counter()  # of the names before any numbering
        self.failures: dict[str, str] = {}
        self.has_ended = self.has_hung = False
        self.problem: str | None = None
        self.output = ""

    def forget(self, which: slice = slice(None)) -> None:
        del self.samples[which]

    def note_offer(self, offer: Message) -> None:
        self.offer = offer
        if not offer.get("late"):
            self.counts[offer["name"]] += 1
            self.name = numbered(offer["name"], self.counts[offer["name"]])
            self.places[self.name] = len(self.places)
        if "failed" in offer:
            self.failures[numbered(offer["name"], self.counts[offer["name"]])] = offer["failed"]

    def distance_to(self, name: str) -> float | None:
        """How far ahead a benchmark lies: infinity if it will not come, or None if unknown."""
        if self.has_ended or name in self.places:
            return math.inf
        if self._expected is None:
            return None
        return self._expected.get(name, math.inf) - self._expected.get(self.name, 0)


class _GateRounds(Rounds[SideRun]):
    def pairs(self) -> Pairs:
        old, new = self.entrants
        return Pairs(old.samples, new.samples, self.threshold)

    def _are_enough(self) -> bool:
        if self._count < _FEWEST_IF_GROSS:
            return False
        ratios = self.pairs().ratios
        return self._count >= _FEWEST_PAIRS or min(ratios) > _GROSS or max(ratios) < 1 / _GROSS

    def _is_decided(self) -> bool:
        """A gate spends no time on a tail that may be faster."""
        pairs = self.pairs()
        outcome = outcome_of(pairs.interval(EARLY_RISK), self.threshold)
        return outcome != "inconclusive" and not may_hide_a_slowdown(pairs)


class ProcessPair:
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
        self._running: SideRun | None = None
        self.measured: dict[str, tuple[Pairs, list[Message]]] = {}  # with each side's summary

    def run(
        self, programs: list[BoundCall], earlier: list[SideRun] | None, janitor: Janitor
    ) -> list[SideRun]:
        """`earlier` shows the order in which each side will offer its benchmarks."""
        with contextlib.ExitStack() as stack:
            sides = [
                SideRun(stack.enter_context(Side(program, self._timeout, janitor)), before)
                for program, before in zip(programs, earlier or (None, None), strict=True)
            ]
            old, new = sides
            for side in random.Random().sample(sides, 2):
                self._advance(side)
            while not (old.has_ended and new.has_ended):
                leaving = self._must_go_on(old, new)
                if not leaving:
                    self._take_turns(old, new)
                for side in leaving or sides:
                    self._advance(side)
        return sides

    def _must_go_on(self, old: SideRun, new: SideRun) -> list[SideRun]:
        """The sides that leave their present benchmark unpaired; none if the two can meet."""
        for side in old, new:
            if side.offer and ("failed" in side.offer or not self._is_wanted(side.name)):
                return [side]
        if old.has_ended or new.has_ended:
            return [new if old.has_ended else old]
        if old.name == new.name:
            return []
        for_old, for_new = old.distance_to(new.name), new.distance_to(old.name)
        if for_old is None or for_new is None:  # benchmarks are added more often than removed
            return [old if for_new is not None else new]
        return [old if for_old < for_new else new]

    @contextlib.contextmanager
    def _turn_of(self, side: SideRun, doing: str) -> Iterator[None]:
        if self._running is not side:
            if self._running is not None:
                self._running.process.pause()
            self._running = side
            side.process.resume()
        try:
            yield
        except HungError:
            side.has_hung = True
            self._end(
                side,
                f"hung {doing}: it gave no sample for {self._timeout:g} s, which is the time-out",
            )

    def _end(self, side: SideRun, problem: str | None) -> None:
        side.process.interrupt()
        side.has_ended, side.offer = True, None
        if problem or not side.places:
            side.problem = problem
            side.output = side.process.last_output()

    def _advance(self, side: SideRun) -> None:
        if side.has_ended:
            return
        where = f"after {side.name!r}" if side.name else "before its first benchmark"
        self._show(f"the {side.process.label} side")
        with self._turn_of(side, where):
            side.process.release()
            if offer := side.process.next_offer():
                if "ranks" in offer:
                    raise ranks.gate_refusal(f"the {side.process.label} side", offer["ranks"])
                side.note_offer(offer)
            elif side.process.status:
                self._end(side, f"ended {side.process.ending} {where}")
            else:
                self._end(side, None)

    def _ask(self, side: SideRun, **order: object) -> Message | None:
        """None if the benchmark failed, which is then among the side's failures."""
        answer, cause = None, "it hung"
        with self._turn_of(side, f"in {side.name!r}"):
            answer, cause = side.process.ask(**order), "the program crashed or left in it"
        if answer is None or "failed" in answer:
            side.failures[side.name] = answer["failed"] if answer else cause
            return None
        return answer

    def _take_turns(self, old: SideRun, new: SideRun) -> None:
        assert old.offer and new.offer
        self._show(new.name)
        threshold = self._rules.threshold_of(new.name, new.offer["threshold"])
        seconds = self._seconds or max(_SHORTEST, new.offer["seconds"])
        sizes = {side: side.offer["size"] for side in (old, new) if side.offer}
        if max(sizes.values()) <= 4 * min(sizes.values()):  # then the markers weigh the same
            sizes = dict.fromkeys(sizes, max(sizes.values()))
        running = [old, new]

        def sample(side: SideRun) -> None:
            answer = self._ask(side, do="sample", size=sizes[side])
            if answer is None:
                running.clear()
            elif answer["kept"] <= len(side.samples):  # it has dropped its samples
                side.forget()
            else:
                side.samples.append(answer["seconds"])

        while True:
            rounds = _GateRounds(running, sample, threshold, TimeLimit(seconds))
            rounds.run()
            summaries = [each for side in running if (each := self._ask(side, do="sum up"))]
            if len(summaries) < 2:
                return
            if all(summary["kept"] >= len(old.samples) for summary in summaries):
                self.measured[new.name] = rounds.pairs(), summaries
                return
