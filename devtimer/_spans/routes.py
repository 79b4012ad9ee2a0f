"""From a span's arguments to an open device and a stream, cached where that is safe."""

from __future__ import annotations

import atexit
import sys
from collections.abc import Callable
from typing import Any

from .. import _fork
from .._clocks.device import KEPT_LANES, Device, open_device
from .._clocks.lane import Lane
from .._errors import queued_warnings
from ..backends import _selection
from ..backends._selection import Choice

_MOST_ROUTES = 1024

_modules = sys.modules
_routes: dict[object, _Route] = {}
_known_streams: dict[object, tuple[Lane, object]] = {}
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

    __slots__ = ("choice", "index", "current_device", "rivals", "modules", "devices", "last")

    def __init__(self, text: str, backend: str | None) -> None:
        self.choice = _selection.by_text(text, backend)
        self.index = self.choice.device
        self.current_device = self.choice.adapter._device_getter()
        ambiguous = backend is None and self.choice is not _selection.HOST
        self.rivals = _selection.rivals(text, self.choice) if ambiguous else []
        self.modules = len(sys.modules)
        self.devices: dict[int, Device] = {}
        self.last: tuple[Any, Any, Any, Any, Any] = (None,) * 5  # most spans repeat the last


def resolve(spec: Any, stream: Any, backend: str | None) -> tuple[Device, Any, Lane | None]:
    """The device, the stream, and the stream's lane if it has one yet."""
    if stream is None and spec.__class__ is str:
        key = spec if backend is None else (spec, backend)
        route = _routes.get(key)
        if route is None or route.modules != len(_modules):
            if len(_routes) >= _MOST_ROUTES:
                _routes.clear()
            route = _routes[key] = _Route(spec, backend)
        index = route.index
        if index is None:
            index = route.current_device()
        last_index, current_stream, stream, lane, answer = route.last
        if index == last_index and current_stream() is stream and lane.listed:
            return answer  # type: ignore[no-any-return]
        device = route.devices.get(index)
        if device is None:
            device = route.devices[index] = _open(route.choice)
        adapter = device.backend
        stream = adapter.current_stream()
        if route.rivals and not _warned_of_rivals:
            _compare_queues(spec, device, stream, route.rivals)
        lane = device.lanes.get(adapter.stream_key(stream))
        if lane is not None and stream is lane.stream and not (lane.borrowed or route.rivals):
            getter = adapter._stream_getter(on_current_device=route.index is None)
            route.last = (index, getter, stream, lane, (device, stream, lane))
        return device, stream, lane
    # A stream that its lane holds cannot be freed, so its id is a safe key.
    known = id(spec) if stream is None and backend is None else (id(stream), backend, id(spec))
    entry = _known_streams.get(known)
    if entry is not None and entry[0].listed:
        lane = entry[0]
        return lane.device, lane.stream, lane
    if isinstance(spec, str) and stream is None:  # such as a member of a StrEnum
        return resolve("".join(spec), None, backend)
    if stream is not None:
        choice = _selection.on_stream(spec, stream, backend)
    elif spec is None:
        choice = _selection.by_default(backend)
    else:
        choice = _selection.by_object(spec, backend)
    device = _open(choice)
    found = device.backend.current_stream() if choice.stream is None else choice.stream
    found_lane = device.lanes.get(device.backend.stream_key(found))
    named = spec if stream is None else stream if isinstance(spec, str | None) else None
    fixed = named is not None and choice.device is not None
    if fixed and found_lane is not None and named is found_lane.stream:
        if len(_known_streams) >= KEPT_LANES:
            _known_streams.clear()
        _known_streams[known] = (found_lane, spec)
    return device, found, found_lane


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
    _known_streams.clear()
    _warned_of_rivals = False


_fork.in_child(forget)
