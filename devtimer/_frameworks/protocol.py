"""What devtimer asks of a framework, and what it offers in return.

To add a framework, write one module with a subclass of `Framework`, and list it in `known`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from .._records import HOST

if TYPE_CHECKING:
    from .._analysis.samples import Loader
    from .._log.events import Phase
    from .._patches import Patches


End = Callable[[], object]


class LoaderLog(Protocol):
    """Each method marks a beginning. It returns what marks the end, or None if nothing need."""

    def begin_start(self, iterator: object, dataset: int, kind: Loader) -> End | None:
        """The iterator starts its workers. `dataset` is the `source` of its phases."""

    def note_process(self, process: object) -> None:
        """This thread is about to start a process of `multiprocessing`."""

    def begin_epoch(self, iterator: object) -> End | None:
        """It has its running workers begin another epoch."""

    def begin_wait(self, iterator: object, has_stopped: Callable[[], bool]) -> End | None:
        """It is asked for a batch. Afterwards, `has_stopped` says whether its workers are gone."""

    def begin_in_worker(self, worker: int) -> End | None:
        """This process, which is the worker of that number, makes a batch."""

    def begin_in_process(self, dataset: int, kind: Callable[[], Loader]) -> End | None:
        """A loader without workers makes a batch."""


class PhaseLog(Protocol):
    """Hooks tell it what they see, and decide nothing about steps or evaluation."""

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

    def rank_and_size(self) -> tuple[int, int | None] | None:
        """This process's place among the ranks that the framework has joined."""
        return None
