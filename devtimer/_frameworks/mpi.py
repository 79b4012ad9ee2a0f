"""mpi4py. The time in its blocking calls is a wait for other ranks."""

from __future__ import annotations

import gc
import sys
from typing import TYPE_CHECKING, Any

from .._log.events import WAIT
from .protocol import Framework, PhaseLog

if TYPE_CHECKING:
    from .._patches import Patches

_CLASSES = ("Comm", "Intracomm", "Topocomm", "Request", "Message", "Win")
# Each has a twin in lower case for Python's objects, and some have ones that end in v or w.
_BLOCKING = {
    *("send", "ssend", "rsend", "recv", "sendrecv", "sendrecv_replace", "probe", "mprobe"),
    *("barrier", "bcast", "gather", "scatter", "allgather", "alltoall", "reduce", "allreduce"),
    *("reduce_scatter", "reduce_scatter_block", "scan", "exscan", "fence"),
    *("neighbor_allgather", "neighbor_alltoall", "wait", "waitany", "waitall", "waitsome"),
}


class MpiFramework(Framework):
    module = "mpi4py.MPI"

    def add_hooks(self, patches: Patches, log: PhaseLog) -> None:
        wrap = log.as_phase(WAIT)
        for cls in filter(None, (getattr(sys.modules[self.module], n, None) for n in _CLASSES)):
            methods = {n: m for n, m in vars(cls).items() if _is_blocking(n)}
            _set_all(cls, {name: _wrapped(method, wrap) for name, method in methods.items()})
            patches.on_undo(lambda cls=cls, methods=methods: _set_all(cls, methods))  # type: ignore[misc]


def _is_blocking(name: str) -> bool:
    return name.lower() in _BLOCKING or (name[-1] in "vw" and name[:-1].lower() in _BLOCKING)


def _wrapped(method: Any, wrap: Any) -> Any:
    return classmethod(wrap(method.__func__)) if isinstance(method, classmethod) else wrap(method)


def _set_all(cls: type, methods: dict[str, Any]) -> None:
    """The classes are immutable. Subclasses would miss the communicators that MPI itself makes."""
    import ctypes

    (namespace,) = gc.get_referents(vars(cls))
    namespace.update(methods)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))
