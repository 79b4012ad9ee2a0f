"""The *spool*: a folder through which a job's processes and `devtimer run` talk to each other.

Each process keeps one file there, which holds its *part* of the profile. `devtimer run` answers
with its verdicts on stalls. Parts are pickles, so that a process needs no package but devtimer.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import pickle
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ._analysis.data import Process
from ._analysis.stalls import Standstill
from ._processes import machine
from ._settings import RUN_VARIABLE

_ANCESTORS_VARIABLE = "_DEVTIMER_ANCESTORS"
PART, VERDICTS = ".part", "verdicts.json"
_DATA_MODULES = (
    *("devtimer._spool", "devtimer._records", "devtimer._statistics", "devtimer._verdict"),
    *(f"devtimer._analysis.{name}" for name in ("data", "kernels", "samples", "stalls", "steps")),
)
_STANDARD_NAMES = {("array", "array"), ("array", "_array_reconstructor")}


class Instructions(NamedTuple):
    """What `devtimer run` tells every process below it."""

    machine: str
    folder: str
    shared_folder: str  # for processes on other machines, which make it if they need it
    has_phases: bool
    steps: Sequence[str] = ()  # these are what --step, --span and --log were given
    spans: Sequence[str] = ()
    trackers: Sequence[str] = ()
    captures_kernels: bool = False


@dataclass
class Part:
    process: Process
    key: str  # no other process has the same, even with the same id
    ancestors: list[str]  # the keys of the Python processes above it
    machine: str
    pid: int
    began: int  # in nanoseconds since 1970
    sender: int  # the id of the thread that sent it
    hang_after: float
    standstill: Standstill | None


class StallVerdict(NamedTuple):
    began: float  # this tells the process's stalls apart
    is_unclear: bool
    message: str


class Spool:
    """One process's end of it."""

    def __init__(self, instructions: Instructions, ancestors: list[str]) -> None:
        self.instructions, self._ancestors = instructions, ancestors
        self._machine, self._began = machine(), time.time_ns()
        self._key = f"{self._machine}-{os.getpid()}-{self._began}"
        # A container has process ids of its own, and may share the temporary folder all the same.
        is_elsewhere = self._machine != instructions.machine
        self._is_remote = is_elsewhere and not os.path.isdir(instructions.folder)
        self._folder = instructions.shared_folder if self._is_remote else instructions.folder

    def pass_on_ancestry(self) -> None:
        os.environ[_ANCESTORS_VARIABLE] = " ".join([*self._ancestors, self._key])

    def for_a_forked_child(self) -> Spool:
        return Spool(self.instructions, [*self._ancestors, self._key])

    def send(self, process: Process, hang_after: float, standstill: Standstill | None) -> None:
        identity = (self._key, self._ancestors, self._machine, os.getpid(), self._began)
        part = Part(process, *identity, threading.get_native_id(), hang_after, standstill)
        if self._is_remote:
            with contextlib.suppress(FileExistsError):
                os.mkdir(self._folder, 0o700)
        with contextlib.suppress(FileNotFoundError):  # `devtimer run` has ended, or will make it
            _put(self._folder, self._key + PART, pickle.dumps(part))

    def place_for(self, name: str) -> str:
        """A path of this process's own, from which `devtimer run` can take a file."""
        return os.path.join(self._folder, f"{self._key}.{name}")

    def verdict(self) -> StallVerdict | None:
        try:
            return StallVerdict(*json.loads(_get(os.path.join(self._folder, VERDICTS)))[self._key])
        except (OSError, KeyError, ValueError):
            return None


def from_environment() -> Spool:
    instructions = Instructions(*json.loads(os.environ[RUN_VARIABLE]))
    return Spool(instructions, os.environ.get(_ANCESTORS_VARIABLE, "").split())


def as_environment(instructions: Instructions) -> dict[str, str]:
    return {RUN_VARIABLE: json.dumps(instructions), _ANCESTORS_VARIABLE: ""}


def send_verdicts(folder: str, verdicts: dict[str, StallVerdict]) -> None:
    _put(folder, VERDICTS, json.dumps(verdicts).encode())


def read_part(path: str) -> Part:
    part: Part = _PartReader(io.BytesIO(_get(path))).load()
    return part


class _PartReader(pickle.Unpickler):
    """A shared folder could be tampered with, so a part may name only classes of plain data."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _STANDARD_NAMES:
            return super().find_class(module, name)
        if module in _DATA_MODULES and "." not in name:
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module and found is not Spool:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a profile")


def _put(folder: str, name: str, data: bytes) -> None:
    _check_owner(os.stat(folder), folder)
    path = os.path.join(folder, name)
    with open(f"{path}.tmp", "wb") as file:
        file.write(data)
    os.replace(file.name, path)


def _get(path: str) -> bytes:
    with open(path, "rb") as file:
        _check_owner(os.fstat(file.fileno()), path)
        return file.read()


def _check_owner(status: os.stat_result, path: str) -> None:
    """Once a cleaner has removed the folder, another user could make one of its name."""
    if hasattr(os, "geteuid") and status.st_uid not in (0, os.geteuid()):
        raise PermissionError(f"{path} belongs to another user")
