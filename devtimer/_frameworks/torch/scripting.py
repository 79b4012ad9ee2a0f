"""What a decorator's wrapper must do to pass for its function with TorchScript, fx and Dynamo."""

from __future__ import annotations

import functools
import operator
import sys
from types import CodeType, FrameType, FunctionType
from typing import Any, cast


def in_the_scope_of(
    function: FunctionType, wrapper: FunctionType, scriptable: bool
) -> FunctionType:
    """TorchScript compiles the wrapped function's source, with the names that the wrapper sees.

    dill also pickles those names, so they must not be devtimer's.
    """
    if not scriptable:
        return FunctionType(wrapper.__code__, function.__globals__, closure=wrapper.__closure__)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells.pop("__class__", None)
    code, closure = wrapper.__code__, wrapper.__closure__
    is_method = not function.__qualname__.rpartition(".")[0].endswith("<locals>")
    if cells and is_method and "torch" in sys.modules:
        inner = FunctionType(code.replace(), function.__globals__, closure=closure)
        cells["_devtimer_inner"] = cast(Any, (lambda: inner).__closure__)[0]
        code = _forwarder(tuple(cells))
        closure = tuple(cells[name] for name in code.co_freevars)
    scoped = FunctionType(code, function.__globals__, closure=closure)
    if cells and not is_method:
        vars(scoped)["__prepare_scriptable__"] = functools.partial(operator.getitem, [function], 0)
    return scoped


@functools.lru_cache(maxsize=256)
def _forwarder(names: tuple[str, ...]) -> CodeType:
    """The code of a function that has these names in its closure, and only passes its call on."""
    source = (
        f"lambda {', '.join(names)}: lambda *_devtimer_args, **_devtimer_kwargs: "
        f"_devtimer_inner(*_devtimer_args, **_devtimer_kwargs) if True else ({', '.join(names)})"
    )
    return cast(CodeType, eval(compile(source, __file__, "eval"))(*names).__code__)


def is_to_see_a_function(asker: FrameType) -> bool:
    """Whether the code that asks for a wrapper's class is torch.fx, or a program's `isfunction`."""
    if asker.f_code.co_name == "isfunction" and asker.f_back:
        return not str(asker.f_back.f_globals.get("__name__")).startswith(("torch", "inspect"))
    return str(asker.f_globals.get("__name__")).startswith("torch.fx")


def refuse_a_model(function: object) -> None:
    torch = sys.modules.get("torch")
    if torch and isinstance(function, torch.nn.Module):
        raise TypeError(
            "a wrapper would hide this nn.Module's parameters and methods; decorate its forward "
            "method, call it inside `with devtimer.timed():`, or use devtimer.watch(model)"
        )


def is_a_device(value: object) -> bool:
    """Whether it is a `torch.device`, which means the same in another process."""
    return (type(value).__module__, type(value).__name__) == ("torch", "device")
