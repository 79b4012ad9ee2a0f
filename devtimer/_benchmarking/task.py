"""A function to be timed, and how it is called."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .._clocks.reading import Reading
from .._spans.decorators import name_of
from .pairs import Pairs


@dataclass(eq=False)
class Task:
    """A function to time, and what has been found out about it. Times are seconds a call."""

    function: Callable[..., object]
    name: str
    setup: Callable[[], object] | None
    batch: int | None  # None: to be chosen
    takes_argument: bool = False
    is_batch_given: bool = False  # by the caller, so that nothing may change it
    returns_early: bool = False  # its result is made later, so a sample must wait for that
    first: float = math.nan
    calls: int = 0
    size: int = 1
    samples: list[float] = field(default_factory=list)
    launches: list[float] = field(default_factory=list)  # the host's time in the calls
    readings: list[Reading] = field(default_factory=list)
    leftovers: list[float] = field(default_factory=list)
    on_clock: float = 0.0  # all the time for which it was sampled
    on_processor: float = 0.0  # the processor time that this process used meanwhile

    @property
    def untimed(self) -> float:
        """Work that escaped in two trials of three; pre-emption can feign or hide it in one."""
        return sorted(self.leftovers)[-2] if len(self.leftovers) > 1 else 0.0

    def keep(self, seconds: float, launch: float, reading: Reading) -> None:
        """Add the sample of one batch."""
        self.samples.append(seconds / self.size)
        self.launches.append(launch / self.size)
        self.readings.append(reading)

    def forget(self, which: slice = slice(None)) -> None:
        for kept in self.samples, self.launches, self.readings:
            del kept[which]

    def paired(self, other: Task, threshold: float) -> Pairs:
        return Pairs(self.samples, other.samples, threshold, self.size == other.size)

    def call(self, arguments: tuple[object, ...], times: int) -> object:
        function, result = self.function, None
        self.calls += times
        try:
            for _ in itertools.repeat(None, times):
                result = None  # freed first, as it would be in a plain loop
                result = function(*arguments)
        except Exception as error:
            if hasattr(error, "add_note"):
                error.add_note(
                    f"devtimer was benchmarking {self.name!r}, and has no result for it."
                )
            raise
        return result


def idle_task() -> Task:
    """Its batches have no calls, so they show what the markers themselves take."""
    return Task(bool, "nothing", None, 1, size=0, leftovers=[0.0, 0.0])


def task_for(function: Any, name: str | None, setup: Any, batch: int | None) -> Task:
    if not callable(function):
        raise TypeError(
            f"a benchmark needs a function, such as `lambda: f(x)`, not a {type(function).__name__}"
        )
    kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(is_kind(function) for is_kind in kinds):
        raise TypeError(f"calling {name_of(function)} runs none of it; pass a function that does")
    task = Task(function, name or name_of(function), setup, batch, size=batch or 1)
    task.is_batch_given = batch is not None
    if setup is not None:
        if not callable(setup):
            raise TypeError(f"setup must be a function, not a {type(setup).__name__}")
        with contextlib.suppress(ValueError):  # a built-in without a signature
            try:
                inspect.signature(function).bind()
            except TypeError:
                task.takes_argument = True
    return task


def refuse_if_deferred(name: str, result: object) -> None:
    """Raise TypeError if a call only made something that would do the work later."""
    for each in result[:8] if type(result) in (tuple, list) else (result,):  # type: ignore[index]
        if inspect.iscoroutine(each):
            each.close()  # or Python would warn that it was never awaited
            kind, fix = "a coroutine", "loop.run_until_complete(f())"
        elif inspect.isasyncgen(each):
            kind, fix = "an async generator", "loop.run_until_complete(consume(f()))"
        elif inspect.isgenerator(each) and inspect.getgeneratorstate(each) == inspect.GEN_CREATED:
            kind, fix = "a generator", "list(f())"
        else:
            continue
        raise TypeError(
            f"{name} returns {kind}, so a call runs none of it; pass a function that does, "
            f"such as `lambda: {fix}`"
        )
