"""The kinds of saved file. Commands use them only through `FileKind`."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from .. import _files
from .._analysis.traces import is_trace
from .._files import Document
from .protocol import FileKind

# For each value of a file's `kind` field, the module whose `FILE_KIND` handles it. A module is
# imported only when it is needed, so that reading a profile does not load the operator runner.
_MODULES = {
    "profile": ".profiles",
    "benchmark": ".benchmarks",
    "ops": ".operators",
    "sweep": ".sweeps",
}


def kind_of(document: Document, origin: str) -> FileKind[Any]:
    if document["kind"] not in _MODULES:
        raise ValueError(
            f"{origin} is of kind {document['kind']!r:.40}, and this devtimer reads only "
            f"{', '.join(_MODULES)}; correct the kind, or upgrade devtimer"
        )
    kind: FileKind[Any] = import_module(_MODULES[document["kind"]], __name__).FILE_KIND
    return kind


def read(path: str) -> Document:
    """A trace of torch's profiler counts as a profile, which is read when it is loaded."""
    return {"kind": "profile"} if is_trace(path) else _files.read(path)
