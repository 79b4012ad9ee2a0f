"""The traces that `--kernels` has taken: reading each, and keeping it beside the output."""

from __future__ import annotations

import gzip
import os
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial

from .. import _files
from .._analysis.data import Process
from .._analysis.kernels import Capture, Kernels
from .._analysis.traces.reading import read_trace
from .._errors import describe
from .._output.destination import file_name
from .outputs import DiskThread

_PATIENCE = 60.0


class CapturedTraces:
    def __init__(self, output: str) -> None:
        stem = os.path.splitext(output or os.path.abspath("devtimer"))[0]
        self._pattern, self._thread = f"{stem}.kernels.json", DiskThread()
        self._taken: dict[str, Future[tuple[Kernels | None, Capture]]] = {}

    def added_to(self, processes: list[Process], is_last: bool = False) -> list[Process]:
        """Reading takes a while, so only the last call waits for it."""
        for each in processes:
            if each.capture and each.capture.file and each.capture.file not in self._taken:
                self._taken[each.capture.file] = self._thread.submit(partial(self._take, each))
        if is_last:
            wait(self._taken.values(), _PATIENCE)
        return list(map(self._with_kernels, processes))

    def _with_kernels(self, process: Process) -> Process:
        if not (process.capture and process.capture.file):
            return process
        taken = self._taken[process.capture.file]
        kernels, kept = (
            taken.result() if taken.done() else (None, Capture("it is still being read"))
        )
        capture = replace(process.capture, file=kept.file, fault=kept.fault)
        return replace(process, kernels=kernels, capture=capture)

    def _take(self, process: Process) -> tuple[Kernels | None, Capture]:
        assert process.capture is not None
        source, pid, kernels = process.capture.file, int(process.environment["pid"]), None
        name = (
            file_name(self._pattern, process.rank, process.size > 1, process.is_helper, pid) + ".gz"
        )
        try:
            kernels = read_trace(source).kernels
            with open(source, "rb") as file:
                _files.write(name, gzip.compress(file.read(), compresslevel=1))
            os.remove(source)
        except (OSError, ValueError) as error:
            return kernels, Capture(describe(error))
        return kernels, Capture(file=name)
