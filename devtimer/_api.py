"""The functions that join the layers. Whatever is slow to import waits for its first use."""

from __future__ import annotations

from typing import IO, TYPE_CHECKING

from . import _settings
from ._clocks import device as clocks
from ._clocks import gate, host
from ._clocks.calibration import StreamBusyError
from ._errors import DeviceUnavailableError, give_warnings
from ._spans import routes, rows
from .backends import Backend, _registry, _selection

if TYPE_CHECKING:
    from ._clocks.selftest import ClockCheck
    from ._profiling.profile import Profile

_DISABLE_PATIENCE = 1.0
_EXIT_PATIENCE = 5.0


def devices(kind: str | None = None) -> list[str]:
    """Strings for the devices of a kind ("cuda") or an adapter ("dpctl"), or for all of them."""
    return _selection.devices(kind)


def warmup(*devices: object) -> None:
    """Pay each device's start-up costs now. With none given, those of the default device."""
    _settings.check_environment()
    with gate.runtime_access() as allowed:
        for each in (devices or (None,)) if allowed else ():
            device, stream = routes.resolve(each, None, None)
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
        opened, stream = routes.resolve(device, None, None)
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


def snapshot() -> Profile:
    """The profile so far. Waits, for 30 s at most, for the spans that have ended."""
    from ._profiling import collect

    profile = collect.snapshot(host.PATIENCE)
    give_warnings()
    return profile


def report(file: IO[str] | None = None) -> None:
    """Print the tree of every span so far, to standard output or to `file`."""
    from ._render import report, terminal

    terminal.show(report.report(snapshot()), file)


def reset() -> None:
    """Forget every span begun so far. What is known about the clocks is kept."""
    rows.clear()


def enable() -> None:
    """Turn timing on, as it is at the start."""
    configure(enabled=True)


def disable() -> None:
    """Turn timing off. Once this returns, devtimer calls no runtime from any thread.

    It first gives spans that have ended a second to finish on their devices.
    """
    configure(enabled=False)


def configure(
    *, enabled: bool | None = None, fallback: bool | None = None, max_rows: int | None = None
) -> None:
    """Change the settings that are given. Each can also be set as DEVTIMER_<NAME>.

    Args:
        enabled: Whether spans are timed.
        fallback: Whether spans on a distrusted clock wait at both ends, to get a host figure.
        max_rows: How many paths get rows of their own.
    """
    changes = _settings.validate({k: v for k, v in locals().items() if v is not None})
    turning_off = changes.get("enabled") is False
    try:
        if turning_off:
            clocks.settle(_DISABLE_PATIENCE)
    finally:
        _settings.apply(changes)
    if turning_off:
        gate.wait_for_other_threads()
    give_warnings()


def _finish() -> None:
    try:
        clocks.settle(_EXIT_PATIENCE)
    except Exception as error:  # the program is over; a broken runtime needs no second traceback
        import logging

        logging.getLogger("devtimer").warning("could not read the last spans: %r", error)
    clocks.conclude_all()
    give_warnings()


routes.at_exit(_finish)
