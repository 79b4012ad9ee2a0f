"""What `bench` and `compare` return."""

from __future__ import annotations

import dataclasses
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from .. import _files
from .._files import PathLike, check_amount, check_seconds
from .._text import duration, printable, rate
from .._verdict import Verdict
from .intervals import LowAndHigh, Outcome, median_interval
from .pace import Pace
from .pairs import Pairs, Tail

KIND = "benchmark"
HEADINGS = ["name", "median", "95% interval", "p90", "first", "samples", "clock"]
_MOST_WORK = 1e30  # bytes or floating-point operations in one call
_STOPPED = {
    "tight": "stopped when the interval was tight",
    "time": "stopped when time was up",
    "runs": "stopped after the runs asked for",
    "decided": "stopped when the comparison was decided",
    "ranks": "stopped at a fixed count, as the job has several ranks (local=True lifts that)",
}
HIDE_IT = "hide_launch=True times the device's work alone."
_LIMITS = {
    "launch": "Limited by launch cost, or a call that blocks: the host took as long as the device.",
    "markers": "Limited by the markers: the call takes little longer than an empty span.",
}


@dataclass(frozen=True, repr=False)
class Measurement:
    """The result of `devtimer.bench`. Times are seconds a call."""

    name: str
    device: str
    samples: list[float]
    """The samples in the order they were taken. Each is the mean of `batch` calls."""
    batch: int
    first: float
    host_time: float
    """How long a call takes to return."""
    verdict: Verdict
    source: Literal["device", "host"]
    reason: str | None
    stopped: Literal["tight", "time", "runs", "decided", "ranks"]
    warmup: int
    """The calls made before the first sample that was kept."""
    limited_by: Literal["launch", "markers"] | None
    untimed: float
    """Work on other streams, which the figures leave out."""
    cold: bool = False
    bytes: float | None = None
    flops: float | None = None
    environment: dict[str, str] = field(default_factory=dict)
    hide_launch: bool = False
    pace: Pace | None = None
    """How fast the host was meanwhile. It lets `devtimer compare` allow for the machine."""

    def __post_init__(self) -> None:
        if not self.samples or not 0 < min(self.samples) <= max(self.samples) < 1e18:
            raise ValueError("a measurement needs samples, all of them above zero")

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.samples)

    @property
    def interval(self) -> LowAndHigh:
        """A 95% interval on the median."""
        return median_interval(self.samples)

    def percentile(self, percent: float) -> float:
        if not 0 <= percent <= 100:
            raise ValueError(f"percent={percent!r} is not valid: use a number from 0 to 100")
        ordered = sorted(self.samples)
        whole, part = divmod(percent / 100 * (len(ordered) - 1), 1)
        below, above = ordered[int(whole)], ordered[min(int(whole) + 1, len(ordered) - 1)]
        return below + (above - below) * part

    @property
    def p50(self) -> float:
        return self.median

    @property
    def p90(self) -> float:
        return self.percentile(90)

    @property
    def p99(self) -> float:
        return self.percentile(99)

    @property
    def bytes_per_second(self) -> float | None:
        return self.bytes and self.bytes / self.median

    @property
    def flops_per_second(self) -> float | None:
        return self.flops and self.flops / self.median

    def __str__(self) -> str:
        name, median, interval, p90, first, count, clock = _cells(self)
        calls = "one cold call" if self.cold else "one call"
        if self.batch > 1:
            calls = f"{self.batch} calls"
        hidden = " with the launch hidden" if self.hide_launch else ""
        lines = [
            f"{name}: {median} on {self.device} (95%: {interval}; clock: {clock})",
            f"p90 {p90}, p99 {duration(self.p99)}; the first call took {first}; "
            f"a call returns in {duration(self.host_time)}",
            f"{count} samples of {calls}{hidden}; {_STOPPED[self.stopped]}",
            *_notes(self),
        ]
        return "\n  ".join(map(printable, lines))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from .._render import formats

        return formats.html(blocks([self]))

    def save(self, path: PathLike) -> None:
        """Write it as JSON, atomically."""
        self.save_all([self], path)

    @staticmethod
    def save_all(measurements: Iterable[Measurement], path: PathLike) -> None:
        """Write several to one file. Their names must differ."""
        found = [stored(each) for each in measurements]
        if len({each["name"] for each in found}) < len(found):
            raise ValueError("two measurements have one name; give each its own with name=")
        _files.write(path, _files.encode(KIND, measurements=found))

    @staticmethod
    def load_all(path: PathLike) -> list[Measurement]:
        return measurements_in(_files.read(path), path)

    @classmethod
    def load(cls, path: PathLike) -> Measurement:
        found = cls.load_all(path)
        if len(found) != 1:
            raise ValueError(f"{path} has {len(found)} measurements; use Measurement.load_all")
        return found[0]

    def plot(self, path: PathLike) -> None:
        """Draw the samples as PNG or SVG. Needs matplotlib."""
        plot([self], path)


@dataclass
class _File:
    """What a benchmark file holds, with the checks that the fields' types cannot express."""

    measurements: list[Measurement]

    def __post_init__(self) -> None:
        for name, count in Counter(each.name for each in self.measurements).items():
            if count > 1:
                raise ValueError(f"{count} measurements are named {name!r:.80}")
        for each in self.measurements:
            check_loaded(each)


