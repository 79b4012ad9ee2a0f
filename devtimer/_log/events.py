"""The events of the log. Every time is a reading of `perf_counter`.

A span or a phase is logged as it begins, and its end is filled in later. So the log is in the
order of beginnings, and holds what is still running.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Protocol

from .._records import HOST

if TYPE_CHECKING:
    from .._analysis.samples import Recompile
    from .._rows.row import Row

NOT_YET = math.inf  # the end of what is still running

# The kinds of phase. Each is also the name of its row.
DATA, FORWARD, BACKWARD, OPTIMIZER = "data", "forward", "backward", "optimizer"
CHECKPOINT, WAIT, REPLAY = "checkpoint", "peers", "replay"
PREFILL, DECODE = "prefill", "decode"
# Only hindsight gives these two.
EVAL, INFERENCE = "eval", "inference"


class Event:
    at: float

    def __init__(self, at: float) -> None:
        self.at = at


class Interval(Event):
    """A span or a phase. From `at` to `began`, and from `ended` to `left`, devtimer was at work.

    The usual values are the class's, since each one that a hook writes slows the step.
    """

    began: float
    ended = left = NOT_YET
    paused = 0.0  # devtimer's own seconds between `began` and `ended`
    thread = ""
    parent: Interval | None = None  # its row goes under this one's
    lane: Any = None
    reading: Any = None  # None on the host
    device = HOST
    is_timed = True  # false if the budget only has it counted
    joins = False  # it counts as one span with the one before it in its row
    # The reader sets these, except the row of a span that is in no phase.
    row: Row | None = None
    step: int | None = None

    def __init__(self, at: float) -> None:
        self.at = self.began = at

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

    outer: SpanInterval | None = None  # the span that its thread had running when it began
    provisional_row: Row | None = None
    phase: Phase | None = None  # the one that it is inside, at any depth
    inner = 0.0  # the host's time in its child spans
    entry: Any = None  # what the reader is to add to the row, if the span could not
    is_fetch = False  # `steps(loader)` made it
    true_end: Callable[[], float] | None = None  # it asks the span, until that has ended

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

    # For a backward pass, this says that the pass leaves gradients on the weights.
    has_gradients = True
    is_training = True  # the model's mode
    is_resumed = False
    is_plain = False  # its row is known without hindsight, and other hooks' calls are a part of it
    target: object = HOST  # its device, as the framework names it
    samples: int | None = 0  # in a fetch's batch or a model's input; None if unknown
    shape: tuple[int, ...] = ()  # of a model's input
    has_updated = False  # an optimizer finished its step in it
    precedes_closure = False  # an optimizer worked in it, and then called its closure
    # Whether the weights have changed since the last backward pass, if the hooks looked.
    follows_update: bool | None = None
    step_end: StepEnded | None = None  # if the budget left it untimed, and it may end a step
    # A hook may miss the end of a call that raises. This then tells whether the call is over.
    is_over: Callable[[], bool] | None = None
    # The reader sets these.
    name: str | None = None  # of its row; None if it gets none
    counts_samples = False

    def __init__(self, at: float, kind: str, source: int | None = None) -> None:
        self.at = self.began = at
        self.kind = kind
        self.source = source  # the id of its data set, its model, its optimizer or its graph

    def resumed(self, at: float) -> Phase:
        """The next part of the same call."""
        rest = Phase(at, self.kind, self.source)
        rest.has_gradients, rest.is_training = self.has_gradients, self.is_training
        rest.is_resumed = rest.joins = True
        rest.is_plain = self.is_plain
        return rest

    @property
    def signature(self) -> Hashable:
        return self.kind, self.source, self.has_gradients


class OwnWork(Event):
    """devtimer was at work, or was calling its subscribers."""

    def __init__(self, at: float, left: float, thread: str) -> None:
        self.at, self.left, self.thread = at, left, thread


class Loop:
    """One pass over `steps(loader)`."""

    def __init__(self, loader: int, thread: str, every: int | None, is_evaluation: bool) -> None:
        self.loader, self.thread = loader, thread
        self.every, self.is_evaluation = every, is_evaluation


class StepEnded(Event):
    """The program called `step()` or, if there is a `loop`, finished with a batch."""

    def __init__(self, at: float, thread: str, number: int | None, loop: Loop | None) -> None:
        self.at = self.left = at
        self.thread, self.number, self.loop = thread, number, loop
        self.lane: Any = None
        self.mark: Any = None  # it shows when the device got this far
        self.is_enabled = True


class StepOffered(Event):
    """A framework takes the time since `began` for a step."""

    def __init__(self, at: float, began: float, thread: str, trains: bool) -> None:
        self.at, self.began, self.thread, self.trains = at, began, thread, trains


class QueuedFunction:
    def __init__(self, name: str) -> None:
        self.name = name
        self.state_size = 0  # how much of its outputs comes back as its inputs


class Progress(Protocol):
    """When a call was last seen unfinished, and first seen finished. Polls fill these in."""

    unready_at: float
    ready_at: float


class Queued(Event):
    """A call has returned, which its device may not have run yet."""

    def __init__(
        self, at: float, began: float, thread: str, function: QueuedFunction, progress: Progress
    ) -> None:
        self.at, self.began, self.thread = at, began, thread
        self.function, self.progress = function, progress


class LoopChanged(Event):
    """A loop that has been asked for one batch, and not by a `for` statement, is only `PEEKING`."""

    PEEKING, RUNNING, ENDED = "peeking", "running", "ended"

    def __init__(self, at: float, loop: Loop, state: str, is_new: bool = False) -> None:
        self.at, self.loop, self.state, self.is_new = at, loop, state, is_new


class Paused(Event):
    """Timing was turned off, or a notebook's cell ended. The next step has no known start."""


class StepMissed(Event):
    """A step ended while timing was off, so that no phase shows it. It still takes a number."""


class OptimizerMade(Event):
    """The program has made an optimizer."""


class Counted(Event):
    """A call of `count`. An amount is a number, or a value that is on its way from a device."""

    def __init__(self, at: float, amounts: dict[str, Any]) -> None:
        self.at, self.amounts = at, amounts


class Compiled(Event):
    def __init__(self, at: float, graphs: int) -> None:
        self.at, self.graphs = at, graphs


class Recompiled(Event):
    def __init__(self, at: float, detail: Recompile, is_sure: bool) -> None:
        self.at, self.detail, self.is_sure = at, detail, is_sure


class MemorySeen(Event):
    """The bytes in use and at their peak, by each device's label and adapter."""

    def __init__(self, at: float, use: dict[tuple[str, str], tuple[int, int]]) -> None:
        self.at, self.use = at, use


class StepChosen(Event):
    """Under the budget: whether the step that begins now is timed, and which group it is in."""

    def __init__(self, at: float, index: int, group: int | None, is_timed: bool) -> None:
        self.at, self.index, self.group, self.is_timed = at, index, group, is_timed
