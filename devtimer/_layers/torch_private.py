"""Every private name of torch that `watch` rests on.

Dynamo is the part of torch.compile that reads Python code. It meets a function in two ways. It
*traces* a function that compiled code calls, without running it. And while its *frame callback*
is set, it tries to compile every function that does run, unless the function is marked to skip.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

# If this attribute of a module is not None, calling the module calls it. `Module.compile` sets it.
CALL_SLOT = "_compiled_call_impl"

# Modules that only wrap another: where the class is defined, its name, and the wrapped attribute.
_WRAPPERS = (
    ("torch.nn.parallel", "DistributedDataParallel", "module"),
    ("torch.nn.parallel", "DataParallel", "module"),
    ("torch.distributed.fsdp", "FullyShardedDataParallel", "module"),
    ("torch._dynamo.eval_frame", "OptimizedModule", "_orig_mod"),
    (
        "torch.distributed.algorithms._checkpoint.checkpoint_wrapper",
        "ActivationWrapper",
        "_checkpoint_wrapped_module",
    ),
)


def _unsupported(error: AttributeError) -> RuntimeError:
    return RuntimeError(
        f"devtimer.watch does not work with torch {torch.__version__} ({error}). It needs torch "
        "2.1 or later; if yours is later, upgrade devtimer. devtimer.timed works with any torch."
    )


try:
    getattr(torch.nn.Module, CALL_SLOT)
    _DISPATCHER = torch.nn.Module._wrapped_call_impl.__code__  # the code that reads the slot
    _eval_frame = torch._C._dynamo.eval_frame
    _graph_task_id = torch._C._current_graph_task_id
    _engine = torch.autograd.Variable._execution_engine
    # TorchScript fails on a module whose slot is set, unless it is told to pass over the slot.
    torch.jit._recursive.ignored_attributes.append(CALL_SLOT)

    # Sets this thread's frame callback, and returns the one that was set before.
    set_frame_callback: Callable[[object], object] = _eval_frame.set_eval_frame
    # The number that autograd will give to the next node that this thread makes.
    next_node_number: Callable[[], int] = torch.autograd._get_sequence_nr
    # Dynamo replaces a call of this by True. The public name came in torch 2.3.
    is_being_traced: Callable[[], bool] = (
        getattr(torch.compiler, "is_dynamo_compiling", None) or torch._utils.is_compiling
    )
except AttributeError as error:
    raise _unsupported(error) from error


def never_compile(function: Any) -> None:
    """Make the frame callback skip this function, but not the functions that it calls."""
    try:
        if hasattr(_eval_frame, "skip_code"):  # older versions of torch
            _eval_frame.skip_code(function.__code__)
        else:
            actions = _eval_frame._FrameAction
            strategy = _eval_frame._FrameExecStrategy(actions.SKIP, actions.DEFAULT)
            _eval_frame.set_code_exec_strategy(function.__code__, strategy)
    except AttributeError as error:
        raise _unsupported(error) from error


def has_compiled_anything() -> bool:
    codes = getattr(sys.modules.get("torch._dynamo.convert_frame"), "output_codes", None)
    return bool(getattr(codes, "seen", None))


def plain_call(module: Any) -> Any:
    """What calling the module runs if its slot is empty: its hooks and its `forward`."""
    return module._call_impl


def module_being_called() -> Any:
    """Tell the callable in a slot which module called it, or None if something else did.

    torch does not pass the module to that callable, so it is read from torch's own frame.
    """
    frame = sys._getframe(1).f_back
    return frame.f_locals["self"] if frame is not None and frame.f_code is _DISPATCHER else None


def dynamo_reads_slot(module: Any) -> bool:
    """Whether compiled code that calls this module is recompiled when the slot changes.

    Dynamo goes straight to `forward`, unless the module has hooks or a `__call__` of its own.
    """
    return bool(
        type(module).__call__ is not torch.nn.Module.__call__
        or "forward" in vars(module)
        or module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )


def wrapped_by(module: Any) -> Any:
    """The module inside one of torch's wrappers, or None if this is not a wrapper."""
    for home, name, attribute in _WRAPPERS:
        if isinstance(module, getattr(sys.modules.get(home), name, ())):
            return getattr(module, attribute)
    return None


def is_compiling_wrapper(module: Any) -> bool:
    """Whether torch.compile returned this module. `torch.compiler.disable` uses the same class."""
    return getattr(vars(module).get("dynamo_ctx"), "callback", None) is not None


def is_in_backward() -> bool:
    return bool(_graph_task_id() != -1)


def after_this_backward(callback: Callable[[], None]) -> None:
    """Call back when the running backward pass ends. If it fails, torch drops the callback."""
    _engine.queue_callback(callback)


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def base_of(tensor: Any) -> Any:
    """The tensor that this one is a view of, or None."""
    return tensor._base


def is_sharded(module: Any) -> bool:
    """Whether `fully_shard` was applied to it. Hooks on its outputs then gather its weights."""
    return hasattr(type(module), "_get_fsdp_state")


def hook_first(tensor: Any, hook: Callable[..., None]) -> None:
    """If a tensor has hooks on its gradient, put another before them."""
    if hooks := tensor._backward_hooks:
        earlier = list(hooks)
        tensor.register_hook(hook)
        for key in earlier:
            hooks[key] = hooks.pop(key)  # autograd would not heed `move_to_end`
