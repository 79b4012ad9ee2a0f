"""A job's part in `devtimer compare --run`. One process of rank 0 speaks for the whole job.

That process waits for the gate at the end of a step, and the gate then stops all the others. The
wait is devtimer's own work, so it is in no step's time, and no step has to be left out for it.

Each message has a connection of its own to the socket that benchmarks use, and gets one order:

- {"step", "pid"} says how many steps have ended. {"do": "run", "until"} asks for more.
- {"do": "sum up"} is answered by {"step", "summary", "is_leaving"}. A process that ends by itself
  sends that unasked. The summary is null if there were too few steps.
- {"do": "go on"} ends the turns.
"""

from __future__ import annotations

import atexit
import json
import math
import os
import socket
import sys
import time
from typing import Any

from .._analysis.data import Process
from .._analysis.steps import Bins
from .._clocks import host
from .._frameworks.known import are_idle
from .._process.state import state
from .._spans.nesting import is_in_benchmark
from .._spans.overhead import aside
from .entries import MeanStep, merged_facts
from .jobs import BETWEEN_LOOPS
from .turns import VARIABLE

TEST_VARIABLE = "PYTEST_CURRENT_TEST"  # a test's steps make no job, as benchmarks may follow
_SIGN_OF_LIFE = 2.0  # seconds; a long turn must not look like a hang
_WARM_UP = 0.2  # the share of the steps that is left out


class JobTurns:
    def __init__(self) -> None:
        self._address, self._pid = os.environ.get(VARIABLE, ""), os.getpid()
        self._is_speaker = False
        self._ends = 0  # the moments that may have ended a step, which are known at once
        self._steps = 0  # those that did, which are known only after the first 64 or 10 s
        self._last_ends = self._last_steps = 0  # the log's own counts, which `reset` clears
        self._until = self._look_at_end = self._reported = 0
        self._report_by = math.inf

    def look(self) -> None:
        """Wait for the next turn, if this one is over."""
        if state.log.step_ends == self._last_ends or is_in_benchmark():
            return
        self._last_ends = state.log.step_ends
        self._ends += 1
        may_be_due = self._ends >= self._look_at_end or time.monotonic() > self._report_by
        if may_be_due and aside(self._is_due):
            # Steps that a framework has queued are still running, so this is no work of ours.
            host.poll_until(are_idle, host.PATIENCE, state.settings)
            aside(self._report)

    @property
    def _step(self) -> int:
        return self._steps or self._ends

    def _is_due(self) -> bool:
        if not (self._is_speaker or self._become_the_speaker()):
            state.log.at_step_end = None
            return False
        state.recorder.read()
        self._steps += max(0, state.reader.count - self._last_steps)
        self._last_steps, step = state.reader.count, self._step
        self._plan_next_look()
        is_late = step != self._reported and time.monotonic() > self._report_by
        return step >= self._until or is_late

    def _plan_next_look(self) -> None:
        self._look_at_end = self._ends + self._until - self._step  # no step has fewer than one end

    def _report(self) -> None:
        self._reported = self._step
        # Or the device would work on during the other side's turn.
        state.recorder.wait_for_devices(host.PATIENCE)
        order = self._tell(step=self._step, pid=self._pid)
        if order["do"] == "run":
            self._until, self._report_by = order["until"], time.monotonic() + _SIGN_OF_LIFE
        elif order["do"] == "sum up":
            self._sum_up(is_leaving=False)
        else:
            state.log.at_step_end = None
        self._plan_next_look()

    def _become_the_speaker(self) -> bool:
        import fcntl  # Windows lacks it

        job = state.job
        if job.rank() or job.is_helper() or TEST_VARIABLE in os.environ or not self._address:
            return False
        try:
            lock = os.open(f"{self._address}.lock", os.O_CREAT | os.O_WRONLY, 0o600)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # it is held until the process ends
        except OSError:
            return False
        self._is_speaker = True
        atexit.register(self._sum_up)
        if utilities := sys.modules.get("multiprocessing.util"):  # a forked rank skips atexit
            utilities.Finalize(None, self._sum_up, exitpriority=101)
        return True

    def _sum_up(self, is_leaving: bool = True) -> None:
        if state.log.at_step_end is not None and os.getpid() == self._pid:
            state.log.at_step_end = None
            state.recorder.conclude(host.PATIENCE)
            summary = _summary_of(state.recorder.this_process(with_trace=False))
            self._tell(step=self._step, summary=summary, is_leaving=is_leaving)

    def _tell(self, **message: object) -> dict[str, Any]:
        try:
            with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as orders:
                connection.settimeout(None)
                connection.connect(self._address)
                connection.sendall(json.dumps(message).encode() + b"\n")
                order: dict[str, Any] = json.loads(orders.readline())
        except (OSError, ValueError):  # the gate has ended, and its janitor ends the job
            return {"do": "go on"}
        return order


def _summary_of(process: Process) -> dict[str, object] | None:
    history, run = process.history, process.run
    if history is None or run is None or not history.mean:
        return None
    bins = Bins(history, [history.places[int(_WARM_UP * len(history.places))], history.end])
    between = run.between / history.count
    mean_step = MeanStep(
        bins.mean(history.seconds) + between,
        {name: bins.mean(column) * process.size for name, column in history.amounts.items()},
        {path: bins.mean(column) for path, column in history.window_cost.items()}
        | {BETWEEN_LOOPS: between},
    )
    facts = merged_facts(process.environment, *(clock.facts for clock in process.clocks))
    return {
        "mean_step": mean_step,
        "steps": sum(bins.counts),
        "ranks": process.size,
        "facts": facts,
    }
