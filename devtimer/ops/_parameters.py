"""Checks the values that the user gives for an operator's parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ._operator import Operator
from ._spelling import known

Choices = dict[str, list[Any]]  # the values to try for each parameter

_MOST_VALUES = 1000


class Repeated(list[Any]):
    """What a repeated option gave. It is never one value, even of a parameter that is a list."""


def _checked(op: Operator, name: str, value: Any, where: str) -> Any:
    allowed = op.ranges.get(name)
    example = op.params.get(name, 2)
    kind = type(example)
    if not (type(value) is kind or (kind is float and type(value) is int)) or value != value:
        several = f"; write several as {name}=[{example!r}, ...]" if "," in f"{value!r}" else ""
        raise ValueError(f"{where} must be like {example!r}, not {value!r:.80}{several}")
    if allowed is not None and value not in allowed:
        raise ValueError(f"{where} must be from {allowed[0]} to {allowed[-1]}, not {value}")
    return float(value) if kind is float else value


def _values(op: Operator, name: str, given: Any, where: str) -> list[Any]:
    """Something of the parameter's own type is one value, and any other sequence is several."""
    values: list[Any] = []
    for each in given if isinstance(given, Repeated) else [given]:
        is_one = type(each) is type(op.params.get(name))
        several = each if isinstance(each, list | tuple | range) and not is_one else [each]
        values += several[: _MOST_VALUES + 1]
    if not 0 < len(values) <= _MOST_VALUES:
        raise ValueError(f"{where} must have from 1 to {_MOST_VALUES} values")
    checked = (_checked(op, name, value, where) for value in values)
    return list({repr(value): value for value in checked}.values())


def choices(op: Operator, given: Any, where: str) -> Choices:
    if not isinstance(given, Mapping):
        raise ValueError(f"{where} must be a table, as in params = {{ k = 5 }}")
    found = {}
    for key, value in given.items():
        name = known(key, op.parameter_names, f"parameter in {where}:")
        if name in found:
            raise ValueError(f"{where} has {name} twice; give its values as one list")
        found[name] = _values(op, name, value, f"{where}.{name}")
    return found


def by_operator(ops: list[Operator], given: Mapping[str, Any]) -> dict[str, Choices]:
    """Share out values named as "k", for every operator that has one, or as "topk.k"."""
    offered = {
        key: None
        for op in ops
        for name in op.parameter_names
        for key in (name, f"{op.name}.{name}")
    }
    spelled: dict[str, Repeated] = {}
    for key, value in given.items():
        values = spelled.setdefault(known(key, offered, "parameter"), Repeated())
        values += value if isinstance(value, Repeated) else [value]
    return {
        op.name: {
            name: _values(op, name, spelled[key], f"{op.name}.{name}")
            for name in op.parameter_names
            for key in (name, f"{op.name}.{name}")
            if key in spelled
        }
        for op in ops
    }
