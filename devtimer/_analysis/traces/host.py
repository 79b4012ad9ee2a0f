"""What a trace's host threads did: their steps, their phases, and who launched what."""

from __future__ import annotations

import functools
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ..samples import SeenAt
from . import STEP_MARK
from .events import ANNOTATION, FUNCTION, OPERATOR, RUNTIME, Thread

Stretch = tuple[float, float]

_PHASES = (
    ("enumerate(DataLoader)", "data"),
    ("Optimizer.step", "optimizer"),
    ("autograd::engine::evaluate_function", "backward"),
    ("DistributedDataParallel.forward", "forward"),
    ("nn.Module: ", "forward"),
    ("Optimizer.zero_grad", ""),
)
_OLD_BACKWARD = re.compile(r"\w+Backward\d*$|torch::autograd::AccumulateGrad")
# Traces from before 2022 give these the category of operators.
_ANNOTATIONS = ("ProfilerStep#", "Optimizer.", "enumerate(DataLoader)", "DistributedDataParallel.")
_FRAME = re.compile(r"(.*\.py)\((\d+)\): (.*)")
_LIBRARY = re.compile(r"^(torch\w*|devtimer|threading\.py|contextlib\.py|runpy\.py)\b|^<")
_SYNC = re.compile(r"Synchronize|Memcpy|EventWait|QueueFinish")


class Call(NamedTuple):
    """One call of an operator."""

    name: str
    start: float
    place: str


@functools.lru_cache(maxsize=4096)
def _phase_of(name: str) -> str | None:
    found = next((phase for start, phase in _PHASES if name.startswith(start)), None)
    return "backward" if found is None and _OLD_BACKWARD.match(name) else found


@functools.lru_cache(maxsize=65536)
def _place_of(name: str) -> str:
    """Empty for a frame that says little to the program's author."""
    if name.startswith("nn.Module: "):
        return re.sub(r"_\d+$", "", name.removeprefix("nn.Module: "))
    return name if _FRAME.match(name) and not _LIBRARY.match(name) else ""


