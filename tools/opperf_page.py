"""Prints docs/opperf.md, the page that maps the operators of MXNet's opperf to devtimer's.

Run it from the repository's root: python -m tools.opperf_page > docs/opperf.md
"""

from __future__ import annotations

from collections import defaultdict

from devtimer.ops._catalogue import BUILT_IN

NO_COUNTERPART = {
    "They read an array's description, and do no device work": "size_array shape_array",
    "They belong to MXNet's graph or storage": (
        "MakeLoss make_loss Custom cast_storage reset_arrays"
    ),
    "None of the five frameworks has them as one operator": (
        "Correlation SpatialTransformer ROIPooling ftml_update multi_lars linalg_maketrian "
        "linalg_extracttrian"
    ),
}


def entry(op) -> str:
    others = ", ".join(name for name in op.opperf if name != op.name)
    return f"`{op.name}` ({others})" if others else f"`{op.name}`"


def page() -> str:
    by_category: dict[str, list[str]] = defaultdict(list)
    for op in BUILT_IN.values():
        by_category[op.category].append(entry(op))
    lines = [
        "# The operators, and MXNet's opperf",
        "",
        "Where opperf has other names for an operator, they follow it in brackets.",
        "`python -m tools.opperf_page > docs/opperf.md` makes this page from the catalogue.",
        "",
        "| Category | Operators |",
        "|---|---|",
        *(f"| `{title}` | {', '.join(entries)} |" for title, entries in by_category.items()),
        "",
        "## With no counterpart",
        "",
        *(f"- {why}: {', '.join(names.split())}." for why, names in NO_COUNTERPART.items()),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
