"""Every private name of torch that `watch` and automatic phases rest on.

Dynamo is the part of torch.compile that reads Python code. It meets a function in two ways. It
*traces* a function that compiled code calls, without running it. And while its *frame callback*
is set, it tries to compile every function that does run, unless the function is marked to skip.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch

from .compiling import is_compiling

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
    _dispatchers = [torch.nn.Module._wrapped_call_impl.__code__]  # the code that reads the slot
    _eval_frame = torch._C._dynamo.eval_frame
    graph_task = torch._C._current_graph_task_id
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


def trace_instead(function: Any, other: Any) -> None:
    """Make Dynamo trace the other function wherever compiled code calls this one."""
    function._torchdynamo_inline = other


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
    return frame.f_locals["self"] if frame is not None and frame.f_code in _dispatchers else None


def is_dispatcher(function: object) -> bool:
    """Whether this is torch's own `Module.__call__`, and does no more than read the slot."""
    code = getattr(function, "__code__", None)
    return code is _dispatchers[0] and set(code.co_names) == {CALL_SLOT, "_call_impl"}


def add_dispatcher(function: Any) -> None:
    if function.__code__ not in _dispatchers:
        _dispatchers.append(function.__code__)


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
    return bool(graph_task() != -1)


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


# The methods of a process group that issue a collective.
COLLECTIVES = (
    *("allreduce", "allreduce_coalesced", "reduce", "broadcast", "barrier", "gather", "scatter"),
    *("allgather", "_allgather_base", "all_gather_single", "alltoall", "alltoall_base"),
    *("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single", "all_to_all_single"),
)
_MOST_NODES = 10_000


loader_workers = torch.utils.data._utils.worker
process_groups = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_pg_map", {})
_is_jit_tracing, _fx = torch._C._is_tracing, import_module("torch.fx._symbolic_trace")
# torch 2.14 has one flag for each thread, where earlier versions have one for the process.
_is_fx_tracing = getattr(_fx, "_get_is_fx_tracing", None) or partial(
    vars(_fx).get, "_is_fx_tracing_flag"
)
_compiler = vars(torch.compiler)


def is_outside_the_loop() -> bool:
    """Whether the caller is a loader's worker, autograd, or something that traces or compiles."""
    return bool(
        graph_task() != -1
        or loader_workers._worker_info is not None
        or _is_jit_tracing()
        or _is_fx_tracing()
        or (_compiler.get("_is_compiling_flag", True) and is_compiling())
    )


# Inside it, no subclass of Tensor and no `TorchFunctionMode` sees what the hooks ask of tensors.
unseen_by_tensors = torch._C.DisableTorchFunction
is_transformed = torch._C._are_functorch_transforms_active  # by `vmap`, which hides the batch


def is_called_for_peers() -> bool:
    """Whether torch.distributed has called a stream's method, other than to stage a checkpoint."""
    frame, module = sys._getframe().f_back, ""
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if not (module.startswith("devtimer.") or module.endswith(".streams")):
            break
        frame = frame.f_back
    return module.startswith("torch.distributed.") and ".checkpoint" not in module


def graph_of(capture: Any) -> Any:
    """`capture` is a `torch.cuda.graph` or a `torch.xpu.graph`."""
    return getattr(capture, "cuda_graph", None) or capture.xpu_graph


def is_in_a_custom_function() -> bool:
    """Its forward runs without gradients and yet gets them, as a reentrant checkpoint's does."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def is_outside_optimizers() -> bool:
    return not optimizer_depth()


def optimizer_depth() -> int:
    """How many optimizers' steps the caller is inside. A subclass's `super().step()` is one."""
    depth, frame = 0, sys._getframe().f_back
    while frame is not None:
        depth += frame.f_code is _OPTIMIZER_STEP
        frame = frame.f_back
    return depth


_OPTIMIZER_STEP = torch.optim.Optimizer.profile_hook_step(bool).__code__


# The id of a data set, a batch's size, how many batches are known to be full, and the next's size.
Epoch = tuple[int, int | None, int, int | None]


def epoch_of(iterator: Any) -> Epoch:
    """What a DataLoader's iterator will give. The length of another's sampler may be wrong."""
    batches, dataset = iterator._index_sampler, id(iterator._dataset)
    is_plain = type(batches) is _BatchSampler and type(batches.sampler) in _SAMPLERS
    if not (is_plain and getattr(iterator, "_in_order", True)):
        return dataset, None, 0, None
    full, rest = divmod(len(batches.sampler), batches.batch_size)
    return dataset, batches.batch_size, full, None if batches.drop_last else rest or None


_BatchSampler = torch.utils.data.BatchSampler
_SAMPLERS = frozenset(
    getattr(torch.utils.data, f"{kind}Sampler")
    for kind in ("Sequential", "Random", "SubsetRandom", "WeightedRandom", "Distributed")
)


def batching_of(iterator: Any) -> tuple[int | None, object]:
    """Its batch size if it has one, and the function that puts its batches together."""
    size = getattr(iterator._index_sampler, "batch_size", None)
    return size if isinstance(size, int) else None, iterator._collate_fn


def _roots(outputs: Any) -> list[Any]:
    outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
    nodes = (getattr(each, "grad_fn", None) or getattr(each, "node", None) for each in outputs)
    return [node for node in nodes if node is not None]


never_compile(after_this_backward)


def first_after_backward(outputs: Any, callback: Callable[[], None]) -> Callable[[], None] | None:
    """Make this the first callback of the coming backward pass. Return what undoes that."""

    def queue(gradients: object) -> None:
        if not is_being_traced():
            after_this_backward(callback)

    never_compile(queue)
    roots = _roots(outputs)
    return roots[0].register_prehook(queue).remove if roots else None


def a_leaf_of(outputs: Any) -> Any:
    """A tensor that gets a gradient from these. It is a parameter, if there is one."""
    nodes, found = _roots(outputs), None
    seen = set(nodes)
    for node in itertools.islice(nodes, _MOST_NODES):
        found = getattr(node, "variable", found)
        if isinstance(found, torch.nn.Parameter):
            break
        nodes += [each for each, _ in node.next_functions if each is not None and each not in seen]
        seen.update(nodes[len(seen) :])
    return found


def versions_of(leaf: Any) -> tuple[int, int | None]:
    """Of a tensor and of its gradient. Each rises with a change in place."""
    with unseen_by_tensors():
        return leaf._version, None if leaf.grad is None else leaf.grad._version


def is_no_model(module: Any) -> bool:
    """Whether it is one of DataParallel's copies, or a piece of a compiled function."""
    if "_is_replica" in vars(module):
        return True
    return isinstance(module, torch.fx.GraphModule) and (
        "compile_subgraph_reason" in vars(module) or next(module.parameters(), None) is None
    )
