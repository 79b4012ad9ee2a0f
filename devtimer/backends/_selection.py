"""From what the user wrote, a string or an object, to an adapter and a device."""

import sys
from collections.abc import Callable, Hashable
from itertools import takewhile
from typing import Any, NamedTuple

from .._errors import (
    DeviceUnavailableError,
    UnknownDeviceError,
    UnknownObjectError,
    describe,
    pass_on_if_from_signal_handler,
)
from .._notices import Notices
from .._origin import origin
from .._text import suggestion
from ._contract import Backend
from ._cpu import CpuBackend
from ._registry import (
    LAST_RESORT,
    Adapters,
    Registry,
    is_imported,
    missing_modules,
    overrides,
    why_unavailable,
)
from ._shortcuts import in_use_flag

_Candidate = tuple[str, type[Backend], "str | None", str]  # name, adapter, kind, selector
# What code raises when a name that it relies on has gone. A missing driver raises none of these.
_NAME_IS_GONE = (AttributeError, ImportError, LookupError, TypeError)
# Runtimes with no built-in adapter, which a program imports only to use an accelerator.
_OTHER_RUNTIMES = ("mlx.core", "torch_xla", "tinygrad", "pycuda.driver", "pyopencl")


class Choice(NamedTuple):
    name: str
    adapter: type[Backend]
    device: int | None  # None means whichever is current at each span
    stream: Any = None  # here too


ON_HOST = Choice("cpu", CpuBackend, 0)


