"""Times in which a process made no progress, as plain data, and which of them are stalls."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from .._source import line_without_literals
from .._statistics import Added, Seconds
from .._text import long_duration, printable

Waiting = Literal["yes", "maybe", "no"]


@dataclass
class Frame:
    file: str
    line: int
    function: str
    text: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


@dataclass
class Worker:
    """A process that works for a stalled one."""

    pid: int
    stack: list[Frame]  # it is empty if the worker cannot run Python
    own: int | None


@dataclass
class Stall:
    began: Seconds  # in seconds since 1970
    seconds: Seconds  # until it was noticed or, once it is over, until it ended
    step: int
    spans: list[str]  # the paths of those that were open, outermost first
    stack: list[Frame]  # outermost first
    own: int | None  # which frame is the innermost of the program's own code
    waiting: Waiting  # whether the host was waiting for other ranks
    device: str = ""  # set if this device had unfinished work
    device_span: str = ""  # the path of the span that the work is in, if that is known
    device_waits: bool = False  # that span waits for other ranks
    is_over: bool = False
    is_unclear: Added[bool] = False  # something was computing, so it may only have been long work
    workers: Added[list[Worker]] = field(default_factory=list)

    @property
    def line(self) -> Frame | None:
        at = -1 if self.own is None else self.own
        return self.stack[at] if -len(self.stack) <= at < len(self.stack) else None

    def about_the_device(self) -> str:
        where = f"in {self.device_span!r}" if self.device_span else "in no span that is known"
        return f"{self.device} is stuck {where}"

    def with_source(self) -> Stall:
        workers = [replace(each, stack=_with_source(each.stack)) for each in self.workers]
        return replace(self, stack=_with_source(self.stack), workers=workers)

    def message(self, rank: int) -> str:
        length = f"{long_duration(self.seconds)}, in step {self.step}"
        news = f"has made no progress for {length}."
        if self.is_unclear:
            news = (
                f"has ended no span or step for {length}, but the job is computing. That may be "
                "long work or an endless loop."
            )
        lines = [
            f"devtimer: rank {rank} {news} The job is left running.",
            f"Open spans: {', '.join(map(repr, self.spans)) or 'none'}.",
        ]
        if self.device:
            lines.append(f"Its device {self.about_the_device()}.")
        if self.stack:
            lines += ["Stack (most recent call last):", *_as_traceback(self.stack)]
        for pid, stack in ((each.pid, each.stack) for each in self.workers):
            state = "stands here:" if stack else "is stopped, or cannot run Python."
            lines += [f"Its worker, process {pid}, {state}", *_as_traceback(stack)]
        return "\n".join(map(printable, lines))


def _with_source(stack: list[Frame]) -> list[Frame]:
    return [replace(each, text=line_without_literals(each.file, each.line)) for each in stack]


def _as_traceback(stack: list[Frame]) -> Iterator[str]:
    for frame in stack:
        yield f'  File "{frame.file}", line {frame.line}, in {frame.function}'
        if frame.text:
            yield f"    {frame.text}"


class Activity(enum.Enum):
    COMPUTING = enum.auto()  # it uses the processor, its device or the disk
    LOOPING = enum.auto()  # it runs Python code now and then, and has no spans to judge it by
    AWAITS_WORKERS = enum.auto()
    HELD = enum.auto()  # it is in one call that waits for its device or for other ranks
    BLOCKED = enum.auto()  # it waits or polls for something else


@dataclass
class Standstill:
    """What one process sees of itself after a time without progress. It need not be a stall."""

    stall: Stall  # its frames have no text yet
    activity: Activity
    has_spans: bool
    is_worker: bool  # `multiprocessing` started it
    is_idle: bool  # it is a worker with nothing to do
    is_overdue: bool  # the span that it is in has often ended before, and always far sooner

    def as_stall(self, others_work: bool) -> Stall | None:
        """`others_work` says whether a process that it may be waiting for is at work."""
        is_working = self.activity in (Activity.COMPUTING, Activity.LOOPING)
        if self.activity is Activity.HELD or self.is_overdue or not (is_working or others_work):
            return self.stall
        return replace(self.stall, is_unclear=True) if self.has_spans else None
