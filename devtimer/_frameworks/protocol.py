"""What devtimer asks of a framework, and what it offers in return.

docs/writing-adapters.md describes the public part.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from .._records import HOST

if TYPE_CHECKING:
    from .._analysis.samples import Loader
    from .._log.events import Phase, Progress, QueuedFunction
    from .._patches import Patches


End = Callable[[Any], object]  # it gets the call's result, or None if the call raised
EndPhase = Callable[[bool], object]  # it gets whether the phase counts as one more call of its row
Wrap = Callable[[Any], Any]
Stop = Callable[[], object]


class LoaderLog(Protocol):
    """Each method marks a beginning. It returns what marks the end, or None if nothing need."""

    def begin_start(self, iterator: object, dataset: int, kind: Loader) -> Stop | None:
        """The iterator starts its workers. `dataset` is the `source` of its phases."""

    def note_process(self, process: object) -> None:
        """This thread is about to start a process of `multiprocessing`."""

    def begin_epoch(self, iterator: object) -> Stop | None:
        """It has its running workers begin another epoch."""

    def begin_wait(self, iterator: object, has_stopped: Callable[[], bool]) -> Stop | None:
        """It is asked for a batch. Afterwards, `has_stopped` says whether its workers are gone."""

    def begin_in_worker(self, worker: int) -> Stop | None:
        """This process, which is the worker of that number, makes a batch."""

    def begin_in_process(self, dataset: int, kind: Callable[[], Loader]) -> Stop | None:
        """A loader without workers makes a batch."""


class PhaseLog(Protocol):
    """Hooks tell it what they see, and devtimer decides later what the steps were."""

    def as_phase(
        self, name: str, device: Callable[..., object] | None = None, ends_step: bool = False
    ) -> Wrap:
        """What wraps a function, so that each call is timed in this row.

        `device` gets the call's arguments, and returns what `timed` would take.
        """

    def around(self, begin_call: Callable[..., End | None]) -> Wrap:
        """What wraps a function, so that `begin_call` gets each call's arguments first.

        It may return a function for the call's end. The errors of neither reach the program.
        """

    def enter(self, name: str, device: object = HOST) -> EndPhase | None:
        """Begin a phase, and return what ends it. None if it is a part of another, or untimed."""

    def end_step(self, began: float, trains: bool = True) -> None:
        """A step ends now, unless a better source ends them. `began` is from `perf_counter`."""

    def count(self, **amounts: Any) -> None:
        """As `devtimer.count`, but the program's own count of a name comes first."""

    # The rest serves the frameworks that devtimer brings.

    def safe(self, function: Callable[..., Any]) -> Callable[..., Any]: ...
    def miss_count(self, name: str) -> None:
        """Some work could not be counted, so the framework's count of that name is not given."""

    def note_queued(self, function: QueuedFunction, began: float, progress: Progress) -> None:
        """A call has returned, which its device may not have run yet."""

    def note_compile(self, function: str, seconds: float, change: str, is_sure: bool) -> None:
        """`is_sure` says that the same function had been compiled before."""

    def begin(self, phase: Phase, device: object = HOST) -> bool:
        """Begin a phase in the calling thread. False if nothing is being timed just now."""

    def end(self, is_failing: bool = False, has_updated: bool = False) -> bool:
        """End the calling thread's phase, in which an optimizer may have stepped. False if none."""

    def running(self) -> Phase | None: ...
    def stream(self) -> Any:
        """The stream on which the running phase, or else the last on a device, began."""

    def is_innermost(self, phase: Phase) -> bool:
        """Whether no span of the program's is open inside this running phase."""

    def switch(self, phase: Phase, device: object) -> None:
        """End the running phase, and begin another in its place."""

    def note_optimizer(self) -> None:
        """The program has made an optimizer, and so is likely to train."""

    def loaders(self) -> LoaderLog: ...


class LayerSpans(Protocol):
    """The spans that a framework may open around the layers of a model."""

    def is_timing(self) -> bool: ...
    def open_layer(self, device: object, name: str, parent: Any) -> Any: ...
    def close_layer(self, span: Any, failing: bool = False) -> None: ...
    def is_open(self, span: Any) -> bool: ...
    def open_span(self) -> Any: ...
    def program_span(self, thread: int) -> Any: ...
    def name_around(self, parent: Any) -> str: ...
    def follow_this_thread(self) -> None: ...


class Framework:
    """Its methods are called only once the program has imported `module`. Each is optional."""

    module: str
    compiler_modules: tuple[str, ...] = ()  # a thread with a frame of one of these is compiling
    has_passes = False  # the report says so if it sees no forward or backward pass
    spans_wait = False  # so devtimer opens none on its device unless it is asked to

    def add_hooks(self, patches: Patches, log: PhaseLog) -> None:
        """Have the framework's fetches, passes, updates, waits and saves logged as phases."""

    def is_evaluating(self) -> bool:
        """Whether the calling thread has turned gradients off."""
        return False

    def is_loader(self, value: object) -> bool:
        """Whether trainers know this loader by its class, so that a wrapper must keep the class."""
        return False

    def compiled_graphs(self) -> int:
        """How many times the framework has compiled."""
        return 0

    def debugging_switches(self) -> list[str]:
        """Those that are on and slow the program. The monitor's thread asks, at any time."""
        return []

    def running_function(self) -> str:
        """The one given to `note_queued` that the device is running, if that is known."""
        return ""

    def is_idle(self) -> bool:
        """Whether all the calls given to `note_queued` have finished."""
        return True

    def rank_and_size(self) -> tuple[int, int | None] | None:
        """This process's place among the ranks that the framework has joined."""
        return None
