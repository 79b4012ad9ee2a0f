"""A program's part in `devtimer compare --run`, which makes two programs take turns.

The command puts the path of a socket in a variable. Each benchmark connects, and then takes a
sample whenever it is told to. Messages are lines of JSON. The two programs may have different
releases of devtimer, so a later release may add fields but must keep these:

- The program opens with {"name", "seconds", "threshold", "size", "fixed"}, or with
  {"name", "failed"}. That has "late" too if the benchmark has already taken its turns, and
  "ranks" if the program has several, which ends the gate.
- {"do": "sample", "size"} is answered by {"seconds", "kept"}. `kept` counts the samples that
  stand, and falls if the device's clock has lost its trust.
- {"do": "sum up"} is answered by {"kept", "conditions", "facts", "limited", "untimed"}.
- Either may be answered by {"failed"}, and {"do": "go on"} ends the exchange.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import signal
import socket
import time
from collections.abc import Iterator
from contextvars import ContextVar
from statistics import median
from typing import Any

from .._errors import describe
from . import ranks
from .entries import answer_condition, conditions_of
from .measuring import measurement
from .sampler import TaskSampler
from .task import Task

VARIABLE = "DEVTIMER_TURNS"
_OWN_TIME = 0.2  # seconds for the result that a benchmark returns, which the gate does not use
_SHORTEST_SAMPLE = 0.5e-3
_REWARMED_BELOW = 0.02
_INTERRUPT_COMES_WITHIN = 2.0  # seconds after the gate has gone

threshold: ContextVar[float | None] = ContextVar("threshold", default=None)
"""The threshold that the running test has asked for."""
_is_connected: ContextVar[bool] = ContextVar("is_connected", default=False)


def _address() -> str | None:
    """A benchmark inside a timed function takes no turns of its own."""
    return None if _is_connected.get() else os.environ.get(VARIABLE) or None


def own_time(seconds: float) -> float:
    return min(seconds, _OWN_TIME) if _address() else seconds


@contextlib.contextmanager
def _alarm_suspended() -> Iterator[None]:
    """The program's time-out, such as that of `ops` or pytest, must not count the other's time."""
    remaining, interval = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        yield
    finally:
        if remaining:
            signal.setitimer(signal.ITIMER_REAL, remaining, interval)


@contextlib.contextmanager
def _connected_to(address: str) -> Iterator[Any]:
    """Yield a function that sends a message and waits for the next order."""
    gone = SystemExit(f"devtimer: {VARIABLE} is set, but the gate that set it has ended")
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as orders:
        connection.settimeout(None)

        def tell(**message: object) -> dict[str, Any]:
            try:
                connection.sendall(json.dumps(message).encode() + b"\n")
                order: dict[str, Any] = json.loads(orders.readline())
            except (OSError, ValueError):
                time.sleep(_INTERRUPT_COMES_WITHIN)  # or it would land in the program's cleaning up
                raise gone from None
            return order

        token = _is_connected.set(True)
        try:
            with _alarm_suspended():  # the gate has a time-out of its own
                try:
                    connection.connect(address)
                except OSError:
                    raise gone from None
                yield tell
        finally:
            _is_connected.reset(token)


def report_failure(name: str, cause: str, is_late: bool = False) -> None:
    if address := _address():
        with _connected_to(address) as tell:
            tell(name=name, failed=cause, late=is_late)


def refuse_several_ranks() -> None:
    """Under the gate, which then ends this program."""
    if (address := _address()) and (count := ranks.count()) > 1:
        refusal = ranks.gate_refusal("this side", count)
        with _connected_to(address) as tell:
            tell(name="the job", failed=str(refusal), ranks=count)
        raise refusal


@contextlib.contextmanager
def reporting_failure(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        report_failure(name, describe(error))
        raise


def take(sampler: TaskSampler, task: Task, seconds: float, checked: bool | None = None) -> None:
    """Under the gate, take the samples that it asks for. They are not left in the task.

    `checked` is whether its answer could be checked, or None if that was not asked for.
    """
    if not (address := _address()):
        return
    size, batch, is_fixed = task.size, task.batch, task.is_batch_given or sampler.hide_launch
    proposed = size
    if task.samples and not is_fixed:
        proposed = max(size, math.ceil(_SHORTEST_SAMPLE / median(task.samples)))
    task.forget()
    with _connected_to(address) as tell:
        about = {"name": task.name, "seconds": seconds, "threshold": threshold.get()}
        order = tell(**about, size=proposed, fixed=is_fixed)
        while order["do"] != "go on":
            try:
                if order["do"] == "sample":
                    task.batch = task.size if is_fixed else order["size"]
                    task.size = task.batch
                    answer = _one_sample(sampler, task)
                else:
                    answer = _summary(sampler, task, checked)
            except Exception as error:
                tell(failed=describe(error))
                raise
            order = tell(**answer)
    task.size, task.batch = min(size, task.size), batch
    task.forget()


def _one_sample(sampler: TaskSampler, task: Task) -> dict[str, object]:
    is_quick = task.samples and task.samples[-1] * task.size < _REWARMED_BELOW
    if is_quick and not (sampler.cold or sampler.hide_launch or task.setup):
        kept = len(task.samples)
        task.call((), sampler.coin.randint(0, 1))  # or one phase of a cycle would never be kept
        sampler.sample(task)  # the other program has had the caches since the last turn
        task.forget(slice(kept, None))
    before = None
    while before is None or len(task.samples) <= before:
        before = len(task.samples)
        sampler.sample(task)
    return {"seconds": task.samples[-1], "kept": len(task.samples)}


def _summary(sampler: TaskSampler, task: Task, checked: bool | None) -> dict[str, object]:
    if not sampler.confirm():
        return {"kept": 0}
    result = measurement(sampler, task, "decided")
    return {
        "kept": len(task.samples),
        "conditions": conditions_of(result) | answer_condition(checked),
        "facts": result.environment,
        "limited": result.limited_by,
        "untimed": result.untimed,
    }
