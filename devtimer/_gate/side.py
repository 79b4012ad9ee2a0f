"""One of the two programs of the paired gate: its processes, its output and its messages."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._benchmarking.turns import VARIABLE
from . import process_groups
from .janitor import Janitor

Message = dict[str, Any]

_POLL = 0.02
_LONGEST_ADDRESS = 103  # bytes, on macOS; Linux takes 107
_LAST_BYTES, _LAST_LINES = 8000, 25


class BoundCall(NamedTuple):
    """How to start one side's program."""

    label: str  # "old" or "new"
    command: str | Sequence[str]  # a text is given to the shell
    folder: str | None = None
    environment: Mapping[str, str] | None = None


class HungError(Exception):
    """The program sent no message for too long."""


class Side:
    """A running program. It leaves no process behind when its `with` block ends."""

    def __init__(self, program: BoundCall, timeout: float, janitor: Janitor) -> None:
        self.label, self._program, self._timeout = program.label, program, timeout
        self._janitor = janitor
        self._address = os.path.join(janitor.folder, f"to-{self.label}")
        self._variable = f"{VARIABLE}={self._address}\0"
        self._process: subprocess.Popen[bytes] | None = None
        self._connection: socket.socket | None = None
        self._groups: set[int] = set()
        self._unread = b""

    def __enter__(self) -> Side:
        with contextlib.ExitStack() as stack:
            if len(os.fsencode(self._address)) > _LONGEST_ADDRESS:
                raise ValueError(f"{self._address} is too long a path for a socket; shorten TMPDIR")
            self._listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            self._listener.bind(self._address)
            stack.callback(os.unlink, self._address)
            self._listener.listen()
            self._log = stack.enter_context(tempfile.TemporaryFile())
            stack.callback(self.interrupt)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def start(self) -> None:
        if self._process is not None:
            return
        program = self._program
        self._process = subprocess.Popen(
            program.command,
            shell=isinstance(program.command, str),
            cwd=program.folder,
            env={"PYTHONUNBUFFERED": "1", **(program.environment or os.environ)}
            | {VARIABLE: self._address},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )
        self._find_groups()

    def _find_groups(self) -> None:
        """A launcher such as `timeout` or torchrun starts process groups of its own."""
        assert self._process is not None
        known = self._groups | {self._process.pid}
        self._groups = process_groups.living(known, self._variable)
        self._janitor.watch(self.label, self._groups)

    def pause(self) -> None:
        """Idle worker threads spin for a while, and would take cores from the other side."""
        process_groups.send(self._groups, signal.SIGSTOP)

    def resume(self) -> None:
        process_groups.send(self._groups, signal.SIGCONT)

    def interrupt(self) -> None:
        """End a program that may still be running, and let it clean up first."""
        self._end(process_groups.interrupt_and_kill)

    def _end(self, end_groups: Callable[[set[int], str], None]) -> None:
        if self._listener.fileno() < 0:  # it has been ended
            return
        self._listener.close()  # a program that goes on must not wait for further turns
        try:
            end_groups(self._groups, self._variable)
        finally:
            self.hang_up()
        self._groups = set()
        self._janitor.watch(self.label, self._groups)
        if self._process is not None:
            self._process.wait()

    def hang_up(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection, self._unread = None, b""

    def _is_ready(self, channel: socket.socket, deadline: float) -> bool:
        """Wait for something to read. False if the program ends first."""
        assert self._process is not None
        poller = select.poll()
        poller.register(channel, select.POLLIN)
        while not poller.poll(_POLL * 1e3):
            if self._process.poll() is not None:
                return False
            if time.monotonic() > deadline:
                raise HungError
        return True

    def speaks_within(self, seconds: float) -> bool:
        """Whether the program connects or ends so soon. A shorter time-out is left to act."""
        self.start()
        try:
            if seconds < self._timeout:
                self._is_ready(self._listener, time.monotonic() + seconds)
        except HungError:
            return False
        return True

    def next_offer(self, then_pause: bool = False) -> Message | None:
        """Let the program run until it offers a benchmark or ends a turn. None if it ends first."""
        self.start()
        deadline = time.monotonic() + self._timeout
        while self._is_ready(self._listener, deadline):
            self._connection, _ = self._listener.accept()
            if (offer := self._receive()) is not None:
                if then_pause:
                    self.pause()  # at once, as workers would run ahead during the search
                self._find_groups()
                if then_pause:
                    self.pause()
                return offer
        self._end(process_groups.kill)  # what it left running
        return None

    def _receive(self) -> Message | None:
        assert self._connection is not None
        deadline = time.monotonic() + self._timeout
        while not self._unread.endswith(b"\n"):
            data = b""
            if self._is_ready(self._connection, deadline):
                with contextlib.suppress(ConnectionError):
                    data = self._connection.recv(1 << 16)
            if not data:
                self.hang_up()
                return None
            self._unread += data
        message: Message = json.loads(self._unread)
        self._unread = b""
        return message

    def _send(self, order: Message) -> None:
        if self._connection is not None:
            with contextlib.suppress(ConnectionError):  # the next read shows it
                self._connection.sendall(json.dumps(order).encode() + b"\n")

    def ask(self, **order: object) -> Message | None:
        """None if the program hung up without an answer."""
        self._send(order)
        return None if self._connection is None else self._receive()

    def release(self, order: Message | None = None) -> None:
        self._send(order or {"do": "go on"})
        self.hang_up()

    @property
    def status(self) -> int | None:
        return None if self._process is None else self._process.returncode

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def ending(self) -> str:
        status = self.status or 0
        return f"by signal {-status}" if status < 0 else f"with status {status}"

    def last_output(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        data = os.pread(self._log.fileno(), _LAST_BYTES, max(0, size - _LAST_BYTES))
        lines = [line for line in data.decode(errors="replace").splitlines() if line.strip()]
        return "\n".join(lines[-_LAST_LINES:])
