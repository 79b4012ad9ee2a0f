"""The SYCL queues on which the program has put work.

dpctl has no public list of them. Its order manager, which sequences dpnp's work, keeps one.
"""

from __future__ import annotations

import functools
import gc
import sys
import threading
from collections.abc import Callable
from typing import Any

_last_seen: list[Any] = []  # a thread's list ends with the thread


def _manager() -> Any:
    utils = sys.modules.get("dpctl.utils")
    return utils and utils.SequentialOrderManager


def with_work() -> list[Any]:
    """In the order of their first use. Raises AttributeError if dpctl has moved its list."""
    manager = _manager()
    if manager is None:
        return []
    if hasattr(manager, "_map"):
        return list(manager._map.get())
    # After 0.22.1 each thread has a list of its own. This thread's comes first.
    queues = list(manager._get_map())
    for local in vars(manager).values():
        if isinstance(local, threading.local):
            queues += (queue for each in _values_in_every_thread(local) for queue in list(each))
    if queues:
        _last_seen[:] = queues
    return queues or _last_seen[:]


def _values_in_every_thread(local: threading.local) -> list[dict[Any, Any]]:
    by_thread = (member for member in gc.get_referents(local) if isinstance(member, dict))
    attributes = [each for member in by_thread for each in list(member.values())]
    values = (value for each in attributes if isinstance(each, dict) for value in [*each.values()])
    return [value for value in values if isinstance(value, dict)]


def flag() -> Callable[[], object] | None:
    """A function that is false while no queue has had work, where there is a quick one."""
    if "dpctl.utils" not in sys.modules:
        return functools.partial(sys.modules.get, "dpctl.utils")
    manager = getattr(sys.modules["dpctl.utils"], "SequentialOrderManager", None)
    return getattr(getattr(manager, "_map", None), "get", None)
