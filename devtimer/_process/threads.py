"""Finding another thread's current span, for the threads on which autograd runs a backward pass.

On an accelerator, `backward()` blocks while one of autograd's own threads does the work. A span
that opens there belongs inside the spans that the blocked thread has open.
"""

from __future__ import annotations

import gc
import threading
from contextvars import Context, ContextVar
from typing import Any
from weakref import WeakValueDictionary

from .._frameworks.torch.autograd import backward_task, threads_in_backward


class _Followed:
    """It lives as long as its thread does."""

    __slots__ = ("context", "task", "caller", "__weakref__")

    def __init__(self) -> None:
        self.context = Context()
        self.task, self.caller = -1, 0  # an autograd thread's last task, and who began that


class Threads:
    def __init__(self, current: ContextVar[Any]) -> None:
        self._current = current
        self._own = threading.local()
        self._followed: WeakValueDictionary[int, _Followed] = WeakValueDictionary()
        self.unscoped_spans: dict[Any, None] = {}  # open spans that no `with` block will end
        self.of_autograd: set[int] = set()  # those on which the program has opened a span

    def follow(self) -> None:
        """Let other threads see the caller's current span from now on, at no cost to its spans."""
        token = self._current.set(self._current.get())
        # Python has no call for the running context, but a token refers to it.
        contexts = (each for each in gc.get_referents(token) if type(each) is Context)
        self._record().context = next(contexts, Context())

    def _record(self) -> _Followed:
        record: _Followed | None = getattr(self._own, "record", None)
        if record is None:
            record = self._own.record = self._followed[threading.get_ident()] = _Followed()
        return record

    def current_in(self, thread: int) -> Any:
        record = self._followed.get(thread)
        return record and record.context.get(self._current)

    def current_in_the_programs_threads(self) -> list[Any]:
        threads = [ref.key for ref in self._followed.valuerefs()]
        return [self.current_in(thread) for thread in threads if thread not in self.of_autograd]

    def is_autograds(self) -> bool:
        """Whether the calling thread is one of autograd's, and is running a backward pass."""
        if backward_task() < 0:
            return False
        me = threading.get_ident()
        if me not in self.of_autograd:
            started = (t for t in threading.enumerate() if "Dummy" not in type(t).__name__)
            if any(thread.ident == me for thread in started):
                return False
            self.of_autograd.add(me)
        return True

    def caller_of_backward(self) -> int:
        """It is 0 if several threads are in `backward()`, since any of them may own this pass."""
        record, task = self._record(), backward_task()
        if record.task != task:
            callers = threads_in_backward() - self.of_autograd
            record.task, record.caller = task, callers.pop() if len(callers) == 1 else 0
        return record.caller
