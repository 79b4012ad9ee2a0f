"""The events of the log. Every time is a reading of `perf_counter`.

A span or a phase is logged as it begins, and its end is filled in later. So the log is in the
order of beginnings, and holds what is still running.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from .._records import HOST

if TYPE_CHECKING:
    from .._rows.row import Row

NOT_YET = math.inf  # the end of what is still running

# The kinds of phase. Each is also the name of its row.
DATA, FORWARD, BACKWARD, OPTIMIZER = "data", "forward", "backward", "optimizer"
CHECKPOINT, WAIT = "checkpoint", "peers"
# Only hindsight gives these two.
EVAL, INFERENCE = "eval", "inference"


class Event:
    __slots__ = ("at",)

    def __init__(self, at: float) -> None:
        self.at = at


class Interval(Event):
    """A span or a phase. From `at` to `began`, and from `ended` to `left`, devtimer was at work."""

    __slots__ = (
        *("began", "ended", "left", "paused", "thread", "parent", "outer"),
        *("lane", "reading", "device", "is_timed", "joins", "row", "step"),
    )

    def __init__(self, at: float) -> None:
        self.at = self.began = at
        self.ended = self.left = NOT_YET
        self.paused = 0.0  # devtimer's own seconds between `began` and `ended`
        self.thread = ""
        self.parent: Interval | None = None  # its row goes under this one's
        self.outer: Interval | None = None  # what its thread had running when it began
        self.lane: Any = None
        self.reading: Any = None  # None on the host
        self.device = HOST
        self.is_timed = True  # false if the budget only has it counted
        self.joins = False  # it counts as one span with the one before it in its row
        # The reader sets these, except the row of a span that is in no phase.
        self.row: Row | None = None
        self.step: int | None = None

    @property
    def host_seconds(self) -> float:
        return max(0.0, self.ended - self.began - self.paused)

    @property
    def seconds(self) -> float:
        """Its figure, which on a device is NaN until the judge has read it."""
        return self.host_seconds if self.reading is None else float(self.reading.elapsed)

    @property
    def is_final(self) -> bool:
        return self.left < NOT_YET and (self.reading is None or self.reading.verdict is not None)

    def is_running(self) -> bool:
        return self.left == NOT_YET

    @property
    def signature(self) -> Hashable:
        """What tells it from the other intervals of a step, and is the same in the next step."""
        raise NotImplementedError


class SpanInterval(Interval):
    """One of the program's own spans.

    A span inside a phase cannot know its row, since the phase's is not known yet. It has a
    *provisional* row, and the reader gives its figure to the real one.
    """

    __slots__ = ("provisional_row", "phase", "inner", "entry", "is_fetch", "true_end")

    def __init__(self, at: float) -> None:
        Interval.__init__(self, at)
        self.provisional_row: Row | None = None
        self.phase: Phase | None = None  # the one that it is inside, at any depth
        self.inner = 0.0  # the host's time in its child spans
        self.entry: Any = None  # what the reader is to add to the row, if the span could not
        self.is_fetch = False  # `steps(loader)` made it
        self.true_end: Callable[[], float] | None = None  # it asks the span, until that has ended

    def is_running(self) -> bool:
        """After an interrupt, or if it began before the log did, a span does not note its end."""
        if (true_end := self.true_end) is not None and (ended := true_end()) < NOT_YET:
            self.ended = self.left = max(ended, self.began)
            self.true_end = None
        return self.left == NOT_YET

    @property
    def signature(self) -> Hashable:
        return self.provisional_row or self.row


class Phase(Interval):
    """A call that a framework's hook saw, or the part of one up to or after an interruption."""

    __slots__ = (
        *("kind", "source", "has_gradients", "is_training", "is_resumed", "target"),
        *("samples", "shape", "has_updated", "follows_update", "name", "counts_samples"),
    )

    def __init__(self, at: float, kind: str, source: int | None = None) -> None:
        Interval.__init__(self, at)
        self.kind = kind
        self.source = source  # the id of its data set, its model or its optimizer
        # For a backward pass, this says that the pass leaves gradients on the weights.
        self.has_gradients = True
        self.is_training = True  # the model's mode
        self.is_resumed = False
        self.target: object = HOST  # its device, as the framework names it
        self.samples: int | None = 0  # in a fetch's batch or a model's input; None if unknown
        self.shape: Hashable = None  # of each sample in a model's input
        self.has_updated = False  # an optimizer finished its step in it
        # Whether the weights have changed since the last backward pass, if the hooks looked.
        self.follows_update: bool | None = None
        # The reader sets these.
        self.name: str | None = None  # of its row; None if it gets none
        self.counts_samples = False

    def resumed(self, at: float) -> Phase:
        """The next part of the same call."""
        rest = Phase(at, self.kind, self.source)
        rest.has_gradients, rest.is_training = self.has_gradients, self.is_training
        rest.is_resumed = rest.joins = True
        return rest

    @property
    def signature(self) -> Hashable:
        return self.kind, self.source, self.has_gradients


class OwnWork(Event):
    """devtimer was at work, or was calling its subscribers."""

    __slots__ = ("left", "thread")

    def __init__(self, at: float, left: float, thread: str) -> None:
        self.at, self.left, self.thread = at, left, thread


class Loop:
    """One pass over `steps(loader)`."""

    __slots__ = ("loader", "thread", "every", "is_evaluation")

    def __init__(self, loader: int, thread: str, every: int | None, is_evaluation: bool) -> None:
        self.loader, self.thread = loader, thread
        self.every, self.is_evaluation = every, is_evaluation


class StepEnded(Event):
    """The program called `step()` or, if there is a `loop`, finished with a batch."""

    __slots__ = ("left", "thread", "number", "loop", "lane", "mark", "is_enabled")

    def __init__(self, at: float, thread: str, number: int | None, loop: Loop | None) -> None:
        self.at = self.left = at
        self.thread, self.number, self.loop = thread, number, loop
        self.lane: Any = None
        self.mark: Any = None  # it shows when the device got this far
        self.is_enabled = True


class LoopChanged(Event):
    """A loop that has been asked for one batch, and not by a `for` statement, is only `PEEKING`."""

    PEEKING, RUNNING, ENDED = "peeking", "running", "ended"
    __slots__ = ("loop", "state", "is_new")

    def __init__(self, at: float, loop: Loop, state: str, is_new: bool = False) -> None:
        self.at, self.loop, self.state, self.is_new = at, loop, state, is_new


class Paused(Event):
    """Timing was turned off, or a notebook's cell ended. The next step has no known start."""

    __slots__ = ()


class OptimizerMade(Event):
    __slots__ = ()


class Counted(Event):
    """A call of `count`. An amount is a number, or a value that is on its way from a device."""

    __slots__ = ("amounts",)

    def __init__(self, at: float, amounts: dict[str, Any]) -> None:
        self.at, self.amounts = at, amounts


class Compiled(Event):
    __slots__ = ("graphs",)

    def __init__(self, at: float, graphs: int) -> None:
        self.at, self.graphs = at, graphs


class MemorySeen(Event):
    """The bytes in use and at their peak, by each device's label and adapter."""

    __slots__ = ("use",)

    def __init__(self, at: float, use: dict[tuple[str, str], tuple[int, int]]) -> None:
        self.at, self.use = at, use


class StepChosen(Event):
    """Under the budget: whether the step that begins now is timed, and which group it is in."""

    __slots__ = ("index", "group", "is_timed")

    def __init__(self, at: float, index: int, group: int | None, is_timed: bool) -> None:
        self.at, self.index, self.group, self.is_timed = at, index, group, is_timed
