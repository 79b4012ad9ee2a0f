"""A profile's analyses. Each is made once, when it is first needed."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from typing import Any

from .._records import HOST
from .._roles import PEERS
from .._statistics import Statistics
from . import changes, hangs, runs, slowest, stragglers
from .data import Key, Process, combined, names_of
from .paths import in_tree_order, parents, under_anchors
from .roles import has_own_spans, roles_of
from .sampled import Sampled
from .samples import Seen
from .shares import Shares, shares_of
from .traced import Traced

_MOST = 2 / 3
_FEWEST_SAMPLES = 10  # in a span, for a `bound`


class Analysis:
    def __init__(self, processes: list[Process]) -> None:
        self.processes, self.job = processes, runs.job_among(processes)
        self.table, self.names = combined(processes), names_of(processes)
        self.parent_of = parents((path for path, _ in self.table), self.names)
        self.anchor_of = under_anchors(self.parent_of, self.names)
        self.roles, self.sampled = roles_of(processes), Sampled(processes)
        self.has_several_ranks = len({process.rank for process in processes}) > 1
        self.has_own_spans = has_own_spans(processes)
        self.traced = Traced(processes)
        self.run = runs.run_of(self.job)

    def on_rank(self, rank: int) -> str:
        """The words that name a rank, if there are several."""
        return f" on rank {rank}" if self.has_several_ranks else ""

    @cached_property
    def shares(self) -> Shares:
        return shares_of(self.processes, self.job, self.parent_of, self.roles)

    @cached_property
    def ranks(self) -> stragglers.RankComparison:
        return stragglers.compare(self.job, self.roles)

    @cached_property
    def marked_waits(self) -> set[str]:
        return {path for path, role in self.roles.items() if role == PEERS}

    @cached_property
    def waits(self) -> set[str]:
        return self.marked_waits.union(self.ranks.assumed)

    @cached_property
    def changes_and_drift(self) -> tuple[dict[changes.Change, int], changes.Drift | None]:
        slow = {straggler.rank for straggler in self.ranks.stragglers}
        return changes.find(self.job, self.names, self.waits, slow)

    @cached_property
    def slowest(self) -> list[slowest.Outlier]:
        return slowest.find(self.job, self.waits)

    @cached_property
    def hang(self) -> hangs.Hang | None:
        return hangs.find(self.processes)

    @cached_property
    def _share_of_row(self) -> dict[Key, float]:
        """A path that has several rows has its share on the longest."""
        shares = self.shares.with_children if self.shares.are_costs else {}
        longest = {key[0]: key for key in sorted(self.table, key=lambda k: self.table[k].total)}
        return {key: shares[path] for path, key in longest.items() if path in shares}

    @cached_property
    def _seen_in(self) -> dict[str, Seen]:
        """What the monitor saw in each path and its children."""
        seen: dict[str, Seen] = defaultdict(Seen)
        for path, _ in in_tree_order(self.parent_of, children_first=True):
            seen[path].add(self.sampled.by_path.get(path, Seen()))
            seen[self.parent_of[path]].add(seen[path])
        return seen

    def _bound(self, key: Key, statistics: Statistics) -> str | None:
        if key[1] == HOST or self.roles.get(key[0]) == PEERS:
            return None
        if statistics.is_device_bound:
            return "device"
        if not self.sampled.is_trusted:
            return None
        seen = self._seen_in[key[0]]
        if self.sampled.share(seen.seconds) * self.sampled.count < _FEWEST_SAMPLES:
            return None
        if seen.sync >= _MOST * seen.seconds:
            return "device"
        return "host" if seen.dry - seen.collective >= _MOST * seen.seconds else None

    def row(self, key: Key) -> dict[str, Any]:
        """A row as `Profile.rows` gives it. An unknown key gets one with no figures."""
        statistics, share = self.table.get(key) or Statistics(), self._share_of_row.get(key)
        step = self.shares.step
        p50, p90, p99 = statistics.quantiles(0.5, 0.9, 0.99)
        return {
            "path": key[0],
            "device": key[1],
            "count": statistics.count,
            "total": statistics.net_total,
            "self": statistics.net_self,
            "mean": statistics.mean,
            "min": statistics.minimum,
            "max": statistics.maximum,
            "first": statistics.first,
            "p50": p50,
            "p90": p90,
            "p99": p99,
            "host_total": statistics.net_host_total,
            "bound": self._bound(key, statistics),
            "bad": statistics.bad,
            "unverified": statistics.unverified,
            "skipped": statistics.skipped,
            "per_step": None if share is None or step is None else share * step,
            "share": share,
            "step": step,
            "peers": self.roles.get(key[0]) == PEERS,
            "untimed": statistics.untimed,
        }
