"""The tree that the paths of a profile form.

A span's *path* is its own name after those of the spans around it, joined by slashes. A name may
contain slashes too, so a path must be split only by `names_in`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import accumulate

from .._records import RECURSIVE

Names = Mapping[str, tuple[str, ...]]  # as in `Process.names`


def names_in(path: str, names: Names) -> tuple[str, ...]:
    """The names along a path, outermost first."""
    return names.get(path) or tuple(path.split("/"))


def parents(paths: Iterable[str], names: Names) -> dict[str, str]:
    """Map each path to its nearest ancestor among the others, or to "" if it has none."""
    parent_of = dict.fromkeys(paths, "")
    # In sorted order, the paths that begin with a given text come straight after it. That avoids
    # building every prefix of every path, which takes quadratic time for a deep one.
    prefixes: list[str] = []  # the earlier paths that the current one begins with, shortest first
    for path in sorted(parent_of):
        while prefixes and not path.startswith(prefixes[-1]):
            prefixes.pop()
        if prefixes:
            starts = set(accumulate(len(name) + 1 for name in names_in(path, names)))
            parent_of[path] = next((p for p in reversed(prefixes) if len(p) + 1 in starts), "")
        prefixes.append(path)
    return parent_of


def in_tree_order(
    parent_of: Mapping[str, str], children_first: bool = False
) -> list[tuple[str, int]]:
    """Each path with its depth. Siblings keep the order in which they were first entered."""
    children = defaultdict(list)
    for path, parent in parent_of.items():
        children[parent].append(path)
    order, stack = [], [("", -1)]
    while stack:  # not recursive, since spans may nest as deeply as Python's calls do
        order.append(entry := stack.pop())
        below = children.pop(entry[0], [])
        stack += [(child, entry[1] + 1) for child in (below if children_first else below[::-1])]
    return order[:0:-1] if children_first else order[1:]


def under_anchors(paths: Iterable[str], names: Names) -> dict[str, str]:
    """Map each path that lies under an anchor to the outermost such anchor.

    Deep recursion is folded into rows whose names end in `RECURSIVE`, and their parent is called
    an *anchor*. Those rows hold calls from many depths, so the rows under an anchor overlap, and
    their times cannot be added up or subtracted. An anchor that is still running has no row.
    """
    paths = dict.fromkeys(paths)
    folded = (names_in(path, names) for path in paths if path.endswith(RECURSIVE))
    anchors = {"/".join(each[:-1]): each[:-1] for each in folded if len(each) > 1}
    if not anchors:
        return {}
    parent_of = parents([*paths, *anchors], {**anchors, **names})
    anchor_of: dict[str, str] = {}
    for path, _ in in_tree_order(parent_of):
        parent = parent_of[path]
        if parent in anchor_of or parent in anchors:
            anchor_of[path] = anchor_of.get(parent, parent)
    return {path: anchor for path, anchor in anchor_of.items() if path in paths}
