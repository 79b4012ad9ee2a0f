"""`devtimer.watch`."""

from __future__ import annotations

from typing import Any

from .._frameworks.torch.layers.watcher import Watcher
from .._frameworks.torch.layers.watching import Watch, start_watch
from . import layers


def watch(model: Any, depth: int = 1, backward: bool = True, *, device: object = None) -> Watch:
    """Time a torch module's children, `depth` levels down, forward and backward.

    Each is timed on the device of its input, unless `device` is given.
    """
    return start_watch(model, depth, Watcher(layers, backward, device))
