"""The devices' memory, as their frameworks count it, at the ends of steps."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._clocks.devices import Devices
from .._errors import pass_on_if_from_signal_handler

if TYPE_CHECKING:
    from .._analysis.data import Memory

Use = dict[tuple[str, str], tuple[int, int]]  # as in `MemorySeen`
_POINTS = 64


def look_at_memory(devices: Devices) -> Use:
    """The caller is inside the guard."""
    use = {}
    for device in devices.all():
        try:
            in_use, peak = map(int, device.backend.memory() or (0, 0))
        except Exception as error:  # timing does not depend on it, so it is merely unknown
            pass_on_if_from_signal_handler(error)
            continue
        if peak > 0 and in_use >= 0:
            use[device.label, device.name] = (in_use, peak)
    return use


class _Curve:
    def __init__(self) -> None:
        self.peak = 0
        self.points: list[tuple[int, int, int]] = []  # a step's place and number, and the bytes

    def add(self, place: int, number: int, in_use: int) -> None:
        """The first and the latest points stay, and those between thin out evenly."""
        points = self.points
        if len(points) > 1 and (points[-1][0] - points[-2][0]) * _POINTS < place:
            points = points[:-1]
        elif len(points) >= 2 * _POINTS:
            points = points[::2]
        self.points = [*points, (place, number, in_use)]


class MemoryCurves:
    def __init__(self) -> None:
        self._curves: dict[tuple[str, str], _Curve] = {}

    def add(self, use: Use, place: int = 0, number: int = 0) -> None:
        """Outside steps, and in the first, only the peak counts."""
        for device, (in_use, peak) in use.items():
            curve = self._curves.setdefault(device, _Curve())
            curve.peak = max(curve.peak, peak)
            if place:
                curve.add(place, number, in_use)

    def copy(self) -> list[Memory]:
        from .._analysis.data import Memory

        return [
            Memory(label, curve.peak, [p[1] for p in points], [p[2] for p in points])
            for (label, _), curve in self._curves.copy().items()
            for points in [curve.points]
        ]
