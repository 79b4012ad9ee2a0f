"""The array libraries: their devices, arrays, memory and silent fallbacks."""

from __future__ import annotations

from ..._errors import DeviceUnavailableError
from .base import ArrayFramework, BoundCall, host_memory, outputs_of
from .cupy import Cupy
from .dpnp import Dpnp
from .jax import Jax
from .torch import Torch

__all__ = ["ArrayFramework", "BoundCall", "host_memory", "open_framework", "outputs_of"]

_CLASSES = {cls.name: cls for cls in (Torch, Cupy, Dpnp, ArrayFramework, Jax)}


def open_framework(name: str, device: str | None) -> ArrayFramework:
    try:
        return _CLASSES[name](device)
    except ImportError as error:
        is_ours = error.name == "numpy"
        fix = "install devtimer's `ops` extra" if is_ours else "install it, or choose another"
        raise DeviceUnavailableError(f"{name} cannot be used ({error}); {fix}") from error
