"""One process of a profile, from a trace's file."""

from __future__ import annotations

import os

from ..data import Process
from .events import read_events
from .summing import process_of


def read_trace(path: str | os.PathLike[str]) -> Process:
    return process_of(read_events(os.fspath(path)))
