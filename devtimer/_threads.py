"""devtimer's own threads: starting one, and telling what they use from the program's use."""

import _thread
import contextlib
import signal
import time
from collections.abc import Callable

from ._processes import bytes_moved

_seconds_by_clock: dict[int, float] = {}  # the last reading of each thread's clock
_bytes_by_task: dict[int, int] = {}  # the last count of what each has read and written


def programs_seconds() -> float:
    """The process's processor time, without that of these threads where the system shows it."""
    for clock in list(_seconds_by_clock):
        with contextlib.suppress(OSError):  # the thread has ended
            _seconds_by_clock[clock] = time.clock_gettime(clock)
    return time.process_time() - sum(list(_seconds_by_clock.values()))


def programs_bytes() -> int:
    """What the process has read and written, without these threads' saves.

    The result is too low for once if a save falls within the call. It is never too high.
    """
    total = bytes_moved("self")
    for task, before in list(_bytes_by_task.items()):
        _bytes_by_task[task] = bytes_moved(f"self/task/{task}") or before  # it may have ended
    return total - sum(list(_bytes_by_task.values()))


def _note_thread_and(run: Callable[[], None]) -> None:
    if hasattr(_thread, "get_native_id"):
        _bytes_by_task[_thread.get_native_id()] = 0
    if hasattr(time, "pthread_getcpuclockid"):
        _seconds_by_clock[time.pthread_getcpuclockid(_thread.get_ident())] = 0.0
    run()


def start_without_signals(run: Callable[[], None]) -> None:
    """Otherwise the new thread would take any signal that the program blocks in its own.

    `threading` does not know the thread, so a program may still join all the threads that it lists.
    """
    if not hasattr(signal, "pthread_sigmask"):
        _thread.start_new_thread(run, ())
        return
    faults = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)
        _thread.start_new_thread(_note_thread_and, (run,))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
