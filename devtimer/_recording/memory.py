"""The devices' memory, as their frameworks count it, at the ends of steps."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from .._clocks.devices import Devices
from .._errors import pass_on_if_from_signal_handler

if TYPE_CHECKING:
    from .._analysis.data import Memory

_EVERY_STEP_UNTIL, _GAP = 100, 0.25  # after that many steps, a look every so many seconds
_POINTS = 64


class _Curve:
    def __init__(self) -> None:
        self.peak = 0
        self.points: list[tuple[int, int, int]] = []  # a step's place and number, and the bytes

    def add(self, index: int, number: int, in_use: int) -> None:
        """The first and the latest points stay, and those between thin out evenly."""
        points = self.points
        if len(points) > 1 and (points[-1][0] - points[-2][0]) * _POINTS < index:
            points = points[:-1]
        elif len(points) >= 2 * _POINTS:
            points = points[::2]
        self.points = [*points, (index, number, in_use)]


class MemoryLog:
    def __init__(self, devices: Devices) -> None:
        self._devices = devices
        self.clear()

    def clear(self) -> None:
        self._curves: dict[tuple[str, str], _Curve] = {}
        self._due = -math.inf

    def is_due(self, index: int, now: float) -> bool:
        if index < _EVERY_STEP_UNTIL or now > self._due:
            self._due = now + _GAP
            return True
        return False

    def look(self, index: int = 0, number: int = 0) -> None:
        """The caller is inside the gate. Outside steps, and in the first, only the peak counts."""
        for device in self._devices.all():
            try:
                figures = device.backend.memory()
                in_use, peak = map(int, figures or (0, 0))
            except Exception as error:  # timing does not depend on it, so it is merely unknown
                pass_on_if_from_signal_handler(error)
                continue
            if peak > 0 and in_use >= 0:
                curve = self._curves.setdefault((device.label, device.name), _Curve())
                curve.peak = max(curve.peak, peak)
                if index:
                    curve.add(index, number, in_use)

    def copy(self) -> list[Memory]:
        from .._analysis.data import Memory

        return [
            Memory(label, curve.peak, [p[1] for p in points], [p[2] for p in points])
            for (label, _), curve in self._curves.copy().items()
            for points in [curve.points]
        ]
