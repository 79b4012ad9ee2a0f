"""A sweep's rivals and points, and how a point's values reach the user's functions."""

from __future__ import annotations

import inspect
import itertools
import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._spans.decorators import name_of
from .task import task_for

Point = dict[str, Any]
Function = Callable[..., Any]

MOST_POINTS = 10_000
_PLAIN = "param"  # the name of the values in a plain list
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def rivals_of(functions: Any) -> dict[str, Function]:
    if isinstance(functions, Mapping):
        named = list(functions.items())
    else:
        listed = functions if isinstance(functions, Iterable) else [functions]
        named = [(getattr(each, "__name__", None) or name_of(each), each) for each in listed]
    rivals = {str(name): task_for(function, None, None, None).function for name, function in named}
    if len(rivals) < len(named) or not rivals:
        raise ValueError('a sweep needs functions with distinct names, as in {"old": f, "new": g}')
    return rivals


def _values(name: str, given: Any) -> list[Any]:
    is_one = isinstance(given, str | bytes | type) or not isinstance(given, Iterable)
    values = [given] if is_one else list(itertools.islice(given, MOST_POINTS + 1))
    if not values:
        raise ValueError(f"the parameter {name!r} has no values; give it at least one")
    # NumPy's scalars are not welcome everywhere that Python's are.
    return [v.item() if isinstance(v, numbers.Number) and hasattr(v, "item") else v for v in values]


def points_of(params: Any, reserved: Iterable[str]) -> list[Point]:
    """Every combination of a dict's lists, each of a list of dicts, or each of a plain list."""
    if isinstance(params, Mapping):
        axes = {name: _values(name, values) for name, values in params.items()}
        count = math.prod(map(len, axes.values()))
        points = (dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values()))
    else:
        count = len(values := _values("params", params))
        are_dicts = all(isinstance(each, Mapping) for each in values)
        points = (dict(each) if are_dicts else {_PLAIN: each} for each in values)
    if count > MOST_POINTS:
        raise ValueError(f"the grid has over {MOST_POINTS} points, the limit; use fewer values")
    listed = list(points)
    names = dict.fromkeys(name for point in listed for name in point)
    found = [{name: point[name] for name in names if name in point} for point in listed]
    for name in names:
        if not isinstance(name, str) or name in reserved:
            raise ValueError(
                f"{name!r} cannot name a parameter; use a text that is not one of the columns "
                f"of rows(): {', '.join(reserved)}"
            )
    labels: set[str] = set()
    for label in map(label_of, found):
        if label in labels:
            raise ValueError(f"two points read {label!r}; give each value once, or by a name")
        labels.add(label)
    return found


def varying(points: list[Point]) -> set[str]:
    texts: dict[str, set[str]] = {}
    for point in points:
        for name, value in point.items():
            texts.setdefault(name, set()).add(text_of(value))
    return {name for name, found in texts.items() if len(found) > 1}


def text_of(value: object) -> str:
    """The same in every process, so that the points of two runs can be matched."""
    name = getattr(value, "__name__", None)
    if isinstance(name, str):
        return name
    has_text = (
        type(value).__str__ is not object.__str__ or type(value).__repr__ is not object.__repr__
    )
    text = re.sub(r" at 0x[0-9a-f]+", "", str(value)) if has_text else type(value).__name__
    return " ".join(text.split())[:80]


def label_of(point: Point) -> str:
    return " ".join(f"{name}={text_of(value)}" for name, value in point.items())


def _signature(function: Function) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (ValueError, TypeError):  # a built-in
        return None


def _accepts(signature: inspect.Signature, *arguments: object, **keywords: object) -> bool:
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def arguments_for_point(function: Function, point: Point) -> tuple[tuple[Any, ...], Point]:
    """The values that a function names or, if it calls them something else, all in order."""
    if (signature := _signature(function)) is None:
        return tuple(point.values()), {}
    parameters = signature.parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    named = {
        name: value
        for name, value in point.items()
        if takes_any or (name in parameters and parameters[name].kind in _BY_NAME)
    }
    if (named or not parameters) and _accepts(signature, **named):
        return (), named
    return tuple(point.values()), {}


def names_taken(function: Function, point: Point) -> set[str]:
    arguments, keywords = arguments_for_point(function, point)
    return set(point if arguments else keywords)


def call_with(function: Function, point: Point) -> Any:
    arguments, keywords = arguments_for_point(function, point)
    return function(*arguments, **keywords)


def arguments_for_inputs(
    function: Function, inputs: Any, point: Point, spare: set[str]
) -> tuple[tuple[Any, ...], Point]:
    """What `setup` returned, and those of the point's values that the function names.

    An optional parameter is filled only from the `spare` values, which `setup` did not take: the
    `n` of `numpy.diff` is not the `n` that made its input.
    """
    forms: list[tuple[tuple[Any, ...], Point]] = [((inputs,), {})]
    if inputs is None or isinstance(inputs, tuple):
        forms.insert(0, (inputs or (), {}))
    elif isinstance(inputs, dict) and all(isinstance(key, str) for key in inputs):
        forms.insert(0, ((), inputs))
    if (signature := _signature(function)) is None:
        return forms[0]
    for arguments, keywords in forms:
        needed = {
            name: point[name]
            for name, each in list(signature.parameters.items())[len(arguments) :]
            if name in point
            and (each.default is each.empty or name in spare)
            and each.kind in _BY_NAME
        }
        if _accepts(signature, *arguments, **(needed | keywords)):
            return arguments, needed | keywords
    return forms[0]
