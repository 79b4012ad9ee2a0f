"""A profiler for accelerators that works in any framework and checks its own clocks."""

from __future__ import annotations

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from ._api import (
    check,
    configure,
    devices,
    disable,
    enable,
    register_backend,
    report,
    reset,
    snapshot,
    warmup,
)
from ._clocks.reading import Verdict
from ._errors import BadClockWarning, DeviceUnavailableError, UntimedWorkWarning
from ._spans.decorators import profile
from ._spans.span import Span, timed
from ._version import __version__
from .backends import Backend

__all__ = [
    "Backend",
    "BadClockWarning",
    "DeviceUnavailableError",
    "Profile",
    "Span",
    "UntimedWorkWarning",
    "Verdict",
    "__version__",
    "check",
    "configure",
    "devices",
    "disable",
    "enable",
    "profile",
    "register_backend",
    "report",
    "reset",
    "snapshot",
    "timed",
    "warmup",
]

_LAZY = {"Profile": "._profiling.profile"}

if TYPE_CHECKING:
    from ._profiling.profile import Profile
else:

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module 'devtimer' has no attribute {name!r}")
        return getattr(_import_module(_LAZY[name], __name__), name)

    def __dir__():
        return __all__
