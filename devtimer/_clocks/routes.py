"""Routes: from a span's arguments to its lane, remembered where that is safe.

A search for the lane asks every adapter. A route replaces that search by one quick question,
such as which stream is current, and a table of the answers seen so far.
"""

import sys
import time
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from .._errors import (
    DeviceUnavailableError,
    UnknownDeviceError,
    describe,
    pass_on_if_from_signal_handler,
)
from .._notices import Notices
from .._settings import Settings
from ..backends import Backend
from ..backends._cpu import CpuBackend
from ..backends._place_keys import PlaceKey, by_value
from ..backends._registry import overrides
from ..backends._selection import ON_HOST, Choice, Selector
from ..backends._shortcuts import place_key
from .alternatives import Alternatives, Lookout, Schedule
from .device import Device
from .devices import Devices
from .lane import Lane

_MOST_MEANINGS = 1024
_SPARE_ROUTES = 64
_BATCHES = (dict, list, tuple)
_NEVER_ARRAYS = frozenset((int, float, bool, str, type(None)))

_modules = sys.modules


def _kind_in(text: str) -> str:
    return text.partition(":")[0].strip().lower()


class HostLane:
    """What a route leads to if the span is on the host, which has no markers and so no lane."""

    listed = True
    stream = None


HOST_LANE = HostLane()


class Options(NamedTuple):
    """The arguments of a span that most spans leave out."""

    stream: Any = None
    backend: str | None = None
    drain: bool = False
    peers: bool | None = None


NO_OPTIONS = Options()


class Guess(NamedTuple):
    """An argument of a decorated function, standing in for the device that nobody named."""

    thing: object
    choice: Choice


class _Meaning(NamedTuple):
    """What a device string means, until the program imports one of the awaited modules."""

    choice: Choice
    awaited: tuple[str, ...]


class Route:
    """The lanes that one set of a span's arguments has led to."""

    __slots__ = (
        *("adapter", "kept", "awaited", "modules", "flags"),
        *("on_host", "whereabouts", "lanes", "lookout", "unseen"),
    )
    whereabouts: Callable[[], Hashable]  # the quick question, which may call a runtime
    on_host: bool  # it leads to the host, and there is nothing to ask
    lookout: Lookout | None  # if its spans left a choice to devtimer

    def __init__(self, adapter: type[Backend], kept: object, awaited: tuple[str, ...]) -> None:
        self.adapter = adapter
        self.kept = kept  # an object's id is a safe key only while the object lives
        self.awaited = awaited  # the route ends when one of these modules is imported
        self.modules = 0  # how many had been imported when none of those had
        self.unseen: str | None = None  # on the host, a runtime that may be doing the work
        self.flags: tuple[Callable[[], object], ...] = ()  # it also ends when one of these is true
        self.lanes: dict[Hashable, Lane | HostLane] = {}  # by the answer of `whereabouts`


