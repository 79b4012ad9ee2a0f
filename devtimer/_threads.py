"""Starting a thread of devtimer's own."""

import _thread
import signal
from collections.abc import Callable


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
        _thread.start_new_thread(run, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
