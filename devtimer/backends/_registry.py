"""The adapters that exist, by name: built in, installed or registered."""

from __future__ import annotations

import sys

from .._errors import DeviceUnavailableError, describe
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
}

_registered: dict[str, type[Backend]] = {}
_discovered: dict[str, type[Backend]] | None = None
_broken: dict[str, str] = {}
_imported: tuple[int, dict[str, type[Backend]]] = (0, {})


def _check(cls: object) -> type[Backend]:
    if not (isinstance(cls, type) and issubclass(cls, Backend)):
        raise TypeError(f"{cls!r} is not a subclass of devtimer.Backend; pass the class itself")
    if cls.__abstractmethods__:
        missing = ", ".join(sorted(cls.__abstractmethods__))
        raise TypeError(f"{cls.__name__} must define these methods: {missing}")
    for attribute in "kinds", "modules":
        if isinstance(getattr(cls, attribute), str):
            raise TypeError(f"{cls.__name__}.{attribute} must be a tuple of strings, not a string")
    return cls


def _discover() -> dict[str, type[Backend]]:
    from importlib.metadata import EntryPoint, entry_points

    points = {name: EntryPoint(name, target, GROUP) for name, target in BUILT_IN.items()}
    for point in entry_points(group=GROUP):
        points.setdefault(point.name.lower(), point)
    found = {}
    for name, point in points.items():
        try:
            found[name] = _check(point.load())
        except (Exception, SystemExit) as error:
            _broken[name] = (
                f"the plugin {point.value} failed to load ({describe(error)}); "
                "upgrade or uninstall the package that provides it"
            )
    return found


def adapters() -> dict[str, type[Backend]]:
    """Every adapter that loads, built-in ones first."""
    global _discovered
    if _discovered is None:
        _discovered = _discover()
    return _discovered | _registered


def broken_plugins() -> dict[str, str]:
    """Why each of the others does not."""
    working = adapters()
    return {name: reason for name, reason in _broken.items() if name not in working}


def register(name: str, cls: type[Backend], replace: bool) -> None:
    if not isinstance(name, str) or not name or ":" in name or name != name.strip():
        raise ValueError(f"{name!r} cannot name an adapter; use a word without a colon")
    name = name.lower()
    if name == "cpu":
        raise ValueError("'cpu' always means the host clock; choose another name")
    _check(cls)
    if not replace and adapters().get(name, cls) is not cls:
        raise ValueError(f"an adapter named {name!r} exists; pass replace=True to replace it")
    _registered[name] = cls
    changed()


def unregister(name: str) -> None:
    _registered.pop(name, None)
    changed()


def is_imported(cls: type[Backend]) -> bool:
    """Whether the program has imported the adapter's framework."""
    return all(sys.modules.get(module) is not None for module in cls.modules)


def imported() -> dict[str, type[Backend]]:
    """The adapters that may know an object or have a device in use. Kept until the next import."""
    global _imported
    if _imported[0] != len(sys.modules):
        found = {
            name: cls
            for name, cls in adapters().items()
            if is_imported(cls)
            and (overrides(cls, "locate") or overrides(cls, "initialized_device"))
        }
        _imported = (len(sys.modules), found)
    return _imported[1]


def overrides(cls: type[Backend], method: str) -> bool:
    return next(base for base in cls.__mro__ if method in vars(base)) is not Backend


def changed() -> None:
    global _imported
    _imported = (0, {})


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
        return {"error": type(error).__name__}
