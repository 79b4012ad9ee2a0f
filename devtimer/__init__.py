"""A profiler for accelerators that works in any framework and checks its own clocks."""

from . import _origin  # noqa: F401
from ._version import __version__

TYPE_CHECKING = False  # typing's own would take longer to import than all of this

if TYPE_CHECKING:
    from typing import Any

    from . import backends as backends
    from . import frameworks as frameworks
    from . import ops as ops
    from . import testing as testing
    from ._analysis.advice import Advice
    from ._analysis.changes import Change
    from ._analysis.code_lines import CodeLine
    from ._analysis.diagnosis import Diagnosis
    from ._analysis.stragglers import Straggler
    from ._api import (
        check,
        configure,
        devices,
        disable,
        enable,
        gather,
        register_backend,
        report,
        reset,
        snapshot,
        warmup,
    )
    from ._auto import Auto, auto
    from ._benchmarking.harness import bench, compare
    from ._benchmarking.results import Comparison, Measurement
    from ._benchmarking.sweep_results import Sweep
    from ._benchmarking.sweeping import sweep
    from ._clocks.selftest import ClockCheck
    from ._errors import BadClockWarning, DeviceUnavailableError, UntimedWorkWarning
    from ._frameworks.torch.layers.watching import Watch
    from ._profile import Profile
    from ._records import SpanRecord, StepRecord
    from ._spans.counting import count
    from ._spans.loaders import steps
    from ._spans.steps import step
    from ._spans.subscribing import subscribe
    from ._spans.timed import Span, profile, timed
    from ._spans.watch import watch
    from ._verdict import Verdict
    from .backends import Backend
else:
    # Each name is loaded at its first use, so that importing costs next to nothing.
    _HOMES = {
        "Auto": "_auto",
        "auto": "_auto",
        "count": "_spans.counting",
        "Backend": "backends",
        "bench": "_benchmarking.harness",
        "compare": "_benchmarking.harness",
        "Comparison": "_benchmarking.results",
        "Measurement": "_benchmarking.results",
        "sweep": "_benchmarking.sweeping",
        "Sweep": "_benchmarking.sweep_results",
        "BadClockWarning": "_errors",
        "DeviceUnavailableError": "_errors",
        "UntimedWorkWarning": "_errors",
        "Profile": "_profile",
        "watch": "_spans.watch",
        "step": "_spans.steps",
        "steps": "_spans.loaders",
        "subscribe": "_spans.subscribing",
        "Span": "_spans.timed",
        "timed": "_spans.timed",
        "profile": "_spans.timed",
        "Verdict": "_verdict",
        "ClockCheck": "_clocks.selftest",
        "SpanRecord": "_records",
        "StepRecord": "_records",
        "Change": "_analysis.changes",
        "Advice": "_analysis.advice",
        "CodeLine": "_analysis.code_lines",
        "Diagnosis": "_analysis.diagnosis",
        "Straggler": "_analysis.stragglers",
        "Watch": "_frameworks.torch.layers.watching",
    }

    # These are loaded together. Before torch 2.3, Dynamo sees only what is already loaded.
    _TRACED = {"timed", "profile", "step", "count"}

    def __getattr__(name):
        from importlib import import_module

        if name in ("backends", "frameworks", "ops", "testing"):
            return import_module(f"{__name__}.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'devtimer' has no attribute {name!r}")
        home = _HOMES.get(name, "_api")
        value = globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
        if name in _TRACED:
            for other in _TRACED - globals().keys():
                __getattr__(other)
        return value

    def __dir__():
        return __all__


def load_ipython_extension(shell: "Any") -> None:
    """Called by `%load_ext devtimer`."""
    from ._integrations.ipython import DevtimerMagics

    shell.register_magics(DevtimerMagics)


__all__ = [
    "Advice",
    "Auto",
    "Backend",
    "BadClockWarning",
    "Change",
    "ClockCheck",
    "CodeLine",
    "Comparison",
    "DeviceUnavailableError",
    "Diagnosis",
    "Measurement",
    "Profile",
    "Span",
    "SpanRecord",
    "StepRecord",
    "Straggler",
    "Sweep",
    "UntimedWorkWarning",
    "Verdict",
    "Watch",
    "__version__",
    "auto",
    "bench",
    "check",
    "compare",
    "configure",
    "count",
    "devices",
    "disable",
    "enable",
    "gather",
    "profile",
    "register_backend",
    "report",
    "reset",
    "snapshot",
    "step",
    "steps",
    "subscribe",
    "sweep",
    "timed",
    "warmup",
    "watch",
]
