"""The `output` setting: which files this process writes, and what becomes of earlier ones."""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from .._notices import log_now
from .._settings import Settings
from .launchers import Job
from .recorder import Recorder

if TYPE_CHECKING:
    from .._analysis.data import Process

# `devtimer run` tells its workers three things, a line each: its process id, the folder in which
# to leave their profiles, and the pattern of the file into which it will merge them.
WORKERS_VARIABLE = "_DEVTIMER_WORKERS"


def _instructions() -> tuple[str, str, str]:
    runner, folder, merged, *_ = *os.environ.get(WORKERS_VARIABLE, "").split("\n", 2), "", ""
    return runner, folder, merged


def file_name(pattern: str, job: Job) -> str:
    """Fill in the fields, and add those without which two processes would share a file."""
    import platform

    stem, extension = os.path.splitext(pattern)
    if "{pid}" not in pattern:
        if "{rank}" not in pattern and (job.rank() or job.size() > 1):
            stem += "-{rank}"
        if job.is_helper():
            stem += "-pid{pid}"
    name = stem + extension
    for field, value in ("rank", job.rank()), ("pid", os.getpid()), ("host", platform.node()):
        name = name.replace(f"{{{field}}}", str(value))
    return name


class Saver:
    """One thread at a time calls its methods."""

    def __init__(self, settings: Settings, recorder: Recorder, job: Job) -> None:
        self._settings, self._recorder, self._job = settings, recorder, job
        self._started = time.time()
        self._claims: dict[str, str] = {}  # the file that is written, for each that was wanted
        self._written: dict[str, str] = {}  # the file last written, for each pattern
        self._last_saved: object = None
        self._complained = False

    def is_wanted(self) -> bool:
        return bool(self._settings.output or os.environ.get(WORKERS_VARIABLE))

    def prepare(self) -> None:
        """Import now what saving needs. A later import might fail, or might deadlock."""
        import glob  # noqa: F401
        import logging  # noqa: F401

        from .. import _environment
        from .._analysis import storage

        storage.encode([self._recorder.this_process(with_trace=False)])
        _environment.environment()

    def _patterns(self) -> list[str]:
        patterns = [self._settings.output] if self._settings.output else []
        runner, folder, merged = _instructions()
        if folder and runner != str(os.getpid()) and os.path.isdir(folder):
            # A file of its own, beside the merged one, would count a worker's spans twice.
            patterns = [pattern for pattern in patterns if pattern != merged]
            patterns.append(os.path.join(folder, f"{{pid}}-{self._started}.json"))
        return patterns

    def save(
        self, periodic: bool, cut_short: bool = False, between_rows: Callable[[], object] = bool
    ) -> bool:
        """Return whether there was anything to save. A failure is logged, and ends no job."""
        try:
            patterns = self._patterns()
            if not (patterns and (self._recorder.has_anything() or self._workers_files())):
                return False
            from .._analysis import storage

            process = self._recorder.this_process(False, between_rows)
            # SIGTERM is the ordinary end of a pool's worker.
            process.periodic, process.cut_short = periodic, cut_short and not self._job.is_helper()
            process.environment["pid"] = str(os.getpid())
            counts = [
                (key, row.count, row.unverified, row.total) for key, row in process.rows.items()
            ]
            progress = (process.steps, process.step_times.count, process.samples, process.counts)
            if periodic and self._settings.monitor:  # each save then shows that it is still alive
                process.saves_every = self._settings.longest_silence
            content = (patterns, counts, progress, process.still_running, process.dropped)
            processes = self.with_workers(process) if periodic else [process]
            is_news = process.saves_every or any(each is not process for each in processes)
            if all(p.is_empty and not p.still_running for p in processes) and not self._written:
                return False
            if (content, periodic, cut_short) != self._last_saved or is_news:
                for pattern in patterns:
                    self.write(pattern, lambda name: storage.save(processes, name))
                self._last_saved = (content, periodic, cut_short)
        except Exception as error:
            if not (self._complained and periodic):
                log_now("ERROR", f"devtimer could not save: {error}")
            self._complained = True
        return True

    def _workers_files(self) -> list[str]:
        """Under `devtimer run`, the files that this process's workers have left."""
        runner, folder, _ = _instructions()
        if runner != str(os.getpid()) or not os.path.isdir(folder):
            return []
        return [os.path.join(folder, n) for n in sorted(os.listdir(folder)) if n.endswith(".json")]

    def with_workers(self, own: Process) -> list[Process]:
        others = []
        for file in self._workers_files():
            try:
                others += _load(file)
            except (OSError, ValueError) as error:
                log_now("ERROR", f"devtimer has left out a worker's profile: {error}")
        return [own, *others] if not (own.is_empty and others) else others

    def write(self, pattern: str, save_as: Callable[[str], object]) -> None:
        wanted = file_name(pattern, self._job)
        if wanted not in self._claims:
            self._claims[wanted] = self._claim(wanted)
        name, before = self._claims[wanted], self._written.get(pattern)
        save_as(name)
        self._written[pattern] = name
        if before not in (None, name):  # the process has learnt its rank since the last save
            with contextlib.suppress(OSError, ValueError):
                if _writer_of(_load(str(before))) == _this_process():
                    os.remove(str(before))

    def _claim(self, name: str) -> str:
        """Move an earlier run's file out of the way, and return the name to write to."""
        from .. import _files

        _files.remove_abandoned_drafts(name)
        if not os.path.isfile(name) or not os.path.getsize(name):
            return name
        stem, extension = os.path.splitext(name)
        try:
            earlier = _load(name)
        except ValueError:
            earlier = []
        unfinished = all(p.periodic for p in earlier) or any(p.cut_short for p in earlier)
        if earlier and self._is_in_use(name, earlier):
            return f"{stem}-pid{os.getpid()}{extension}"
        if earlier and (unfinished or self._job.is_restart()):
            names = (f"{stem}.attempt{number}{extension}" for number in itertools.count(1))
            kept = next(each for each in names if not os.path.lexists(each))
            log_now("WARNING", f"devtimer has kept the profile of an earlier attempt as {kept}")
            os.replace(os.path.realpath(name), kept)
        else:
            for file in name, *self._rest_of_earlier_run(stem, extension):
                with contextlib.suppress(FileNotFoundError):  # another process has moved it
                    _back_up(file)
        return name

    def _rest_of_earlier_run(self, stem: str, extension: str) -> Iterator[str]:
        """The files of its workers and its failed attempts, which would be merged with ours."""
        import glob
        import re

        ending = re.compile(rf"(-pid\d+(\.attempt\d+)?|\.attempt\d+){re.escape(extension)}")
        for file in glob.glob(f"{glob.escape(stem)}*{glob.escape(extension)}"):
            with contextlib.suppress(OSError, ValueError):
                if ending.fullmatch(file, len(stem)) and os.path.getmtime(file) < self._started:
                    yield from [] if self._is_in_use(file, _load(file)) else [file]

    def _is_in_use(self, name: str, earlier: list[Process]) -> bool:
        """Whether the process that wrote a file is still running, and will write it again."""
        (host, pid), (this_host, this_pid) = _writer_of(earlier), _this_process()
        if not (earlier[0].periodic and pid.isdecimal()):
            return False
        if host != this_host or os.name != "posix":
            return os.path.getmtime(name) > self._started
        from .. import _files

        return pid != this_pid and _files.process_exists(int(pid))


def _back_up(name: str) -> None:
    """Several backups are kept, since a run that ended with `sys.exit(1)` looks finished."""
    backups = [f"{name}.previous{number if number > 1 else ''}" for number in range(1, 10)]
    for newer, older in reversed(list(itertools.pairwise(backups))):
        if os.path.lexists(newer):
            os.replace(newer, older)
    os.replace(os.path.realpath(name), backups[0])


def _load(name: str) -> list[Process]:
    from .._analysis import storage

    return storage.load(name)


def _writer_of(processes: list[Process]) -> tuple[str, str]:
    environment = processes[0].environment if processes else {}
    return environment.get("host", ""), environment.get("pid", "")


def _this_process() -> tuple[str, str]:
    import platform

    return platform.node(), str(os.getpid())
