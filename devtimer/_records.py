"""The plain records that recording hands to subscribers and to analysis."""

import functools
import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from ._verdict import Verdict

HOST = "cpu"  # the label of the host clock, where a record or a row names its device
POLLED = "jax"  # the label of the rows whose times come from polling that framework's device
OUTSIDE = "(outside any span)"  # stands for a path, for the part of a step that no span covers
OVERFLOW = "(other)"  # names a row or a column that holds what found no room of its own
UNTIMED = "(not timed)"  # stands for a path, for time in untimed steps that no timed one explains
STEP = "(step)"  # stands for a path, for the whole step
# The parts of a step that belong to no span, each with the words that say where its time went.
NO_SPAN = {OUTSIDE: "outside any span", UNTIMED: "in spans that were not timed"}
RECURSIVE = " (recursive)"  # ends the name of a row that holds calls from many depths
_LONGEST_KEY = 180


def where(path: str) -> str:
    return NO_SPAN.get(path) or f"in {path!r}"


def item_by_name(record: Any, key: Any) -> Any:
    """A named tuple's `__getitem__` that takes a field's name too, as the dicts of rows do."""
    return getattr(record, key) if isinstance(key, str) else tuple.__getitem__(record, key)


class SpanRecord(NamedTuple):
    """One span, as `subscribe` delivers it. Times are seconds."""

    path: str
    device: str
    elapsed: float
    verdict: Verdict
    source: str
    host_elapsed: float
    step: int


class _StepFields(NamedTuple):
    step: int
    ms: dict[str, float]


class StepRecord(_StepFields):
    """One step. It unpacks to its number, and the milliseconds of each path in it.

    `elapsed` is the seconds from when the step before it finished until it did, on the host and
    the device both. It is NaN if the step has no known start or end. `counts` has what
    `devtimer.count` was given in the step. `timed` is false if the budget left the step out.
    `outside` is the seconds of it that no span covers, or NaN.
    """

    elapsed = outside = math.nan
    timed = True
    counts: Mapping[str, float] = MappingProxyType({})

    @property
    def rates(self) -> dict[str, float]:
        """Each of `counts`, for each second. It is empty if the step has no length."""
        return {k: v / self.elapsed for k, v in self.counts.items()} if self.elapsed > 0 else {}

    @property
    def elapsed_ms(self) -> float:
        return self.elapsed * 1e3

    @property
    def metrics(self) -> dict[str, float]:
        """All that is known of it, under keys that TensorBoard, W&B and MLflow accept."""
        return metrics_of(self.elapsed, self.outside, self.ms, self.rates)


def metrics_of(
    seconds: float, outside: float, ms: Mapping[str, float], rates: Mapping[str, float]
) -> dict[str, float]:
    """The endings keep a span's key from being the folder of its children's, in MLflow's files."""
    metrics = {"devtimer/step_ms": seconds * 1e3, "devtimer/outside_ms": outside * 1e3}
    metrics |= {f"devtimer/spans/{_key(path)}_ms": each for path, each in ms.items()}
    metrics |= {f"devtimer/{_key(name)}_per_s": each for name, each in rates.items()}
    return {key: float(each) for key, each in metrics.items() if math.isfinite(each)}


@functools.lru_cache(maxsize=4096)
def _key(name: str) -> str:
    """A name that has to be changed gets its checksum, so that it stays apart from others."""
    import re
    import zlib

    key = re.sub(r"[^\w./-]|(?<![^/])[./]|(?<=_ms)/|/$", "_", name, flags=re.ASCII)[:_LONGEST_KEY]
    return key if key == name else f"{key}_{zlib.crc32(ascii(name).encode()):08x}"


class TraceEntry(NamedTuple):
    """One span, as a trace draws it. Moments are readings of `perf_counter`."""

    path: str
    device: str
    name: str
    thread: str
    step: int
    began: float
    ended: float
    elapsed: float
    verdict: Verdict
    source: str
    stream: int
    on_device: tuple[float, float] | None  # when the device began and ended it, if that is known
