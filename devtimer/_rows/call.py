"""A call that runs in several parts, as a generator's does, and that counts as one span."""

from __future__ import annotations

from typing import Any

from .._clocks.reading import Reading
from .._verdict import Verdict

_WORST_FIRST = (Verdict.BAD, Verdict.SKIPPED, Verdict.UNVERIFIED, None, Verdict.OK)
_BATCH = 128


class Call:
    """Each part is a float on the host, or a reading. One thread at a time adds parts."""

    __slots__ = ("_parts", "is_closed", "_merge_at")

    def __init__(self, parts: list[Any], is_closed: bool) -> None:
        self._parts, self.is_closed, self._merge_at = parts, is_closed, _BATCH

    def add(self, part: float | Reading) -> None:
        self._parts.append(part)
        if len(self._parts) > self._merge_at:
            final = {at: each for at, each in enumerate(self._parts) if _is_final(each)}
            waiting = [each for at, each in enumerate(self._parts) if at not in final]
            self._parts = [_merged(list(final.values())), *waiting] if final else waiting
            self._merge_at = _BATCH + 2 * len(waiting)

    def is_final(self) -> bool:
        return self.is_closed and all(map(_is_final, self._parts))

    def reading(self) -> Reading:
        """The call so far."""
        return _merged([each for each in self._parts[:] if type(each) is float or each.is_read])


def _is_final(part: Any) -> bool:
    return type(part) is float or part.verdict is not None


def _merged(parts: list[Any]) -> Reading:
    """One reading with the sum of the parts' figures, and the worst of their verdicts."""
    whole = Reading().blank()
    if not parts:
        return whole
    on_host = sum(part for part in parts if type(part) is float)
    readings = [part for part in parts if type(part) is not float]
    whole.elapsed = on_host + sum(each.elapsed for each in readings)
    whole.inner = sum(each.inner for each in readings)
    whole.source = "device" if {each.source for each in readings} == {"device"} else "host"
    whole.submitted = max((each.submitted for each in readings), default=0.0)
    whole.began = whole.submitted - on_host - sum(each.host_elapsed for each in readings)
    if 2 * sum(each.elapsed for each in readings if each.bound == "device") > whole.elapsed:
        whole.bound, whole.at = "device", max(each.at for each in readings if each.bound)
    verdicts = (each.verdict for each in readings)
    whole.verdict = min(verdicts, key=_WORST_FIRST.index, default=Verdict.OK) or Verdict.UNVERIFIED
    return whole
