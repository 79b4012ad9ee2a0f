"""torch's profiler, for `--kernels`."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from typing import Any

from ..._analysis.traces import STEP_MARK
from ..._patches import Patches

Wrap = Callable[[Any], Any]


def watch_for_other_profilers(patches: Patches, wrap: Wrap) -> None:
    """`wrap` is put around the making of each kind."""
    torch = sys.modules["torch"]
    older = torch.autograd.profiler
    for cls in torch.profiler.profile, older.profile, older.emit_nvtx, older.emit_itt:
        patches.replace(cls, "__init__", wrap)


def let_a_forked_child_exit() -> None:
    """The profiler leaves a thread, which a destructor would wait for in the child for ever.

    So the child skips the destructors of libraries, as one of multiprocessing's does.
    """
    import ctypes

    library = ctypes.CDLL(None)
    if hasattr(library, "on_exit"):  # it passes the status on
        library.on_exit(library["_exit"], None)


class Profiler:
    """One thread must make all the calls. It records no stacks, which would cost far more."""

    def __init__(self) -> None:
        self._torch = torch = sys.modules["torch"]
        kinds = torch.profiler.ProfilerActivity
        in_use = [
            n for n in ("cuda", "xpu") if getattr(getattr(torch, n, None), "is_initialized", bool)()
        ]
        self._profile = torch.profiler.profile(
            activities=[kinds.CPU, *(getattr(kinds, name.upper()) for name in in_use)]
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._profile.start()

    def mark_step(self) -> None:
        with self._torch.autograd.profiler.record_function(STEP_MARK):
            pass

    def stop(self) -> None:
        self._profile.stop()

    def export(self, path: str) -> None:
        self._profile.export_chrome_trace(path)