class Host:
    def __init__(self, threads: Iterable[Thread]) -> None:
        self.steps: list[Stretch] = []
        self.marks: list[float] = []
        self.launches: dict[int, tuple[float, Call | None]] = {}  # by the runtime call's id
        self.returns: dict[int, float] = {}  # when each launch that waits for nothing had returned
        self.calls: dict[int, Call] = {}  # by the operator's id
        self.syncs: list[Stretch] = []  # calls that may have waited for the device
        self.own_time: list[tuple[Call, float]] = []
        self._marked: list[tuple[float, float, str]] = []
        self._threads = [each for each in threads if each.names]
        self._main = max(self._threads, key=_claim_to_be_main, default=None)
        for thread in self._threads:
            self._walk(thread)
        self.marks.sort()
        self.phases = _joined(sorted(self._marked))
        self._phase_starts = [start for start, _, _ in self.phases]

    def _walk(self, thread: Thread) -> None:
        """An operator's own time is what is left of it without the operators inside."""
        starts, ends, kinds, names = thread.starts, thread.ends, thread.kinds, thread.names
        # For each open event: its end, and the operator's call, its index, the place and the phase.
        stack: list[tuple[float, Call | None, int, str, str | None]] = []
        own: list[float] = []
        calls: list[Call] = []
        for at in sorted(range(len(names)), key=lambda at: (starts[at], -ends[at])):
            start, end, kind, name = starts[at], ends[at], kinds[at], names[at]
            while stack and (stack[-1][0] < start or stack[-1][0] == start < end):
                stack.pop()
            _, call, index, place, phase = stack[-1] if stack else (0.0, None, -1, "", None)
            if kind == RUNTIME:
                self.launches[thread.ids[at]] = (start, call)
                if not _SYNC.search(name):
                    self.returns[thread.ids[at]] = end
                elif thread is self._main:
                    self.syncs.append((start, end))
                continue
            kind = ANNOTATION if kind == OPERATOR and name.startswith(_ANNOTATIONS) else kind
            if kind == FUNCTION:
                place = _place_of(name) or place
            elif kind == OPERATOR:
                if call is not None:
                    own[index] -= end - start
                call, index = Call(name, start, place), len(own)
                self.calls[thread.ids[at]] = call
                calls.append(call)
                own.append(end - start)
            elif name.startswith("ProfilerStep#"):
                self.steps.append((start, end))
            elif name == STEP_MARK:
                self.marks.append(start)
            if phase is None:
                phase = _phase_of(name)
                phase = "forward" if phase is None and thread.is_recorded[at] else phase
                if phase is not None and (thread is self._main or phase == "backward"):
                    self._marked.append((start, end, phase))
            stack.append((end, call, index, place, phase))
        self.own_time += zip(calls, own, strict=True)

    @functools.cached_property
    def extent(self) -> Stretch:
        starts = (min(each.starts) for each in self._threads)
        return min(starts, default=0.0), max((max(e.ends) for e in self._threads), default=0.0)

    def phase_at(self, moment: float) -> str:
        at = bisect_right(self._phase_starts, moment) - 1
        return self.phases[at][2] if at >= 0 and moment <= self.phases[at][1] else ""

    def by_phase(self, start: float, end: float) -> dict[str, float]:
        """How the host spent that time. No phase is the empty name."""
        parts: dict[str, float] = defaultdict(float)
        at = max(0, bisect_right(self._phase_starts, start) - 1)
        while at < len(self.phases) and self.phases[at][0] < end:
            began, ended, phase = self.phases[at]
            parts[phase] += max(0.0, min(end, ended) - max(start, began))
            at += 1
        parts[""] += max(0.0, end - start - sum(parts.values()))
        return parts

    def functions_in(self, gaps: list[tuple[float, float, str]]) -> list[SeenAt]:
        """Each gap goes to its path, and to the innermost function that covers most of it."""
        main, seconds = self._main, Counter[tuple[str, str]]()
        frames = [
            (main.starts[at], main.ends[at], name)
            for at, name in enumerate(main.names if main else ())
            if main and main.kinds[at] == FUNCTION and _FRAME.match(_place_of(name))
        ]
        frames.sort(key=lambda frame: (frame[0], -frame[1]))
        opened: list[tuple[float, float, str]] = []
        unread = frames[::-1]
        for start, end, path in gaps:
            middle = (start + end) / 2
            while unread and unread[-1][0] <= middle:
                opened.append(unread.pop())
            opened = [frame for frame in opened if frame[1] >= middle]
            covering = (n for a, b, n in reversed(opened) if 2 * (b - a) >= end - start)
            seconds.update({(path, next(covering, "")): (end - start) / 1e6})
        return [_line_of(name, path, each) for (path, name), each in seconds.most_common(16)]


def _line_of(frame: str, path: str, seconds: float) -> SeenAt:
    file, line, function = found.groups() if (found := _FRAME.match(frame)) else ("", "0", "")
    return SeenAt(file, int(line[:9]), function, dry=seconds, seconds=seconds, path=path)


def _claim_to_be_main(thread: Thread) -> tuple[bool, int]:
    marks = ("ProfilerStep#", STEP_MARK, "Optimizer.step")
    return any(name.startswith(marks) for name in set(thread.names)), len(thread.names)


def _joined(marked: list[tuple[float, float, str]]) -> list[tuple[float, float, str]]:
    """A pass is many operators in a row, and the gaps between them belong to it."""
    phases: list[tuple[float, float, str]] = []
    for start, end, phase in marked:
        began, ended, last = phases[-1] if phases else (0.0, -float("inf"), None)
        if phase == last and phase in ("forward", "backward"):
            phases[-1] = (began, max(ended, end), phase)
        elif end > ended:
            phases.append((max(start, ended), end, phase))
    return phases
