"""Profiles as files. docs/files.md describes the format."""

from __future__ import annotations

import contextlib
from typing import Any

from .. import _files
from .._roles import PEERS
from .._statistics import Statistics
from .data import Process
from .roles import roles_of
from .schema import SAVED_FIELDS, File, little_endian
from .steps import Steps
from .traces import is_trace
from .traces.reading import read_trace

KIND = "profile"
_HISTORY_VALUES = 12_000_000  # in the windows of all of a file's processes; about 64 MB


def _fields(source: object, cls: type) -> dict[str, Any]:
    """A field that a file may lack is left out while it is zero, false or empty."""
    may_lack = SAVED_FIELDS[cls]
    values = ((name, getattr(source, name)) for name in may_lack)
    return {name: value for name, value in values if value or not may_lack[name]}


def _stored_statistics(row: Statistics) -> dict[str, Any]:
    indices = sorted(row.buckets.keys() | row.stand_ins.keys())
    stored = _fields(row, Statistics)
    stored["buckets"], stored["counts"] = indices, [row.buckets.get(i, 0) for i in indices]
    if row.stand_ins:
        stored["stand_ins"] = [row.stand_ins.get(i, 0) for i in indices]
    return stored


def _stored_steps(steps: Steps) -> dict[str, Any]:
    cost = steps.window_cost
    own = {path: column for path, column in steps.window_own.items() if column != cost[path]}
    return vars(steps) | {
        name: {path: little_endian(column).tobytes() for path, column in columns.items()}
        for name, columns in (("window_cost", cost), ("window_own", own))
    }


def _stored_process(process: Process, history_values: int) -> dict[str, Any]:
    stored = _fields(process, Process)
    stored["step_times"] = _stored_statistics(process.step_times)
    stored["rows"] = [
        {"path": path, "device": device} | _stored_statistics(row)
        for (path, device), row in process.rows.items()
    ]
    if process.history:
        waits = [path for path, role in roles_of([process]).items() if role == PEERS]
        stored["history"] = _stored_steps(process.history.narrowed(history_values, keep=waits))
    return stored


def encode(processes: list[Process], history_values: int = _HISTORY_VALUES) -> bytes:
    """If the histories have more values than this together, their lightest paths share a column."""
    stored = [_stored_process(each, history_values // len(processes)) for each in processes]
    return _files.encode(KIND, processes=stored)


def encode_for_a_file(processes: list[Process]) -> bytes:
    data = encode(processes)
    if len(data) > _files.MOST_BYTES:
        raise ValueError("the file would be too large to load again; save ranks to separate files")
    return data


def save(processes: list[Process], path: _files.PathLike) -> None:
    _files.write(path, encode_for_a_file(processes))


def processes_in(document: _files.Document, origin: _files.PathLike) -> list[Process]:
    return _files.content(document, KIND, File, origin).processes


def load(path: _files.PathLike) -> list[Process]:
    if is_trace(path):
        return [read_trace(path)]
    return processes_in(_files.read(path), path)


def load_without_histograms(path: _files.PathLike) -> list[Process]:
    """This is over twice as quick to load and merge. The rows' percentiles then mean nothing."""
    document = _files.read(path)
    with contextlib.suppress(KeyError, TypeError):  # the check below names whatever is damaged
        for row in (row for process in document["processes"] for row in process["rows"]):
            row["counts"], row["buckets"], row["stand_ins"] = [sum(row["counts"])], [0], []
    return processes_in(document, path)
