"""The job's first process, which gets its signals as if `devtimer run` were not in between.

It shares this process's group and terminal. A signal to the group, as from Ctrl-C, or to every
process, as from Slurm, reaches it directly, and to pass that on would deliver it twice. Only a
signal to this process alone must be passed on. A signal does not say which it is, so an idle
*witness* process stands beside the two: if it got the signal too, then so did the job.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from typing import NoReturn

from .. import _processes

_NOT_PASSED_ON = (
    *("KILL", "STOP", "TSTP", "TTIN", "TTOU", "CONT", "CHLD", "PIPE", "XFSZ"),
    *("SEGV", "BUS", "FPE", "ILL", "TRAP", "SYS"),
)
_SPREAD = 0.05  # seconds in which a signal to every process is taken to reach them all
_SET_PARENT_DEATH_SIGNAL, _ADOPT_ORPHANS = 1, 36
# It inherits the blocked signals, and says whether one is pending. It forgets those of long ago.
_WITNESS = """
import os, select, signal
def take(number):
    return number in signal.sigpending() and signal.sigwait([number]) > 0
old = ()
while True:
    if not select.select([0], [], [], 1)[0]:
        list(map(take, old))
        old = signal.sigpending()
    elif asked := os.read(0, 1):
        old = ()
        os.write(1, bytes([take(asked[0])]))
    else:
        break
"""


class Child:
    """Make it before any thread, so that all threads have the signals blocked."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self._witness: subprocess.Popen[bytes] | None = None
        if sys.platform == "win32":
            signal.signal(signal.SIGINT, lambda *_: None)  # the console sends it to the job too
            self._process = subprocess.Popen(command, env=environment)
            return
        kept = {getattr(signal, f"SIG{name}") for name in _NOT_PASSED_ON}
        self._signals = signal.valid_signals() - kept
        mask, parent = signal.pthread_sigmask(signal.SIG_BLOCK, self._signals), os.getpid()
        libc = ctypes.CDLL(None)
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, it leaves no status

        def prepare_child() -> None:
            if sys.platform == "linux":  # SIGKILL is the one signal that cannot be passed on
                libc.prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)
            if os.getppid() != parent:
                os._exit(1)
            signal.signal(signal.SIGCHLD, on_child)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        # It has the job's arguments, so that `pkill -f` matches both or neither.
        self._witness = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WITNESS, *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )
        # Launchers such as MPICH's give each rank a descriptor.
        self._process = subprocess.Popen(
            command,
            env=environment,
            close_fds=False,
            preexec_fn=prepare_child,  # noqa: PLW1509
        )
        threading.Thread(target=self._pass_signals_on, daemon=True).start()

    @property
    def pid(self) -> int:
        return self._process.pid

    def _pass_signals_on(self) -> None:
        while True:
            number = signal.sigwait(self._signals)
            time.sleep(_SPREAD)
            with contextlib.suppress(ProcessLookupError):
                has_left_the_group = os.getpgid(self.pid) != os.getpgrp()
                if not self._was_witnessed(number) or has_left_the_group:
                    self._process.send_signal(number)
                elif number in signal.sigpending():  # for the witness, the two have become one
                    signal.sigwait([number])

    def _was_witnessed(self, number: int) -> bool:
        assert self._witness and self._witness.stdin and self._witness.stdout
        try:
            self._witness.stdin.write(bytes([number]))
            return self._witness.stdout.read(1) == b"\1"
        except (OSError, ValueError):  # it has been killed
            return False

    def wait(self, seconds: float) -> int | None:
        """Its status, which is negative for a signal, or None if it still runs."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode

    def job_processes(self) -> dict[int, _processes.Status] | None:
        """It and all below it. None if the system does not show them."""
        found = _processes.descendants(os.getpid())
        if found and self._witness:
            found.pop(self._witness.pid, None)
        return found

    def end_the_job(self, known: set[int], grace: float) -> None:
        """`known` are processes of the job that may have left its tree."""
        if sys.platform == "linux":  # or what a process starts as it ends would escape
            ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, ctypes.c_ulong(1), 0, 0, 0)
        pids = {self.pid, *known, *(self.job_processes() or ())}
        _send(signal.SIGTERM, pids)
        deadline = time.monotonic() + grace
        while pids and time.monotonic() < deadline:
            self.wait(0)
            time.sleep(0.05)
            pids = {pid for pid in pids if not _processes.has_ended(pid)}
        _send(getattr(signal, "SIGKILL", signal.SIGTERM), {*pids, *(self.job_processes() or ())})

    def close(self) -> None:
        if self._witness:
            self._witness.kill()
            self._witness.wait()


def _send(number: int, pids: set[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def exit_as(status: int) -> NoReturn:
    """End this process as the job's did, without waiting for a thread that is stuck on a disk."""
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    if status < 0 and sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # or this core would replace the job's
        with contextlib.suppress(OSError):  # SIGKILL has no other action
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
        status = 128 - status  # the first process of a container ignores the default action
    os._exit(status)
