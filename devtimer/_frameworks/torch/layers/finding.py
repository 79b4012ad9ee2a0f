"""Decide which modules of a model are its layers, and name them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from .. import private
from . import interceptors


@dataclass
class Found:
    """The model or one of its layers."""

    module: Any  # the module whose calls are to be intercepted
    name: str | None  # None for the model
    is_compiled: bool
    is_in_compiled: bool  # whether the model or a layer around this one is compiled
    has_inner_layers: bool = False


def find(model: Any, depth: int) -> list[Found]:
    """List the model and then its layers. A shared module is listed once, under its first name."""
    found: dict[int, Found] = {}
    _visit(model, None, depth, False, found)
    return list(found.values())


def unwrap(module: Any) -> list[Any]:
    """List the wrappers around a user's module from the outside in, and then that module."""
    chain = [module]
    while (inner := private.wrapped_by(chain[-1])) is not None:
        chain.append(inner)
    return chain


def _visit(
    module: Any, name: str | None, depth: int, is_in_compiled: bool, found: dict[int, Found]
) -> None:
    chain = unwrap(module)
    # Calls cannot be seen inside a compiled wrapper, so they are intercepted outside it. Otherwise
    # the user's own module is best, because a checkpoint wrapper calls it again to recompute.
    compiled = next(filter(interceptors.is_compiled, chain), None)
    target = chain[-1] if compiled is None else compiled
    this = found.setdefault(id(target), Found(target, name, compiled is not None, is_in_compiled))
    if depth > 0:
        for inner_name, child in _children(chain[-1], "" if name is None else f"{name}."):
            this.has_inner_layers = True
            _visit(child, inner_name, depth - 1, is_in_compiled or this.is_compiled, found)


def _children(module: Any, prefix: str) -> list[tuple[str, Any]]:
    children = []
    for name, child in module.named_children():
        if isinstance(child, torch.nn.ModuleList | torch.nn.ModuleDict):  # these are never called
            children += _children(child, f"{prefix}{name}.")
        elif not isinstance(child, torch.jit.ScriptModule):
            children.append((prefix + name, child))
    return children
