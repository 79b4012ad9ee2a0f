"""The functions that join the layers. Whatever is slow to import waits for its first use."""

from __future__ import annotations

import os
from typing import IO, TYPE_CHECKING, overload

from ._clocks import host
from ._clocks.calibration import StreamBusyError
from ._clocks.routes import NO_OPTIONS
from ._errors import DeviceUnavailableError, pass_on_if_from_signal_handler
from ._process.state import state
from ._records import HOST
from ._spans.observed import start_the_log
from ._spans.overhead import aside
from ._spans.unending import forget_unending_spans
from ._spans.upkeep import may_run_the_programs_code
from .backends import Backend

if TYPE_CHECKING:
    from ._clocks.selftest import ClockCheck
    from ._profile import Profile

_DISABLE_PATIENCE = 1.0  # for the spans that have ended
_THREAD_PATIENCE = 5.0  # for other threads to come out of the runtime


def devices(kind: str | None = None) -> list[str]:
    """Strings for the devices of a kind ("cuda") or an adapter ("dpctl"), or for all of them."""
    return state.selector.devices(kind)


def warmup(*devices: object) -> None:
    """Pay each device's start-up costs now. With none given, those of the default device."""

    def warm_up_each() -> None:
        for each in devices or (None,):
            device, stream = state.routes.resolve(each)
            if device.label != HOST and not device.backend.is_capturing(stream):
                state.devices.lane(device, stream)

    state.settings.check_environment()
    state.guard.call(warm_up_each)
    state.notices.give()


def check(device: object = None, *, long: bool = False) -> ClockCheck:
    """Test a device's clock on known sleeps, for about a second; `long` adds ten seconds.

    The result is true if the clock is healthy. Spans and their verdicts are not affected.
    """
    from ._clocks.selftest import examine, failed

    def examine_device() -> ClockCheck:
        choice = state.routes.choose(device, NO_OPTIONS)
        try:
            opened, stream = state.routes.resolve(device)
        except Exception as error:
            pass_on_if_from_signal_handler(error)
            if culprit := state.routes.device_behind(choice, error):
                return failed(culprit.label, culprit.name, culprit.backend, error)
            raise
        if not opened.may_poll() or opened.is_capturing(stream):
            raise RuntimeError("a graph is being captured; check the clock before or after that")
        try:
            return examine(opened.label, opened.name, opened.rig(stream), long)
        except StreamBusyError:
            raise DeviceUnavailableError(
                f"{opened.label} did not run a marker within {host.PATIENCE:.0f} s; "
                "check it when it is idle"
            ) from None

    state.settings.check_environment()
    return state.guard.insist(examine_device)


def register_backend(name: str, cls: type[Backend], *, replace: bool = False) -> None:
    """Make an adapter available as `timed(name)`, without an entry point."""
    state.selector.registry.register(name, cls, replace)
    _adapters_changed(name.lower() if replace else None)


def unregister_backend(name: str) -> None:
    state.selector.registry.unregister(name)
    _adapters_changed(name)


def _adapters_changed(replaced: str | None) -> None:
    state.selector.forget()
    state.routes.forget()
    if replaced is not None:
        state.devices.forget(replaced)


def snapshot() -> Profile:
    """The profile so far. Waits, for 30 s at most, for the spans that have ended."""
    state.recorder.settle(host.PATIENCE)
    profile = aside(_take_snapshot)
    if may_run_the_programs_code():
        state.notices.give()
    return profile


def _take_snapshot() -> Profile:
    from ._profile import Profile

    state.recorder.look_for_a_device()
    profile = Profile([state.recorder.this_process()])
    if may_run_the_programs_code():
        state.subscribers.deliver(host.PATIENCE)
    return profile


def report(
    profile: Profile | None = None,
    *,
    file: IO[str] | None = None,
    format: str = "table",
    depth: int | None = None,
    top: int | None = None,
) -> None:
    """Print the diagnosis and the spans so far, or those of `profile`, to `file` or stdout.

    `format` is "table", "json", "csv", "markdown" or "html". `depth` keeps that many levels of the
    tree, and `top` that many of the costliest spans.
    """
    if profile is not None and not hasattr(profile, "stragglers"):
        raise TypeError("report() takes a Profile; to print somewhere else, pass file=")
    whole = profile or snapshot()
    aside(lambda: whole.report(file, format=format, depth=depth, top=top))


@overload
def gather(comm: object = None) -> Profile: ...
@overload
def gather(comm: object = None, *, root: int) -> Profile | None: ...
def gather(comm: object = None, *, root: int | None = None) -> Profile | None:
    """Every rank's profile, merged. All ranks must call it.

    Args:
        comm: An mpi4py communicator or a torch process group. By default torch's world.
        root: Send to this rank alone, and return None on the others. For very large jobs.
            It is a rank of `comm` or, for a torch group, a member's global rank.
    """
    from ._output.gather import gather_processes
    from ._profile import Profile

    state.recorder.settle(host.PATIENCE)
    state.recorder.look_for_a_device()
    processes = gather_processes(state.recorder.this_process(), comm, root, state.job)
    state.notices.give()
    return None if processes is None else Profile(processes)


def reset() -> None:
    """Forget every span begun so far. What is known about the clocks is kept."""
    forget_unending_spans()
    state.recorder.start_over()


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
    monitor: bool | None = None,
    budget: float | str | None = None,
    hang_after: float | None = None,
    redirect: str | None = None,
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
        monitor: Whether a thread samples if the device has work, and which line the program is on.
        budget: Time only so many steps that timing takes this share of the run; "off" times all.
        hang_after: With the monitor, log and save where the program is after this many seconds
            without progress.
        redirect: Devices to time in place of missing ones, as in "xpu=dpctl,cuda=cpu", or "off".
    """
    changes = state.settings.validate({k: v for k, v in locals().items() if v is not None})
    if kind := changes.get("annotate"):
        state.ranges.prepare(kind)
    turning_off = changes.get("enabled") is False
    try:
        if turning_off:
            state.recorder.settle(_DISABLE_PATIENCE)
            state.recorder.pause()
    finally:
        state.settings.apply(changes)
        if "redirect" in changes:
            state.routes.forget()
        state.monitor.is_held_back &= not changes.get("monitor")
        state.refresh()
    if state.log.is_on:
        start_the_log()  # it takes in the spans that are open
    if turning_off:
        state.guard.wait_for_other_threads(_THREAD_PATIENCE)
    state.notices.give()
