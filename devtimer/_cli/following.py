"""The profile files of a running job, read again as they change."""

from __future__ import annotations

import glob
import os
import re
from typing import NamedTuple

from .._analysis import storage
from .._analysis.data import Process

_ATTEMPT = re.compile(r"\.attempt\d+(\.[^./]*)?$")
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")


class _Read(NamedTuple):
    stamp: tuple[int, int, int]
    modified: float
    processes: list[Process]
    problem: str


class Followed:
    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._files: dict[str, _Read] = {}
        self._families: set[tuple[str, str]] = set()  # what comes before and after a rank's number

    def _matches(self, name: str) -> list[str]:
        if os.path.isfile(name):
            return [name]
        if os.path.isdir(name):
            name = os.path.join(glob.escape(name), "*.json")
        # A name such as run.json becomes run-0.json when the job has several ranks.
        stem, extension = os.path.splitext(name)
        found = glob.glob(re.sub(r"\{(rank|pid|host)\}", "*", name))
        return found or glob.glob(f"{glob.escape(stem)}-[0-9]*{glob.escape(extension)}")

    def _paths(self) -> set[str]:
        paths = {path for name in self._names for path in self._matches(name)}
        for before, after in self._families:
            candidates = glob.glob(f"{glob.escape(before)}[0-9]*{glob.escape(after)}")
            paths.update(c for c in candidates if c[len(before) : len(c) - len(after)].isdecimal())
        current = {path for path in paths if not _ATTEMPT.search(path)}
        return {os.path.realpath(path) for path in current or paths if os.path.isfile(path)}

    def refresh(self) -> bool:
        """Return whether anything has changed."""
        before, families = self._files, len(self._families)
        self._files = {}
        for path in sorted(self._paths()):
            try:
                self._files[path] = self._read(path, before.get(path))
            except FileNotFoundError:  # a restarted job has just moved it
                continue
        has_changed = self._files.keys() != before.keys() or any(
            read is not before[path] for path, read in self._files.items()
        )
        return (len(self._families) > families and self.refresh()) or has_changed

    def _read(self, path: str, earlier: _Read | None) -> _Read:
        status = os.stat(path)
        stamp = (status.st_mtime_ns, status.st_size, status.st_ino)
        if earlier is not None and earlier.stamp == stamp:
            return earlier
        try:
            processes = storage.load_without_histograms(path)
        except (OSError, ValueError) as error:  # it may be half copied, so what it last held stays
            last = earlier or _Read(stamp, status.st_mtime, [], "")
            return last._replace(stamp=stamp, problem=str(error))
        # The shell has expanded run-*.json, so later ranks' files must be found from these.
        number = _LAST_NUMBER.search(path, len(os.path.dirname(path)))
        if number and any(p.size > 1 and p.rank == int(number[0]) for p in processes[:1]):
            self._families.add((path[: number.start()], path[number.end() :]))
        return _Read(stamp, status.st_mtime, processes, "")

    @property
    def processes(self) -> list[Process]:
        return [process for read in self._files.values() for process in read.processes]

    @property
    def problems(self) -> list[str]:
        return [read.problem for read in self._files.values() if read.problem]

    def ages(self, now: float) -> dict[int, float]:
        """For each rank, the seconds since its newest file was written."""
        oldest_first = sorted(self._files.values(), key=lambda read: read.modified)
        ages = {}
        for read in oldest_first:
            # A file of several ranks is written again whenever one of them has sent something.
            newest = max((process.saved_at for process in read.processes), default=0.0)
            for process in sorted(read.processes, key=lambda each: each.saved_at):
                ages[process.rank] = now - read.modified + newest - process.saved_at
        return ages
