"""Reads the saved runs that make up one side of a comparison."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from .. import _files
from .._benchmarking.entries import Medians
from . import kind_of
from . import read as read_document

_MOST_RUNS = 1000


def files_of(given: Iterable[str]) -> list[str]:
    """Each name is a file, a folder of .json files, or a pattern such as "old-*.json"."""
    paths: list[str] = []
    for name in given:
        is_pattern = not os.path.exists(name) and any(sign in name for sign in "*?")
        if not (is_pattern or os.path.isdir(name)):
            paths.append(name)
            continue
        found = sorted(glob.glob(name if is_pattern else os.path.join(glob.escape(name), "*.json")))
        if not found:
            lack = "matches no file" if is_pattern else "has no .json file"
            raise ValueError(f"{name} {lack}; save a run there first")
        paths += found
    paths = list({os.path.realpath(path): path for path in paths}.values())
    if len(paths) > _MOST_RUNS:
        raise ValueError(f"{len(paths)} runs are too many for one side; the limit is {_MOST_RUNS}")
    return paths


def would_read(given: Sequence[str], path: str) -> bool:
    """Whether a file, once it exists, is among those that these names stand for."""
    real = os.path.realpath(path)
    for name in map(os.path.realpath, given):
        pattern = os.path.join(glob.escape(name), "*.json") if os.path.isdir(name) else name
        if real == name or PurePath(real).match(pattern):
            return True
    return real in map(os.path.realpath, files_of(given))


def read(paths: list[str]) -> list[Medians]:
    """One run for each file. All must be of one kind."""
    runs, first_kind = [], None
    for path in paths:
        document = read_document(path)
        first_kind = first_kind or document["kind"]
        if document["kind"] != first_kind:
            raise ValueError(
                f"{paths[0]} is {_files.a_file_of(first_kind)} and {path} "
                f"{_files.a_file_of(document['kind'])}; compare two of the same kind"
            )
        kind = kind_of(document, path)
        runs.append(kind.medians(kind.load(document, path)))
    return runs
