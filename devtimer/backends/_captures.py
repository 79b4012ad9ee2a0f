"""Keeping a thread of devtimer's own away from the program's graph captures.

A call to CUDA or HIP from any thread can ruin a capture, and neither runtime can be asked whether
some other thread is capturing. So the frameworks' own ways to begin a capture are wrapped.

A finaliser can ruin one too, as that of an old graph does, and any thread that allocates can set
off the garbage collector. So collections are put off until the capture has ended.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from .._patches import Patches
from ._driver import loaded_functions

T = TypeVar("T")

# A module, a class in it, and the methods that begin and end a capture.
_WAYS = (
    ("torch.cuda.graphs", "CUDAGraph", "capture_begin", "capture_end"),
    ("torch.xpu.graphs", "XPUGraph", "capture_begin", "capture_end"),
    ("torch_npu.npu.graphs", "NPUGraph", "capture_begin", "capture_end"),
    ("torch_musa.musa_graph.graphs", "MUSAGraph", "capture_begin", "capture_end"),
    ("torch_mlu.mlu.graphs", "MLUGraph", "capture_begin", "capture_end"),
    ("habana_frameworks.torch.hpu.graphs", "HPUGraph", "capture_begin", "capture_end"),
    ("torch.accelerator.graphs", "Graph", "capture_begin", "capture_end"),
    ("cupy.cuda.stream", "Stream", "begin_capture", "end_capture"),
    ("cupy.cuda.stream", "ExternalStream", "begin_capture", "end_capture"),
)
_RELAXED = 2
_PATIENCE = 5.0  # for the thread to come out of the runtime
_CAPTURE_THRESHOLD = 1_000_003  # new objects before a collection; a number that no program sets
_LONGEST_DELAY = 2.0  # of collections, since a program may never end a capture that has failed


class Captures:
    def __init__(self) -> None:
        self._under_way: set[int] = set()  # the objects that are capturing
        self._usual_threshold, self._resume_at = 0, 0.0  # for the garbage collector
        self._is_listening = False
        self._asking = threading.Lock()
        self._unheard = list(_WAYS)
        self._patches = Patches()

    def listen(self) -> None:
        """Wrap the ways to capture of each framework that the program has imported by now."""
        self._is_listening = True
        for way in self._unheard[:]:
            module, name, begin, end = way
            if cls := vars(sys.modules[module]).get(name) if sys.modules.get(module) else None:
                self._unheard.remove(way)
                with contextlib.suppress(AttributeError, TypeError):
                    self._patches.replace(cls, end, self._ending)
                    self._patches.replace(cls, begin, self._beginning)

    def stop_listening(self) -> None:
        """A method that the program has wrapped in its turn stays as it is."""
        self._asking = threading.Lock()  # in a forked child, its holder is gone
        self._unheard, self._under_way = list(_WAYS), set()
        self._is_listening = False
        self._patches.undo()
        self.resume_collections()

    def _beginning(self, begin: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(begin)
        def announced(capturer: object, /, *args: Any, **kwargs: Any) -> Any:
            is_new = id(capturer) not in self._under_way
            try:
                self._under_way.add(id(capturer))
                self._put_off_collections()
                if (asking := self._asking).acquire(timeout=_PATIENCE):
                    asking.release()
                return begin(capturer, *args, **kwargs)
            except BaseException:
                if is_new:
                    self._under_way.discard(id(capturer))
                    self.resume_collections()
                raise

        return announced

    def _ending(self, end: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(end)
        def announced(capturer: object, /, *args: Any, **kwargs: Any) -> Any:
            try:
                return end(capturer, *args, **kwargs)
            finally:
                self._under_way.discard(id(capturer))
                self.resume_collections()

        return announced

    def _put_off_collections(self) -> None:
        threshold = gc.get_threshold()[0]  # 0 means never
        if self._is_listening and 0 < threshold < _CAPTURE_THRESHOLD:
            self._usual_threshold, self._resume_at = threshold, time.monotonic() + _LONGEST_DELAY
            gc.set_threshold(_CAPTURE_THRESHOLD)

    def resume_collections(self) -> None:
        """It waits for the captures, but not for long. A threshold of the program's own stays."""
        is_ours = self._usual_threshold and gc.get_threshold()[0] == _CAPTURE_THRESHOLD
        if is_ours and (not self._under_way or time.monotonic() > self._resume_at):
            gc.set_threshold(self._usual_threshold)

    def unless_capturing(self, action: Callable[[], T]) -> T | None:
        """Run `action` if no capture is under way. None begins until it has returned."""
        asking = self._asking
        if self._under_way or not asking.acquire(blocking=False):
            return None
        try:
            return None if self._under_way else action()
        finally:
            asking.release()

    @staticmethod
    def exempt_this_thread() -> None:
        """Tell the runtimes that the caller's polls do not concern other libraries' captures."""
        import ctypes

        for exchange in loaded_functions("ThreadExchangeStreamCaptureMode"):
            exchange(ctypes.byref(ctypes.c_int(_RELAXED)))
