"""Leaves no side and no temporary folder behind, however the gate ends."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import threading
from typing import Any

from .._benchmarking.turns import VARIABLE
from . import process_groups


class Janitor:
    """A process that owns the gate's temporary folder, and outlives a gate that is killed.

    When the gate ends, it interrupts the sides that are left, and then removes the folder.
    """

    def __enter__(self) -> Janitor:
        if os.name != "posix":
            raise ValueError("the paired gate needs Linux or macOS; compare saved files instead")
        self._groups: dict[str, set[int]] = {}
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", process_groups.__file__, tempfile.gettempdir(), VARIABLE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stdout is not None
        self.folder = os.fsdecode(self._process.stdout.readline()).removesuffix("\n")
        if not self.folder:
            self._process.communicate()
            raise OSError(f"the gate could not make a folder in {tempfile.gettempdir()}")
        self._replaced: dict[int, Any] = {}
        self._replace(signal.SIGTERM, signal.SIG_DFL, self._finish_and_die)
        self._replace(signal.SIGHUP, signal.SIG_DFL, self._finish_and_die)
        # A background job ignores SIGINT. The sides would inherit that, but not a handler.
        self._replace(signal.SIGINT, signal.SIG_IGN, lambda *_: None)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._replaced.items():
            signal.signal(number, handler)
        self._process.communicate()

    def _replace(self, number: int, usual: object, handler: Any) -> None:
        is_main_thread = threading.current_thread() is threading.main_thread()
        if is_main_thread and signal.getsignal(number) is usual:
            self._replaced[number] = signal.signal(number, handler)

    def _finish_and_die(self, number: int, frame: object) -> None:
        """A container ends with its first process, so the gate waits for the cleaning."""
        self.__exit__()
        signal.raise_signal(number)

    def watch(self, label: str, groups: set[int]) -> None:
        """These are now the process groups of a side."""
        assert self._process.stdin is not None
        self._groups[label] = groups
        numbers = (str(group) for each in self._groups.values() for group in each)
        self._process.stdin.write(" ".join(numbers).encode() + b"\n")
