"""The adapters that exist, by name: built in, installed or registered."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable

from .._errors import DeviceUnavailableError, describe, pass_on_if_from_signal_handler
from ._contract import Backend

GROUP = "devtimer.backends"

# pyproject.toml declares the same entry points. A checkout on PYTHONPATH has no metadata.
BUILT_IN = {
    "cpu": "devtimer.backends._cpu:CpuBackend",
    "torch.cuda": "devtimer.backends._torch_cuda:TorchCudaBackend",
    "torch.xpu": "devtimer.backends._torch_xpu:TorchXpuBackend",
    "cupy": "devtimer.backends._cupy:CupyBackend",
    "dpctl": "devtimer.backends._dpctl:DpctlBackend",
    "torch.mps": "devtimer.backends._torch_mps:TorchMpsBackend",
    "jax": "devtimer.backends._jax:JaxBackend",
    "torch.accelerator": "devtimer.backends._torch_accelerator:TorchAcceleratorBackend",
}
# This adapter serves whatever torch knows, so it comes after any that was written for the device.
LAST_RESORT = "torch.accelerator"

Adapters = dict[str, type[Backend]]


def _check(cls: object) -> type[Backend]:
    if not (isinstance(cls, type) and issubclass(cls, Backend)):
        raise TypeError(f"{cls!r} is not a subclass of devtimer.Backend; pass the class itself")
    if cls.__abstractmethods__:
        missing = ", ".join(sorted(cls.__abstractmethods__))
        raise TypeError(f"{cls.__name__} must define these methods: {missing}")
    for attribute in "kinds", "modules":
        if isinstance(getattr(cls, attribute), str):
            raise TypeError(f"{cls.__name__}.{attribute} must be a tuple of strings, not a string")
    if cls.is_lazy and (cls.has_clock or not overrides(cls, "wait_for_result")):
        raise TypeError(
            f"{cls.__name__} is lazy, so it must set has_clock = False and define wait_for_result"
        )
    return cls


@functools.cache
def _installed() -> tuple[Adapters, dict[str, str]]:
    """The installed adapters that load, and why each of the others does not."""
    from importlib.metadata import EntryPoint, entry_points

    points = {name: EntryPoint(name, target, GROUP) for name, target in BUILT_IN.items()}
    for point in entry_points(group=GROUP):
        points.setdefault(point.name.lower(), point)
    found, broken = {}, {}
    for name, point in points.items():
        try:
            found[name] = _check(point.load())
        except (Exception, SystemExit) as error:
            broken[name] = (
                f"the plugin {point.value} failed to load ({describe(error)}); "
                "upgrade or uninstall the package that provides it"
            )
    return found, broken


class Registry:
    def __init__(self) -> None:
        self._registered: Adapters = {}

    def adapters(self) -> Adapters:
        """Every adapter that loads, in the order of preference."""
        found = _installed()[0] | self._registered
        if LAST_RESORT in found:
            found[LAST_RESORT] = found.pop(LAST_RESORT)
        return found

    def broken_plugins(self) -> dict[str, str]:
        """Why each of the others does not load."""
        working = self.adapters()
        return {name: reason for name, reason in _installed()[1].items() if name not in working}

    def register(self, name: str, cls: type[Backend], replace: bool) -> None:
        if not isinstance(name, str) or not name or ":" in name or name != name.strip():
            raise ValueError(f"{name!r} cannot name an adapter; use a word without a colon")
        name = name.lower()
        if name == "cpu":
            raise ValueError("'cpu' always means the host clock; choose another name")
        _check(cls)
        if not replace and self.adapters().get(name, cls) is not cls:
            raise ValueError(f"an adapter named {name!r} exists; pass replace=True to replace it")
        self._registered[name] = cls

    def unregister(self, name: str) -> None:
        self._registered.pop(name, None)


def is_imported(cls: type[Backend]) -> bool:
    """Whether the program has imported the adapter's framework."""
    return all(sys.modules.get(module) is not None for module in cls.modules)


def missing_modules(adapters: Iterable[type[Backend]]) -> tuple[str, ...]:
    """The frameworks of these adapters that the program has yet to import."""
    return tuple({name for cls in adapters for name in cls.modules if name not in sys.modules})


def definer(cls: type[Backend], method: str) -> type:
    """The class from which an adapter has a method."""
    return next(base for base in cls.__mro__ if method in vars(base))


def overrides(cls: type[Backend], method: str) -> bool:
    return definer(cls, method) is not Backend


def why_unavailable(cls: type[Backend], error: BaseException) -> str:
    """The cause and the fix, for an error raised while looking for devices."""
    if isinstance(error, DeviceUnavailableError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and error.name in cls.modules:
        return f"{error.name} is not installed; {cls.install_hint or 'install it'}"
    return f"{describe(error)}; check the installation of {' and '.join(cls.modules) or 'it'}"


def facts_of(backend: Backend) -> dict[str, str]:
    """Versions are a courtesy, and never a reason to lose a measurement."""
    try:
        return {str(key): str(value) for key, value in backend.facts().items()}
    except Exception as error:
        pass_on_if_from_signal_handler(error)
        return {"error": type(error).__name__}
