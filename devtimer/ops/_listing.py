"""What `devtimer ops --list` prints."""

from __future__ import annotations

from .._render.formats import Presentation
from . import _table
from ._operator import Operator
from ._plan import Plan
from ._preparation import expected_result
from ._result import case_name
from ._spelling import params_text, shapes_text


def catalogue(ops: list[Operator]) -> Presentation:
    """A row for each operator, with its defaults. It needs no framework."""
    rows = [
        {
            "op": op.name,
            "category": op.category,
            "shape": " ".join(map(shapes_text, op.shapes)),
            "params": params_text(op.params),
        }
        for op in ops
    ]
    grid = [list(rows[0]), *(list(row.values()) for row in rows)]
    return Presentation([grid], grid[0], rows, {"operators": rows})


def dry_run(plan: Plan) -> Presentation:
    """A row for each result that the run would give, in the same order."""
    results = [expected_result(case, framework) for case, framework in plan.work]
    rows = [
        {
            "op": result.op,
            "category": result.category,
            "shape": shapes_text(result.input_shapes or [result.shape]),
            "params": params_text(result.params),
            **{
                key: result[key]
                for key in ("dtype", "strides", "framework", "device", "status", "reason")
            },
        }
        for result in results
    ]
    grid = [["case", "framework", "device", "status"]]
    grid += [[case_name(each), each.framework, each.device, each.status] for each in results]
    skipped = sum(result.status == "unsupported" for result in results)
    total = f"Cases to run: {len(results) - skipped}. To skip: {skipped}."
    return Presentation(
        [grid, *_table.notes(results, 0), total], list(rows[0]), rows, {"operators": rows}
    )