def stored(measurement: Measurement) -> dict[str, Any]:
    figures = {"median": measurement.median, "interval": measurement.interval}
    return dataclasses.asdict(measurement) | figures


def check_loaded(measurement: Measurement) -> None:
    of = f"of {measurement.name!r:.80}"
    check_seconds(f"a sample {of}", min(measurement.samples))
    for key in "first", "host_time", "untimed":
        check_seconds(f"`{key}` {of}", getattr(measurement, key))
    for key in "batch", "warmup":
        check_amount(f"`{key}` {of}", getattr(measurement, key))
    for key in "bytes", "flops":
        check_amount(f"`{key}` {of}", getattr(measurement, key), _MOST_WORK)


def measurements_in(document: dict[str, Any], origin: PathLike) -> list[Measurement]:
    return _files.content(document, KIND, _File, origin).measurements


def could_hide_launch(measurement: Measurement) -> bool:
    """Whether `hide_launch` might lift what limits the measurement."""
    is_limited = measurement.limited_by is not None and not measurement.hide_launch
    return is_limited and measurement.source == "device"


def _notes(measurement: Measurement) -> Iterator[str]:
    rates = ((measurement.bytes_per_second, "B/s"), (measurement.flops_per_second, "FLOP/s"))
    if measurement.bytes or measurement.flops:
        yield ", ".join(rate(value, unit) for value, unit in rates if value)
    if measurement.reason:
        yield measurement.reason
    if limit := measurement.limited_by:
        yield f"{_LIMITS[limit]} {HIDE_IT}" if could_hide_launch(measurement) else _LIMITS[limit]
    if measurement.hide_launch and measurement.host_time > measurement.median:
        yield f"Left out: {duration(measurement.host_time)} a call on the host."
    if measurement.untimed:
        yield f"Left out: {duration(measurement.untimed)} a call on other streams."


def _cells(measurement: Measurement) -> list[str]:
    times = (measurement.median, *measurement.interval, measurement.p90, measurement.first)
    median, low, high, p90, first = map(duration, times)
    count, clock = len(measurement.samples), f"{measurement.source}, {measurement.verdict}"
    return [measurement.name, median, f"{low} to {high}", p90, first, str(count), clock]


def blocks(measurements: list[Measurement]) -> list[str | list[list[str]]]:
    devices = ", ".join(dict.fromkeys(each.device for each in measurements))
    notes = [f"{each.name}: {note}" for each in measurements for note in _notes(each)]
    return [f"On {devices}", [HEADINGS, *(_cells(each) for each in measurements)], *notes]


def plot(measurements: list[Measurement], path: PathLike) -> None:
    from .._render import plots

    plots.distributions([(each.name, each.samples) for each in measurements], path)


def about_the_tail(a: Measurement, b: Measurement, tail: Tail) -> str:
    return (
        f"its tail is {tail}, with {b.mean / a.mean:.2f}x the mean, {b.p90 / a.p90:.2f}x the p90 "
        f"and {b.p99 / a.p99:.2f}x the p99"
    )


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `devtimer.compare`."""

    a: Measurement
    b: Measurement
    ratio: float
    """The median, over adjacent pairs, of b's time over a's."""
    interval: LowAndHigh
    """An interval on the ratio. Its confidence is at least 95%, even if sampling stopped early."""
    outcome: Outcome
    """How b compares with a."""
    threshold: float
    tail: Tail | None = None
    """How b's slow samples compare with a's, if they clearly differ and `outcome` does not say."""
    mismatch: str | None = None
    """How b's answer differs from a's, if it was seen to."""

    def _sentence(self) -> str:
        claim = {
            "faster": "is faster than",
            "slower": "is slower than",
            "same": f"is the same, within {self.threshold * 100:g}%, as",
            "inconclusive": f"is inconclusive ({self._doubt()}) against",
        }[self.outcome]
        low, high = self.interval
        sentence = (
            f"{self.b.name} {claim} {self.a.name}: {self.ratio:.3f}x the time "
            f"(95%: {low:.3f} to {high:.3f}; {len(self.a.samples)} pairs)"
        )
        if self.tail:
            sentence += f". That is the median; {about_the_tail(self.a, self.b, self.tail)}"
        if self.mismatch:
            sentence += (
                f". The answer of {self.b.name} is not that of {self.a.name}: {self.mismatch}"
            )
        return sentence

    def _doubt(self) -> str:
        both = (self.a, self.b)
        if any(each.untimed for each in both):
            return "work ran on another stream"
        if any(map(could_hide_launch, both)):
            return "launch-limited; use hide_launch=True"
        if any(each.limited_by for each in both):
            return "the time is not that of the work alone"
        if self.tail or self.mismatch:
            return "their tails differ" if self.tail else "their answers differ"
        same_batch = self.a.batch == self.b.batch
        if Pairs(self.a.samples, self.b.samples, self.threshold, same_batch).tail.likely:
            return "their tails may differ; allow more time"
        return "allow more time or a wider threshold"

    def __str__(self) -> str:
        return f"{printable(self._sentence())}\n{self.a}\n{self.b}"

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from .._render import formats

        return formats.html([self._sentence(), *blocks([self.a, self.b])])

    def save(self, path: PathLike) -> None:
        """Write both measurements."""
        Measurement.save_all([self.a, self.b], path)

    def plot(self, path: PathLike) -> None:
        """Draw both sets of samples as PNG or SVG. Needs matplotlib."""
        plot([self.a, self.b], path)
