"""Turns the user's choices into the cases to run, and finds every mistake before any case runs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .._benchmarking import devices
from .._benchmarking.options import (
    require_positive,
    require_whole,
)
from .._errors import DeviceUnavailableError
from .._files import PathLike
from .._text import rate
from . import _dtypes, _parameters
from ._case import Case
from ._config import read_config
from ._frameworks import ArrayFramework, host_memory, open_framework
from ._inputs import Params, Shapes
from ._layouts import CONTIGUOUS, Layouts, layouts_text, parse_layouts
from ._operator import FRAMEWORKS, Operator
from ._registry import operators
from ._spelling import known, listed, parse_shapes, shapes_text

MOST_CASES = 100_000
_WORKING_COPIES = 4  # of the largest array, to allow for outputs, temporaries and gradients


class Plan(NamedTuple):
    cases: list[Case]
    frameworks: list[ArrayFramework]

    @property
    def work(self) -> list[tuple[Case, ArrayFramework]]:
        return list(itertools.product(self.cases, self.frameworks))


class _Grid(NamedTuple):
    """An operator's cases: every combination of these."""

    op: Operator
    shapes: list[Shapes]
    dtypes: list[str]
    layouts: list[Layouts]
    params: _parameters.Choices

    @property
    def size(self) -> int:
        combinations = math.prod(map(len, self.params.values()))
        return len(self.shapes) * len(self.dtypes) * len(self.layouts) * combinations

    def cases(self) -> Iterator[Case]:
        for shapes in self.shapes:
            settled = self.op.sizing if len(shapes) > 1 and self.op.agree else ()
            params = {key: each for key, each in self.params.items() if key not in settled}
            for dtype, layouts, values in itertools.product(
                self.dtypes, self.layouts, itertools.product(*params.values())
            ):
                yield Case(self.op, shapes, dtype, dict(zip(params, values, strict=True)), layouts)


def check_timing(
    *, warmup: int | None, runs: int | None, max_time: float, timeout: float, seed: int
) -> None:
    require_positive(max_time=max_time, timeout=timeout)
    require_whole(0, warmup=warmup, seed=seed)
    require_whole(1, runs=runs)


def check_hiding(plan: Plan) -> None:
    if not any(devices.has_clock(each.timed_on) for each in plan.frameworks):
        where = " and ".join(f"{each.name} on {each.label}" for each in plan.frameworks)
        raise ValueError(
            f"hide_launch needs a device with a clock of its own, and {where} has none; choose "
            "another framework or device, or drop hide_launch"
        )


def choose(names: Any, categories: Any, default: Iterable[str] = ()) -> list[Operator]:
    """The named operators and those of the categories; with neither, `default` or else all."""
    every = operators()
    titles = dict.fromkeys(op.category for op in every.values())
    wanted = [known(each, titles, "category") for each in listed(categories)]
    chosen = [known(each, every, "operator") for each in listed(names)]
    chosen += [op.name for op in every.values() if op.category in wanted]
    by_category = sorted(every, key=lambda name: list(titles).index(every[name].category))
    return [every[name] for name in dict.fromkeys(chosen or default or by_category)]


def _grid(
    op: Operator, given: dict[str, Any], params: _parameters.Choices, config: dict[str, Any]
) -> _Grid:
    """An argument overrides the operator's table in `config`, which overrides the top of that."""
    own = config.get("ops", {}).get(op.name, {})

    def chosen(key: str, default: Iterable[Any]) -> list[Any]:
        return list(dict.fromkeys(given[key] or own.get(key) or config.get(key) or default))

    values = {key: [value] for key, value in op.params.items()} | own.get("params", {}) | params
    return _Grid(
        op,
        chosen("shapes", op.shapes),
        chosen("dtypes", op.only_dtypes[:1] or [_dtypes.DEFAULT]),
        chosen("strides", [CONTIGUOUS]),
        {name: values[name] for name in op.parameter_names if name in values},
    )


def _frameworks(names: list[str], device: str | None) -> list[ArrayFramework]:
    """Open the named frameworks, or else the first that works.

    When NumPy is named beside others it ignores the device, and gives a baseline on the host.
    """
    device = device and device.strip().lower()
    on_host = device in (None, "cpu")
    if names == ["numpy"] and not on_host:
        raise DeviceUnavailableError(f"numpy cannot run on {device!r}; choose another framework")
    if names:
        return [open_framework(name, device) for name in names]
    reasons = []
    for name in (each for each in FRAMEWORKS if on_host or each != "numpy"):
        try:
            return [open_framework(name, device)]
        except DeviceUnavailableError as error:
            reasons.append(str(error))
    raise DeviceUnavailableError("\n".join(["no framework can run the operators:", *reasons]))


def _check_memory(case: Case, limits: dict[str, float], on_host: float) -> None:
    size, arguments = _dtypes.ITEM_SIZES[case.dtype], case.arguments
    extents = [max(each.extent, math.prod(each.shape)) for each in arguments]
    made = case.largest * _WORKING_COPIES
    if case.op.repeats:  # every tensor has its own outputs and temporaries
        made *= case.params[case.op.repeats]
    on_device = (sum(extents) + made) * (4 if case.op.only_dtypes else size)
    # Inputs are first drawn on the host, in double precision.
    while_drawing = (48 if _dtypes.is_complex(case.dtype) else 16) * max(extents, default=0)
    needs = [(on_device, have, where) for where, have in limits.items()]
    for need, have, where in *needs, (while_drawing, on_host, "the host"):
        if need > have:
            layouts = layouts_text(case.layouts)
            raise ValueError(
                f"{case.op.name} on {shapes_text(case.shapes)} {case.dtype} needs about "
                f"{rate(min(need, 10**30), 'B')} of memory, and {where} has {rate(have, 'B')}; "
                f"use a smaller shape{f', or other strides than {layouts}' if layouts else ''}"
            )


def plan(
    names: Any,
    *,
    category: Any,
    framework: Any,
    device: str | None,
    dtype: Any,
    shape: Any,
    strides: Any,
    params: Params | None,
    config: PathLike | None,
) -> Plan:
    """The arguments are those of `run`."""
    settings = read_config(config) if config else {}
    ops = choose(names, category, settings.get("ops", ()))
    given = {
        "shapes": parse_shapes(shape, "shape"),
        "dtypes": [known(each, _dtypes.ITEM_SIZES, "dtype") for each in listed(dtype)],
        "strides": parse_layouts(strides, "strides"),
    }
    values = _parameters.by_operator(ops, params or {})
    grids = [_grid(op, given, values[op.name], settings) for op in ops]
    chosen = list(dict.fromkeys(known(each, FRAMEWORKS, "framework") for each in listed(framework)))
    if (count := sum(grid.size for grid in grids) * max(1, len(chosen))) > MOST_CASES:
        raise ValueError(
            f"the choices make {count:,} cases, and the limit is {MOST_CASES:,}; choose fewer "
            "operators, shapes, dtypes, strides or parameter values"
        )
    cases = [case for grid in grids for case in grid.cases()]
    frameworks = _frameworks(chosen, device)
    for each in frameworks:
        if any(op.wants_array_api and each.name not in op.special for op in ops):
            each.array_api()  # it raises if the namespace is not installed
    limits, on_host = {each.label: each.memory() for each in frameworks}, host_memory()
    for case in cases:
        if not case.misfit:
            _check_memory(case, limits, on_host)
    return Plan(cases, frameworks)
