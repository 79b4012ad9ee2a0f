"""Reads the TOML file of shapes, dtypes, strides and parameters."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

from . import _parameters
from ._dtypes import ITEM_SIZES
from ._layouts import parse_layouts
from ._operator import Operator
from ._registry import operators
from ._spelling import known, listed, parse_shapes

_MOST_BYTES = 1 << 20


def _tables(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"{where}: give each operator a table, as in [ops.matmul]")
    found = {}
    for spelling, table in value.items():
        name = known(spelling, operators(), f"operator in {where}:")
        if name in found:
            raise ValueError(f"{where} has two tables for {name}; join them")
        found[name] = _settings(table, f"{where} [ops.{spelling}]", operators()[name])
    return found


def _settings(table: Any, where: str, op: Operator | None) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise ValueError(f"{where} must be a table, as in [ops.matmul]")
    keys = ("shapes", "dtypes", "strides", "params" if op else "ops")
    found: dict[str, Any] = {}
    for spelling, value in table.items():
        key = known(spelling, keys, f"key in {where}:")
        if key in found:
            raise ValueError(f"{where} has {key} twice")
        if key == "shapes":
            found[key] = parse_shapes(value, f"{where}, shapes")
        elif key == "strides":
            found[key] = parse_layouts(value, f"{where}, strides")
        elif key == "dtypes":
            found[key] = [known(each, ITEM_SIZES, f"dtype in {where}:") for each in listed(value)]
        elif op:
            found[key] = _parameters.choices(op, value, f"{where} params")
        else:
            found[key] = _tables(value, where)
    return found


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    with open(path, "rb") as file:
        data = file.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise ValueError(f"{path} is too large: the limit is 1 MiB")
    try:
        table = tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid UTF-8 TOML: {error}") from None
    if not table:
        raise ValueError(f"{path} is empty; give it shapes, dtypes or an [ops.NAME] table")
    return _settings(table, os.fspath(path), None)
