"""From a span's arguments to an open device and a stream, cached where that is safe."""

from __future__ import annotations

import atexit
import sys
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from .. import _fork
from .._clocks.device import Device, lane_count, open_device
from .._clocks.lane import Lane
from .._errors import queued_warnings
from ..backends import Backend, _selection
from ..backends._selection import Choice

_MOST_MEANINGS = 1024
_SPARE_ROUTES = 32

_modules = sys.modules
_meanings: dict[tuple[str, str | None], _Meaning] = {}
_routes: dict[object, _Route] = {}
_remembered = 0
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


class _Meaning(NamedTuple):
    """What a device string means, until the program imports something more."""

    choice: Choice
    rivals: list[Choice]
    modules: int


class _Route:
    """The lanes that one set of a span's arguments has led to, by what was current at the time."""

    __slots__ = ("adapter", "arguments", "modules", "lanes", "whereabouts")
    whereabouts: Callable[[], Hashable]

    def __init__(self, adapter: type[Backend], arguments: object) -> None:
        self.adapter = adapter
        self.arguments = arguments  # while they live, their ids are a safe key
        self.modules = len(_modules)
        self.lanes: dict[Hashable, Lane] = {}


def recall(spec: Any, stream: Any, backend: str | None) -> Lane | None:
    """The lane that `resolve` would find, if that is known without a search."""
    if stream is None and backend is None and (spec.__class__ is str or spec is None):
        route = _routes.get(spec)
    else:
        route = _routes.get((id(spec), id(stream), backend))
    if route is None or route.modules != len(_modules):
        return None
    lane = route.lanes.get(route.whereabouts())
    return lane if lane is not None and lane.listed else None


def resolve(spec: Any, stream: Any, backend: str | None) -> tuple[Device, Any, Lane | None]:
    """The device, the stream, and the stream's lane if it has one yet."""
    rivals: list[Choice] = []
    if stream is not None:
        choice = _selection.on_stream(spec, stream, backend)
    elif spec is None:
        choice = _selection.by_default(backend)
    elif spec.__class__ is Choice:
        choice = spec
    elif isinstance(spec, str):
        choice, rivals, _ = _meaning("".join(spec), backend)  # it may be a member of a StrEnum
    else:
        choice = _selection.by_object(spec, backend)
    device = _open(choice)
    if choice is _selection.HOST:
        return device, None, None
    found = device.backend.current_stream() if choice.stream is None else choice.stream
    undecided = rivals and not _warned_of_rivals
    if undecided:
        _compare_queues(spec, device, found, rivals)
    lane = device.lanes.get(device.backend.stream_key(found))
    if lane is not None and not undecided:
        whereabouts = _whereabouts(spec, stream, backend, choice, lane)
        if whereabouts is not None:
            _remember(spec, stream, backend, lane, whereabouts)
    return device, found, lane


def _meaning(text: str, backend: str | None) -> _Meaning:
    meaning = _meanings.get((text, backend))
    if meaning is None or meaning.modules != len(_modules):
        if len(_meanings) >= _MOST_MEANINGS:
            _meanings.clear()
        choice = _selection.by_text(text, backend)
        ambiguous = backend is None and choice is not _selection.HOST
        rivals = _selection.rivals(text, choice) if ambiguous else []
        meaning = _meanings[text, backend] = _Meaning(choice, rivals, len(_modules))
    return meaning


def _is_plain(spec: object) -> bool:
    return spec is None or spec.__class__ is str


def _whereabouts(
    spec: Any, stream: Any, backend: str | None, choice: Choice, lane: Lane
) -> Callable[[], Hashable] | None:
    """A quick question whose answer decides the lane, or None if each span must search."""
    if stream is None and _is_plain(spec):
        if lane.borrowed or (spec is None and backend is not None):
            return None
        ask = lane.backend._whereabouts(any_device=choice.device is None)
        return ask if spec is not None else _selection.while_default(choice, ask)
    # Only the lane's own stream may be kept alive, and never an array.
    named = spec if stream is None else stream if _is_plain(spec) else None
    if choice.device is None or named is None or named is not lane.stream:
        return None
    # One borrowed object can mean a different stream in each thread.
    return partial(lane.backend.stream_key, named) if lane.borrowed else bool


def _remember(
    spec: Any, stream: Any, backend: str | None, lane: Lane, whereabouts: Callable[[], Hashable]
) -> None:
    global _remembered
    _remembered += 1
    if _remembered > _SPARE_ROUTES + 4 * lane_count():  # else forgotten lanes would pile up
        _routes.clear()
        _remembered = 1
    by_text = stream is None and backend is None and _is_plain(spec)
    key = spec if by_text else (id(spec), id(stream), backend)
    route, adapter = _routes.get(key), type(lane.backend)
    if route is None or route.adapter is not adapter or route.modules != len(_modules):
        route = _Route(adapter, (spec, stream))
    route.whereabouts = whereabouts
    if (place := whereabouts()) is not None:
        route.lanes[place] = lane
    _routes[key] = route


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
    _meanings.clear()
    _routes.clear()
    _warned_of_rivals = False


_fork.in_child(forget)
