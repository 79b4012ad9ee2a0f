"""The functions that join the layers. Whatever is slow to import waits for its first use."""

from __future__ import annotations

import os
import time
from typing import IO, TYPE_CHECKING, overload

from . import _settings
from ._clocks import device as clocks
from ._clocks import gate, host
from ._clocks.calibration import StreamBusyError
from ._errors import DeviceUnavailableError, give_warnings
from ._recording import lifecycle
from ._spans import ranges, routes, rows
from ._spans.feed import feed
from .backends import Backend, _registry, _selection

if TYPE_CHECKING:
    from ._clocks.selftest import ClockCheck
    from ._profile import Profile

_DISABLE_PATIENCE = 1.0


def devices(kind: str | None = None) -> list[str]:
    """Strings for the devices of a kind ("cuda") or an adapter ("dpctl"), or for all of them."""
    return _selection.devices(kind)


def warmup(*devices: object) -> None:
    """Pay each device's start-up costs now. With none given, those of the default device."""
    _settings.check_environment()
    with gate.runtime_access() as allowed:
        for each in (devices or (None,)) if allowed else ():
            device, stream, _ = routes.resolve(each, None, None)
            if device.label != rows.HOST and not device.backend.is_capturing(stream):
                device.lane(stream)
    give_warnings()


def check(device: object = None, *, long: bool = False) -> ClockCheck:
    """Test a device's clock on known sleeps, for about a second; `long` adds ten seconds.

    The result is true if the clock is healthy. Spans and their verdicts are not affected.
    """
    from ._clocks.selftest import examine

    _settings.check_environment()
    with gate.runtime_access() as allowed:
        if not allowed:
            raise RuntimeError("timing is off; call devtimer.enable() or unset DEVTIMER_ENABLED")
        opened, stream, _ = routes.resolve(device, None, None)
        if opened.backend.is_capturing(stream):
            raise RuntimeError("a graph is being captured; check the clock before or after that")
        try:
            return examine(opened.label, opened.name, opened.backend, stream, long)
        except StreamBusyError:
            raise DeviceUnavailableError(
                f"{opened.label} did not run a marker within {host.PATIENCE:.0f} s; "
                "check it when it is idle"
            ) from None


def register_backend(name: str, cls: type[Backend], *, replace: bool = False) -> None:
    """Make an adapter available as `timed(name)`, without an entry point."""
    _registry.register(name, cls, replace)
    routes.forget()
    if replace:
        clocks.forget(name.lower())


def profile_now(patience: float) -> Profile:
    from ._profile import Profile
    from ._recording import collect

    profile = Profile([collect.this_process(patience)])
    feed.deliver()
    give_warnings()
    return profile


def snapshot() -> Profile:
    """The profile so far. Waits, for 30 s at most, for the spans that have ended."""
    return profile_now(host.PATIENCE)


def report(
    profile: Profile | None = None, *, file: IO[str] | None = None, format: str = "table"
) -> None:
    """Print the tree of every span so far, or of `profile`, to standard output or to `file`.

    `format` is "table", "json", "csv" or "markdown".
    """
    if profile is not None and not hasattr(profile, "stragglers"):
        raise TypeError("report() takes a Profile; to print somewhere else, pass file=")
    (profile or snapshot()).report(file, format=format)


@overload
def gather(comm: object = None) -> Profile: ...
@overload
def gather(comm: object = None, *, root: int) -> Profile | None: ...
def gather(comm: object = None, *, root: int | None = None) -> Profile | None:
    """Every rank's profile, merged. All ranks must call it.

    Args:
        comm: An mpi4py communicator or a torch process group. By default torch's world.
        root: Send to this rank alone, and return None on the others. For very large jobs.
    """
    from ._profile import Profile
    from ._recording import collect, exchange

    processes = exchange.gather(collect.this_process(host.PATIENCE), comm, root)
    give_warnings()
    return None if processes is None else Profile(processes)


def reset() -> None:
    """Forget every span begun so far. What is known about the clocks is kept."""
    now = time.perf_counter()
    rows.clear()
    feed.forget(now)
    clocks.restart_load(now)


def enable() -> None:
    """Turn timing on, as it is at the start."""
    configure(enabled=True)


def disable() -> None:
    """Turn timing off. Once this returns, devtimer calls no runtime from any thread.

    It first gives spans that have ended a second to finish on their devices.
    """
    configure(enabled=False)


def configure(
    *,
    enabled: bool | None = None,
    fallback: bool | None = None,
    max_rows: int | None = None,
    trace: int | None = None,
    annotate: str | None = None,
    output: str | os.PathLike[str] | None = None,
    save_interval: float | None = None,
) -> None:
    """Change the settings that are given. Each can also be set as DEVTIMER_<NAME>.

    Args:
        enabled: Whether spans are timed.
        fallback: Whether spans on a distrusted clock wait at both ends, to get a host figure.
        max_rows: How many paths get rows of their own.
        trace: How many of the last spans to keep for `Profile.save_trace`.
        annotate: Also emit spans as "record_function", "nvtx" or "itt" ranges; "off" stops it.
        output: Save the profile here, in passing and at exit. It may hold {rank}, {pid} and {host}.
        save_interval: The longest time between those saves, in seconds.
    """
    changes = _settings.validate({k: v for k, v in locals().items() if v is not None})
    if changes.get("annotate"):
        ranges.opener(changes["annotate"])
    turning_off = changes.get("enabled") is False
    try:
        if turning_off:
            clocks.settle(_DISABLE_PATIENCE)
    finally:
        _settings.apply(changes)
        lifecycle.connect_listeners()
    if turning_off:
        gate.wait_for_other_threads()
    give_warnings()