class Selector:
    def __init__(self, registry: Registry, notices: Notices) -> None:
        self.registry, self._notices = registry, notices
        self._at_work: set[type[Backend]] = set()
        self._unreadable: set[type[Backend]] = set()  # those whose use cannot be seen any more
        self._woken: set[type[Backend]] = set()  # runtimes that listing the devices started
        # The adapters of imported frameworks, and the modules whose import would add to them.
        self._present: tuple[Adapters, tuple[str, ...]] | None = None

    def forget(self) -> None:
        """Call this when an adapter comes or goes."""
        self._present = None

    def _named(self, backend: str | None) -> Adapters:
        """The adapters that `backend=` allows. "torch" stands for all of torch's."""
        adapters = self.registry.adapters()
        if backend is None:
            return adapters
        wanted = str(backend).strip().lower()
        found = {n: cls for n, cls in adapters.items() if wanted in (n, n.partition(".")[0])}
        if found:
            return found
        if wanted in (broken := self.registry.broken_plugins()):
            raise DeviceUnavailableError(f"backend={backend!r} is unavailable: {broken[wanted]}")
        raise UnknownDeviceError(
            f"unknown backend={backend!r}.{suggestion(wanted, adapters)} "
            f"The adapters are {', '.join(adapters)}."
        )

    def _imported(self, backend: str | None) -> Adapters:
        """The adapters that may know an object, or have a device in use."""
        if backend is not None:
            return {name: cls for name, cls in self._named(backend).items() if is_imported(cls)}
        present = self._present
        if present is None or not sys.modules.keys().isdisjoint(present[1]):
            adapters = self.registry.adapters()
            missing = missing_modules(adapters.values())
            found = {
                name: cls
                for name, cls in adapters.items()
                if is_imported(cls)
                and (overrides(cls, "locate") or overrides(cls, "initialized_device"))
            }
            present = self._present = (found, missing)
        return present[0]

    def device_in_use(self, cls: type[Backend]) -> int | None:
        """The device that the program uses through an adapter whose framework is imported."""
        if _was_lost_in_a_fork(cls):
            return None
        try:
            if cls in self._woken:
                if not self.is_at_work(cls):
                    return None
                self._woken.discard(cls)
            return cls.initialized_device()
        except Exception as error:  # a framework without a driver is not in use
            self._could_not_tell(cls, error)
            return None

    def is_at_work(self, cls: type[Backend]) -> bool:
        """Of a runtime that has been started. Once true, it stays so."""
        try:
            if cls not in self._at_work and cls.is_at_work():
                self._at_work.add(cls)
        except Exception as error:
            pass_on_if_from_signal_handler(error)
            return True
        return cls in self._at_work

    def stream_in_use(self, cls: type[Backend], index: int) -> Any:
        """None stands for the adapter's current stream."""
        try:
            return cls.stream_in_use(index)
        except Exception as error:
            pass_on_if_from_signal_handler(error)
            return None

    def unseen_runtime(self) -> str | None:
        """An imported runtime whose use no adapter can see."""
        adapters = self.registry.adapters()
        seen = {
            word.partition(".")[0]
            for name, cls in adapters.items()
            if overrides(cls, "initialized_device")
            for word in (name, *cls.modules)
        }
        imported = (module for module in _OTHER_RUNTIMES if sys.modules.get(module) is not None)
        unseen = [module for module in imported if module.partition(".")[0] not in seen]
        unseen += [name for name, cls in adapters.items() if cls in self._unreadable]
        return next(iter(unseen), None)

    def _could_not_tell(self, cls: type[Backend], error: Exception) -> None:
        pass_on_if_from_signal_handler(error)
        if (
            cls in self._unreadable
            or not isinstance(error, _NAME_IS_GONE)
            or sys.is_finalizing()
            or _is_half_imported(cls)
            or (type(error) is KeyError and error.args[:1] in [(name,) for name in cls.modules])
        ):
            return
        self._unreadable.add(cls)
        name = next((n for n, each in self.registry.adapters().items() if each is cls), "it")
        self._notices.warn(
            RuntimeWarning(
                f"devtimer cannot tell whether the program uses {name} ({describe(error)}), so a "
                "span that names no device will time the host or another device in its place. "
                f"Name the device, as in timed({name!r}), and upgrade devtimer or the adapter."
            )
        )

    def _serving(self, text: str, backend: str | None) -> list[_Candidate]:
        """Each adapter that could serve a string, the best first."""
        adapters = self._named(backend)
        whole = text.strip().lower()
        head, _, selector = whole.partition(":")
        found: list[_Candidate] = [
            (name, cls, None if head == name else head, selector)
            for name, cls in adapters.items()
            if head == name or cls.serves_kind(head)
        ]
        if not found and backend is not None:  # such as timed("gpu:1", backend="dpctl")
            found = [(name, cls, None, whole) for name, cls in adapters.items()]
        if not found:
            raise self._unknown(text, head, adapters)
        return sorted(found, key=self._preference) if len(found) > 1 else found

    def _preference(self, candidate: _Candidate) -> tuple[bool, ...]:
        name, cls, *_ = candidate
        started = is_imported(cls) and self._is_in_use(cls)
        imported = bool(cls.modules) and is_imported(cls)
        return (
            name == LAST_RESORT,
            not imported,
            not (started and self.is_at_work(cls)),
            not started,
        )

    def _unknown(self, text: str, head: str, adapters: Adapters) -> DeviceUnavailableError:
        broken = self.registry.broken_plugins()
        if head in broken:
            return DeviceUnavailableError(f"device {text!r} is unavailable: {broken[head]}")
        known = sorted({*adapters, *(kind for cls in adapters.values() for kind in cls.kinds)})
        return UnknownDeviceError(
            f"unknown device {text!r}.{suggestion(head, known)} To name a span, write "
            f"name={text!r}. Devices start with one of: {', '.join(known)}."
            + "".join(f"\n  {name}: {reason}" for name, reason in broken.items())
        )

    def by_text(self, text: str, backend: str | None = None) -> Choice:
        if backend is None and text.strip().lower() == "cpu":
            return ON_HOST  # without the cost of looking for plugins
        reasons = {}
        for name, cls, kind, selector in self._serving(text, backend):
            try:
                return Choice(name, cls, cls.select(kind, selector))
            except (Exception, SystemExit) as error:
                pass_on_if_from_signal_handler(error)
                reasons[name] = why_unavailable(cls, error)
        raise _unavailable(text, reasons | self.registry.broken_plugins())

    def alternatives(self, text: str | None, chosen: Choice) -> list[Choice]:
        """Other imported frameworks that a kind of device, or no device, could as well mean."""
        found = []
        for name, cls, kind, selector in self._could_mean(text):
            if cls.modules not in ((), chosen.adapter.modules) and is_imported(cls):
                try:
                    found.append(Choice(name, cls, cls.select(kind, selector) if kind else None))
                except Exception as error:  # it has no such device
                    pass_on_if_from_signal_handler(error)
        return found

    def _could_mean(self, text: str | None) -> list[_Candidate]:
        """For a kind, that includes adapters such as JAX's, which run on it and do not serve it."""
        found = [] if text is None else self._serving(text, None)
        if text is None or any(kind for _, _, kind, _ in found):
            found += [
                (name, cls, None, "")
                for name, cls in self.registry.adapters().items()
                if overrides(cls, "initialized_device")
                and (text is None or (not cls.kinds and overrides(cls, "kind_of_device")))
            ]
        return found

    def awaited_modules(self, text: str | None, backend: str | None) -> tuple[str, ...]:
        """The frameworks whose import could change what a string, or no device, means."""
        if text is None:
            return missing_modules(self._named(backend).values())
        if text.strip().lower() == "cpu":
            return ()
        candidates = self._could_mean(text) if backend is None else self._serving(text, backend)
        return missing_modules(cls for _, cls, _, _ in candidates)

    @staticmethod
    def awaited_on_host() -> tuple[str, ...]:
        """The modules whose import could change the answer of `unseen_runtime`."""
        return tuple(module for module in _OTHER_RUNTIMES if module not in sys.modules)

    def _recognise(self, thing: object, adapters: Adapters) -> Choice | None:
        for name, cls in adapters.items():
            try:
                place = cls.locate(thing)
            except DeviceUnavailableError as error:
                raise _unavailable(str(thing), {name: str(error)}) from None
            if place is not None:
                return Choice(name, cls, *place)
        return None

    def by_object(self, thing: object, backend: str | None = None) -> Choice:
        choice = self._recognise(thing, self._imported(backend))
        if choice is None:
            who = "no adapter recognises" if backend is None else f"{backend} does not recognise"
            raise UnknownObjectError(
                f"{who} a {_type_name(thing)} as a device. Pass a string such as 'cuda:0', or a "
                "device, stream, queue or array of the framework that does the work."
            )
        return choice

    def guess(self, thing: object, backend: str | None) -> Choice | None:
        """Where an object lives, if an adapter can tell. A guess never raises."""
        for name, cls in self._imported(backend).items():
            try:
                if (place := cls.locate(thing)) is not None:
                    return Choice(name, cls, *place)
            except Exception as error:
                pass_on_if_from_signal_handler(error)
        return None

    def by_default(self, backend: str | None = None) -> Choice:
        """The accelerator that the program uses, else the host or `backend`'s default."""
        started = [
            Choice(name, cls, index)
            for name, cls in self._imported(backend).items()
            if (index := self.device_in_use(cls)) is not None
        ]
        if started:
            at_work = (each for each in started if not started[1:] or self.is_at_work(each.adapter))
            return next(at_work, started[0])
        if backend is None:
            return ON_HOST
        return self.by_text(next(iter(self._named(backend))), backend)

    def is_importing(self) -> bool:
        """Whether a thread is in the middle of importing a framework."""
        names = {name for cls in self.registry.adapters().values() for name in cls.modules}
        specs = (getattr(sys.modules.get(name), "__spec__", None) for name in names)
        return any(getattr(spec, "_initializing", False) for spec in specs)

    def any_is_at_work(self) -> bool:
        """Whether the program has put an accelerator to work."""
        adapters = self._imported(None).values()
        return any(self._is_in_use(cls) and self.is_at_work(cls) for cls in adapters)

    def while_default(
        self, choice: Choice, ask: Callable[[], Hashable]
    ) -> tuple[tuple[Callable[[], object], ...], Callable[[], Hashable]]:
        """Two quick ways to tell that `by_default` would no longer make this choice.

        The first is a set of flags, which call no runtime, and one of which would be true. The
        second is a function in place of `ask`, which would give None. Neither shows that a runtime
        which had only been started has been put to work; only a new search does.
        """
        adapter, index, device_in_use = choice.adapter, choice.device, self.device_in_use
        able = (c for c in self._imported(None).values() if overrides(c, "initialized_device"))
        ahead = {
            cls: in_use_flag(cls)
            for cls in takewhile(lambda cls: cls is not adapter, able)
            if not _was_lost_in_a_fork(cls) and (choice is ON_HOST or not self._is_idle(cls))
        }
        flagless = [cls for cls, flag in ahead.items() if flag is None or flag()]
        flags = tuple(f for c, f in ahead.items() if f and f is not bool and c not in flagless)

        def ask_while_default() -> Hashable:
            for cls in flagless:
                if device_in_use(cls) is not None:
                    return None
            return ask() if choice is ON_HOST or device_in_use(adapter) == index else None

        return flags, ask if choice is ON_HOST and not flagless else ask_while_default

    def _is_idle(self, cls: type[Backend]) -> bool:
        return self._is_in_use(cls) and not self.is_at_work(cls)

    def _is_in_use(self, cls: type[Backend]) -> bool:
        return self.device_in_use(cls) is not None

    def _asked_for(self, device: object, backend: str | None) -> Adapters:
        """The imported adapters that a span names. Others may know the same streams."""
        if isinstance(device, str):
            return {n: cls for n, cls, _, _ in self._serving(device, backend) if is_imported(cls)}
        return {} if backend is None else self._imported(backend)

    def on_stream(self, device: object, stream: object, backend: str | None) -> Choice:
        """The choice for an explicit `stream=`, which must belong to `device` if that is given."""
        owner = self._recognise(stream, self._asked_for(device, backend) | self._imported(None))
        if owner is not None and owner.stream is None:
            raise TypeError(f"stream= got a {_type_name(stream)}; pass it as the device instead")
        if device is None:
            if owner is None and backend is None:
                raise TypeError(
                    f"no adapter recognises a {_type_name(stream)} as a stream; pass a stream or "
                    "queue of the framework that does the work, or name the device"
                )
            allowed = owner is not None and owner.name in self._named(backend)
            wanted = owner if owner and allowed else self.by_default(backend)
        elif not isinstance(device, str):
            wanted = self.by_object(device, backend)
        elif owner and any(owner.name == entry[0] for entry in self._serving(device, backend)):
            wanted = self.by_text(device, owner.name)
        else:
            wanted = self.by_text(device, backend)
        if owner is None and not overrides(wanted.adapter, "locate"):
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

    def list_devices(
        self, name: str, cls: type[Backend], kind: str | None = None, among_all: bool = False
    ) -> list[str]:
        """One adapter's devices, as strings that select them. Raises the cause if it has none."""
        was_in_use = is_imported(cls) and self._is_in_use(cls)
        try:
            cls.select(kind, "")
            indices = cls.indices(kind)
            if among_all and name == LAST_RESORT:
                self._refuse_if_served(cls.kind_of_device(indices[0]))
            if not was_in_use and is_imported(cls) and self._is_in_use(cls):
                self._woken.add(cls)
            if kind is not None:
                return [f"{kind}:{position}" for position in range(len(indices))]
            return ["cpu"] if cls is CpuBackend else [f"{name}:{cls.selector(i)}" for i in indices]
        except (Exception, SystemExit) as error:
            raise DeviceUnavailableError(why_unavailable(cls, error)) from error

    def _refuse_if_served(self, kind: str | None) -> None:
        if f"torch.{kind}" in self.registry.adapters():
            raise DeviceUnavailableError(f"torch.{kind} serves its devices")

    def devices(self, kind: str | None) -> list[str]:
        if kind is not None and (not isinstance(kind, str) or ":" in kind):
            raise ValueError(
                f"{kind!r} is not a kind of device; pass one such as 'cuda', or nothing"
            )
        candidates: list[_Candidate] = (
            [(name, cls, None, "") for name, cls in self.registry.adapters().items()]
            if kind is None
            else self._serving(kind, None)
        )
        found: list[str] = []
        for name, cls, served, _ in candidates:
            try:
                found += self.list_devices(name, cls, served, among_all=kind is None)
            except DeviceUnavailableError:
                continue
            if kind is not None:
                break
        return sorted(found, key=lambda device: device == "cpu")


def _was_lost_in_a_fork(cls: type[Backend]) -> bool:
    return not cls.survives_fork and not origin.inherited_modules.isdisjoint(cls.modules)


def _is_half_imported(cls: type[Backend]) -> bool:
    """Whether an import of the framework is under way, so that its names are yet to come."""
    ours = (m for name, m in sys.modules.copy().items() if name.partition(".")[0] in cls.modules)
    return any(getattr(getattr(m, "__spec__", None), "_initializing", False) for m in ours)


def _unavailable(text: str, reasons: dict[str, str]) -> DeviceUnavailableError:
    lines = "".join(f"\n  {name}: {why}" for name, why in reasons.items())
    return DeviceUnavailableError(f"device {text!r} is unavailable:{lines}")


def _type_name(thing: object) -> str:
    return f"{type(thing).__module__}.{type(thing).__qualname__}".removeprefix("builtins.")
