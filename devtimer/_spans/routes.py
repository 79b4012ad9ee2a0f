"""From a span's arguments to an open device and a stream, cached where that is safe."""

from __future__ import annotations

import atexit
import sys
from collections.abc import Callable
from typing import Any

from .. import _fork
from .._clocks.device import Device, open_device
from .._errors import queued_warnings
from ..backends import _selection
from ..backends._selection import Choice

_MOST_ROUTES = 1024

_routes: dict[tuple[str, str | None], _Route] = {}
_exit_hooks: list[Callable[[], None]] = []
_hooked: set[type] = set()
_warned_of_rivals = False


def at_exit(hook: Callable[[], None]) -> None:
    """Run a hook at exit, and before the exit hooks of each framework that gets used."""
    _exit_hooks.append(hook)
    atexit.register(hook)


def _open(choice: Choice) -> Device:
    adapter = choice.adapter
    index = adapter.current_device() if choice.device is None else choice.device
    device = open_device(choice.name, adapter, index)
    if adapter not in _hooked:
        _hooked.add(adapter)
        for hook in _exit_hooks:  # the last to be registered runs first
            atexit.unregister(hook)
            atexit.register(hook)
    return device


class _Route:
    """What a device string means, until the program imports something more."""

    __slots__ = ("choice", "rivals", "modules", "devices")

    def __init__(self, text: str, backend: str | None) -> None:
        self.choice = _selection.by_text(text, backend)
        ambiguous = backend is None and self.choice is not _selection.HOST
        self.rivals = _selection.rivals(text, self.choice) if ambiguous else []
        self.modules = len(sys.modules)
        self.devices: dict[int, Device] = {}


def resolve(device: object, stream: object, backend: str | None) -> tuple[Device, Any]:
    if stream is not None:
        choice = _selection.on_stream(device, stream, backend)
    elif isinstance(device, str):
        route = _routes.get((device, backend))
        if route is None or route.modules != len(sys.modules):
            if len(_routes) >= _MOST_ROUTES:
                _routes.clear()
            route = _routes[device, backend] = _Route(device, backend)
        choice = route.choice
        index = choice.device
        if index is None:
            index = choice.adapter.current_device()
        opened = route.devices.get(index)
        if opened is None:
            opened = route.devices[index] = _open(choice)
        stream = opened.backend.current_stream()
        if route.rivals and not _warned_of_rivals:
            _compare_queues(device, opened, stream, route.rivals)
        return opened, stream
    elif device is None:
        choice = _selection.by_default(backend)
    else:
        choice = _selection.by_object(device, backend)
    opened = _open(choice)
    return opened, opened.backend.current_stream() if choice.stream is None else choice.stream


def _compare_queues(text: str, device: Device, stream: Any, rivals: list[Choice]) -> None:
    global _warned_of_rivals
    handle = device.backend.native_handle(stream)
    for rival in rivals:
        if _selection.initialized_device(rival.adapter) is None:
            continue
        other = _open(rival).backend
        if handle is None or handle != other.native_handle(other.current_stream()):
            _warned_of_rivals = True
            queued_warnings.append(
                RuntimeWarning(
                    f"{text!r} is timed through {device.name}, but {rival.name} is in use on "
                    f"another queue, whose work the spans will miss. Pass backend={device.name!r} "
                    f"or backend={rival.name!r} to choose."
                )
            )
            return


def forget() -> None:
    global _warned_of_rivals
    _routes.clear()
    _warned_of_rivals = False


_fork.in_child(forget)
