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

from ..._errors import describe, pass_on_if_from_signal_handler
from ..._notices import log_now
from ..._records import HOST
from .private import is_being_traced, never_compile, set_frame_callback

FAILED = object()
End = Callable[[Any], None]  # it gets the call's result or FAILED, and may be called twice
Begin = Callable[[float, Any, Any], End | None]  # it gets the time, the arguments and the keywords

logged_errors: set[type] = set()


class _HookedThread(threading.local):
    """What the hooks remember about the calling thread."""

    is_inside = False  # a phase is running, and the calls within it are its own
    device: object = HOST  # that of the last model
    follows_forward = False  # the last phase was a forward
    optimizer: int | None = None  # the id of one whose step has not ended
    optimizer_has_nested = False


here = _HookedThread()


def safely(action: Callable[..., Any], *arguments: object) -> Any:
    """Run devtimer's own code, whose errors must not reach the program."""
    callback = set_frame_callback(None)
    try:
        return action(*arguments)
    except Exception as error:
        pass_on_if_from_signal_handler(error)
        if type(error) not in logged_errors:
            logged_errors.add(type(error))
            log_now("WARNING", f"devtimer may miss some phases: {describe(error)}")
        return None
    finally:
        set_frame_callback(callback)


def follow(begin: Begin, recover: End, function: Any, args: Any, kwargs: Any) -> Any:
    """`recover` ends a phase that an interrupt has left without its own end."""
    was_inside, end = here.is_inside, None
    try:
        end = safely(begin, time.perf_counter(), args, kwargs)
        result = function(*args, **kwargs)
        if end is not None:
            safely(end, result)
    except BaseException:
        if end is not None:
            safely(end, FAILED)
        elif not was_inside:
            safely(recover, FAILED)
        raise
    return result


def wrapper(begin: Begin, recover: End, function: Any) -> Any:
    @functools.wraps(function)
    def followed(*args: Any, **kwargs: Any) -> Any:
        if is_being_traced():
            return function(*args, **kwargs)
        return follow(begin, recover, function, args, kwargs)

    never_compile(followed)
    return followed


never_compile(safely)
never_compile(follow)
