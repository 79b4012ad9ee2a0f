"""Finds, signals and ends the process groups of the gate's sides.

As a script, it is the janitor's process. It imports nothing of devtimer, so that it starts quickly.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

_GRACE = 10.0  # seconds in which an interrupted side may clean up
_POLL = 0.02


def send(groups: set[int], number: int) -> set[int]:
    """Return the groups that the signal reached."""
    reached = set()
    for group in groups:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
            reached.add(group)
    return reached


def living(known: set[int], variable: str) -> set[int]:
    """The groups of the live processes that are in these groups, have this text in their
    environment, or descend from one that does either. Only Linux shows more than the known ones.
    """
    if sys.platform != "linux":
        return send(known, 0)
    group_of, children, related, text = {}, defaultdict(list), [], os.fsencode(variable)
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            state, parent, group, *_ = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            if state == b"Z" and len(os.listdir(folder / "task")) == 1:
                continue
            group_of[pid := int(folder.name)] = int(group)
            children[int(parent)].append(pid)
            if int(group) in known or text in (folder / "environ").read_bytes():
                related.append(pid)
    for pid in related:  # the list grows on the way
        related += children.pop(pid, ())
    return {group_of[pid] for pid in related} - {0, os.getpgrp()}


def kill(known: set[int], variable: str) -> None:
    send(known, signal.SIGSTOP)  # or they could start others in the meantime
    send(known | living(known, variable), signal.SIGKILL)


def interrupt_and_kill(known: set[int], variable: str) -> None:
    """Do as Ctrl-C does, and kill what has not ended in time."""
    groups, deadline = living(known, variable), time.monotonic() + _GRACE
    send(groups, signal.SIGINT)
    send(groups, signal.SIGCONT)
    while (groups := living(groups, variable)) and time.monotonic() < deadline:
        time.sleep(_POLL)
    kill(groups, variable)


def _be_the_janitor(parent_folder: str, variable_name: str) -> None:
    """Each line of the input lists the sides' groups. It ends when the gate does."""
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.SIG_IGN)
    with tempfile.TemporaryDirectory(prefix="devtimer-", dir=parent_folder) as folder:
        os.write(sys.stdout.fileno(), os.fsencode(folder) + b"\n")
        groups = set[int]()
        for line in sys.stdin:
            groups = set(map(int, line.split()))
        interrupt_and_kill(groups, f"{variable_name}={folder}{os.sep}")


if __name__ == "__main__":
    _be_the_janitor(*sys.argv[1:])
