"""Runs two jobs once, and gives them turns of equally many steps.

Equal numbers of steps hold equal numbers of checkpoints and evaluations. A job stops only at the
end of a step, but a read or a sleep that is under way in another thread or process still finishes
during the pause. Turns are long enough to make that gain a small part of them.
"""

from __future__ import annotations

import contextlib
import math
import sys
import time

from .. import _processes
from .._benchmarking.turns import VARIABLE
from .janitor import Janitor
from .side import BoundCall, HungError, Message, Side

_FEWEST_STEPS, _STEPS_FOR_EACH_WORKER = 10, 20  # in a turn
_SHORTEST_TURN = 0.05  # seconds
_ADVICE_AFTER = 15.0  # seconds without a first step
_ADVICE = (
    "A torch or JAX job gets its steps by itself. In any other, call devtimer.step() at the end of "
    "each step, or loop over devtimer.steps(batches). The command must pass on the variables "
    f"{VARIABLE} and PYTHONPATH, so write PYTHONPATH=src:$PYTHONPATH to add a folder."
)
_CANNOT_SHARE = (
    "The other side was in memory meanwhile. If the two cannot share a device or a port, "
    "pass --one-at-a-time."
)


class HasBenchmarksError(Exception):
    """A side has reached a benchmark, so it is no job."""


class JobFailedError(Exception):
    def __init__(self, side: Side, problem: str) -> None:
        super().__init__(f"The {side.label} side {problem}")
        self.label, self.output = side.label, side.last_output()


class _Job:
    """One run of one side. It is stopped whenever none of these methods is running."""

    def __init__(self, side: Side, timeout: float) -> None:
        self.side, self._timeout = side, timeout
        self.step = self.workers = 0
        self.seconds = 0.0  # of its turns
        self.summary: Message | None = None  # once it has ended
        self.other: _Job | None = None  # the one that it takes turns with

    def reach_first_step(self) -> None:
        if not self.side.speaks_within(_ADVICE_AFTER):
            print(
                f"devtimer: the {self.side.label} side has reached no step and no benchmark in "
                f"{_ADVICE_AFTER:g} s, and has {self._timeout:g} s more. {_ADVICE}",
                file=sys.stderr,
                flush=True,
            )
        if self._listen() is None:
            raise JobFailedError(self.side, f"ran no benchmark and took no step. {_ADVICE}")

    def run_until(self, step: int) -> None:
        while self.summary is None and self.step < step:
            self._order(do="run", until=step)

    def finish(self) -> None:
        if self.summary is None:
            self._order(do="sum up")
        self.side.release()
        self.side.interrupt()

    def _order(self, **order: object) -> None:
        began = time.monotonic()
        self.side.release(order)
        self.side.resume()
        message = self._listen()
        self.seconds += time.monotonic() - began
        if message is None:
            raise self._failure("left without running Python's exit hooks, so its steps are lost.")
        if message.get("is_leaving"):
            self.side.release()
            self.side.resume()
            self._listen()  # for its exit status, or for a benchmark that follows
        if "summary" in message:
            if message["summary"] is None:
                problem = "took too few steps to be timed"
                if not message["is_leaving"]:
                    problem += ", so give it more time with --max-time"
                raise JobFailedError(self.side, f"{problem}. {_ADVICE}")
            self.summary = message["summary"]

    def _listen(self) -> Message | None:
        """The job's next message, or None if it has ended well."""
        where = "in its steps" if self.step else "before its first benchmark or step"
        try:
            message = self.side.next_offer(then_pause=True)
        except HungError:
            problem = f"hung {where}: it took no step for {self._timeout:g} s, the time-out."
            raise self._failure(problem if self.step else f"{problem} {_ADVICE}") from None
        if message is None:
            if self.side.status:
                raise self._failure(f"ended {self.side.ending} {where}.")
            return None
        if "name" in message:
            raise HasBenchmarksError
        self.step = message["step"]
        if "pid" in message:  # between two epochs, a loader may have no workers
            self.workers = max(self.workers, len(_processes.descendants(message["pid"]) or ()))
        return message

    def _failure(self, problem: str) -> JobFailedError:
        self.side.interrupt()  # its output then says where it stood
        if self.other is not None and self.other.side.is_running:
            problem += f" {_CANNOT_SHARE}"
        return JobFailedError(self.side, problem)


def _take_turns(jobs: list[_Job], seconds: float) -> None:
    """Go on until one job's turns have taken so long, or all the jobs have ended."""
    until = 1
    while (running := [job for job in jobs if job.summary is None]) and (
        max(job.seconds for job in running) < seconds
    ):
        pace = max(job.seconds for job in running) / until
        until += max(
            _FEWEST_STEPS,
            _STEPS_FOR_EACH_WORKER * max(job.workers for job in running),
            math.ceil(_SHORTEST_TURN / pace) if pace else 0,
        )
        for job in running:
            job.run_until(until)


class JobPair:
    """Each method runs both programs once, in the given order, and returns their summaries."""

    def __init__(self, programs: list[BoundCall], timeout: float, janitor: Janitor) -> None:
        self._programs, self._timeout, self._janitor = programs, timeout, janitor

    def _job(self, program: BoundCall, stack: contextlib.ExitStack) -> _Job:
        return _Job(stack.enter_context(Side(program, self._timeout, self._janitor)), self._timeout)

    def run_in_turns(self, seconds: float, start_together: bool) -> dict[str, Message]:
        with contextlib.ExitStack() as stack:
            jobs = first, second = [self._job(program, stack) for program in self._programs]
            first.other, second.other = second, first
            if start_together:
                second.side.start()
            for job in jobs:
                job.reach_first_step()
            _take_turns(jobs, seconds)
            for job in jobs:
                job.finish()
        return {job.side.label: job.summary for job in jobs if job.summary}

    def run_one_at_a_time(self, seconds: float) -> dict[str, Message]:
        summaries, steps = {}, None
        for program in self._programs:
            with contextlib.ExitStack() as stack:
                job = self._job(program, stack)
                job.reach_first_step()
                if steps is None:
                    _take_turns([job], seconds)
                else:
                    job.run_until(steps)
                steps = job.step if job.summary is None else None
                job.finish()
            assert job.summary is not None
            summaries[program.label] = job.summary
        return summaries
