"""Everything that a report says, as plain data for the renderers."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

from .._statistics import merged
from .._text import duration, some
from . import overview
from .advice import Advised, advise
from .analysis import Analysis
from .code_lines import CodeLine, code_lines
from .data import Process, count_of, rows_by_rank
from .diagnosis import diagnose
from .findings import Urgency, findings_of
from .lines import TableLine, check_limit, lines_of, pruned
from .samples import IN_DEVTIMER


class Spread(NamedTuple):
    """A path's median on the fastest, the middle and the slowest rank, as (seconds, rank)."""

    path: str
    ranks: int
    fastest: tuple[float, int]
    middle: tuple[float, int]
    slowest: tuple[float, int]


class Summary(Analysis):
    """The analyses, with the table cut down to `depth` and `top`."""

    def __init__(self, processes: list[Process], depth: int | None = None, top: int | None = None):
        check_limit("depth", depth)
        check_limit("top", top)
        super().__init__(processes)
        self.diagnosis = diagnose(self)
        self._limits, self._rows = (depth, top), {key: self.row(key) for key in self.table}
        folded = lines_of(self, self._rows, fold=True)
        self.lines: list[TableLine] = pruned(folded, depth, top)  # for people
        self.lines_left_out = len(folded) - len(self.lines)

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """For programs, so with no layers folded."""
        lines = pruned(lines_of(self, self._rows, fold=False), *self._limits)
        return [line.rows[0] for line in lines]

    @cached_property
    def advised(self) -> Advised:
        return advise(self, self.diagnosis)

    @property
    def lines_beside_steps(self) -> list[CodeLine]:
        """Their shares are of the run."""
        parts = [each.samples for each in self.run.processes if each.samples] if self.run else []
        seen = (e for part in parts for e in part.lines_beside_steps if e.activity != IN_DEVTIMER)
        return code_lines(seen, self.run.times.length if self.run else 0.0)

    def notes(self, *urgencies: Urgency) -> list[str]:
        found = [each.text for urgency in urgencies for each in findings_of(self, urgency)]
        return found + (self.advised.notes if Urgency.DETAIL in urgencies else [])

    @property
    def heading(self) -> str:
        processes, parts = self.processes, []
        if self.table:
            parts.append("On " + some(dict.fromkeys(device for _, device in self.table)))
        if self.has_several_ranks:
            parts.append(f"{len({process.rank for process in processes})} ranks")
        elif count_of(processes) > 1:
            parts.append(f"{count_of(processes)} processes")
        elif processes and processes[0].size > 1:
            parts.append(f"rank {processes[0].rank} of {processes[0].size}")
        if (lengths := merged(process.step_times for process in self.job)).measured:
            steps: dict[int, int] = defaultdict(int)
            for process in self.job:
                steps[process.rank] += process.steps - sum(process.other_steps.values())
            median = duration(lengths.quantiles(0.5)[0])
            count = max(steps.values())
            parts.append(f"{count} step{'s' * (count != 1)}, median {median}")
        if self.table and not self.shares.are_costs:
            parts.append(f"shares are of {self.shares.whole}")
        return "; ".join(parts)

    @cached_property
    def spreads(self) -> list[Spread]:
        tables = rows_by_rank(self.processes) if self.has_several_ranks else {}
        spreads = []
        for path in dict.fromkeys(line.rows[0]["path"] for line in self.lines if not line.rows[1:]):
            rows = [(rank, table[path]) for rank, table in tables.items() if path in table]
            if ranked := sorted(
                (row.quantiles(0.5)[0], rank) for rank, row in rows if row.measured
            ):
                middle = ranked[(len(ranked) - 1) // 2]
                spreads.append(Spread(path, len(ranked), ranked[0], middle, ranked[-1]))
        return spreads

    def outermost_shares(self) -> dict[str, float]:
        shares: dict[str, float] = defaultdict(float)
        for line in self.lines:
            if line.share and not line.depth:
                shares[line.name] += line.share
        return shares | {path: share for path, share in self.shares.in_no_span.items() if share}

    def statuses(self, now: float | None = None) -> list[overview.RankStatus]:
        return overview.statuses(self.processes, self.marked_waits or self.waits, self.hang, now)

    @property
    def late_ranks(self) -> set[int]:
        return {each.rank for each in self.ranks.stragglers}

    @property
    def hung_ranks(self) -> set[int]:
        return {each.rank for each in self.hang.culprits} if self.hang else set()
