"""The table: which row a span belongs to, and how the number of rows is bounded."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from .._notices import Notices
from .._records import HOST, OUTSIDE, OVERFLOW, RECURSIVE, STEP, UNTIMED
from .._settings import Settings
from .._text import encodable
from .row import BATCH, Row

# A row that joins a large table folds sooner, which bounds the table's memory.
_MANY_ROWS, _SOONER = 128, 4
# A name may follow the same parent's name this often in a path, as in f/f/f, before it is folded.
_MOST_REPEATS = 2
_MOST_REPEATING_ROWS = 200
_OF_A_PHASE = " (phase)"


def _joined(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name


def ancestry(row: Row) -> Iterator[Row]:
    """The row and those above it, innermost first, without the root."""
    while row.parent is not None:
        yield row
        row = row.parent


class Table:
    """It needs no lock: rows are added with `setdefault`, and every cache can be rebuilt."""

    def __init__(self, settings: Settings, notices: Notices) -> None:
        self._settings, self._notices = settings, notices
        self.root = Row(None, "", "", "", BATCH)
        # Benchmarks' spans go here, with every span under them. No profile includes it.
        self.unread = Row(None, "(benchmark)", "(benchmark)", "", BATCH)
        # The rows of spans inside a phase are under this one, until the phase has its own.
        self.in_phase = Row(None, "(phase)", "(phase)", "", BATCH)
        self.in_phase.is_provisional = True
        self._rows: dict[tuple[str, str], Row] = {}
        self._places: dict[str, tuple[str, str]] = {}  # each path's parent path and name
        self._of_phases: set[str] = set()  # the paths that are phases'
        self._real_rows: dict[tuple[Row, Row], Row] = {}
        self._with_cached_children: set[Row] = set()
        self._repeating_rows = 0
        self._warned_of_overflow = False

    def rows(self) -> list[Row]:
        """In the order that they were first entered."""
        return [row for row in list(self._rows.values()) if not row.is_provisional]

    def is_wait(self, path: str) -> bool:
        return any(row.path == path and row.waits_for_peers() for row in self.rows())

    def clear(self) -> None:
        """Spans that are open or pending keep their old rows, which nothing will read."""
        self._drop_caches()  # first too, so that an interrupt leaves no cache of an unread row
        self._rows, self._places, self._real_rows, self._of_phases = {}, {}, {}, set()
        self._drop_caches()
        self._repeating_rows = 0
        self._warned_of_overflow = False

    def _drop_caches(self) -> None:
        for row in self._with_cached_children.copy():
            self._with_cached_children.discard(row)
            row.children.clear()
            row.known.clear()
            row.phases.clear()

    def recall(self, parent: Row, name: str, device: str) -> Row | None:
        """The row that `find` gave before, if nothing but the parent's row decides it."""
        row = parent.known.get((name, device))
        if row is not None and not row.in_cycle:
            self._cache(parent, name, device, row)
        return row

    def repeats(self, parent: Row, name: str) -> bool:
        """Whether a span of this name would be the second of that name in its path."""
        return not parent.in_cycle and any(row.name == name for row in ancestry(parent))

    def find(self, parent: Row, name: str, device: str, may_recurse: bool = True) -> Row:
        """The row of a child span, which is made if need be."""
        self._settings.check_environment()
        if not isinstance(name, str) or not name:
            raise TypeError(f"a span's name must be a string that is not empty, not {name!r}")
        if parent is self.unread:
            return parent
        clean = encodable(name)
        if (path := _joined(parent.path, clean)) in self._of_phases:
            self._rename_phase(path)
        anchor = self._anchor(parent, clean) if may_recurse else None
        row = self._child(anchor or parent, clean + RECURSIVE if anchor else clean, device)
        if row is None:
            return self._overflow(anchor or parent, clean, device)
        row.in_cycle = row.in_cycle or anchor is not None
        self._cache(parent, name, device, row)
        return row

    def find_phase(self, parent: Row, name: str, device: str) -> Row:
        """If a span of the program's has a phase's name, the phase's gets an ending."""
        path = _joined(parent.path, name)
        label = name + _OF_A_PHASE if path in self._places and path not in self._of_phases else name
        self._of_phases.add(_joined(parent.path, label))
        row = self._child(parent, label, device) or self._overflow(parent, label, device)
        self._with_cached_children.add(parent)
        parent.phases[name, device] = row
        return row

    def _rename_phase(self, path: str) -> None:
        """Leave the path to a span of the program's, which may look for its row by name."""
        self._of_phases.discard(path)
        below = [row for row in self.rows() if any(each.path == path for each in ancestry(row))]
        for row in below:  # each comes after its parent
            assert row.parent is not None
            self._rows.pop((row.path, row.device), None)
            self._places.pop(row.path, None)
            row.name += _OF_A_PHASE if row.path == path else ""
            row.path = _joined(row.parent.path, row.name)
            self._rows[row.path, row.device] = row
            self._places[row.path] = (row.parent.path, row.name)

    def real_row(self, provisional: Row, phase: Row) -> Row:
        """The row under the phase's that a provisional row stands for."""
        if provisional.parent is None:
            return phase
        row = self._real_rows.get((provisional, phase))
        if row is None:
            above = self.real_row(provisional.parent, phase)
            row = self.find(above, provisional.name, provisional.device, may_recurse=False)
            row = self.inner_calls(row) if provisional.is_inner else row
            self._real_rows[provisional, phase] = row
        row.role = provisional.role
        return row

    def _cache(self, parent: Row, name: str, device: str, row: Row) -> None:
        self._with_cached_children.add(parent)
        parent.known[name, device] = row
        if not row.in_cycle:  # a span in a cycle must find out whether it is inside another
            parent.children[name] = row
        if self._rows.get((row.path, row.device)) is not row:  # the table was cleared just now
            parent.known.pop((name, device), None)
            parent.children.pop(name, None)

    def _anchor(self, parent: Row, name: str) -> Row | None:
        """The row under which calls of this name are folded, if the name is part of a recursion.

        The anchor is the outermost row of a cycle. It remembers the cycle's names, so that they
        get one row each, in whatever order they go on calling each other.
        """
        rows = list(ancestry(parent))[::-1]
        names = [row.name.removesuffix(RECURSIVE) for row in rows]
        at = next((at for at, row in enumerate(rows) if name in row.cycle), None)
        if at is None and name in names:
            repeats = list(itertools.pairwise(names)).count((names[-1], name))
            crowded = self._repeating_rows >= _MOST_REPEATING_ROWS
            if parent.in_cycle or crowded or repeats >= _MOST_REPEATS:
                at = names.index(name)
            else:
                self._repeating_rows += 1
        if at is None:
            return None
        at = next((outer for outer in range(at) if rows[outer].cycle), at)
        anchor = self._rows.get((rows[at].path, rows[at].device), rows[at])  # not its twin
        anchor.cycle = rows[at].cycle = anchor.cycle.union(names[at:])
        return anchor

    def _child(self, parent: Row, name: str, device: str) -> Row | None:
        """None if the row would be new, and the table is full."""
        prefix = parent.path and parent.path + "/"
        # A slash in a name can spell the path of another row, which must not take these spans.
        for number in itertools.count(1):
            label = name if number == 1 else f"{name} ({number})"
            place = (parent.path, label)
            is_free = self._places.get(prefix + label, place) == place
            if is_free and prefix + label not in (OUTSIDE, STEP, UNTIMED):
                break
        row = self._rows.get((prefix + label, device))
        if row is not None:
            return row
        # The children of an overflow row keep their names, while a reserve lasts.
        reserve = self._settings.max_rows // 10 if parent.name == OVERFLOW else 0
        if len(self._rows) >= self._settings.max_rows + reserve:
            return None
        self._places[prefix + label] = place
        return self._add(parent, label, prefix + label, device)

    def _add(self, parent: Row, name: str, path: str, device: str) -> Row:
        label = HOST if device == HOST else device  # spans compare the host's label by identity
        sooner = _SOONER if len(self._rows) >= _MANY_ROWS else 1
        row = Row(parent, name, path, label, BATCH // sooner)
        row.in_cycle = parent.in_cycle
        return self._rows.setdefault((path, device), row)

    def _overflow(self, parent: Row, name: str, device: str) -> Row:
        if not self._warned_of_overflow:
            self._warned_of_overflow = True
            self._notices.warn(
                RuntimeWarning(
                    f"devtimer has {self._settings.max_rows} rows, so {name!r} and later new names "
                    f"go to {OVERFLOW!r}. Keep counters out of span names, or raise max_rows."
                )
            )
        if parent.parent is not None and parent.name == parent.parent.name == OVERFLOW:
            parent = parent.parent
        path = _joined(parent.path, OVERFLOW)
        return self._rows.get((path, device)) or self._add(parent, OVERFLOW, path, device)

    def inner_calls(self, row: Row) -> Row:
        """Where a span goes if it runs inside another span of the same row."""
        if row.inner_calls is None:
            twin = Row(row.parent, row.name, row.path, row.device, BATCH // _SOONER)
            twin.children, twin.known, twin.in_cycle = row.children, row.known, row.in_cycle
            twin.is_inner = True
            row.inner_calls = row.inner_calls or twin
        return row.inner_calls
