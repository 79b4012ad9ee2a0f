"""The frameworks that devtimer knows, and questions to all that the program has imported."""

from __future__ import annotations

import sys

from .protocol import Framework
from .torch.framework import TorchFramework

FRAMEWORKS: tuple[Framework, ...] = (TorchFramework(),)
COMPILER_MODULES = {name for each in FRAMEWORKS for name in each.compiler_modules}


def _imported() -> list[Framework]:
    return [each for each in FRAMEWORKS if sys.modules.get(each.module) is not None]


def is_evaluating() -> bool:
    return any(each.is_evaluating() for each in _imported())


def is_loader(value: object) -> bool:
    return any(each.is_loader(value) for each in _imported())


def compiled_graphs() -> int:
    return sum([each.compiled_graphs() for each in _imported()])


def debugging_switches() -> list[str]:
    return [name for each in _imported() for name in each.debugging_switches()]


def rank_and_size() -> tuple[int, int | None] | None:
    return next(filter(None, (each.rank_and_size() for each in _imported())), None)
