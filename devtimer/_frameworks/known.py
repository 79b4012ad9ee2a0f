"""The frameworks that devtimer knows, and questions to all that the program has imported."""

from __future__ import annotations

import functools
import sys

from .._errors import describe
from .._notices import log_now
from .protocol import Framework
from .torch.framework import TorchFramework

_GROUP = "devtimer.frameworks"
# A span must be quick to import, and needs to know only of torch.
_BUILT_IN = {
    "jax": "devtimer._frameworks.jax:JaxFramework",
    "keras": "devtimer._frameworks.keras:KerasFramework",
    "generation": "devtimer._frameworks.generation:GenerationFramework",
    "mpi4py": "devtimer._frameworks.mpi:MpiFramework",
}
_frameworks: list[Framework] = [TorchFramework()]


@functools.cache
def load_all() -> list[Framework]:
    from importlib.metadata import EntryPoint, entry_points

    points = {name: EntryPoint(name, target, _GROUP) for name, target in _BUILT_IN.items()}
    for point in (points | {each.name: each for each in entry_points(group=_GROUP)}).values():
        try:
            framework = point.load()()
            if not (isinstance(framework, Framework) and isinstance(framework.module, str)):
                raise TypeError("it is no subclass of devtimer.frameworks.Framework with a module")
            _frameworks.append(framework)
        except (Exception, SystemExit) as error:
            log_now("ERROR", f"devtimer could not load the plugin {point.value}: {describe(error)}")
    return _frameworks


def _imported() -> list[Framework]:
    return [each for each in _frameworks if sys.modules.get(each.module) is not None]


def is_evaluating() -> bool:
    return any(each.is_evaluating() for each in _imported())


def is_loader(value: object) -> bool:
    return any(each.is_loader(value) for each in _imported())


def compiled_graphs() -> int:
    return sum([each.compiled_graphs() for each in _imported()])


def is_compiler(module: str) -> bool:
    return any(module in each.compiler_modules for each in _frameworks)


def has_passes() -> bool:
    return any(each.has_passes for each in _imported())


def spans_wait() -> bool:
    return any(each.spans_wait for each in _imported())


def running_function() -> str:
    return next(filter(None, (each.running_function() for each in _imported())), "")


def are_idle() -> bool:
    return all(each.is_idle() for each in _imported())


def debugging_switches() -> list[str]:
    return [name for each in _imported() for name in each.debugging_switches()]


def rank_and_size() -> tuple[int, int | None] | None:
    return next(filter(None, (each.rank_and_size() for each in _imported())), None)
