"""Any other device that torch knows, such as npu, mtia, hpu or musa.

Such a device has a module of its own, such as `torch.npu`, which usually copies torch.cuda's
interface. Where it has no events or no streams, `torch.accelerator` and `torch.Event` stand in.
Nothing is assumed of a young runtime: no marker is reused, and each is polled for itself.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from .._errors import DeviceUnavailableError
from ._torch import TorchBackend

_HAVE_ADAPTERS = ("cuda", "xpu", "mps")
_UNNAMED = "privateuseone"  # the kind that an extension renames when it registers its device
_NEEDED = ("Event", "current_stream", "current_device", "device_count", "synchronize")


def _extension_namer() -> Callable[[], str]:
    bindings = getattr(sys.modules["torch"], "_C", None)
    return getattr(bindings, "_get_privateuse1_backend_name", lambda: _UNNAMED)


def _is_built_for_mtia(torch: Any) -> bool:
    return bool(getattr(getattr(torch, "mtia", None), "_is_compiled", bool)())


def _own_kind() -> str | None:
    """The kind of device that torch has here and that no other adapter serves."""
    torch = sys.modules["torch"]
    for kind in _extension_namer()(), "hpu":
        if kind in vars(torch):
            return kind
    return "mtia" if _is_built_for_mtia(torch) else None


def _accelerator_kind() -> str | None:
    accelerator = getattr(sys.modules["torch"], "accelerator", None)  # it came in torch 2.6
    with contextlib.suppress(RuntimeError):  # torch 2.6 raises if there is none
        if device := accelerator and accelerator.current_accelerator():
            return str(device.type)
    return None


def _through_accelerator(torch: Any, kind: str) -> dict[str, Any]:
    accelerator = torch.accelerator
    return {
        "Event": functools.partial(torch.Event, kind),
        "current_stream": accelerator.current_stream,
        "current_device": accelerator.current_device_index,
        "device_count": accelerator.device_count,
        "synchronize": accelerator.synchronize,
        "set_device": accelerator.set_device_index,
        "set_stream": accelerator.set_stream,
    }


@contextlib.contextmanager
def _switched(runtime: Any, what: str, value: object) -> Iterator[None]:
    """Make a device or a stream current for a block."""
    before = getattr(runtime, f"current_{what}")()
    try:
        if value != before:
            getattr(runtime, f"set_{what}")(value)
        yield
    finally:
        if value != before:
            getattr(runtime, f"set_{what}")(before)


def _takes_nothing(function: Any) -> bool:
    import inspect

    return inspect.isfunction(function) and not inspect.signature(function).parameters


@functools.lru_cache(maxsize=4)
def _runtime(torch: Any, kind: str, module: Any) -> Any:
    """Something with torch.cuda's interface, as far as `TorchBackend` needs it."""
    found: dict[str, Any] = {"init": bool, "Stream": torch.Stream}
    shared = ["init", "is_initialized", "is_current_stream_capturing", "get_device_properties"]
    shared += ["get_device_name", "memory_stats_as_nested_dict"]
    if kind not in _HAVE_ADAPTERS and all(hasattr(module, name) for name in _NEEDED):
        shared += [*_NEEDED, "Stream", "set_device", "set_stream", "device", "stream"]
    elif kind == _accelerator_kind():
        found |= _through_accelerator(torch, kind)
    else:
        lacking = ", ".join(name for name in _NEEDED if not hasattr(module, name))
        raise DeviceUnavailableError(
            f"torch.{kind} has no {lacking}, and torch.accelerator does not serve it; upgrade "
            "torch and the device's extension, or write an adapter for it"
        )
    found |= {name: getattr(module, name) for name in shared if hasattr(module, name)}
    runtime = types.SimpleNamespace(**found)
    if _takes_nothing(runtime.synchronize):  # torch.hpu's, which has one device for each process
        runtime.synchronize = lambda _: module.synchronize()
    if "device" not in found:
        runtime.device = functools.partial(_switched, runtime, "device")
    if "stream" not in found:
        runtime.stream = functools.partial(_switched, runtime, "stream")
    return runtime


class TorchAcceleratorBackend(TorchBackend):
    kinds = ("npu", "mtia", "hpu", "musa", "mlu")

    @classmethod
    def device_type(cls) -> str:
        """Asked for by its own name, the adapter also serves a kind that has another adapter."""
        return _own_kind() or _accelerator_kind() or ""

    @classmethod
    def runtime(cls) -> Any:
        torch, kind = sys.modules["torch"], cls.device_type()
        return _runtime(torch, kind, getattr(torch, kind, None)) if kind else None

    @classmethod
    def serves_kind(cls, kind: str) -> bool:
        return kind in cls.kinds or bool(sys.modules.get("torch") and kind == _own_kind())

    @classmethod
    def kind_of_device(cls, index: int) -> str | None:
        return cls.device_type()

    @classmethod
    def device_count(cls) -> int:
        import torch

        if not cls.device_type() or cls.device_type() == "mps":  # MPS events are not a clock
            raise DeviceUnavailableError(
                f"torch {torch.__version__} has no other kind of accelerator; import the "
                "device's extension, such as torch_npu, first"
            )
        return int(cls.runtime().device_count())

    @classmethod
    def indices(cls, kind: str | None) -> list[int]:
        count = cls.device_count()
        return list(range(count)) if kind in (None, cls.device_type()) else []

    @classmethod
    def initialized_device(cls) -> int | None:
        kind = _own_kind()
        module = kind and getattr(sys.modules["torch"], kind)
        if kind not in cls.kinds and not hasattr(module, "is_initialized"):
            return None
        if not module.is_initialized():  # type: ignore[union-attr]
            return None
        try:
            return super().initialized_device()
        except (DeviceUnavailableError, RuntimeError) as error:
            if kind not in cls.kinds:  # a backend written in Python always claims to be in use
                return None
            raise AttributeError(error) from None  # spans then time the host, after one warning

    @classmethod
    def quick_in_use(cls) -> Callable[[], object] | None:
        torch, name_of_extension = sys.modules["torch"], _extension_namer()
        if _own_kind():
            return None
        names = vars(torch)
        return lambda: name_of_extension() in names or "hpu" in names

    @classmethod
    def locate(cls, thing: Any) -> tuple[int | None, Any] | None:
        torch = sys.modules["torch"]
        if not isinstance(thing, (torch.Tensor, torch.device, torch.Stream)) and not _own_kind():
            return None
        device = thing.device if isinstance(thing, torch.Tensor) else thing
        if isinstance(device, torch.device) and device.type != cls.device_type():
            return None  # before the runtime is asked for, which raises if it is unusable
        return super().locate(thing)

    @classmethod
    def quick_locate(cls, thing: object) -> Any:
        return super().quick_locate(thing)

    @property
    def label(self) -> str:
        return f"{self._kind}:{self.index}"

    def stream_key(self, stream: Any) -> Any:
        """Not every extension's streams are torch.Streams."""
        number = getattr(stream, "stream_id", None)
        return super(TorchBackend, self).stream_key(stream) if number is None else number

    def is_borrowed(self, stream: Any) -> bool:
        return type(stream).__name__ == "ExternalStream" or (
            self._kind == "cuda" and super().is_borrowed(stream)
        )

    def facts(self) -> dict[str, str]:
        name = getattr(self._runtime, "get_device_name", lambda _: self._kind)(self.index)
        facts = {"name": str(name), "torch": str(self._torch.__version__)}
        extension = sys.modules.get(f"torch_{self._kind}")
        if version := getattr(extension, "__version__", None):
            facts[f"torch_{self._kind}"] = str(version)
        return facts
