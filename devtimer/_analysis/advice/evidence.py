"""What the rules share: the job's lines, and what would limit a step once a cost was gone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from ..._records import HOST
from ..._roles import FETCH, PEERS
from ..analysis import Analysis
from ..code_lines import CodeLine, code_lines, place_and_callee
from ..diagnosis import Diagnosis
from ..paths import names_in
from ..sampled import FEWEST_SAMPLES, Sampled
from ..samples import COLLECTING, COMPILING, Load, Loader, SeenAt, joined_lines

Kind = Literal[
    "loader",
    "sync",
    "code",
    "cores",
    "collector",
    "compile",
    "checkpoint",
    "eval",
    "peers",
    "startup",
    "device",
]

_LEAST_GAIN = 0.02
_FEWEST_STEPS = 5
_FEWEST_SAMPLES_OF_A_COST = 5
_MOST_BLIND = 0.25  # of the time, for the share in which the device was dry to count as known
_LEAST_DRY = 0.04  # less may be an artefact of sampling
_LEAST_CROWDING, _LEAST_GIL_WAIT = 0.1, 0.15  # of the time; a quiet machine can show a few percent
_HANDING_OVER = 1.05  # a worker needs this much more than it takes to make its batches
_MOST_LINES, _LINES_IN_WORDS = 5, 2
_WAITS = ("sleep", "wait", "acquire", "select", "poll", "get", "join", "result", "recv", "read")
_PASSES = {"forward", "backward", "optimizer", "inference", "replay", "prefill", "decode"}


@dataclass
class Cost:
    """What a rule has found. It becomes advice if its gain is worth having."""

    kind: Kind
    share: float  # of the step, whether or not something hides it
    gain: float
    facts: str
    remedy: str
    path: str | None = None
    lines: list[CodeLine] = field(default_factory=list)
    is_the_work: bool = False  # the job exists for it, so it is advised only if nothing else is


class Evidence:
    """Every figure is a share of the step or, in a program without steps, of the run."""

    def __init__(self, analysis: Analysis, diagnosis: Diagnosis) -> None:
        self.analysis, self.diagnosis, job = analysis, diagnosis, analysis.job
        self.sampled = sampled = Sampled(job)
        self.has_steps = analysis.shares.are_costs
        self.whole = "the step" if self.has_steps else "the run"
        self.step = analysis.shares.step or 0.0
        self.steps = sum(each.steps for each in job) / max(1, len(job))  # of each process
        has_device = sampled.count or sampled.blind[0] or self._has_device_rows()
        self.is_on_the_host = all(each.host_only for each in job) or bool(
            sampled.host_count and not has_device
        )
        self.dry = self._dry()
        self.most_gain = 1.0 if self.dry is None else self.dry
        self.has_lines = sampled.host_count >= FEWEST_SAMPLES and self.dry is not None
        self.lines = joined_lines(self.as_shares(sampled.seen_at)) if self.has_lines else []
        self.load = Load()
        for each in job:
            self.load = self.load.plus((each.samples and each.samples.load) or Load())
        busiest = max(map(self.workers_share, self.loaders_in("data")), default=0.0)
        self.loader_floor = min(1.0, _HANDING_OVER * busiest)  # the step can be no shorter
        self.crowding, self.gil_wait = self._crowding(), self._gil_wait()
        self.why_none = self._why_none()

    def _has_device_rows(self) -> bool:
        return any(device != HOST for _, device in self.analysis.table)

    def _dry(self) -> float | None:
        """The share in which no device had work, which bounds what the host can gain."""
        sampled = self.sampled
        if self.is_on_the_host:
            return 1.0
        if not sampled.has_enough or sampled.may_have_missed_the_stream:
            return None
        if sampled.blind[0] > _MOST_BLIND or not sampled.host_seconds:
            return None
        dry = 1 - (sampled.whole.seconds - sampled.whole.dry) / sampled.host_seconds
        return dry if dry > max(_LEAST_DRY, _LEAST_GAIN + sampled.error) else 0.0

    def _why_none(self) -> str | None:
        """It is empty if there is nothing at all to advise on."""
        steps = max((each.history.count for each in self.analysis.job if each.history), default=0)
        if self.analysis.hang or not (steps or self.sampled.host_count):
            return ""
        if self.analysis.traced.is_all:
            return None
        if self.has_steps and steps < _FEWEST_STEPS:
            return f"There is no advice yet: it needs {_FEWEST_STEPS} steps after the first."
        if self.dry is None and not self._has_device_rows():
            return (
                "There is no advice, since it is unknown when the device had work. "
                "That needs spans on the device, or the monitor's view of it."
            )
        return None

    def missing(self) -> Iterator[str]:
        if self.has_lines or self.analysis.traced.is_all:
            return
        if not self.sampled.was_on:
            cause = "the monitor was off. Use `devtimer run`, or configure(monitor=True)"
        elif self.sampled.host_count < FEWEST_SAMPLES:
            cause = f"the monitor has only {self.sampled.host_count} samples. Run it for longer"
        else:
            cause = "the monitor could not tell when the device had work"
        yield f"There is no advice on lines of code, since {cause}."

    @property
    def about_operators(self) -> str:
        costliest = self.analysis.traced.costliest_in_words()
        return (
            costliest or "In torch, `devtimer run --kernels` shows which operators cost the most."
        )

    def as_shares(self, lines: Iterable[SeenAt]) -> list[SeenAt]:
        whole = self.sampled.host_seconds or 1.0
        return [
            replace(e, seconds=e.seconds / whole, busy=e.busy / whole, sync=e.sync / whole)
            for e in lines
        ]

    # What else would limit the step.

    def workers_share(self, loader: Loader) -> float:
        """How much of the step each of its workers would need if it never lacked a core."""
        if not (loader.workers and loader.made and self.step and self.steps):
            return 0.0
        seconds = max(loader.computing, loader.seconds - loader.waited) / loader.made
        return min(1.0, seconds * loader.taken / self.steps / loader.workers / self.step)

    def _crowding(self) -> float:
        """The share in which the program was ready to run and had no core, if that is notable."""
        share = self.load.waited / self.load.seconds if self.load.seconds else 0.0
        return min(1.0, share) if share >= _LEAST_CROWDING else 0.0

    @property
    def waiting_share(self) -> float:
        """Of the time in calls that sleep, or wait for anything but the device."""
        return sum(line.seconds - line.sync for line in self.lines if is_a_wait(line))

    def _gil_wait(self) -> float:
        """Three signs must agree. The program was blocked in no call that waits, another Python
        thread computed, and the GIL was held for longer than the program itself ran Python code."""
        load = self.load
        if not (load.seconds and self.has_lines):
            return 0.0
        waits = self.waiting_share + sum(line.sync for line in self.lines)
        blocked = 1 - (load.ran + load.waited) / load.seconds - waits
        in_python = sum(line.seconds for line in self.lines if not (line.callee or line.innermost))
        held = self.sampled.gil_held - min(in_python, load.ran / load.seconds)
        share = min(blocked, load.rival / load.seconds, held)
        return share if share >= _LEAST_GIL_WAIT else 0.0

    @staticmethod
    def is_worthwhile(gain: float) -> bool:
        return gain >= _LEAST_GAIN

    def bounded(self, share: float) -> float:
        """The gain from removing so much of the host's time, before the device or a loader's
        workers would set the pace."""
        return min(share, self.most_gain, 1 - self.loader_floor)

    def gain_of(self, lines: list[SeenAt]) -> float:
        """Time beside the device's work counts only if the host never has to wait for the device.

        Otherwise removing it would just make that wait longer.
        """
        share, busy = sum(e.seconds for e in lines), sum(e.busy for e in lines)
        if share * self.sampled.host_count < _FEWEST_SAMPLES_OF_A_COST:
            return 0.0
        share -= 0.0 if self.sampled.host_never_waits else busy
        return self.bounded(share * max(0.0, 1 - self.crowding - self.gil_wait))

    @property
    def what_hides_costs(self) -> str:
        if self.dry is not None and 1 - self.loader_floor < min(self.dry, _LEAST_GAIN):
            return "the loader's workers set the pace"
        return "other work hides it" if self.is_on_the_host else "the device has work meanwhile"

    # The spans that lines are in.

    def subject_of(self, path: str) -> str:
        """One of "eval", "peers", "data", "checkpoint" and "passes", or else empty."""
        names, role = set(names_in(path, self.analysis.names)), self.analysis.roles.get(path)
        if "eval" in names:
            return "eval"
        if role == PEERS:
            return "peers"
        if role == FETCH or "data" in names:
            return "data"
        return "checkpoint" if "checkpoint" in names else "passes" if names & _PASSES else ""

    def loaders_in(self, subject: str) -> list[Loader]:
        loaders = (loader for each in self.analysis.job for loader in each.loaders)
        return [each for each in loaders if each.made and self.subject_of(each.path) == subject]

    def lines_in(self, subject: str) -> list[SeenAt]:
        return [e for e in self.lines if not e.activity and self.subject_of(e.path) == subject]

    def host_share_of(self, subject: str) -> float:
        """The host's time in those spans, whether or not the device hid it."""
        histories = [each.history for each in self.analysis.job if each.history]
        paths = ((path, seconds) for each in histories for path, seconds in each.host.items())
        seconds = sum(seconds for path, seconds in paths if self.subject_of(path) == subject)
        return min(1.0, seconds / self.analysis.shares.seconds) if seconds else 0.0

    def cost_of(self, subject: str) -> tuple[float, str | None]:
        """How much those spans put off the step's end, and the outermost that does so most."""
        shares, parent_of = self.analysis.shares, self.analysis.parent_of
        paths = [path for path in shares.own if self.subject_of(path) == subject]
        outermost = [path for path in paths if parent_of.get(path) not in paths]
        largest = max(outermost, key=lambda p: shares.with_children.get(p, 0.0), default=None)
        # The collector and the compiler have rules of their own.
        others = sum(
            e.seconds - e.busy
            for e in self.lines
            if e.activity in (COLLECTING, COMPILING) and e.path in paths
        )
        return max(0.0, sum(shares.own[path] for path in paths) - others), largest


def is_a_wait(line: SeenAt) -> bool:
    return (line.innermost or line.callee).partition(",")[0].rpartition(".")[2] in _WAITS


def waits_for_the_device(line: SeenAt) -> bool:
    """A wait for an event is no sync, since the device may have more work behind that."""
    return 2 * line.sync > line.seconds or line.callee.endswith("synchronize")


def top_lines(lines: Iterable[SeenAt]) -> list[CodeLine]:
    """The `seconds` of these are shares already."""
    return code_lines(lines)[:_MOST_LINES]


def in_words(lines: list[CodeLine]) -> str:
    """The largest, and the next too if it comes near."""
    named = [each for each in lines[:_LINES_IN_WORDS] if each.share >= lines[0].share / 3]
    return " and ".join(map(place_and_callee, named))


def mostly_at(lines: list[CodeLine]) -> str:
    return f", most at {in_words(lines)}" if lines else ""
