"""What the operator benchmarks need to know about devices, so that they import no adapter."""

from __future__ import annotations

from typing import Any

from .._process.state import state
from .._records import HOST
from ..backends import _registry


def has_device(adapter: str) -> bool:
    """Whether an adapter, such as "torch.cuda", has at least one device on this machine."""
    return bool(state.selector.devices(adapter))


def index_of(text: str, adapter: str | None) -> int | None:
    """The index of a device such as "cuda:1", or None if the text means the current device.

    Raises DeviceUnavailableError, with the cause, if the adapter has no such device.
    """
    return state.selector.by_text(text, adapter).device


def sycl_device(text: str) -> tuple[Any, str]:
    """The `dpctl.SyclDevice` that the text names, and the label that reports give it."""
    from ..backends._dpctl import _known_devices

    choice = state.selector.by_text(text, "dpctl")
    index = choice.device or 0
    return _known_devices()[index], f"dpctl:{choice.adapter.selector(index)}"


def wait_until_idle(device: object) -> None:
    """Wait for the work queued on a device, which is given as it would be to `timed`."""
    opened, stream = state.routes.resolve(device)
    opened.synchronize(stream)


def has_clock(device: object) -> bool:
    """Whether a device, which is given as it would be to `timed`, is timed apart from the host."""
    opened, _ = state.routes.resolve(device)
    return opened.backend.has_clock and opened.label != HOST


def facts_of(device: object) -> dict[str, str]:
    """The name, driver and versions of a device, which is given as it would be to `timed`."""
    return _registry.facts_of(state.routes.resolve(device)[0].backend)
