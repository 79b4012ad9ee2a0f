"""Which file a profile goes to, and what becomes of an earlier one. No job overwrites another's."""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import platform
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from .. import _files, _processes
from .._analysis import storage
from .._analysis.data import Process
from .._notices import log_now

_USUAL_SAVE_INTERVAL = 30.0
_MISSED_SAVES = 2  # after these, a writer on another machine is taken to have ended


def file_name(pattern: str, rank: int, needs_rank: bool, needs_pid: bool, pid: int) -> str:
    """Fill in the fields, and add those without which two processes would share a file."""
    stem, extension = os.path.splitext(pattern)
    if "{pid}" not in pattern:
        if needs_rank and "{rank}" not in pattern:
            stem += "-{rank}"
        if needs_pid:
            stem += "-pid{pid}"
    name = stem + extension
    for field, value in ("rank", rank), ("pid", pid), ("host", platform.node()):
        name = name.replace(f"{{{field}}}", str(value))
    return name


@dataclass
class _Claim:
    name: str
    earlier: os.stat_result | None  # of the file whose permissions it takes
    written: tuple[int, int, int] | None = None  # what this process last left there


class Destination:
    """One thread at a time calls `write` and `withdraw`."""

    def __init__(self, started: float, is_restart: Callable[[], bool]) -> None:
        self._started, self._is_restart = started, is_restart
        self._writer = f"{_processes.machine()} {os.getpid()}"
        self._claims: dict[str, _Claim] = {}  # by the name that was wanted

    def encode(self, processes: list[Process]) -> bytes:
        return storage.encode_for_a_file([replace(p, saved_by=self._writer) for p in processes])

    def write(self, wanted: str, data: bytes) -> None:
        if _files.is_special(wanted):
            _files.write(wanted, data)
            return
        claim = self._claims.get(wanted) or self._claim(wanted)
        if claim.written and not self._still_holds(claim):
            self._remove_own_copies(wanted)
            claim = _Claim(claim.name, claim.earlier)
        while True:
            is_new = claim.written is None and not self._is_own_empty_file(claim.name)
            try:
                _files.write(claim.name, data, is_new, claim.earlier)
                break
            except FileExistsError:  # another job has just taken the name
                claim = _Claim(_spare_name(wanted), claim.earlier)
        claim.written, self._claims[wanted] = _stamp(claim.name), claim

    def withdraw(self, wanted: str) -> None:
        """Remove what was written under a name that has turned out to be the wrong one."""
        if (claim := self._claims.pop(wanted, None)) and self._still_holds(claim):
            with contextlib.suppress(OSError):
                os.remove(claim.name)

    def _still_holds(self, claim: _Claim) -> bool:
        return _stamp(claim.name) == claim.written or self._has_written(claim.name)

    def _has_written(self, name: str) -> bool:
        return [each.saved_by for each in _load(name)[:1]] == [self._writer]

    def _remove_own_copies(self, wanted: str) -> None:
        """Another job has taken this one for dead, and has kept its file as an attempt."""
        stem, extension = map(glob.escape, os.path.splitext(wanted))
        for copy in filter(self._has_written, glob.glob(f"{stem}.attempt*{extension}")):
            with contextlib.suppress(OSError):
                os.remove(copy)

    @staticmethod
    def _is_own_empty_file(name: str) -> bool:
        return os.path.isfile(name) and not os.path.getsize(name) and _is_this_users(name)

    def _claim(self, name: str) -> _Claim:
        """Move an earlier run's file out of the way. If it must stay, `write` finds that."""
        _files.remove_abandoned_drafts(name)
        if not os.path.isfile(name) or not _is_this_users(name):
            return _Claim(name, None)
        claim, earlier = _Claim(name, os.stat(name)), _load(name)
        if not os.path.getsize(name) or self._is_of_a_rival(name, earlier):
            return claim
        stem, extension = os.path.splitext(name)
        unfinished = any(
            p.cut_short or p.job_status or (p.periodic and not p.is_helper) for p in earlier
        )
        with contextlib.suppress(OSError):  # another process has moved it, or nothing can
            if earlier and (unfinished or all(p.periodic for p in earlier) or self._is_restart()):
                names = (f"{stem}.attempt{number}{extension}" for number in itertools.count(1))
                kept = next(each for each in names if not os.path.lexists(each))
                os.replace(os.path.realpath(name), kept)
                log_now("WARNING", f"devtimer has kept the profile of an earlier attempt as {kept}")
            else:
                for file in name, *self._rest_of_earlier_run(stem, extension):
                    _back_up(file)
        return claim

    def _rest_of_earlier_run(self, stem: str, extension: str) -> Iterator[str]:
        """The files of its workers and its failed attempts, which would be merged with ours."""
        ending = re.compile(rf"(-pid[\d-]+(\.attempt\d+)?|\.attempt\d+){re.escape(extension)}")
        for file in glob.glob(f"{glob.escape(stem)}*{glob.escape(extension)}"):
            with contextlib.suppress(OSError):
                is_candidate = ending.fullmatch(file, len(stem)) and _is_this_users(file)
                earlier = _load(file) if is_candidate else []
                if earlier and not self._is_of_a_rival(file, earlier):
                    yield file

    def _is_of_a_rival(self, name: str, earlier: list[Process]) -> bool:
        """Whether the job that wrote a file ran beside this one, or may still be running."""
        if not earlier:
            return False
        if max(each.saved_at for each in earlier) > self._started:
            return True
        if not any(each.periodic for each in earlier):
            return False
        machine, _, pid = earlier[0].saved_by.partition(" ")
        if machine == _processes.machine() and os.name == "posix" and pid.isdecimal():
            return int(pid) != os.getpid() and not _processes.has_ended(int(pid))
        silence = _MISSED_SAVES * max(earlier[0].saves_every, _USUAL_SAVE_INTERVAL)
        return time.time() - os.path.getmtime(name) < silence and not self._is_restart()


def _spare_name(wanted: str) -> str:
    """Processes on different hosts can have the same id."""
    stem, extension = os.path.splitext(wanted)
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (f"{stem}-pid{os.getpid()}{ending}{extension}" for ending in endings)
    return next(each for each in names if not os.path.lexists(each))


def _back_up(name: str) -> None:
    """Several backups are kept, since a run that ended with `sys.exit(1)` looks finished."""
    backups = [f"{name}.previous{number if number > 1 else ''}" for number in range(1, 10)]
    for newer, older in reversed(list(itertools.pairwise(backups))):
        if os.path.lexists(newer):
            os.replace(newer, older)
    os.replace(os.path.realpath(name), backups[0])


def _is_this_users(name: str) -> bool:
    return not hasattr(os, "geteuid") or os.stat(name).st_uid == os.geteuid()


def _stamp(name: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(name)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _load(name: str) -> list[Process]:
    try:
        return storage.load_without_histograms(name)
    except (OSError, ValueError):
        return []
