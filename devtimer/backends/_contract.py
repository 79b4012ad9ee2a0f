"""What devtimer needs from a runtime."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, ClassVar

from .._errors import DeviceUnavailableError


class Backend(ABC):
    """An adapter for one runtime. One instance serves one device in one process.

    Only `record`, `is_done`, `wait` and `elapsed` must be written. Markers and streams are
    whatever objects the runtime uses. An adapter holds no policy, and importing its module
    must not import its framework.
    """

    kinds: ClassVar[tuple[str, ...]] = ()
    """Device kinds served, such as "cuda". The registered name always selects the adapter too."""
    modules: ClassVar[tuple[str, ...]] = ()
    """The framework's modules. An adapter whose modules are already imported is preferred."""
    install_hint: ClassVar[str] = ""
    """The fix to print when a module is missing."""
    survives_fork: ClassVar[bool] = True
    """False if the runtime may hang, and not raise, in a child forked after its first use."""

    has_clock: ClassVar[bool] = True
    """False if the runtime is known to have no clock. Its spans then wait, with no warning."""

    index: int = 0
    """The device that this instance serves. Set before `open` is called."""
    reuses_markers: bool = False
    """True if `record_again` is written."""

    # The four methods that every adapter writes.

    @abstractmethod
    def record(self, stream: Any) -> Any:
        """Queue a marker on the stream without waiting, and return it."""

    @abstractmethod
    def is_done(self, marker: Any) -> bool:
        """Whether the marker has run. Never blocks, and polling must lead to it running."""

    @abstractmethod
    def wait(self, marker: Any) -> None:
        """Block until the marker has run."""

    @abstractmethod
    def elapsed(self, start: Any, end: Any) -> float:
        """Seconds between any two finished markers of one stream, as often as asked.

        Raise NotImplementedError if the runtime cannot time. Do not correct a wrong figure.
        """

    # Finding devices.

    @classmethod
    def device_count(cls) -> int:
        """How many devices there are. With none, raise an error that gives the cause and fix."""
        for module in cls.modules:
            importlib.import_module(module)
        return 1

    @classmethod
    def indices(cls, kind: str | None) -> list[int]:
        """The devices of one of `kinds`, or all devices for None."""
        return list(range(cls.device_count()))

    @classmethod
    def select(cls, kind: str | None, selector: str) -> int | None:
        """The device that "kind:selector" names. None means whichever is current at each span."""
        indices = cls.indices(kind)
        if not indices:
            raise DeviceUnavailableError(f"it sees no {kind + ' ' if kind else ''}device")
        if not selector:
            return None
        if not selector.isdecimal() or int(selector) >= len(indices):
            valid = f"an index from 0 to {len(indices) - 1}" if indices[1:] else "index 0"
            raise DeviceUnavailableError(f"it has no device {selector!r}; use {valid}")
        return indices[int(selector)]

    @classmethod
    def selector(cls, index: int) -> str:
        """The text after the adapter's name that `select` turns back into this index."""
        return str(index)

    @classmethod
    def current_device(cls) -> int:
        """The calling thread's current device."""
        return 0

    @classmethod
    def initialized_device(cls) -> int | None:
        """The device that the program is already using, if any. Must not initialise one."""
        return None

    @classmethod
    def locate(cls, thing: object) -> tuple[int | None, Any] | None:
        """(device index, stream or None) for one of the framework's devices, streams or arrays.

        The index is None for one that means whichever device is current. Return None for any other
        object. Called only once `modules` are imported.
        """
        return None

    # One device.

    def open(self) -> None:  # noqa: B027
        """Prepare to serve device `index`. A graph capture may be under way."""

    @property
    def label(self) -> str | None:
        """The device's name in reports. None stands for the adapter's name and the selector."""
        return f"{self.kinds[0]}:{self.index}" if self.kinds else None

    def current_stream(self) -> Any:
        """The calling thread's stream on this device. Asked once per span."""
        return None

    def stream_key(self, stream: Any) -> Hashable:
        """Equal for two objects exactly when they are the same queue of work."""
        return stream if isinstance(stream, Hashable) else id(stream)

    def native_handle(self, stream: Any) -> int | None:
        """The driver's handle, which shows whether two frameworks share a stream."""
        return None

    def is_borrowed(self, stream: Any) -> bool:
        """True if the stream may be gone, or mean another, once its span is over."""
        return False

    def is_capturing(self, stream: Any) -> bool:
        """Whether a graph is being captured on the stream, or on the caller's current one."""
        return False

    def record_again(self, marker: Any, stream: Any) -> None:
        """Queue a finished marker once more. Used if `reuses_markers` is true."""
        raise NotImplementedError

    def drain(self) -> None:
        """Wait for the whole device. By default devtimer waits for the streams it has seen."""
        raise NotImplementedError

    def wait_for_result(self, value: object) -> None:  # noqa: B027
        """Without a clock: wait for what a decorated function returned."""

    def launch_trivial(self, stream: Any) -> None:  # noqa: B027
        """Queue a tiny piece of real work, leaving the current device and stream as they were."""

    def cache_flusher(self, stream: Any) -> Callable[[], object]:
        """A function that queues enough memory traffic to empty the device's last cache."""
        raise NotImplementedError

    def facts(self) -> dict[str, str]:
        """The device's `name`, its `driver` and the versions in play, for reports."""
        return {}

    # Short cuts for the built-in adapters. They are not part of the contract.

    _done_in_order = False  # a marker that is done proves that all before it are

    @classmethod
    def _place_key(cls, thing: object) -> Callable[[Any], Hashable] | None:
        """A quick function that is equal for two objects of this type only if `locate` is too."""
        return None

    @classmethod
    def _maybe_in_use(cls) -> Callable[[], object] | None:
        """A quick function that is false only if `initialized_device` would give None.

        It calls no runtime. `bool` stands for a runtime that cannot be in use on this machine.
        """
        return None

    @classmethod
    def _holds_data(cls) -> bool:
        """Whether the program has data in a runtime that devtimer itself started."""
        return True

    def _stopwatch(self) -> tuple[Callable[[Any, Any], float], float]:
        """`elapsed`, or a quicker function and its unit in seconds."""
        return self.elapsed, 1.0

    def _whereabouts(self, any_device: bool) -> Callable[[], Hashable]:
        """A function that gives a key for the current stream, unique across devices, or None.

        That is this device's stream or, with `any_device`, the current device's.
        """

        def whereabouts() -> Hashable:
            if any_device and self.current_device() != self.index:
                return None
            return self.index, self.stream_key(self.current_stream())

        return whereabouts

    def _capture_check(self, stream: Any) -> Callable[[], bool]:
        """`is_capturing` for one stream, or a quicker function."""
        return lambda: self.is_capturing(stream)
