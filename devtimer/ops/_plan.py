"""Turns the user's choices into the cases to run, and finds every mistake before any case runs."""

from __future__ import annotations

import itertools
import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from .._errors import DeviceUnavailableError
from .._text import rate
from ._frameworks import Framework, host_memory, open_framework
from ._inputs import Params, Shape
from ._operator import FRAMEWORKS, Operator
from ._registry import operators
from ._spelling import known, listed, parse_shapes

ITEM_SIZES = {"float32": 4, "float64": 8, "float16": 2, "bfloat16": 2, "int32": 4, "int64": 8}
_MOST_CONFIG_BYTES = 1 << 20
_WORKING_COPIES = 4  # of the largest array, to allow for outputs, temporaries and gradients


class Case(NamedTuple):
    """One operator with one shape, one dtype and one value for each of its parameters."""

    op: Operator
    shape: Shape
    dtype: str
    params: Params

    def input_shapes(self) -> list[Shape]:
        return [each.shape(self.shape, self.params) for each in self.op.inputs]


def _checked_params(op: Operator, given: Any, where: str) -> Params:
    if not isinstance(given, Mapping):
        raise ValueError(f"{where} must be a table, as in params = {{ k = 5 }}")
    checked = {}
    for key, value in given.items():
        name = known(key, op.params, f"parameter in {where}:")
        kind = type(op.params[name])
        if not (type(value) is kind or (kind is float and type(value) is int)) or value != value:
            raise ValueError(f"{where}.{name} must be like {op.params[name]!r}, not {value!r}")
        checked[name] = kind(value) if kind is float else value
    return checked


def _settings(table: Any, where: str, op: Operator | None) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise ValueError(f"{where} must be a table, as in [ops.matmul]")
    found: dict[str, Any] = {}
    for spelling, value in table.items():
        key = known(spelling, ("shapes", "dtypes", "params" if op else "ops"), f"key in {where}:")
        if key in found:
            raise ValueError(f"{where} has {key} twice")
        if key == "shapes":
            found[key] = parse_shapes(value, f"{where}, shapes")
        elif key == "dtypes":
            found[key] = [known(each, ITEM_SIZES, f"dtype in {where}:") for each in listed(value)]
        elif op:
            found[key] = _checked_params(op, value, f"{where} params")
        elif isinstance(value, Mapping):
            names = {n: known(n, operators(), f"operator in {where}:") for n in value}
            found[key] = {
                name: _settings(value[n], f"{where} [ops.{n}]", operators()[name])
                for n, name in names.items()
            }
        else:
            raise ValueError(f"{where}: give each operator a table, as in [ops.matmul]")
    return found


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    with open(path, "rb") as file:
        data = file.read(_MOST_CONFIG_BYTES + 1)
    if len(data) > _MOST_CONFIG_BYTES:
        raise ValueError(f"{path} is too large: the limit is 1 MiB")
    try:
        table = tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid UTF-8 TOML: {error}") from None
    if not table:
        raise ValueError(f"{path} is empty; give it shapes, dtypes or an [ops.NAME] table")
    return _settings(table, os.fspath(path), None)


def choose(names: Any, categories: Any, default: Iterable[str] = ()) -> list[Operator]:
    """The named operators and those of the categories; with neither, `default` or else all."""
    every = operators()
    titles = dict.fromkeys(op.category for op in every.values())
    wanted = [known(each, titles, "category") for each in listed(categories)]
    chosen = [known(each, every, "operator") for each in listed(names)]
    chosen += [op.name for op in every.values() if op.category in wanted]
    by_category = sorted(every, key=lambda name: list(titles).index(every[name].category))
    return [every[name] for name in dict.fromkeys(chosen or default or by_category)]


def cases(
    ops: list[Operator], shape: Any, dtype: Any, params: Params, config: dict[str, Any]
) -> Iterator[Case]:
    """The cases to run.

    An argument overrides an operator's table in `config`, which overrides the top of `config`.
    """
    shapes = parse_shapes(shape, "shape")
    dtypes = [known(each, ITEM_SIZES, "dtype") for each in listed(dtype)]
    offered = {key: None for op in ops for name in op.params for key in (name, f"{op.name}.{name}")}
    params = {known(key, offered, "parameter"): value for key, value in params.items()}
    for op in ops:
        own = config.get("ops", {}).get(op.name, {})
        given = {
            name: params[key]
            for name in op.params
            for key in (name, f"{op.name}.{name}")
            if key in params
        }
        values = op.params | own.get("params", {}) | _checked_params(op, given, op.name)
        for each_shape, each_dtype in itertools.product(
            shapes or own.get("shapes") or config.get("shapes") or op.shapes,
            dict.fromkeys(dtypes or own.get("dtypes") or config.get("dtypes") or ["float32"]),
        ):
            yield Case(op, each_shape, each_dtype, values)


def frameworks(names: Any, device: str | None) -> list[Framework]:
    """Open the named frameworks, or else the first that works.

    When NumPy is named beside others it ignores the device, and gives a baseline on the host.
    """
    device = device and device.strip().lower()
    chosen = list(dict.fromkeys(known(each, FRAMEWORKS, "framework") for each in listed(names)))
    on_host = device in (None, "cpu")
    if chosen == ["numpy"] and not on_host:
        raise DeviceUnavailableError(f"numpy cannot run on {device!r}; choose another framework")
    if chosen:
        return [open_framework(name, device) for name in chosen]
    reasons = []
    for name in FRAMEWORKS if on_host else FRAMEWORKS[:-1]:
        try:
            return [open_framework(name, device)]
        except DeviceUnavailableError as error:
            reasons.append(str(error))
    raise DeviceUnavailableError("\n".join(["no framework can run the operators:", *reasons]))


def check_memory(case: Case, framework: Framework) -> None:
    if case.op.misfit(case.shape):
        return
    sizes = [math.prod(shape) for shape in case.input_shapes()]
    largest = max(
        [*sizes, math.prod((case.op.largest or (lambda s, _: s))(case.shape, case.params))]
    )
    on_device = (sum(sizes) + _WORKING_COPIES * largest) * ITEM_SIZES[case.dtype]
    while_drawing = 16 * max(sizes, default=0)  # inputs are first drawn on the host, in float64
    for need, have, where in (
        (on_device, framework.memory(), framework.label),
        (while_drawing, host_memory(), "the host"),
    ):
        if need > have:
            raise ValueError(
                f"{case.op.name} on {'x'.join(map(str, case.shape))} {case.dtype} needs about "
                f"{rate(min(need, 10**30), 'B')} of memory, and {where} has "
                f"{rate(have, 'B')}; use a smaller shape"
            )
