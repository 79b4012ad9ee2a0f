"""What devtimer needs from a runtime."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, NamedTuple

from .._errors import DeviceUnavailableError


class MonitorCalls(NamedTuple):
    """How the monitor's thread watches one stream. None of these may keep the GIL if it blocks."""

    record: Callable[[], Any] | None  # None if a marker would make other streams wait
    is_done: Callable[[Any], object]  # for any of the adapter's markers
    is_idle: Callable[[], object] | None = None  # it queues nothing; needed without `record`


class Backend(ABC):
    """An adapter for one runtime. One instance serves one device in one process.

    Only `record`, `is_done`, `wait` and `elapsed` must be written. Markers and streams are
    whatever objects the runtime uses. An adapter holds no policy, and importing its module
    must not import its framework.

    Attributes:
        kinds: Device kinds served, such as "cuda". The registered name selects the adapter too.
        modules: The framework's modules. An adapter whose modules are imported is preferred.
        install_hint: The fix to print when a module is missing.
        survives_fork: False if the runtime may hang, and not raise, in a child forked after its
            first use.
        has_clock: False if the runtime is known to have no clock. Its spans then wait at both
            ends, so `is_done`, `wait` or `drain` must cover the work queued before a marker.
        is_lazy: True if nothing runs until a result is asked for. Only `wait_for_result` can then
            show how long the work takes, so `has_clock` must be False.
        index: The device that this instance serves. It is set before `open` is called.
        reuses_markers: True if `record_again` is written.
        markers_finish_in_order: True if a marker that is done proves that all before it on its
            stream are. That saves polls.
    """

    kinds: ClassVar[tuple[str, ...]] = ()
    modules: ClassVar[tuple[str, ...]] = ()
    install_hint: ClassVar[str] = ""
    survives_fork: ClassVar[bool] = True
    has_clock: ClassVar[bool] = True
    is_lazy: ClassVar[bool] = False
    index: int = 0
    reuses_markers: bool = False
    markers_finish_in_order: ClassVar[bool] = False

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
    def serves_kind(cls, kind: str) -> bool:
        """Whether a string that begins with `kind` may mean one of this adapter's devices."""
        return kind in cls.kinds

    @classmethod
    def kind_of_device(cls, index: int) -> str | None:
        """What a device really is, such as "cuda" or "cpu". It shows which frameworks share one."""
        return cls.kinds[0] if cls.kinds else None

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
        head, _, rest = selector.partition(":")
        if head.isalpha() and head == cls.kind_of_device(indices[0]):  # it came with backend=
            selector = rest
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
        """The device that the program is already using, if any. Must not initialise one.

        Any thread may ask, including one that has done no work on a device yet.
        """
        return None

    @classmethod
    def stream_in_use(cls, index: int) -> Any:
        """For a runtime with no current stream: the one to time when a span names no stream."""
        return None

    @classmethod
    def is_at_work(cls) -> bool:
        """False while the program has only started the runtime, and has put nothing on a device."""
        return True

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

    def work_elsewhere(self, stream: Any) -> str | None:
        """For a span that left the device to devtimer: a sign that its work is not on this stream.

        Return a clause that gives the sign, or None if there is none yet, or "" if there will never
        be one. While there is a sign, such spans are unverified.
        """
        return ""

    def has_other_streams(self, stream: Any) -> bool:
        """With `stream_in_use`: whether the program has put work on another stream of this device.

        It is asked at the end of each span that named no stream, which is then unverified.
        """
        in_use = self.stream_in_use(self.index)
        return in_use is not None and self.stream_key(in_use) != self.stream_key(stream)

    def is_borrowed(self, stream: Any) -> bool:
        """True if the stream may be gone, or mean another, once its span is over."""
        return False

    def is_bridged(self, stream: Any) -> bool:
        """True if the stream's markers are stamped on another queue. First use then tests them."""
        return False

    def is_capturing(self, stream: Any) -> bool:
        """Whether a graph is being captured on the stream, or on the caller's current one.

        The stream is None if only the current one is meant.
        """
        return False

    def record_again(self, marker: Any, stream: Any) -> None:
        """Queue a finished marker once more. Used if `reuses_markers` is true."""
        raise NotImplementedError("the adapter sets reuses_markers, but has no record_again")

    def drain(self) -> None:
        """Wait for the whole device. By default devtimer waits for the streams it has seen."""
        raise NotImplementedError

    def wait_for_result(self, value: object) -> None:  # noqa: B027
        """Without a clock: wait for what a decorated function returned, and compute it if lazy."""

    def prepare_monitor_thread(self) -> bool:
        """Called on the monitor's thread, before that thread records and polls markers.

        Return False if a marker cannot show whether its stream has work, or keeps data alive.
        """
        return self.has_clock or type(self).drain is Backend.drain

    def launch_trivial(self, stream: Any) -> None:  # noqa: B027
        """Queue a tiny piece of real work, leaving the current device and stream as they were."""

    def launch_test_work(self, stream: Any, amount: int) -> Callable[[], object]:
        """Queue `amount` pieces of work, each of about a millisecond, without waiting.

        Return a function that tells, without a marker and without blocking, whether it has ended.
        """
        raise NotImplementedError

    def cache_flusher(self, stream: Any) -> Callable[[], object]:
        """A function that queues enough memory traffic to empty the device's last cache."""
        raise NotImplementedError

    def stream_holder(self, stream: Any) -> Callable[[float], object]:
        """A function that keeps the stream busy for roughly so many seconds, and does not wait.

        The work must end by itself. Its length need only be in proportion to the argument, since
        devtimer measures it. It should take few launches and touch little memory.
        """
        raise NotImplementedError

    def memory(self) -> tuple[int, int] | None:
        """The bytes that the framework has in use on the device, now and at their peak.

        It must not wait for the device, reset a counter or disturb a graph capture.
        """
        return None

    def facts(self) -> dict[str, str]:
        """The device's `name`, its `driver` and the versions in play, for reports."""
        return {}

    # Short cuts. Each returns a function that devtimer calls in place of a plain method, or None.
    # A subclass that overrides the plain method does not inherit the short cut.

    @classmethod
    def quick_locate(cls, thing: object) -> Callable[[Any], Hashable] | None:
        """A key for objects of this type, which is equal for two only if `locate` is too.

        The key must not keep an array alive. Return the same function each time for one type.
        """
        return None

    @classmethod
    def quick_in_use(cls) -> Callable[[], object] | None:
        """A function that is false only while `initialized_device` would give None.

        It must call no runtime. Return `bool` if the runtime cannot be in use on this machine.
        """
        return None

    def quick_stream_key(self, any_device: bool) -> Callable[[], Hashable] | None:
        """A function whose result tells the current stream from every other, on any device.

        It means this device's current stream or, with `any_device`, the current device's.
        """
        return None

    def quick_is_capturing(self, stream: Any) -> Callable[[], object] | None:
        """`is_capturing` for one stream. If the function raises, `is_capturing` is asked."""
        return None

    def quick_record_again(self) -> Callable[[Any, Any], object] | None:
        """`record_again`, as the runtime's own function."""
        return None

    def quick_is_done(self) -> Callable[[Any], object] | None:
        """`is_done`, as the runtime's own function."""
        return None

    def quick_elapsed(self) -> tuple[Callable[[Any, Any], float], float] | None:
        """`elapsed`, as the runtime's own function and that function's unit in seconds.

        It is asked for before each batch of readings, by the thread that will read them.
        """
        return None

    def quick_monitor_calls(self, stream: Any) -> MonitorCalls | None:
        """`record` and `is_done` for the monitor's thread, which asks for them again and again."""
        return None
