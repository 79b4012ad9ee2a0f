"""One run of a job, from its start to its last save."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent import futures
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from functools import partial

from .. import _files, _processes, _spool
from .._analysis.data import Process
from .._errors import describe
from .captures import CapturedTraces
from .child import Child
from .command import recording_environment
from .hangs import HangWatch
from .onlooker import Onlooker
from .outputs import DiskThread, ProfileFiles, files_of, with_a_sign_of_life
from .parts import Parts, has_measured, take_parts

HUNG = 113  # the exit status of a job that was ended for a stall
_LOOK_EVERY = 0.2
_COST_OF_SAVING = 0.02  # of a core
_DISK_PATIENCE = 2.0
_LAST_SAVES_PATIENCE = 3.0  # a signal can end a shell at once, while the processes below it save
_GRACE = 10.0  # between SIGTERM and SIGKILL, for a stalled job


@dataclass
class Options:
    output: str = ""
    trace: str = ""
    has_phases: bool = True
    ends_a_hung_job: bool = False
    steps: Sequence[str] = ()
    spans: Sequence[str] = ()
    trackers: Sequence[str] = ()
    captures_kernels: bool = False


def _say(words: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        print(f"devtimer: {words}", file=sys.stderr, flush=True)


class SupervisedJob:
    def __init__(self, command: list[str], variables: dict[str, str], options: Options) -> None:
        self._options, self._started = options, time.time()
        self._files = ProfileFiles(options.output, self._started) if options.output else None
        self._instructions = _make_spool(options)
        environment = dict(os.environ)
        if self._instructions:
            variables = variables | _spool.as_environment(self._instructions)
            environment = recording_environment(variables)
        try:
            self._child = Child(command, environment)
        except OSError:
            self._remove_spool()
            raise
        self._parts, self._disk = Parts(), DiskThread()
        self._captures = CapturedTraces(options.output)
        other_ranks = self._files.of_other_ranks if self._files else None
        onlooker = Onlooker(self._child.job_processes, time.monotonic())
        self._watch = HangWatch(onlooker, self._disk, other_ranks, options.ends_a_hung_job)
        self._verdicts: dict[str, _spool.StallVerdict] = {}
        self._remote: Future[list[_spool.Part]] | None = None
        self._saving: Future[bool] | None = None
        self._save_after = 0.0

    def wait(self) -> int:
        """Return the command's status, or `HUNG` if it is still running and must be ended."""
        has_failed = False
        while (status := self._child.wait(_LOOK_EVERY)) is None:
            try:
                self._collect()
                self._watch.look(self._parts, time.monotonic())
                self._send_verdicts()
                self._save_in_passing()
            except Exception as error:  # if this process ended, so would the job
                if not has_failed:
                    _say(f"the profile may be incomplete: {describe(error)}")
                has_failed = True
            if self._watch.must_end:
                return HUNG
        return status

    @property
    def is_recording(self) -> bool:
        return self._instructions is not None

    @property
    def is_hung(self) -> bool:
        return self._watch.must_end

    def _collect(self) -> None:
        if self._instructions is None:
            return
        folder, shared = self._instructions.folder, self._instructions.shared_folder
        with contextlib.suppress(OSError):  # a cleaner of old files may have removed it
            os.mkdir(folder, 0o700)
        gone = self._parts.gone()
        parts = take_parts(folder)
        if self._remote is None or self._remote.done():
            parts += self._remote.result() if self._remote else []
            self._remote = self._disk.submit(partial(take_parts, shared))
        self._parts.update(parts, gone, time.monotonic())

    def _send_verdicts(self) -> None:
        if self._instructions and (verdicts := self._watch.verdicts) != self._verdicts:
            self._verdicts = verdicts
            self._disk.submit(
                partial(_spool.send_verdicts, self._instructions.shared_folder, verdicts)
            )
            _spool.send_verdicts(self._instructions.folder, verdicts)

    def _save_in_passing(self) -> None:
        is_free = self._saving is None or self._saving.done()
        if not (self._files and is_free and time.monotonic() > self._save_after):
            return
        began = time.monotonic()
        processes = self._parts.profile(self._watch.leads, self._watch.stalls)
        processes = self._captures.added_to(processes)
        # A program may insist on making the output's folder itself, so nothing is written early.
        soonest = min((lead.hang_after / 2 for lead in self._watch.leads), default=0.0)
        if any(not p.is_empty for p in processes) or (
            processes and time.time() > self._started + soonest
        ):
            files = self._files.encode(with_a_sign_of_life(processes), self._child.pid)
            self._saving = self._disk.submit(partial(self._files.write, files))
        self._save_after = began + (time.monotonic() - began) / _COST_OF_SAVING

    def conclude(self, status: int) -> list[Process]:
        """Take what the processes last sent, and save it."""
        deadline = time.monotonic() + (_LAST_SAVES_PATIENCE if status < 0 else 0.0)
        self._collect()
        while time.monotonic() < deadline and self._has_unsaved_processes():
            time.sleep(0.05)
            self._collect()
        deadline = time.monotonic() + _DISK_PATIENCE
        for _ in range(2):  # the first reading of the shared folder may have begun too early
            wait(filter(None, [self._remote]), max(0.0, deadline - time.monotonic()))
            self._collect()
        self._parts.end_all()
        leads = [lead for lead in self._watch.leads if lead.key in self._parts.live]
        processes = self._parts.profile(leads, self._watch.stalls)
        began = time.monotonic()
        processes = self._captures.added_to(processes, is_last=True)
        deadline += time.monotonic() - began
        if status and not self.is_hung:
            processes = [self._with_failure(each, status) for each in processes]
        self._save_for_good(processes, deadline - time.monotonic())
        return processes

    def _has_unsaved_processes(self) -> bool:
        return any(has_measured(p) and p.process.periodic for p in self._parts.live.values())

    def _with_failure(self, process: Process, status: int) -> Process:
        """A process cannot learn that it ended with `sys.exit(1)`."""
        is_first = process.environment.get("pid") == str(self._child.pid) and not process.died
        return replace(process, cut_short=process.cut_short or is_first, job_status=status)

    def _save_for_good(self, processes: list[Process], patience: float) -> None:
        files, traces = self._files, self._traces(processes)
        profiles = files.encode(processes, self._child.pid) if files and processes else {}
        saved: list[bool] = []

        def save() -> None:
            saved.append(not files or files.write(profiles, is_last=True))
            self._remove_shared()
            for name, data in traces.items():
                _files.write(name, data)

        try:
            self._disk.submit(save).result(max(patience, _LOOK_EVERY))
        except (OSError, futures.TimeoutError) as error:
            if traces:
                _say(f"could not save the trace: {str(error) or 'the disk is too slow'}")
        if profiles and not any(saved):
            self._keep_elsewhere(profiles)

    def _traces(self, processes: list[Process]) -> dict[str, bytes]:
        if not self._options.trace:
            return {}
        from .._render.trace import chrome_json

        traced = [each for each in processes if each.trace]
        if not traced:
            _say("there is no trace to save, since no process with spans got as far as its exit")
        files = files_of(self._options.trace, traced, self._child.pid)
        return {name: chrome_json(group) for name, group in files.items()}

    @staticmethod
    def _keep_elsewhere(files: dict[str, bytes]) -> None:
        with contextlib.suppress(OSError):
            folder = tempfile.mkdtemp(prefix="unsaved-profile-")
            for name, data in files.items():
                _files.write(os.path.join(folder, os.path.basename(name)), data)
            _say(f"the profile could not be saved where it was asked for, and is in {folder}")

    def end(self) -> None:
        here = _processes.machine()
        known = {part.pid for part in self._parts.live.values() if part.machine == here}
        self._child.end_the_job(known, _GRACE)

    def close(self) -> None:
        self._child.close()
        self._remove_spool()
        if self.is_hung:  # its processes have saved once more
            wait([self._disk.submit(self._remove_shared)], _LOOK_EVERY)

    def _remove_spool(self) -> None:
        if self._instructions:
            shutil.rmtree(self._instructions.folder, ignore_errors=True)

    def _remove_shared(self) -> None:
        if self._instructions:
            shutil.rmtree(self._instructions.shared_folder, ignore_errors=True)


