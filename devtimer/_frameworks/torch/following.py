"""What every hook does around the call that it follows.

No hook may change what torch.compile does. While Dynamo traces one, it only calls what it wraps.
While it runs, Dynamo skips its frame, and its frame callback is unset for devtimer's own code.
"""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable
from typing import Any

from ..._records import HOST
from ..errors import log_once
from ..protocol import PhaseLog
from .private import is_being_traced, never_compile, set_frame_callback, unseen_by_tensors

FAILED = object()


class Here:
    """What the hooks remember about one thread."""

    __slots__ = (
        "is_inside",
        "device",
        "follows_forward",
        "optimizer",
        "has_nested",
        "closure",
        "has_a_part",
        "finish",
    )

    def __init__(self) -> None:
        self.is_inside = False  # a phase is running, and the calls within it are its own
        self.device: object = HOST  # that of the last model
        self.follows_forward = False  # the last phase was a forward
        self.optimizer: int | None = None  # the id of one whose step has not ended
        self.has_nested = False  # another optimizer's step has begun inside that one's
        self.closure: object = None  # the `enable_grad` in which that step is calling its closure
        self.has_a_part = False  # a part of that step is already in the row
        self.finish: Finish | None = None  # ends the running phase, if it needs more than most


Finish = Callable[[Here, Any], None]  # it gets the call's result, or FAILED
# It gets the time, the arguments and the keywords, and returns whether it has begun a phase.
Begin = Callable[[Here, float, Any, Any], bool]


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.here = Here()


this_thread = _ThisThread()


def safely(action: Callable[..., Any], *arguments: object) -> Any:
    """Run devtimer's own code, whose errors must not reach the program."""
    callback = set_frame_callback(None)
    try:
        return action(*arguments)
    except Exception as error:
        log_once(error)
        return None
    finally:
        set_frame_callback(callback)


def as_phase(log: PhaseLog, begin: Begin, function: Any) -> Any:
    """Wrap a function so that each call outside other phases is a phase."""

    @functools.wraps(function)
    def followed(*args: Any, **kwargs: Any) -> Any:
        if is_being_traced() or (here := this_thread.here).is_inside:
            return function(*args, **kwargs)
        at, result = time.perf_counter(), FAILED
        try:
            with unseen_by_tensors():
                here.is_inside = safely(begin, here, at, args, kwargs)
            result = function(*args, **kwargs)
        finally:
            try:
                if here.is_inside and here.finish is None:
                    safely(log.end, result is FAILED)
                elif here.is_inside and here.finish is not None:
                    safely(here.finish, here, result)
            finally:
                here.is_inside, here.finish = False, None
        return result

    never_compile(followed)
    return followed


def as_wait(begin: Callable[..., Callable[[], object] | None], function: Any) -> Any:
    """Wrap a function that may interrupt a phase. `begin` returns what ends the interruption."""

    @functools.wraps(function)
    def followed(*args: Any, **kwargs: Any) -> Any:
        if is_being_traced():
            return function(*args, **kwargs)
        end = safely(begin, time.perf_counter(), args, kwargs)
        try:
            return function(*args, **kwargs)
        finally:
            if end is not None:
                safely(end)

    never_compile(followed)
    return followed


never_compile(safely)
never_compile(_ThisThread.__init__)
never_compile(Here.__init__)
