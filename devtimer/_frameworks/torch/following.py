"""What every hook does around the call that it follows.

No hook may change what torch.compile does. While Dynamo traces one, it only calls what it wraps.
While it runs, Dynamo skips its frame, and its frame callback is unset for devtimer's own code.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from contextvars import ContextVar
from threading import get_ident
from typing import Any

from ..._errors import describe, pass_on_if_from_signal_handler
from ..._notices import log_now
from ..._records import HOST
from .private import is_being_traced, never_compile, set_frame_callback

FAILED = object()


class Here:
    """What the hooks remember about one thread."""

    __slots__ = (
        "ident",
        "is_inside",
        "device",
        "follows_forward",
        "optimizer",
        "has_nested",
        "held",
    )

    def __init__(self, ident: int) -> None:
        self.ident = ident
        self.is_inside = False  # a phase is running, and the calls within it are its own
        self.device: object = HOST  # that of the last model
        self.follows_forward = False  # the last phase was a forward
        self.optimizer: int | None = None  # the id of one whose step has not ended
        self.has_nested = False  # another optimizer's step has begun inside that one's
        self.held: Any = None  # what the end of the running phase needs from its beginning


# The first gets the time, the arguments and the keywords, and returns None to leave the call alone.
# The second gets the call's result or FAILED, and may be called twice.
Begin = Callable[[Here, float, Any, Any], "End | None"]
End = Callable[[Here, Any], None]

# Every layer asks this, and a context variable answers more quickly than a `threading.local`.
_HERE = ContextVar("devtimer_hooks", default=Here(0))  # noqa: B039
last_here = _HERE.get  # it may be another thread's, if the caller's context was copied from there

logged_errors: set[type] = set()


def this_thread() -> Here:
    here = last_here()
    if here.ident != get_ident():
        _HERE.set(here := Here(get_ident()))
    return here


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


def wrapper(begin: Begin, recover: End, function: Any) -> Any:
    """`recover` ends a phase that an interrupt has left without its own end."""

    @functools.wraps(function)
    def followed(*args: Any, **kwargs: Any) -> Any:
        if is_being_traced():
            return function(*args, **kwargs)
        at, here, end = time.perf_counter(), this_thread(), None
        was_inside = here.is_inside
        try:
            end = safely(begin, here, at, args, kwargs)
            result = function(*args, **kwargs)
            if end is not None:
                safely(end, here, result)
        except BaseException:
            if end is not None or not was_inside:
                safely(end or recover, here, FAILED)
            raise
        return result

    never_compile(followed)
    return followed


never_compile(safely)
never_compile(this_thread)
