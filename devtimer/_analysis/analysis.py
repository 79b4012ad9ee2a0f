"""A profile's analyses. Each is made once, when it is first needed."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from typing import Any

from .._records import HOST
from .._roles import PEERS
from .._statistics import Statistics
from . import changes, stragglers
from .data import Key, Process, combined, names_of
from .diagnosis import Diagnosis, diagnose
from .paths import in_tree_order, parents
from .roles import roles_of
from .sampled import Sampled
from .samples import Seen
from .shares import Shares, shares_of, step_time

_MOST = 2 / 3
_FEWEST_SAMPLES = 10  # in a span, for a `bound`


class Analysis:
    def __init__(self, processes: list[Process]) -> None:
        self.processes = processes
        self.table, self.names = combined(processes), names_of(processes)
        self.parent_of = parents((path for path, _ in self.table), self.names)
        self.roles, self.sampled = roles_of(processes), Sampled(processes)

    @cached_property
    def shares(self) -> Shares:
        return shares_of(self.processes, self.names, self.roles)

    @cached_property
    def ranks(self) -> stragglers.Findings:
        return stragglers.find(self.processes, self.roles)

    @cached_property
    def waits(self) -> set[str]:
        return self.ranks.waits | {path for path, role in self.roles.items() if role == PEERS}

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return diagnose(
            self.processes, self.shares, self.sampled, self.roles, self.ranks.stragglers
        )

    @cached_property
    def changes(self) -> list[changes.Change]:
        slow = {straggler.rank for straggler in self.ranks.stragglers}
        return changes.find(self.processes, self.names, self.waits, slow)

    @cached_property
    def _share_of_row(self) -> dict[Key, float]:
        """With its children's. A path that has several rows has its share on the longest."""
        if not any(process.history for process in self.processes):
            return {}
        shares = dict(self.shares.by_path)
        for path, _ in in_tree_order(self.parent_of, children_first=True):
            if path in shares and (parent := self.parent_of[path]):
                shares[parent] = shares.get(parent, 0.0) + shares[path]
        longest = {key[0]: key for key in sorted(self.table, key=lambda k: self.table[k].total)}
        return {key: min(1.0, shares[path]) for path, key in longest.items() if path in shares}

    @cached_property
    def _step(self) -> float | None:
        return mean[0] if (mean := step_time(self.processes)) else None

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
        """A row as `Profile.rows` gives it."""
        statistics, share = self.table[key], self._share_of_row.get(key)
        step = self._step
        return as_dict(key, statistics) | {
            "bound": self._bound(key, statistics),
            "per_step": None if share is None or step is None else share * step,
            "share": share,
            "step": step,
            "peers": self.roles.get(key[0]) == PEERS,
        }


def as_dict(key: Key, statistics: Statistics) -> dict[str, Any]:
    """A row's own figures, with None for those that depend on the rest of the profile."""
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
        "bound": None,
        "bad": statistics.bad,
        "unverified": statistics.unverified,
        "skipped": statistics.skipped,
        **dict.fromkeys(("per_step", "share", "step", "peers")),
        "untimed": statistics.untimed,
    }
