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


def page() -> str:
    ours: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for op in BUILT_IN.values():
        ours[op.category][", ".join(op.opperf) or "(none)"].append(f"`{op.name}`")
    lines = [
        "# From MXNet's opperf",
        "",
        "Generated from the catalogue by `python -m tools.opperf_page > docs/opperf.md`.",
        "",
        "| Category | opperf | devtimer |",
        "|---|---|---|",
        *(
            f"| {title} | {theirs} | {', '.join(names)} |"
            for title, table in ours.items()
            for theirs, names in table.items()
        ),
        "",
        "## With no counterpart",
        "",
        *(f"- {why}: {', '.join(names.split())}." for why, names in NO_COUNTERPART.items()),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
