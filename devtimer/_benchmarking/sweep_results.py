"""What `sweep` returns, and its file."""

from __future__ import annotations

import io
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any, Literal

from .. import _files
from .._files import PathLike
from .._text import duration, rate, some, suggestion
from .grid import text_of
from .intervals import LowAndHigh
from .results import HIDE_IT, Measurement, check_loaded, could_hide_launch, stored

if TYPE_CHECKING:
    from .._render.formats import Presentation

KIND = "sweep"
_FIGURES = (
    "median",
    "mean",
    "p90",
    "bytes_per_second",
    "flops_per_second",
    "limited_by",
    "verdict",
)
COLUMNS = ("rival", "status", "winner", "best", "low", "high", "ratio", *_FIGURES, "reason")
_WIDEST_TIE = 1.25
_RATES = {"flops": "FLOP/s", "bytes": "B/s"}


@dataclass
class RivalResult:
    """One rival at one point."""

    rival: str
    status: Literal["ok", "wrong", "failed"]
    reason: str | None = None
    measurement: Measurement | None = None
    ratio: float | None = None
    """Its time over that of the fastest rival that is right."""
    interval: LowAndHigh | None = None


@dataclass
class SweepPoint:
    """One point of a sweep."""

    params: dict[str, Any]
    label: str
    best: list[str]
    """The winner, or the rivals that tie, or nobody."""
    results: list[RivalResult]
    notes: list[str] = field(default_factory=list)
    checked: bool | None = None
    """Whether the reference gave an answer that the others could be held to, if that was asked."""

    @property
    def winner(self) -> str | None:
        return self.best[0] if len(self.best) == 1 else None

    def __getitem__(self, rival: str) -> RivalResult:
        return {result.rival: result for result in self.results}[rival]


@dataclass(repr=False)
class Sweep:
    """The result of `devtimer.sweep`. Iterate over it for each point."""

    points: list[SweepPoint]
    not_run: int = 0
    name: str = ""

    def __iter__(self) -> Iterator[SweepPoint]:
        return iter(self.points)

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: int) -> SweepPoint:
        return self.points[index]

    def rows(self) -> list[dict[str, Any]]:
        """A dict for each rival at each point, ready for pandas."""
        names = _parameters(self)
        return [
            {name: point.params.get(name) for name in names} | _row(point, result)
            for point in self.points
            for result in point.results
        ]

    def report(self, file: IO[str] | None = None, *, format: str = "table") -> None:
        """Print it as "table", "json", "csv", "markdown" or "html"."""
        from .._render import terminal

        terminal.show_in(format, present(self), file)

    def __repr__(self) -> str:
        self.report(text := io.StringIO())
        return text.getvalue().rstrip()

    def _repr_html_(self) -> str:
        from .._render import formats

        return formats.html(_blocks(self))

    def save(self, path: PathLike) -> None:
        """Write it as JSON, atomically."""
        points = [
            vars(point)
            | {
                "params": _plain(point.params),
                "results": [
                    vars(each) | {"measurement": each.measurement and stored(each.measurement)}
                    for each in point.results
                ],
            }
            for point in self.points
        ]
        _files.write(path, _files.encode(KIND, name=self.name, not_run=self.not_run, points=points))

    @classmethod
    def load(cls, path: PathLike) -> Sweep:
        """Read a saved sweep. Raises ValueError, with the cause, for any other file."""
        return sweep_in(_files.read(path), path)

    def plot(self, path: PathLike, x: str | None = None, y: str | None = None) -> None:
        """Draw a line for each rival, as PNG or SVG. Needs matplotlib.

        Args:
            x: The parameter along the axis, by default the one with the most values. The others
                get a panel for each of their combinations.
            y: "time", "bytes" or "flops". By default it is a throughput, if there is one.
        """
        from .._render import curves

        names, units = _parameters(self), {"time": None} | _rates(self)
        x = x or max(names, key=lambda n: len({text_of(p.params.get(n)) for p in self}), default="")
        y = y or next(iter(_rates(self)), "time")
        for option, value, choices in ("x", x, names or [""]), ("y", y, list(units)):
            if value not in choices:
                hint = suggestion(str(value), choices)
                raise ValueError(
                    f"{option}={value!r} cannot be drawn; use {' or '.join(choices)}.{hint}"
                )
        curves.draw(list(_dots(self, x, y)), x, units[y], path)


def full_name(title: str, rival: str, label: str) -> str:
    """The name under which a rival at a point is compared with another run's."""
    return " ".join(filter(None, (title, rival, label)))


def _parameters(sweep: Sweep) -> list[str]:
    return list(dict.fromkeys(name for point in sweep for name in point.params))


def _measured(sweep: Sweep) -> list[Measurement]:
    return [each.measurement for point in sweep for each in point.results if each.measurement]


def _rates(sweep: Sweep) -> dict[str, str]:
    measured = _measured(sweep)
    return {key: unit for key, unit in _RATES.items() if any(getattr(m, key) for m in measured)}


def _plain(params: dict[str, Any]) -> dict[str, Any]:
    """Values that JSON cannot hold are saved as their text."""

    def is_plain(value: object) -> bool:
        if type(value) in (int, float):
            return abs(value) < (2**63 if type(value) is int else math.inf)  # type: ignore[arg-type]
        return value is None or type(value) in (bool, str)

    return {name: v if is_plain(v) else text_of(v) for name, v in params.items()}


def _row(point: SweepPoint, result: RivalResult) -> dict[str, Any]:
    measured = result.measurement
    low, high = measured.interval if measured else (None, None)
    row = {name: measured and getattr(measured, name) for name in _FIGURES} | {
        "rival": result.rival,
        "status": result.status,
        "winner": point.winner,
        "best": result.rival in point.best,
        "low": low,
        "high": high,
        "ratio": result.ratio,
        "verdict": measured and measured.verdict.value,
        "reason": result.reason,
    }
    return {column: row[column] for column in COLUMNS}


