"""The job's files. Any of them may be on a stuck disk, so one thread of its own touches them."""

from __future__ import annotations

import glob
import itertools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _files
from .._analysis.data import Process
from .._output.launchers import Job

if TYPE_CHECKING:
    from .._output.destination import Destination

T = TypeVar("T")


class DiskThread:
    """Unlike an executor's thread, it does not hold up an exit."""

    def __init__(self) -> None:
        self._errands: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        threading.Thread(target=self._run, daemon=True).start()

    def submit(self, errand: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._errands.put((errand, future))
        return future

    def _run(self) -> None:
        while True:
            errand, future = self._errands.get()
            try:
                future.set_result(errand())
            except Exception as error:
                future.set_exception(error)


def files_of(pattern: str, processes: list[Process], pid: int) -> dict[str, list[Process]]:
    """`pid` is that of the command. A rank that has a `devtimer run` of its own gets a number."""
    from .._output.destination import file_name

    job, ranks = Job(), sorted({each.rank for each in processes})
    is_rank = any(each.size > 1 and each.environment.get("pid") == str(pid) for each in processes)
    needs_rank = len(ranks) == 1 and (job.size() > 1 or is_rank)
    files: dict[str, list[Process]] = {}
    for each in processes:
        files.setdefault(file_name(pattern, each.rank, needs_rank, False, pid), []).append(each)
    return files


class ProfileFiles:
    def __init__(self, pattern: str, started: float) -> None:
        from .._output.destination import Destination

        self._pattern, self._started = pattern, started
        self._destination: Destination = Destination(started, Job().is_restart)
        self._encoded: dict[str, tuple[object, bytes]] = {}
        self._written: dict[str, bytes] = {}
        self._complaint = ""

    def encode(self, processes: list[Process], pid: int) -> dict[str, bytes]:
        """Only the files whose processes have sent something new are encoded again."""
        before, self._encoded = self._encoded, {}
        for name, group in files_of(self._pattern, processes, pid).items():
            news = [
                (p.saved_at, p.periodic, p.died, p.cut_short, p.stalls, p.capture) for p in group
            ]
            is_same = name in before and before[name][0] == news
            self._encoded[name] = (
                before[name] if is_same else (news, self._destination.encode(group))
            )
        return {name: data for name, (_, data) in self._encoded.items()}

    def write(self, files: dict[str, bytes], is_last: bool = False) -> bool:
        """Return whether all were written. A pipe or a device gets only the last."""
        try:
            for name, data in files.items():
                if self._written.get(name) is not data and (is_last or not _files.is_special(name)):
                    self._destination.write(name, data)
                    self._written[name] = data
            for name in self._written.keys() - files.keys():  # the job's ranks were not known then
                self._destination.withdraw(name)
                del self._written[name]
        except OSError as error:
            if is_last or not self._complaint:
                print(f"devtimer could not save: {error}", file=sys.stderr)
            self._complaint = str(error)
            return False
        return True

    def of_other_ranks(self, own: set[int], size: int) -> Iterator[Process]:
        """What the job's other `devtimer run`s have saved, the lowest rank first."""
        from .._analysis import storage

        stem, extension = map(glob.escape, os.path.splitext(self._pattern))
        names = glob.glob(re.sub(r"\{(rank|pid|host)\}", "*", f"{stem}*{extension}"))
        for name in sorted(names, key=lambda each: (len(each), each)):
            try:
                is_fresh = os.path.isfile(name) and os.path.getmtime(name) > self._started
                found = storage.load_without_histograms(name) if is_fresh else []
            except (OSError, ValueError):
                continue
            of_this_job = (p for p in found if p.size == size and p.saved_at > self._started)
            yield from itertools.filterfalse(lambda p: p.rank in own or p.is_helper, of_this_job)


def with_a_sign_of_life(processes: list[Process]) -> list[Process]:
    """Between two of a job's processes, its file must not look finished."""
    if not processes or any(each.periodic and not each.died for each in processes):
        return processes
    last = max(processes, key=lambda each: (not each.is_helper, each.saved_at))
    running = replace(last, periodic=True, died=False, saves_every=0.0)
    return [running if each is last else each for each in processes]
