"""The lines of the report's table: the tree of rows, with repeated layers folded and pruned."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from .._statistics import Statistics, merged
from .analysis import Analysis
from .data import Key
from .paths import in_tree_order

_FEWEST_FOLDED = 4
_UNLIKE = 2.0  # a layer that takes this many times the usual time keeps its own line
_NUMBER = re.compile(r"(?<![\d:])\d+")  # after a colon it is a line of a file


@dataclass
class TableLine:
    """A line stands for one row of the profile, or for the like rows of repeated layers."""

    path: str
    name: str  # without its parent's path
    device: str
    depth: int
    parent: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    statistics: Statistics = field(default_factory=Statistics)
    share: float | None = None  # of the whole that `Shares` names

    def common(self, key: str) -> Any:
        values = {row[key] for row in self.rows}
        return values.pop() if len(values) == 1 else None

    def sum_of(self, key: str) -> float | None:
        known = [row[key] for row in self.rows if row[key] is not None]
        return sum(known) if known else None


def lines_of(analysis: Analysis, rows: dict[Key, dict[str, Any]], fold: bool) -> list[TableLine]:
    keys = defaultdict(list)
    for key in rows:
        keys[key[0]].append(key)
    parent_of = analysis.parent_of
    names = {path: path.removeprefix(up and up + "/") for path, up in parent_of.items()}
    if fold:
        names |= dict(_folded_names(analysis, names))
    shown = {"": ""}  # the path of each row's line
    lines: dict[str, dict[str, TableLine]] = defaultdict(dict)
    for path, depth in in_tree_order(parent_of):
        parent = shown[parent_of[path]]
        shown[path] = f"{parent}/{names[path]}" if parent_of[path] else names[path]
        for _, device in keys[path]:
            line = TableLine(shown[path], names[path], device, depth, parent)
            lines[line.path].setdefault(device, line).rows.append(rows[path, device])
    tree = {path: next(iter(each.values())).parent for path, each in lines.items()}
    ordered = [line for path, _ in in_tree_order(tree) for line in lines[path].values()]
    shares = analysis.shares
    for line in ordered:
        parts = [analysis.table[row["path"], line.device] for row in line.rows]
        line.statistics = parts[0] if len(parts) == 1 else merged(parts)
        if shares.are_costs:
            line.share = line.sum_of("share")
        elif shares.seconds and line.statistics.measured:
            line.share = min(1.0, line.statistics.net_total / shares.seconds)
    return ordered


def _folded_names(analysis: Analysis, names: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Siblings fold if their names differ only in a number, and their times are alike."""
    totals: dict[str, float] = defaultdict(float)
    for (path, _), statistics in analysis.table.items():
        totals[path] += statistics.after_first()[0] * statistics.count
    groups = defaultdict(list)
    for path, name in names.items():
        if number := _NUMBER.search(name):
            before, after = name[: number.start()], name[number.end() :]
            groups[analysis.parent_of[path], before, after].append(path)
    for (_, before, after), paths in groups.items():
        usual = median(totals[path] for path in paths)
        alike = [path for path in paths if totals[path] <= _UNLIKE * usual]
        if len(alike) >= _FEWEST_FOLDED:
            yield from ((path, f"{before}*{after} (x{len(alike)})") for path in alike)


def pruned(lines: list[TableLine], depth: int | None, top: int | None) -> list[TableLine]:
    """A line weighs at least as much as any below it, so each one that is kept has its parents."""
    lines = [line for line in lines if depth is None or line.depth < depth]
    if top is None:
        return lines
    by_step = any(line.sum_of("share") for line in lines)
    weights: dict[str, float] = defaultdict(float)
    for line in reversed(lines):
        own = (line.share or 0.0) if by_step else line.statistics.net_total
        weights[line.path] = max(weights[line.path], own)
        weights[line.parent] = max(weights[line.parent], weights[line.path])
    ranked = sorted(range(len(lines)), key=lambda at: -weights[lines[at].path])
    return [lines[at] for at in sorted(ranked[:top])]


def check_limit(name: str, value: object) -> None:
    if value is not None and (not isinstance(value, int) or isinstance(value, bool) or value < 1):
        raise ValueError(f"{name}={value!r} is not valid: use a whole number from 1")