def _dots(sweep: Sweep, x: str, y: str) -> Iterator[Any]:
    from .._render.curves import Dot

    for point in sweep:
        panel = " ".join(f"{k}={text_of(value)}" for k, value in point.params.items() if k != x)
        place = _plain({x: point.params.get(x)})[x]
        for result in point.results:
            measured, figures = result.measurement, None
            if measured and (y == "time" or getattr(measured, y)):
                times = (measured.median, *measured.interval)
                figures = times if y == "time" else [getattr(measured, y) / each for each in times]
            yield Dot(panel, result.rival, place, figures, result.status == "wrong")


def _is_undecided(point: SweepPoint) -> bool:
    """Whether rivals tie only for want of evidence."""
    ratios = [point[rival].ratio or 1.0 for rival in point.best]
    return len(ratios) > 1 and max(ratios) > _WIDEST_TIE * min(ratios)


def _standing(point: SweepPoint) -> str:
    if point.winner:
        return f"{point.winner!r} wins"
    tie = "the winner is undecided" if _is_undecided(point) else "rivals tie"
    return tie if point.best else "nobody wins"


def _outcome(point: SweepPoint, result: RivalResult) -> str:
    if result.status != "ok":
        return result.status
    if result.rival not in point.best:
        return ""
    if point.winner:
        return "wins"
    return "undecided" if _is_undecided(point) else "ties"


def _figures(result: RivalResult, rates: dict[str, str]) -> list[str]:
    if (measured := result.measurement) is None:
        return ["-"] * (2 + len(rates))
    speeds = ((getattr(measured, f"{key}_per_second"), unit) for key, unit in rates.items())
    return [
        duration(measured.median) + (" L" if measured.limited_by else ""),
        "-" if result.ratio is None else f"{result.ratio:.2f}x",
        *(rate(speed, unit) if speed else "-" for speed, unit in speeds),
    ]


def _where(sweep: Sweep, points: list[SweepPoint]) -> str:
    is_everywhere = len(points) == len(sweep) > 1 or not points[0].label
    return "every point" if is_everywhere else some(repr(point.label) for point in points)


def _remarks(sweep: Sweep) -> Iterator[str]:
    faults, notes = defaultdict(list), defaultdict(list)
    for point in sweep:
        for result in point.results:
            if result.status != "ok":
                kind = str(result.reason).partition(":")[0]
                faults[result.rival, result.status, kind].append(point)
        reasons = (each.measurement.reason for each in point.results if each.measurement)
        for note in dict.fromkeys(filter(None, [*point.notes, *reasons])):
            notes[note].append(point)
    for (rival, status, _), points in faults.items():
        verb = "is wrong" if status == "wrong" else "failed"
        link = ". At the first of these," if len(points) > 1 else ":"
        yield f"{rival!r} {verb} at {_where(sweep, points)}{link} {points[0][rival].reason}."
    for note, points in notes.items():
        yield f"At {_where(sweep, points)}: {note.rstrip('.')}."
    if limited := [each for each in _measured(sweep) if each.limited_by]:
        remedy = f" {HIDE_IT}" if any(map(could_hide_launch, limited)) else ""
        yield f"L: limited by the launch or the markers, so the work itself may differ.{remedy}"
    if sweep.not_run:
        yield f"The sweep was interrupted, and {sweep.not_run} points were not run."
    if counts := Counter(map(_standing, sweep)):
        summary = ", ".join(f"{what} at {count}" for what, count in counts.most_common())
        yield f"Of {len(sweep)} {'point' if len(sweep) == 1 else 'points'}, {summary}."


def _heading(sweep: Sweep) -> str:
    if not (measured := _measured(sweep)):
        return sweep.name or "No rival ran."
    how = f"On {', '.join(dict.fromkeys(each.device for each in measured))}"
    if any(each.cold for each in measured):
        how += ", cold"
    if any(each.hide_launch for each in measured):
        how += ", with the launch hidden"
    return f"{sweep.name}: {how}" if sweep.name else how


def _blocks(sweep: Sweep) -> list[Any]:
    rates = _rates(sweep)
    table = [["point", "rival", "median", "ratio", *rates.values(), "outcome"]]
    for point in sweep:
        for number, result in enumerate(point.results):
            label = "" if number else point.label
            table.append([label, result.rival, *_figures(result, rates), _outcome(point, result)])
    return [_heading(sweep), table, *_remarks(sweep)]


def present(sweep: Sweep) -> Presentation:
    from .._render.formats import Presentation

    names = _parameters(sweep)
    rows = [row | _plain({name: row[name] for name in names}) for row in sweep.rows()]
    return Presentation(_blocks(sweep), [*names, *COLUMNS], rows, {"rows": rows})


@dataclass
class _File(Sweep):
    """A sweep as it is loaded, with the checks that the fields' types cannot express."""

    def __post_init__(self) -> None:
        _files.check_amount("`not_run`", self.not_run)
        for point in self.points:
            if any(isinstance(value, list | dict) for value in point.params.values()):
                raise ValueError(f"`params` of {point.label!r:.80} must hold numbers and texts")
            if not set(point.best) <= {result.rival for result in point.results}:
                raise ValueError(f"`best` of {point.label!r:.80} names a rival that it lacks")
            for result in point.results:
                if result.measurement:
                    check_loaded(result.measurement)


def sweep_in(document: _files.Document, origin: PathLike) -> Sweep:
    found = _files.content(document, KIND, _File, origin)
    return Sweep(found.points, found.not_run, found.name)
