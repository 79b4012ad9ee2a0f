"""What the monitor's samples show, pooled over processes, and how far they can be trusted."""

from __future__ import annotations

from collections import defaultdict

from .code_lines import CodeLine, code_line, code_lines
from .data import Process
from .samples import IN_DEVTIMER, Seen, joined_lines

FEWEST_SAMPLES = 30
_MOST_LATE = 0.2  # of the time; beyond this the machine was too busy
_LEAST_DRY = 0.04  # less than this may be an artefact of sampling
_MOST_UNEXPLAINED = 0.1  # of the time, in which a host that "never waits" may have waited
_MOST_SYNC = 0.04  # a host that is held up by a full launch queue syncs only for its last kernels
_MOST_BEHIND = 0.25  # of the steps, for a device that keeps up


class Sampled:
    def __init__(self, processes: list[Process]) -> None:
        self._parts = [process.samples for process in processes if process.samples]
        self.was_on = bool(self._parts)
        self.count = sum(part.count for part in self._parts)
        self.host_count = sum(part.host_count for part in self._parts)
        self.host_seconds = sum(part.host_seconds for part in self._parts)
        self.seen_at = [line for part in self._parts for line in part.lines]
        self.by_path: dict[str, Seen] = defaultdict(Seen)
        self.whole = Seen()
        for part in self._parts:
            for path, seen in part.by_path.items():
                self.by_path[path].add(seen)
                self.whole.add(seen)
        histories = [process.history for process in processes if process.history]
        self._keeps_up = sum(each.behind for each in histories) <= _MOST_BEHIND * sum(
            each.count for each in histories
        )

    def share(self, seconds: float) -> float:
        return min(1.0, seconds / self.whole.seconds) if self.whole.seconds else 0.0

    @property
    def dry(self) -> float:
        return self.share(self.whole.dry)

    @property
    def error(self) -> float:
        """Half the width of a 95% interval on `dry`. Unequal weights make it wider."""
        squares = sum(part.squares for part in self._parts)
        effective = self.whole.seconds**2 / squares if squares else 0.0
        centre = (self.dry * effective + 2) / (effective + 4)  # Agresti and Coull's
        return float(1.96 * (centre * (1 - centre) / (effective + 4)) ** 0.5)

    @property
    def late(self) -> float:
        return self.share(sum(part.late for part in self._parts))

    @property
    def was_late_for_the_gil(self) -> bool:
        return self.share(sum(part.late_for_the_gil for part in self._parts)) > self.late / 2

    @property
    def was_too_busy(self) -> bool:
        return self.late > _MOST_LATE

    @property
    def blind(self) -> tuple[float, str]:
        """The share of the time in which the monitor left the device alone, and the cause."""
        seconds = sum(part.blind for part in self._parts)
        cause = next((part.why_blind for part in self._parts if part.why_blind), "")
        return seconds / (seconds + self.whole.seconds or 1), cause

    @property
    def may_have_missed_the_stream(self) -> bool:
        """No span named a stream, and the default one was never seen to have work. Or the
        host waited for a device while the watched streams were dry."""
        is_guess = any(part.guessed_stream for part in self._parts) and self.dry > 0.995
        return is_guess or any(part.waits_elsewhere for part in self._parts)

    @property
    def has_enough(self) -> bool:
        return self.count >= FEWEST_SAMPLES and self.whole.seconds > 0

    @property
    def is_trusted(self) -> bool:
        return self.has_enough and not (self.was_too_busy or self.may_have_missed_the_stream)

    @property
    def host_never_waits(self) -> bool:
        """The device runs dry though the host does not wait for it, so the host sets the pace."""
        unexplained = self.share(self.whole.seconds - self.whole.dry - self.whole.overlap)
        may_wait = unexplained > _MOST_UNEXPLAINED or self.share(self.whole.sync) > _MOST_SYNC
        return self._keeps_up and self.dry > _LEAST_DRY and not may_wait

    def waiting_while_busy(self, path: str) -> float:
        """Of the host's time in a path while the device had work, the share that was a sync."""
        seen = self.by_path.get(path)
        return seen.sync / max(seen.sync, seen.seconds - seen.dry) if seen and seen.sync else 0.0

    def lines(self, kind: str) -> list[CodeLine]:
        """`kind` is "dry" or "sync"."""
        joined = joined_lines((each for each in self.seen_at if each.file), by_span=False)
        lines = [code_line(each, self.share(getattr(each, kind))) for each in joined]
        return sorted((line for line in lines if line.share), key=lambda line: -line.share)

    def host_lines(self) -> list[CodeLine]:
        if self.host_count < FEWEST_SAMPLES:
            return []
        return code_lines((e for e in self.seen_at if e.activity != IN_DEVTIMER), self.host_seconds)

    @property
    def gil_held(self) -> float:
        return sum(part.gil_held for part in self._parts) / (self.host_seconds or 1.0)
