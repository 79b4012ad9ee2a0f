"""What the traces of a profile show, pooled over its processes."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from statistics import median

from .._text import duration
from .data import Process
from .kernels import Costly

_LAUNCH_BOUND = 0.25  # of the steps, in short gaps between kernels
_SHORT_KERNEL = 30e-6  # a launch takes the host about this long
_LONGEST_NAME = 52


class Traced:
    def __init__(self, processes: list[Process]) -> None:
        self.parts = [each.kernels for each in processes if each.kernels]
        self.is_all = bool(processes) and all(each.is_trace for each in processes)
        self.device = next((each.device for each in self.parts if each.device), "")
        # Times on the host and on a device cannot be added up.
        self._alike = [each for each in self.parts if bool(each.device) == bool(self.device)]
        self.steps = sum(each.steps or 1 for each in self._alike)
        self.operators = _pooled(e for each in self._alike for e in each.operators)
        self.kernels = _pooled(e for each in self._alike for e in each.kernels)
        self.operator_seconds = sum(each.seconds for each in self.operators)
        self.kernel_seconds = sum(each.kernel_seconds for each in self._alike)

    def _share(self, part: str, whole: str) -> float:
        seconds, of = (sum(getattr(each, name) for each in self._alike) for name in (part, whole))
        return min(1.0, seconds / of) if of else 0.0

    def of_active(self, part: str) -> float:
        """As a share of the time from the device's first activity to its last."""
        return self._share(part, "active")

    def of_steps(self, part: str) -> float:
        return self._share(part, "seconds")

    @property
    def busy(self) -> float:
        return min(1.0, sum(map(self.of_active, ("arithmetic", "copies", "communication"))))

    @property
    def active(self) -> float:
        return median(each.active for each in self._alike)

    @property
    def median_kernel(self) -> float:
        return median(each.median_kernel for each in self._alike)

    @property
    def launches_a_step(self) -> float:
        return sum(each.launches for each in self._alike) / self.steps

    @property
    def is_launch_bound(self) -> bool:
        has_gaps = bool(self.device) and self.of_steps("between_kernels") >= _LAUNCH_BOUND
        return has_gaps and self.median_kernel < _SHORT_KERNEL

    def about_launches(self) -> str:
        return (
            f"The job is launch-bound: half of a step's {self.launches_a_step:.0f} kernels take "
            f"under {duration(self.median_kernel)}, too short to hide their launches, and the gaps "
            f"between them are {self.of_steps('between_kernels'):.0%} of the step."
        )

    def costliest_in_words(self, most: int = 3) -> str:
        whole = self.operator_seconds or 1.0
        shares = (f"{short_name(e.name)} {e.seconds / whole:.0%}" for e in self.operators[:most])
        return f"The costliest operators are {', '.join(shares)}." if self.operators else ""


def _pooled(parts: Iterable[Costly]) -> list[Costly]:
    by_name: dict[str, Costly] = {}
    for each in parts:
        total = by_name.setdefault(each.name, replace(each, seconds=0.0, count=0))
        total.seconds, total.count = total.seconds + each.seconds, total.count + each.count
    return sorted(by_name.values(), key=lambda each: -each.seconds)


def short_name(name: str, longest: int = _LONGEST_NAME) -> str:
    """A kernel's signature can fill a screen, and a template's argument often tells it apart."""
    short = re.sub(r"^void |\(anonymous namespace\)::|\b(at|native|c10|std|detail)::", "", name)
    short = short.removeprefix("autograd::engine::evaluate_function: ")
    tail = longest // 3
    return short if len(short) <= longest else f"{short[: longest - tail - 3]}...{short[-tail:]}"
