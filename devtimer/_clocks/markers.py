"""The markers that one stream keeps: for open spans, as a reference, and for reuse."""

from __future__ import annotations

from typing import Any

from .reading import END, START, Mark

_MOST_SPARE = 384
_MOST_OPEN = 4096  # a span that never ends would otherwise keep its marker here for good


class MarkerStore:
    def __init__(self, reuses: bool) -> None:
        self.spare: list[Any] = []  # finished markers, to be recorded again
        # The marks at the starts of open spans, oldest first. They are held here so that a forked
        # child, which lets go of its parent's spans, does not destroy their markers.
        self.open_starts: dict[Mark, None] = {}
        self.reference: Any = None  # the marker against which the others are read
        # The mark that owns the reference marker, which must not be recycled with the others.
        self._reference_mark: Mark | None = None
        self._reuses = reuses

    def refer_to(self, mark: Mark) -> None:
        self.reference, self._reference_mark = mark.marker, mark

    def take_back(self, marks: list[Mark]) -> None:
        """Take the markers that these judged marks, and their spans' starts, no longer need."""
        finished, open_starts = [], self.open_starts
        for mark in reversed(marks):  # a span's end then comes first, and releases its start
            if (marker := mark.marker) is None:
                continue
            if mark.kind is START:
                open_starts[mark] = None
                continue
            finished.append(marker)
            mark.marker = None
            if mark.kind is END and (marker := (start := mark.start).marker) is not None:
                finished.append(marker)
                start.marker = None
                if open_starts:
                    open_starts.pop(start, None)
        while len(open_starts) > _MOST_OPEN:
            del open_starts[next(iter(open_starts))]
        if self._reference_mark is not None and self._reference_mark.marker is None:
            finished = [marker for marker in finished if marker is not self.reference]
            self._reference_mark = None
        if self._reuses and len(self.spare) < _MOST_SPARE:
            self.spare += finished

    def clear(self) -> None:
        self.reference = self._reference_mark = None
        self.spare.clear()
