"""What the operating system shows of processes. Only Linux shows more than that one exists."""

from __future__ import annotations

import contextlib
import os
import platform
import re
from collections import defaultdict
from typing import NamedTuple

_BUSY_SHARE = 0.1  # of one core
_BUSY_BYTES = 256 << 10  # read or written in a second; a program's logs come to less


class Usage(NamedTuple):
    seconds: float = 0.0  # of processor time
    bytes: int = 0

    def is_work(self, since: Usage, seconds: float) -> bool:
        """Whether so much was used in so many seconds that it was not merely polling."""
        computed, moved = self.seconds - since.seconds, self.bytes - since.bytes
        return computed > _BUSY_SHARE * seconds or moved > _BUSY_BYTES * seconds


class Status(NamedTuple):
    parent: int
    state: str  # as `ps` shows it
    seconds: float  # of processor time
    childrens_seconds: float  # that of the children that it has waited for


def machine() -> str:
    """A name for the place within which process ids mean the same."""
    try:
        # Containers can share a host's name and yet be unable to see each other's processes.
        namespace = os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        namespace = 0
    return f"{re.sub(r'[^A-Za-z0-9.-]', '_', platform.node())[:64]}-{namespace}"


def _read(pid: int | str, name: str) -> bytes:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
    return b""


def status_of(pid: int) -> Status | None:
    fields = _read(pid, "stat").rpartition(b")")[2].split()
    if not fields:
        return None
    user, system, *children = (int(each) / os.sysconf("SC_CLK_TCK") for each in fields[11:15])
    return Status(int(fields[1]), fields[0].decode(), user + system, sum(children))


def has_ended(pid: int) -> bool:
    """False if that is unknown, as on Windows, where asking would harm the process."""
    if status := status_of(pid):
        return status.state == "Z"
    try:
        if os.name == "posix":
            os.kill(pid, 0)  # signal 0 only asks
    except (OSError, OverflowError) as error:
        return not isinstance(error, PermissionError)  # which means that it is another user's
    return False


def descendants(pid: int) -> dict[int, Status] | None:
    """None if the system does not show them."""
    if status_of(pid) is None:
        return None
    children = defaultdict(list)
    for each in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        if status := status_of(each):
            children[status.parent].append((each, status))
    found = children.pop(pid, [])
    for each, _ in found:  # the list grows on the way
        found += children.pop(each, ())
    return dict(found)


def bytes_moved(pid: int | str) -> int:
    """`pid` may also be "self", or "self/task/<id>" for one thread."""
    return sum(map(int, _read(pid, "io").split()[1:4:2]))


class Scheduling(NamedTuple):
    ran: float  # seconds
    waited_for_a_core: float
    wakings: int


def tasks_of(pid: int) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []


def scheduling(thread: str) -> Scheduling | None:
    """`thread` is "thread-self", a process's id for its main thread, or "<pid>/task/<id>"."""
    ran, waited, wakings = map(int, _read(thread, "schedstat").split() or (0, 0, 0))
    return Scheduling(ran / 1e9, waited / 1e9, wakings) if ran else None
