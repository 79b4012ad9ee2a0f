"""What every hook does around the call that it follows.

No hook may change what torch.compile does. While Dynamo traces one, it only calls what it wraps.
While it runs, Dynamo skips its frame, and its frame callback is unset for devtimer's own code.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable
from threading import get_ident
from typing import Any

from torch import Tensor

from .._errors import describe, pass_on_if_from_signal_handler
from .._layers.torch_private import is_being_traced, never_compile, set_frame_callback
from .._notices import log_now
from .tracker import FAILED, End, Tracker

Begin = Callable[[Any, Any], End | None]  # it gets a call's arguments and keywords
KeyOf = Callable[[Any, Any], Hashable]

_logged: set[type] = set()


def safely(action: Callable[..., Any], *arguments: object) -> Any:
    """Run devtimer's own code, whose errors must not reach the program."""
    callback = set_frame_callback(None)
    try:
        return action(*arguments)
    except Exception as error:
        pass_on_if_from_signal_handler(error)
        if type(error) not in _logged:
            _logged.add(type(error))
            log_now("WARNING", f"devtimer may miss some phases: {describe(error)}")
        return None
    finally:
        set_frame_callback(callback)


def follow(
    tracker: Tracker, key: Hashable, begin: Begin, function: Any, args: Any, kwargs: Any
) -> Any:
    """`key` tells the call from others in a step. It is None for a call that no routine has."""
    routine, was_inside, end = tracker.routine, tracker.is_inside, None
    if routine.is_coasting and not was_inside and routine.at < len(routine.events):
        event = routine.events[routine.at]
        if event.key == key and get_ident() == tracker.thread:
            began = time.perf_counter()
            try:
                routine.at, tracker.is_inside = routine.at + 1, event.hides
                result = function(*args, **kwargs)
                tracker.is_inside = False
            except BaseException:
                tracker.is_inside = False
                safely(tracker.stop_coasting, True)
                raise
            if event.has_samples:
                batch = result if event.called is None else (args[1:], kwargs)
                first: Any = batch[0] if type(batch) is list and batch else batch
                seconds = time.perf_counter() - began
                # This is a usual fetch, without the calls that would cost as much as all the rest.
                is_plain = type(first) is Tensor and seconds < routine.longest_fetch
                if is_plain and not first.is_nested and first.shape[:1] == event.full_batch:
                    routine.samples += event.batch_size
                    routine.fetching += seconds
                else:
                    safely(tracker.coasting.count_batch, event, began, batch)
            if routine.is_coasting and routine.at == len(routine.events):
                safely(tracker.coasting.end_step)
            return result
    try:
        if key is None:
            end = safely(begin, args, kwargs)
        else:
            end = safely(tracker.begin_event, key, begin, args, kwargs)
        if end is None and tracker.is_inside and not was_inside:
            safely(tracker.recover)
        result = function(*args, **kwargs)
        if end is not None:
            safely(end, result)
    except BaseException:
        if end is not None:
            safely(end, FAILED)
        if key is not None and not was_inside:
            safely(tracker.recover)
        raise
    return result


def wrapper(tracker: Tracker, key_of: KeyOf | None, begin: Begin, function: Any) -> Any:
    def followed(*args: Any, **kwargs: Any) -> Any:
        if is_being_traced():
            return function(*args, **kwargs)
        key = None if key_of is None else key_of(args, kwargs)
        return follow(tracker, key, begin, function, args, kwargs)

    for each in filter(None, (followed, key_of)):
        never_compile(each)
    return followed


def unusual(args: Any, kwargs: Any) -> Hashable:
    return object()


never_compile(safely)
never_compile(follow)


def guarded(action: Callable[[], None]) -> Callable[[], None]:
    def hook() -> None:
        if not is_being_traced():
            safely(action)

    never_compile(hook)
    return hook
