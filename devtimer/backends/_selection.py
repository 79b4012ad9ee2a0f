"""From what the user wrote, a string or an object, to an adapter and a device."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from itertools import islice, takewhile
from typing import Any, NamedTuple

from .. import _fork
from .._errors import DeviceUnavailableError, UnknownDeviceError, UnknownObjectError
from .._text import suggestion
from . import _registry
from ._contract import Backend
from ._cpu import CpuBackend

Adapters = dict[str, type[Backend]]

_BATCHES = (dict, list, tuple)
_NEVER_ARRAYS = (int, float, str, type(None))


class Choice(NamedTuple):
    name: str
    adapter: type[Backend]
    device: int | None  # None: whichever is current at each span
    stream: Any = None  # None: likewise


HOST = Choice("cpu", CpuBackend, 0)


def _named(backend: str | None) -> Adapters:
    """The adapters that `backend=` allows. "torch" stands for all of torch's."""
    adapters = _registry.adapters()
    if backend is None:
        return adapters
    wanted = str(backend).strip().lower()
    found = {n: cls for n, cls in adapters.items() if wanted in (n, n.partition(".")[0])}
    if found:
        return found
    if wanted in (broken := _registry.broken_plugins()):
        raise DeviceUnavailableError(f"backend={backend!r} is unavailable: {broken[wanted]}")
    raise UnknownDeviceError(
        f"unknown backend={backend!r}.{suggestion(wanted, adapters)} "
        f"The adapters are {', '.join(adapters)}."
    )


def _imported(backend: str | None) -> Adapters:
    if backend is None:
        return _registry.imported()
    return {name: cls for name, cls in _named(backend).items() if _registry.is_imported(cls)}


def initialized_device(cls: type[Backend]) -> int | None:
    """Of an adapter whose framework is imported."""
    if not cls.survives_fork and _fork.imported_by_parent.intersection(cls.modules):
        return None
    try:
        return cls.initialized_device()
    except Exception:  # a framework without a driver is not in use
        return None


def _serving(text: str, backend: str | None) -> list[tuple[str, type[Backend], str | None, str]]:
    """(name, adapter, kind, selector) for each adapter that could serve a string, best first."""
    adapters = _named(backend)
    whole = text.strip().lower()
    head, _, selector = whole.partition(":")
    found: list[tuple[str, type[Backend], str | None, str]] = [
        (name, cls, None if head == name else head, selector)
        for name, cls in adapters.items()
        if head == name or head in cls.kinds
    ]
    if not found and backend is not None:  # such as timed("gpu:1", backend="dpctl")
        found = [(name, cls, None, whole) for name, cls in adapters.items()]
    if not found:
        raise _unknown(text, head, adapters)
    if len(found) > 1:
        found.sort(
            key=lambda entry: (
                not (entry[1].modules and _registry.is_imported(entry[1])),
                not _registry.is_imported(entry[1]) or initialized_device(entry[1]) is None,
            )
        )
    return found


def _unknown(text: str, head: str, adapters: Adapters) -> DeviceUnavailableError:
    broken = _registry.broken_plugins()
    if head in broken:
        return DeviceUnavailableError(f"device {text!r} is unavailable: {broken[head]}")
    known = sorted({*adapters, *(kind for cls in adapters.values() for kind in cls.kinds)})
    return UnknownDeviceError(
        f"unknown device {text!r}.{suggestion(head, known)} To name a span, write name={text!r}. "
        f"Devices start with one of: {', '.join(known)}."
        + "".join(f"\n  {name}: {reason}" for name, reason in broken.items())
    )


def by_text(text: str, backend: str | None = None) -> Choice:
    if backend is None and text.strip().lower() == "cpu":
        return HOST  # without the cost of looking for plugins
    reasons = {}
    for name, cls, kind, selector in _serving(text, backend):
        try:
            return Choice(name, cls, cls.select(kind, selector))
        except (Exception, SystemExit) as error:
            reasons[name] = _registry.why_unavailable(cls, error)
    raise DeviceUnavailableError(
        f"device {text!r} is unavailable:"
        + "".join(f"\n  {n}: {why}" for n, why in (reasons | _registry.broken_plugins()).items())
    )


def rivals(text: str, chosen: Choice) -> list[Choice]:
    """Other imported frameworks that could have served the same string."""
    found = []
    for name, cls, kind, selector in _serving(text, None):
        if name != chosen.name and cls.modules and _registry.is_imported(cls):
            try:
                found.append(Choice(name, cls, cls.select(kind, selector)))
            except Exception:  # it has no such device
                continue
    return found


def _recognise(thing: object, adapters: Adapters) -> Choice | None:
    for name, cls in adapters.items():
        if (place := cls.locate(thing)) is not None:
            return Choice(name, cls, *place)
    return None


