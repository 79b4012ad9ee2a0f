"""The state of one watch, and what it tells the user."""

from __future__ import annotations

import inspect
import itertools
import logging
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass

from ...._errors import describe, pass_on_if_from_signal_handler
from ...protocol import LayerSpans

_numbers = itertools.count()


class Watcher:
    """What all the layers of one `watch` call share."""

    def __init__(self, spans: LayerSpans, backward: bool, device: object) -> None:
        self.spans, self.backward, self.device = spans, backward, device
        self.number = next(_numbers)  # a later watch has a higher number
        self.active = True
        self.thread = threading.get_ident()  # the thread that last began a forward pass
        self.saw_a_layer = False
        self.on_first_call: Callable[[], None] | None = None
        self._has_warned = False
        self._logged: set[type] = set()

    def follow_this_thread(self) -> None:
        """Let autograd's threads find the span that this thread has open around `backward()`."""
        self.thread = threading.get_ident()
        self.spans.follow_this_thread()

    def warn_of_compiled(self, name: str | None) -> None:
        """Say that the layer of this name, or the whole model, hides the layers inside it."""
        if name is None:
            self.warn_once("the model is compiled")
        else:
            self.warn_once(
                f"the layer {name!r} is compiled",
                "Lower `depth` so that it stops at the compiled layers, or watch a run without "
                "torch.compile.",
            )

    def warn_once(
        self,
        cause: str,
        fix: str = "Compile each block with `block.compile()` in place of the whole, or watch a "
        "run without torch.compile. To time the whole, call it inside `with devtimer.timed():`.",
    ) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = f"devtimer.watch: {cause}, and layers inside compiled code get no rows. {fix}"
            warnings.warn(message, RuntimeWarning, stacklevel=_level_of_the_program())

    def log_failure(self, error: Exception) -> None:
        """Report an error in devtimer's own work, once for each type of error."""
        pass_on_if_from_signal_handler(error)
        if type(error) not in self._logged:
            self._logged.add(type(error))
            logging.getLogger("devtimer").warning(
                "devtimer.watch may miss some layers' times: %s", describe(error)
            )


@dataclass(frozen=True, eq=False)
class Layer:
    """A module as one watch sees it."""

    watcher: Watcher
    name: str | None  # None for the model itself, which gets no span
    has_inner_layers: bool


def _level_of_the_program() -> int:
    """The caller's `stacklevel` for the nearest frame outside devtimer and torch."""
    level, frame = 0, inspect.currentframe()
    while frame is not None:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in ("devtimer", "torch"):
            break
        level, frame = level + 1, frame.f_back
    return level