def _make_spool(options: Options) -> _spool.Instructions | None:
    """Other machines get a folder beside the output, which they are likeliest to share."""
    prefix = f"devtimer-run-{_processes.machine()}-"
    try:
        _remove_abandoned_spools(prefix)
        folder = tempfile.mkdtemp(prefix=f"{prefix}{os.getpid()}-")
        beside = _files.nearest_existing_folder(options.output) if options.output else os.getcwd()
    except OSError as error:
        _say(
            f"the job runs without a profile, for lack of a temporary folder ({error}). Set TMPDIR."
        )
        return None
    shared = os.path.join(beside, f".devtimer-run-{secrets.token_hex(8)}")
    wishes = options.has_phases, options.steps, options.spans, options.trackers
    return _spool.Instructions(
        _processes.machine(), folder, shared, *wishes, options.captures_kernels
    )


def _remove_abandoned_spools(prefix: str) -> None:
    """SIGKILL leaves one behind."""
    with contextlib.suppress(OSError):
        for name in os.listdir(top := tempfile.gettempdir()):
            pid = name.removeprefix(prefix).partition("-")[0]
            if name.startswith(prefix) and pid.isdecimal() and _processes.has_ended(int(pid)):
                shutil.rmtree(os.path.join(top, name), ignore_errors=True)
