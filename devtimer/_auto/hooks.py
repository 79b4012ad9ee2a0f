"""Where torch is hooked, so that the tracker sees a program's phases."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable
from threading import get_ident
from types import FunctionType, MethodType
from typing import Any

import torch

from .._layers import torch_private
from .._layers.torch_private import is_being_traced, never_compile
from .following import Begin, KeyOf, follow, guarded, safely, unusual, wrapper
from .patches import Patches
from .tracker import End, Tracker


class Hooks:
    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self.tracker = Tracker(guarded)
        for hook in self._modules, self._backward, self._optimizers, self._data, self._saving:
            hook()
        if torch.distributed.is_available():
            self._collectives()

    def _wrap(self, owner: Any, name: str, begin: Begin, key_of: KeyOf | None = None) -> None:
        def wrap(real: Any) -> Any:
            return functools.wraps(real)(wrapper(self.tracker, key_of, begin, real))

        self._patches.replace(owner, name, wrap)

    def _modules(self) -> None:
        """Global module hooks would cost more, and would make torch.compile warn and recompile."""
        tracker, is_grad_enabled = self.tracker, torch.is_grad_enabled

        def begin(args: Any, kwargs: Any) -> End | None:
            return tracker.begin_forward(args[0], (args[1:], kwargs), _is_called_by_forward())

        def outermost(module: Any, args: Any, kwargs: Any) -> Any:
            key = (id(module), is_grad_enabled(), module.__dict__.get("training"))
            return follow(tracker, key, begin, real, (module, *args), kwargs)

        # Every layer runs this, so it is torch's own function with one more question.
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            if not tracker.is_inside and not is_being_traced():
                return outermost(self, args, kwargs)
            if self._compiled_call_impl is not None:
                return self._compiled_call_impl(*args, **kwargs)
            return self._call_impl(*args, **kwargs)

        def call_anothers(self: Any, *args: Any, **kwargs: Any) -> Any:
            if is_being_traced() or tracker.is_inside:
                return real(self, *args, **kwargs)
            return outermost(self, args, kwargs)

        real = torch.nn.Module.__call__
        ours = functools.wraps(real)(call if torch_private.is_dispatcher(real) else call_anothers)
        for function in outermost, ours:
            never_compile(function)
        torch_private.add_dispatcher(call)
        torch_private.trace_instead(call, real)  # or Dynamo would guard on `is_inside`
        self._patches.replace(torch.nn.Module, "__call__", lambda _: ours)

    def _backward(self) -> None:
        """The program may hold `torch.autograd.backward` by name, but not what that calls."""

        def begin(args: Any, kwargs: Any) -> End | None:
            outputs = args[0] if args else kwargs.get("tensors")
            return self.tracker.begin_backward(outputs, kwargs.get("accumulate_grad", True))

        inner = "_engine_run_backward"  # from torch 2.3
        name = inner if hasattr(torch.autograd, inner) else "backward"
        self._wrap(torch.autograd, name, begin, lambda _, k: k.get("accumulate_grad", True))

    def _optimizers(self) -> None:
        tracker, module = self.tracker, sys.modules["torch.optim.optimizer"]

        def begin(args: Any, kwargs: Any) -> Any:
            if not tracker.begin_optimizer(hides=False):
                return None
            around = functools.partial(wrapper, tracker, None, lambda *_: tracker.begin_closure())
            if _is_closure(kwargs.get("closure")):
                return args, kwargs | {"closure": around(kwargs["closure"])}
            if args[1:] and _is_closure(args[1]):
                return (args[0], around(args[1]), *args[2:]), kwargs
            return None

        def end(optimizer: object) -> None:
            if not tracker.is_inside and torch_private.optimizer_depth() <= 1:
                tracker.end_optimizer(optimizer, None)

        def coasts(key: Hashable) -> bool:
            routine = tracker.routine
            if not routine.is_coasting or tracker.is_inside or get_ident() != tracker.thread:
                return False
            if routine.at >= len(routine.events) or routine.events[routine.at].key != key:
                return False
            routine.at += 1
            if routine.at == len(routine.events):
                safely(tracker.coasting.end_step)
            return True

        def before(optimizer: object, args: Any, kwargs: Any) -> Any:
            if is_being_traced() or coasts(key := ("before", id(optimizer))):
                return None
            return safely(tracker.begin_event, key, begin, args, kwargs)

        def after(optimizer: object, args: Any, kwargs: Any) -> None:
            if not (is_being_traced() or coasts(key := ("after", id(optimizer)))):
                safely(tracker.begin_event, key, end, optimizer)

        def begin_scaled(args: Any, kwargs: Any) -> End | None:
            """A scaler skips the optimizer after an overflow, and that is a step all the same."""
            if not (args[0].is_enabled() and tracker.begin_optimizer(hides=True)):
                return None
            optimizer = args[1] if args[1:] else kwargs.get("optimizer")
            return functools.partial(tracker.end_optimizer, optimizer)

        for function in coasts, before, after:
            never_compile(function)
        self._patches.on_undo(module.register_optimizer_step_pre_hook(before).remove)
        self._patches.on_undo(module.register_optimizer_step_post_hook(after).remove)
        scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
        self._wrap(scaler, "step", begin_scaled, lambda args, _: ("scaled", *map(id, args)))

    def _data(self) -> None:
        def begin_loader(args: Any, kwargs: Any) -> End | None:
            return self.tracker.begin_fetch(args[0].dataset, None, is_start=True)

        def key_of(args: Any, kwargs: Any) -> Hashable:
            return id(vars(args[0]).get("_dataset")), torch.is_grad_enabled()

        def begin_fetch(args: Any, kwargs: Any) -> End | None:
            return self.tracker.begin_fetch(*torch_private.source_of(args[0]), is_start=False)

        self._wrap(torch.utils.data.DataLoader, "__iter__", begin_loader, unusual)
        self._wrap(torch_private.loader_iterator_class(), "__next__", begin_fetch, key_of)

    def _saving(self) -> None:
        def begin(args: Any, kwargs: Any) -> End | None:
            # torch itself pickles each storage through `torch.save`.
            is_storage = args and isinstance(args[0], torch.UntypedStorage | torch.TypedStorage)
            return None if is_storage else self.tracker.begin_checkpoint()

        def wrap_all(*names: str) -> Callable[[Any], None]:
            def wrap(module: Any) -> None:
                for name in names:
                    self._wrap(module, name, begin, unusual)

            return wrap

        self._wrap(torch.serialization, "save", begin, unusual)
        self._patches.replace(torch, "save", lambda _: torch.serialization.save)
        after_import = self._patches.after_import
        after_import("safetensors.torch", wrap_all("save_file", "serialize_file"))
        after_import("torch.distributed.checkpoint", wrap_all("save", "async_save"))

    def _collectives(self) -> None:
        """Dynamo knows torch.distributed's functions by identity, so what they call is wrapped."""
        distributed, begin_wait = torch.distributed, self.tracker.begin_wait

        def begin_issue(args: Any, kwargs: Any) -> End | None:
            """NCCL queues a blocking collective on the caller's stream, with nothing to wait on."""
            options = kwargs.get("opts", args[-1])
            return None if getattr(options, "asyncOp", True) else begin_wait(only_on_a_device=True)

        def wrap_fsdp(module: Any) -> None:
            self._wrap(module.FSDPParamGroup, "wait_for_unshard", lambda *_: begin_wait(True))

        self._wrap(distributed.distributed_c10d.Work, "wait", lambda *_: begin_wait(False))
        self._wrap(distributed, "_broadcast_coalesced", lambda *_: begin_wait(False))  # DDP's
        for name in torch_private.COLLECTIVES:
            self._wrap(distributed.ProcessGroup, name, begin_issue)
        self._patches.after_import(torch_private.FSDP_GROUPS, wrap_fsdp)


def _is_closure(value: object) -> bool:
    """A custom optimizer may take any object in that place, and use its attributes."""
    is_function = type(value) in (FunctionType, MethodType, functools.partial)
    return is_function and not getattr(value, "__dict__", {}).keys() - {"__wrapped__"}


def _is_called_by_forward() -> bool:
    frame = sys._getframe().f_back
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name == "forward"