class Routes:
    """Callers of every method but `recall` are inside the guard."""

    def __init__(
        self, selector: Selector, devices: Devices, settings: Settings, notices: Notices
    ) -> None:
        self._selector, self._devices = selector, devices
        self._settings, self._notices = settings, notices
        self._meanings: dict[tuple[str, str | None], _Meaning] = {}
        self._lacking: dict[str, bool] = {}  # by kind of device
        # This table also has the routes for no device, and for spans with options.
        self.by_text: dict[Hashable, Route] = {}
        self._by_type: dict[type, tuple[PlaceKey, dict[Hashable, Route]]] = {}  # for an object
        self._remembered = 0
        self._alternatives = Alternatives(selector, notices, self.open)
        self._lookouts: dict[Hashable, Lookout] = {}
        self._searches = Schedule()
        self._guess_has_failed = False

    def forget(self) -> None:
        """Call this when an adapter or a redirection comes or goes."""
        self._meanings.clear()
        self._lacking.clear()
        self.by_text.clear()
        self._by_type.clear()
        self._lookouts.clear()

    def recall(self, spec: Any, options: Options | None) -> Route | None:
        """The route for a span's arguments, if there is one. This calls no runtime."""
        try:
            if options is not None and (options[0] is not None or options[1] is not None):
                route = self.by_text.get(self._key_with_options(spec, options))
            elif spec is None or type(spec) is str:
                route = self.by_text.get(spec)
            else:
                known = self._by_type.get(type(spec))
                route = None if known is None else known[1].get(known[0](spec))
        except Exception as error:  # an object's own error is for the search to raise
            pass_on_if_from_signal_handler(error)
            return None
        if route is None:
            return None
        if route.awaited and route.modules != (modules := len(_modules)):
            if not _modules.keys().isdisjoint(route.awaited):
                return None
            route.modules = modules
        if route.flags:
            for maybe_in_use in route.flags:
                if maybe_in_use():
                    return None
        return route

    def _key_with_options(self, spec: object, options: Options) -> Hashable:
        kind = type(spec)
        if spec is not None and kind is not str:
            known = self._by_type.get(kind)
            spec = (kind, known[0](spec) if known else id(spec))
        return spec, id(options.stream), options.backend

    def device_among(self, arguments: Iterable[object], backend: str | None, keep: bool) -> object:
        """The first of a call's arguments, or of their members, that lives on an accelerator.

        With `keep`, the answer will be kept for long, so it does not hold the argument itself.
        """
        for argument in arguments:
            members: Iterable[object] = (argument,)
            if isinstance(argument, _BATCHES):
                # Only the head of a batch is examined, so a long list costs no more than a short.
                members = islice(
                    dict.values(argument) if isinstance(argument, dict) else argument, 8
                )
            for member in members:
                if type(member) in _NEVER_ARRAYS or issubclass(type(member), str):
                    continue
                route = self.recall(member, None) if backend is None and not keep else None
                if route is None and (choice := self._selector.guess(member, backend)):
                    if choice.adapter is not CpuBackend:
                        return Guess(None if keep else member, choice)
                    self.remember(member, NO_OPTIONS, choice, HOST_LANE)
                elif route is not None and not route.on_host:
                    return member
        return None

    def choose(self, spec: Any, options: Options) -> Choice:
        """The adapter and device that a span's arguments name. Raises if they name none."""
        spec, backend = self._redirected(spec, options.backend)
        if options.stream is not None:
            return self._selector.on_stream(spec, options.stream, backend)
        if spec is None:
            return self._selector.by_default(backend)
        if type(spec) is Guess:
            return spec.choice
        if isinstance(spec, str):
            return self._meaning(spec, backend).choice
        return self._selector.by_object(spec, backend)

    def _redirected(self, spec: Any, backend: str | None) -> tuple[Any, str | None]:
        """The device and the adapter that a span's arguments stand for, by the setting."""
        if not isinstance(spec, str):
            return spec, backend
        text = "".join(spec)  # it may be a member of a StrEnum
        target = self._settings.redirect.get(kind := _kind_in(text))
        return (target, None) if target and self._machine_lacks(kind) else (text, backend)

    def _machine_lacks(self, kind: str) -> bool:
        """A device that exists may have the work, which a span on another one would miss."""
        if kind not in self._lacking:
            self._lacking[kind] = not self._selector.devices(kind)
        return self._lacking[kind]

    def open(self, choice: Choice) -> tuple[Device, Any]:
        """The open device and the stream that a choice stands for just now."""
        index = choice.adapter.current_device() if choice.device is None else choice.device
        device = self._devices.open(choice.name, choice.adapter, index)
        stream = choice.stream
        if stream is None:
            stream = self._selector.stream_in_use(choice.adapter, index)
        return device, device.backend.current_stream() if stream is None else stream

    def device_behind(self, choice: Choice | None, error: Exception) -> Device | None:
        """The device to blame for an error from `open`, if its runtime has opened one before.

        Such an error is the runtime's own. Any other means that the program lacks the device.
        """
        if choice is None or isinstance(error, DeviceUnavailableError):
            return None
        devices = [each for each in self._devices.all() if each.name == choice.name]
        return next((d for d in devices if choice.device in (None, d.backend.index)), None)

    def log_failed_guess(self, error: Exception) -> None:
        if not self._guess_has_failed:
            self._guess_has_failed = True
            self._notices.log(
                f"devtimer is skipping spans that name no device, because the device in use "
                f"cannot be timed: {describe(error)}. To time the host there, name 'cpu'."
            )

    def resolve(self, spec: Any, options: Options = NO_OPTIONS) -> tuple[Device, Any]:
        return self.open(self.choose(spec, options))

    def _meaning(self, text: str, backend: str | None) -> _Meaning:
        meaning = self._meanings.get((text, backend))
        if meaning is None or any(name in _modules for name in meaning.awaited):
            if len(self._meanings) >= _MOST_MEANINGS:
                self._meanings.clear()
            choice = self._choose_by_text(text, backend)
            awaited = self._selector.awaited_modules(text, backend)
            meaning = self._meanings[text, backend] = _Meaning(choice, awaited)
        return meaning

    def _choose_by_text(self, text: str, backend: str | None) -> Choice:
        try:
            return self._selector.by_text(text, backend)
        except DeviceUnavailableError as error:
            self._settings.check_environment()  # a redirection may have been mistyped
            if text in self._settings.redirect.values():
                hint = f"The setting redirect, or DEVTIMER_REDIRECT, has {text!r} as a target."
            elif backend is not None or isinstance(error, UnknownDeviceError):
                raise  # the text need not begin with a kind of device
            elif self._machine_lacks(kind := _kind_in(text)):
                setting = f"DEVTIMER_REDIRECT={kind}=cpu"
                hint = f"To time another device in its place, as in CI, set {setting}."
            else:
                raise
            raise type(error)(f"{error}\n{hint}") from None

    def lookout(self, spec: Any, options: Options, choice: Choice) -> Lookout | None:
        """None for a span that has left no choice to devtimer."""
        if choice.stream is not None:
            return None
        if spec is None or isinstance(spec, str):
            text, backend = self._redirected(spec, options.backend)
        elif overrides(choice.adapter, "stream_in_use"):  # an object names all but the stream
            text, backend = f"{choice.name}:{choice.device}", choice.name
        else:
            return None
        key = (text, backend, choice.adapter)
        if (lookout := self._lookouts.get(key)) is None:
            if len(self._lookouts) >= _MOST_MEANINGS:
                self._lookouts.clear()
            lookout = self._lookouts[key] = Lookout(self._alternatives, text, backend, choice)
        return lookout

    def remember(self, spec: Any, options: Options, choice: Choice, lane: Lane | HostLane) -> None:
        """Keep the route that a search has just taken, if a quick question can stand in for it."""
        if type(spec) is Guess and (spec := spec.thing) is None:
            return
        whereabouts = self._whereabouts(spec, options, choice, lane)
        if whereabouts is None:
            return
        self._remembered += 1
        if self._remembered > _SPARE_ROUTES + 4 * len(self._devices.lanes):
            self.by_text.clear()  # or the routes to forgotten lanes would pile up
            self._by_type.clear()
            self._remembered = 1
        table, key, kept = self.by_text, spec, None
        awaited: tuple[str, ...] = ()
        if spec is None or isinstance(spec, str):
            awaited = self._selector.awaited_modules(*self._redirected(spec, options.backend))
        is_host_by_default = spec is None and choice is ON_HOST
        if is_host_by_default:
            awaited += self._selector.awaited_on_host()
        if spec is not None and type(spec) is not str:
            key_of = by_value if isinstance(spec, str) else place_key(choice.adapter, spec) or id
            known = self._by_type.setdefault(type(spec), (key_of, {}))
            if known[0] is not key_of:
                return
            table, key, kept = known[1], key_of(spec), spec if key_of is id else None
        if options.stream is not None or options.backend is not None:
            table, key = self.by_text, self._key_with_options(spec, options)
        route = table.get(key)
        if route is None or route.adapter is not choice.adapter or {*route.awaited} != {*awaited}:
            route = Route(choice.adapter, (kept, options.stream), awaited)
        if spec is None and options.stream is None:
            route.flags, whereabouts = self._selector.while_default(choice, whereabouts)
        if (place := whereabouts()) is not None:
            route.lanes[place] = lane
        route.unseen = self._selector.unseen_runtime() if is_host_by_default else None
        route.lookout = lookout = None if lane is HOST_LANE else self.lookout(spec, options, choice)
        if spec is None and lookout is not None and lookout.other_frameworks():
            whereabouts = self._until_next_search(whereabouts)  # another may become the better one
        route.whereabouts = whereabouts
        route.on_host = lane is HOST_LANE and whereabouts is bool and route.unseen is None
        table[key] = route

    def _until_next_search(self, ask: Callable[[], Hashable]) -> Callable[[], Hashable]:
        due = self._searches.next_after(time.perf_counter())
        return lambda: ask() if time.perf_counter() < due else None

    def _whereabouts(
        self, spec: Any, options: Options, choice: Choice, lane: Lane | HostLane
    ) -> Callable[[], Hashable] | None:
        """A quick question whose answer decides the lane, or None if each span must search."""
        by_key = spec is None or isinstance(spec, str) or bool(place_key(choice.adapter, spec))
        if spec is None and options.stream is None and options.backend is not None:
            return None
        if isinstance(lane, HostLane):
            return bool if by_key and options.stream is None else None
        if choice.stream is None:
            if lane.borrowed or not by_key:
                return None
            ask = lane.device.calls.whereabouts(any_device=choice.device is None)
            if overrides(choice.adapter, "stream_in_use"):
                return partial(self._with_stream_in_use, ask, lane.backend)
            return ask
        if choice.device is None or (options.stream is not None and not by_key):
            return None
        # A route may keep the lane's own stream alive, but never an array or another stream.
        named = options.stream if options.stream is not None else None if by_key else spec
        if named is not None and named is not lane.stream:
            return None
        # One borrowed object can mean a different stream in each thread.
        return partial(lane.backend.stream_key, lane.stream) if lane.borrowed else bool

    def _with_stream_in_use(self, ask: Callable[[], Hashable], backend: Backend) -> Hashable:
        place, stream = ask(), self._selector.stream_in_use(type(backend), backend.index)
        return place if place is None or stream is None else (place, backend.stream_key(stream))