def by_object(thing: object, backend: str | None = None) -> Choice:
    choice = _recognise(thing, _imported(backend))
    if choice is None:
        who = "no adapter recognises" if backend is None else f"{backend} does not recognise"
        raise UnknownObjectError(
            f"{who} a {_type_name(thing)} as a device. Pass a string such as 'cuda:0', or a "
            "device, stream, queue or array of the framework that does the work."
        )
    return choice


def by_default(backend: str | None = None) -> Choice:
    """The accelerator that the program has initialised, else the host or `backend`'s default."""
    for name, cls in _imported(backend).items():
        if (index := initialized_device(cls)) is not None:
            return Choice(name, cls, index)
    return HOST if backend is None else by_text(next(iter(_named(backend))), backend)


def while_default(choice: Choice, ask: Callable[[], Hashable]) -> Callable[[], Hashable]:
    """A function that gives `ask`'s answer if `by_default` would still choose this, else None."""
    adapter, index = choice.adapter, choice.device
    ahead = takewhile(lambda cls: cls is not adapter, _imported(None).values())
    preferred = [cls for cls in ahead if _registry.overrides(cls, "initialized_device")]

    def ask_while_default() -> Hashable:
        for cls in preferred:
            if initialized_device(cls) is not None:
                return None
        return ask() if initialized_device(adapter) == index else None

    return ask_while_default


def among(arguments: Iterable[object], backend: str | None) -> Choice | None:
    """The place of the first of a call's arguments, or of their members, on an accelerator."""
    adapters = _imported(backend)
    for argument in arguments:
        members: Iterable[object] = (argument,)
        if isinstance(argument, _BATCHES):
            # Only the head of a batch, so that a long list costs no more than a short one.
            members = islice(argument.values() if isinstance(argument, dict) else argument, 8)
        for member in members:
            if isinstance(member, _NEVER_ARRAYS):
                continue
            for name, cls in adapters.items():
                if cls is not CpuBackend and (place := cls.locate(member)) is not None:
                    return Choice(name, cls, *place)
    return None


def on_stream(device: object, stream: object, backend: str | None) -> Choice:
    """The choice for an explicit `stream=`, which must belong to `device` if that is given."""
    owner = _recognise(stream, _imported(None))
    if owner is not None and owner.stream is None:
        raise TypeError(f"stream= got a {_type_name(stream)}; pass it as the device instead")
    if device is None:
        if owner is None and backend is None:
            raise TypeError(
                f"no adapter recognises a {_type_name(stream)} as a stream; "
                "pass a stream or queue of the framework that does the work, or name the device"
            )
        wanted = owner if owner and owner.name in _named(backend) else by_default(backend)
    elif not isinstance(device, str):
        wanted = by_object(device, backend)
    elif owner and any(owner.name == entry[0] for entry in _serving(device, backend)):
        wanted = by_text(device, owner.name)
    else:
        wanted = by_text(device, backend)
    if owner is None and not _registry.overrides(wanted.adapter, "locate"):
        return wanted._replace(stream=stream)  # only the adapter can judge it
    if owner is None or owner.name != wanted.name:
        raise TypeError(
            f"stream= got a {_type_name(stream)}, which is not a stream of {wanted.name}; "
            "pass one of its streams, or leave the device out"
        )
    if owner.device is None:
        return wanted._replace(stream=owner.stream)
    if wanted.device not in (None, owner.device):
        raise ValueError(
            f"the stream belongs to device {owner.device} of {owner.name}, not to device "
            f"{wanted.device}; pass a stream of that device, or leave the device out"
        )
    return owner


def _type_name(thing: object) -> str:
    return f"{type(thing).__module__}.{type(thing).__qualname__}".removeprefix("builtins.")


def list_devices(name: str, cls: type[Backend], kind: str | None = None) -> list[str]:
    """One adapter's devices, as strings that select them. Raises the cause if it has none."""
    try:
        cls.select(kind, "")
        indices = cls.indices(kind)
        if kind is not None:
            return [f"{kind}:{position}" for position in range(len(indices))]
        return ["cpu"] if cls is CpuBackend else [f"{name}:{cls.selector(i)}" for i in indices]
    except (Exception, SystemExit) as error:
        raise DeviceUnavailableError(_registry.why_unavailable(cls, error)) from error


def devices(kind: str | None) -> list[str]:
    if kind is not None and (not isinstance(kind, str) or ":" in kind):
        raise ValueError(f"{kind!r} is not a kind of device; pass one such as 'cuda', or nothing")
    candidates = (
        [(name, cls, None, "") for name, cls in _registry.adapters().items()]
        if kind is None
        else _serving(kind, None)
    )
    found: list[str] = []
    for name, cls, served, _ in candidates:
        try:
            found += list_devices(name, cls, served)
        except DeviceUnavailableError:
            continue
        if kind is not None:
            break
    return sorted(found, key=lambda device: device == "cpu")
