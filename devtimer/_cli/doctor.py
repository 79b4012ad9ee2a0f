"""Test whether this machine's device timers can be trusted."""

from __future__ import annotations

import argparse
import math
from typing import TYPE_CHECKING, Any

from .._environment import environment
from .._errors import DeviceUnavailableError, describe

if TYPE_CHECKING:
    from .._clocks.selftest import ClockCheck
    from ..backends._selection import Selector


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "devices", nargs="*", metavar="DEVICE", help="such as cuda:1, or cuda for all of that kind"
    )
    parser.add_argument("--long", action="store_true", help="add ten one-second sleeps")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    parser.epilog = (
        "Exit status: 0 if every clock is healthy, 1 for a bad one, "
        "2 for a wrong call or a missing device."
    )


def run(arguments: argparse.Namespace) -> int:
    from .. import _api
    from .._render import doctor, formats, terminal

    _api.enable()
    targets, errors = _targets(arguments.devices)
    adapters = _survey(
        {_selector().by_text(t).name for t in targets} if arguments.devices else None
    )
    if not arguments.devices:
        targets = [device for adapter in adapters for device in adapter["devices"]]
    if targets and not arguments.json:
        terminal.show(doctor.overview(environment(), adapters))
    checks = []
    for target in targets:
        checks.append(_check(target, arguments.long))
        if not arguments.json:
            terminal.show(doctor.clock(checks[-1]))
    healthy = all(checks)
    if arguments.json:
        findings = {
            "ok": healthy and not errors,
            "environment": environment(),
            "adapters": adapters,
            "checks": checks,
            "errors": errors,
        }
        terminal.put(formats.json(findings))
    if errors:
        raise DeviceUnavailableError("\n".join(errors))
    return 0 if healthy else 1


def _selector() -> Selector:
    from .._process.state import state

    return state.selector


def _targets(devices: list[str]) -> tuple[list[str], list[str]]:
    """The devices to test, with each kind spelt out, and why the others cannot be tested."""
    targets, errors = [], []
    for device in devices:
        try:
            _selector().by_text(device)
            targets += [device] if ":" in device else _selector().devices(device)
        except DeviceUnavailableError as error:
            errors.append(str(error))
    return list(dict.fromkeys(targets)), errors


def _survey(names: set[str] | None) -> list[dict[str, Any]]:
    adapters: list[dict[str, Any]] = []
    for name, cls in _selector().registry.adapters().items():
        if names is None or name in names:
            try:
                found, reason = _selector().list_devices(name, cls, among_all=not names), None
            except DeviceUnavailableError as error:
                found, reason = [], str(error)
            adapters.append({"name": name, "devices": found, "reason": reason})
    broken = _selector().registry.broken_plugins().items()
    return adapters + [{"name": name, "devices": [], "reason": why} for name, why in broken]


def _check(device: str, long: bool) -> ClockCheck:
    from .. import _api
    from .._clocks.selftest import ClockCheck

    try:
        return _api.check(device, long=long)
    except Exception as error:  # one failing device must not hide the state of the others
        diagnosis = f"cannot time: {describe(error)}"
        adapter = _selector().by_text(device).name
        return ClockCheck(device, adapter, False, diagnosis, math.nan, math.nan, math.nan)
