"""A stall: a time in which one process made no progress, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .._statistics import Seconds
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

    @property
    def line(self) -> Frame | None:
        at = -1 if self.own is None else self.own
        return self.stack[at] if -len(self.stack) <= at < len(self.stack) else None

    def about_the_device(self) -> str:
        where = (
            f"in {self.device_span!r}" if self.device_span else "in work that no timed span covers"
        )
        return f"{self.device} is stuck {where}"

    def message(self, rank: int) -> str:
        lines = [
            f"devtimer: rank {rank} has made no progress for {long_duration(self.seconds)}, "
            f"in step {self.step}. The job is left running.",
            f"Open spans: {', '.join(map(repr, self.spans)) or 'none'}.",
        ]
        if self.device:
            lines.append(f"Its device {self.about_the_device()}.")
        lines.append("Stack (most recent call last):")
        for frame in self.stack:
            lines.append(f'  File "{frame.file}", line {frame.line}, in {frame.function}')
            if frame.text:
                lines.append(f"    {frame.text}")
        return "\n".join(map(printable, lines))
