"""`sweep`: times rivals at each point of a grid, once their answers have been checked."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._errors import describe, pass_on_if_from_signal_handler
from .._process.state import state
from .._render.progress import Progress
from .._text import suggestion
from . import answers, grid, ranks, turns
from .answer_check import Answer, AnswerCheck, Check
from .grid import Function, Point
from .held_sampler import open_sampler
from .inputs import copied, copies_lose_strides
from .measuring import WARM_AT_LEAST, TimeLimit, level_batches, measurement, warm_up
from .options import require_given, require_not_negative, require_positive
from .race import Race, Standing
from .results import about_the_tail
from .sampler import TaskSampler, apart_from_the_profile
from .sweep_results import COLUMNS, RivalResult, Sweep, SweepPoint, full_name
from .task import Task

Amount = float | Callable[..., float] | None


@dataclass
class _Plan:
    """What is the same at every point."""

    rivals: dict[str, Function]
    setup: Function | None
    amounts: dict[str, Amount]
    check: Check
    tolerance: answers.Tolerance
    reference: str
    is_reference_named: bool
    threshold: float
    max_time: float
    title: str
    varying: set[str]  # the parameters that have several values


class _Given(NamedTuple):
    """What the rivals at one point can be given."""

    inputs: Any  # from setup
    point: Point

    def parts(self) -> list[Any]:
        parts = None if isinstance(self.inputs, list | range) else answers.parts_of(self.inputs)
        own = parts.values() if isinstance(parts, dict) else parts or [self.inputs]
        return [*own, *self.point.values()]


class _PointRun:
    """The rivals at one point."""

    def __init__(self, plan: _Plan, point: Point, sampler: TaskSampler) -> None:
        self._plan, self._point, self._sampler = plan, point, sampler
        self._label = grid.label_of(point)
        self._results = {rival: RivalResult(rival, "ok") for rival in plan.rivals}
        self._rival_of: dict[Task, str] = {}
        self._entrants: list[Task] = []
        self._notes: list[str] = []
        self._took_turns: set[str] = set()  # the rivals that have taken their turns under the gate
        self._is_disputed = False
        self._is_checked: bool | None = None
        self._reached: set[str] = set()  # the parameters that some function was given

    def _name(self, rival: str) -> str:
        return full_name(self._plan.title, rival, self._label)

    def _fail(self, rival: str, cause: str) -> None:
        self._results[rival] = RivalResult(rival, "failed", cause)
        if rival in self._took_turns:
            turns.report_failure(self._name(rival), cause, is_late=True)
        self._entrants[:] = [task for task in self._entrants if self._rival_of[task] != rival]

    @contextlib.contextmanager
    def _failing_on_error(self, *rivals: str, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            pass_on_if_from_signal_handler(error)
            for rival in rivals:
                self._fail(rival, prefix + describe(error)[:400])

    def _sample(self, task: Task) -> None:
        with self._failing_on_error(self._rival_of[task]):
            self._sampler.sample(task)

    def _call_on(self, rival: str, given: _Given) -> Callable[[], object]:
        function, (inputs, point) = self._plan.rivals[rival], given
        if self._plan.setup is None:
            arguments, keywords = grid.arguments_for_point(function, point)
            self._reached |= grid.names_taken(function, point)
        else:
            spare = point.keys() - grid.names_taken(self._plan.setup, point)
            arguments, keywords = grid.arguments_for_inputs(function, inputs, point, spare)
            self._reached |= (point.keys() - spare) | keywords.keys()
        return functools.partial(function, *arguments, **keywords)

    def _call_and_check(self, given: _Given) -> dict[str, Answer]:
        """Enter the rivals whose first calls work, and mark those whose answers are wrong."""
        plan, found = self._plan, dict[str, Answer]()
        check = AnswerCheck(given.parts(), plan.check, plan.tolerance)

        def call(rival: str) -> tuple[Task, Answer]:
            own = copied(given)
            task = Task(self._call_on(rival, own), self._name(rival), None, None)
            return task, check.answer(self._sampler.call_first(task), own.parts())

        for rival in plan.rivals:
            with self._failing_on_error(rival):
                task, found[rival] = call(rival)
                self._rival_of[task] = rival
                self._entrants.append(task)
        if plan.check and found:
            wrong, notes, self._is_checked, self._is_disputed = check.run(
                found, plan.reference, plan.is_reference_named, lambda rival: call(rival)[1]
            )
            self._notes += notes
            for rival, reason in wrong.items():
                self._results[rival] = RivalResult(rival, "wrong", reason)
        return found

    def _enter_rivals(self, given: _Given) -> None:
        found = self._call_and_check(given)
        changes_inputs = any(answer.changed for answer in found.values())
        for task, rival in self._rival_of.items():
            task.function = self._call_on(rival, given)
            if changes_inputs:  # all get fresh copies, so that the markers and caches are alike
                task.setup = lambda rival=rival: self._call_on(rival, copied(given))
                task.function, task.takes_argument = lambda call: call(), True
            if changes_inputs or self._sampler.cold:
                task.batch, task.is_batch_given = 1, True
        if changes_inputs:
            kind = "contiguous" if copies_lose_strides(given) else "fresh"
            self._notes.append(f"a rival changes its inputs, so each call had {kind} copies")
        for name in sorted((self._plan.varying & self._point.keys()) - self._reached):
            self._notes.append(f"no rival or setup takes the parameter {name!r}, so it did nothing")

    def _take_turns(self) -> None:
        for rival, result in self._results.items():
            if result.status != "ok":
                turns.report_failure(self._name(rival), str(result.reason))
        for task, rival in self._rival_of.items():
            if self._results[rival].status == "ok":
                with self._failing_on_error(rival):
                    turns.take(self._sampler, task, self._plan.max_time, self._is_checked)
                    self._took_turns.add(rival)

    def run(self, show: Callable[[float], object]) -> SweepPoint:
        plan, sampler, amounts = self._plan, self._sampler, {}
        with self._failing_on_error(*plan.rivals, prefix="setup, bytes or flops raised "):
            inputs = grid.call_with(plan.setup, self._point) if plan.setup else None
            for key, each in plan.amounts.items():
                amounts[key] = grid.call_with(each, self._point) if callable(each) else each
            require_not_negative(**amounts)
            given = _Given(inputs, self._point)
        if self._results[plan.reference].status == "ok":
            with self._failing_on_error(*plan.rivals, prefix="the check of the answers raised "):
                self._enter_rivals(given)
        if self._entrants:  # the first calls may have chosen the device
            sampler.check_device()
        sampler.tasks = self._entrants[:]
        limit = TimeLimit(turns.own_time(plan.max_time), show)
        warm_up(self._entrants, self._sample, limit, WARM_AT_LEAST)
        with limit.suspended():
            self._take_turns()
        level_batches(self._entrants)
        eligible = {task for task in self._entrants if self._result_of(task).status == "ok"}
        while True:
            race = Race(self._entrants, self._sample, plan.threshold, limit, eligible)
            stopped = "decided" if race.run() else "time"
            standings = race.standings()
            if not sampler.confirm():
                continue
            for task in standings:
                with self._failing_on_error(rival := self._rival_of[task]):
                    self._results[rival].measurement = measurement(
                        sampler, task, stopped, **amounts
                    )
            if len(self._entrants) == len(standings):  # or else the leader may have been lost
                for task, factor in race.drift_factors(standings).items():
                    self._scale(self._result_of(task), factor)
                return self._conclude(standings)

    def _scale(self, result: RivalResult, factor: float) -> None:
        assert result.measurement
        samples = [seconds * factor for seconds in result.measurement.samples]
        result.measurement = replace(result.measurement, samples=samples)
        self._notes.append(
            f"the machine's speed changed after {result.rival!r} stopped, so its times are scaled "
            f"by {factor:.2f}"
        )

    def _result_of(self, task: Task) -> RivalResult:
        return self._results[self._rival_of[task]]

    def _note_tail(self, leader: Task, task: Task, is_slower: bool) -> None:
        """Say so if the tails disagree with the ranking by medians."""
        rival, tail = self._rival_of[task], leader.paired(task, self._plan.threshold).tail
        leading, own = self._result_of(leader).measurement, self._result_of(task).measurement
        assert leading and own
        if tail.shown == "faster" or (tail.shown and not is_slower):
            verb = "loses on the median" if is_slower else "ties"
            self._notes.append(f"{rival!r} {verb}, but {about_the_tail(leading, own, tail.shown)}")
        elif tail.likely and not is_slower:
            self._notes.append(
                f"{rival!r} ties, but its tail may differ, with "
                f"{own.mean / leading.mean:.2f}x the mean; allow more time"
            )

    def _conclude(self, standings: dict[Task, Standing]) -> SweepPoint:
        best: list[RivalResult] = []
        for task, (ratio, interval, is_slower) in standings.items():
            result = self._result_of(task)
            result.ratio, result.interval = ratio, interval
            if result.status == "ok":
                self._note_tail(next(iter(standings)), task, is_slower)
                if not is_slower:
                    best.append(result)
        if any(result.measurement and result.measurement.untimed for result in best):
            self._is_disputed = True
            self._notes.append("work on another stream was not timed")
        names = [] if self._is_disputed else [result.rival for result in best]
        results = list(self._results.values())
        return SweepPoint(self._point, self._label, names, results, self._notes, self._is_checked)


def _withdraw_unsupported_wins(result: Sweep, reference: str) -> None:
    """Without the reference, agreement proves nothing among rivals that are wrong elsewhere."""
    wrong = {each.rival for point in result for each in point.results if each.status == "wrong"}
    for point in result:
        passed = {each.rival for each in point.results if each.status == "ok"}
        if point.best and point[reference].status == "failed" and passed <= wrong:
            point.best = []
            point.notes.append("every rival that passed is wrong at another point, so none wins")


def sweep(
    functions: Mapping[str, Function] | Iterable[Function],
    params: Mapping[str, Any] | Iterable[Any],
    device: object = None,
    *,
    setup: Function | None = None,
    bytes: Amount = None,
    flops: Amount = None,
    check: Check = True,
    reference: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    threshold: float = 0.02,
    max_time: float = 1.0,
    name: str = "",
    cold: bool = False,
    hide_launch: bool = False,
    stream: object = None,
    backend: str | None = None,
    local: bool = False,
) -> Sweep:
    """Time rival functions at each point of a grid, and name the fastest that is right.

    After Ctrl-C, it returns the points that are done.

    Args:
        functions: The rivals, by name.
        params: A list of values for each name, which are crossed; or a list of points.
        setup: Given a point's values, returns the arguments of the rivals. Without it, the rivals
            are given the point's values.
        bytes, flops: Of one call: a number, or a function of a point's values.
        check: False, or a function of the reference's answer and a rival's, to replace the check.
        reference: The rival whose answer is right. By default it is the first.
        rtol, atol: The error allowed in an answer. By default they suit the dtypes.
        threshold: Rivals within this share of the fastest tie with it.
        max_time: Seconds for each point, after the first calls.
        name: Begins the name of each measurement.
        local: The rivals talk to no other rank. Without this, a job of several ranks is refused.

    The other arguments are those of `bench`.
    """
    state.settings.check_environment()
    rivals, points = grid.rivals_of(functions), grid.points_of(params, COLUMNS)
    require_given(max_time=max_time, threshold=threshold)
    require_positive(max_time=max_time)
    require_not_negative(threshold=threshold, rtol=rtol, atol=atol)
    amounts = {"bytes": bytes, "flops": flops}
    require_not_negative(**{key: each for key, each in amounts.items() if not callable(each)})
    if not (setup is None or callable(setup)):
        raise TypeError(f"setup must be a function, not a {type(setup).__name__}")
    if reference is not None and reference not in rivals:
        hint = suggestion(str(reference), rivals) or f" Use one of: {', '.join(rivals)}."
        raise ValueError(f"reference={reference!r} names no rival.{hint}")
    turns.refuse_several_ranks()
    ranks.refuse_random_order("sweep", local)
    plan = _Plan(
        rivals,
        setup,
        amounts,
        check=True if check is None else check,
        tolerance=answers.Tolerance(rtol, atol),
        reference=reference or next(iter(rivals)),
        is_reference_named=reference is not None,
        threshold=threshold,
        max_time=max_time,
        title="" if name is None else str(name),
        varying=grid.varying(points),
    )
    result = Sweep([], len(points), plan.title)
    with apart_from_the_profile(), Progress(plan.title or "sweep") as progress:

        def show(share: float) -> None:
            progress.update((len(result) + min(1, share)) / len(points))

        with contextlib.suppress(KeyboardInterrupt):
            for point in points:
                sampler = open_sampler(device, stream, backend, cold, hide_launch)
                result.points.append(_PointRun(plan, point, sampler).run(show))
                result.not_run -= 1
    _withdraw_unsupported_wins(result, plan.reference)
    state.notices.give()
    return result
