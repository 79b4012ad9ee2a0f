"""Where torch is hooked. Each place is one that the program, TorchScript and Dynamo do not know."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from ..._patches import Patches
from ..protocol import PhaseLog
from . import loaders, private
from .calls import PhaseCalls
from .following import Begin, as_phase, as_wait, safely, this_thread
from .private import is_being_traced, never_compile


def add_hooks(patches: Patches, log: PhaseLog) -> None:
    hooks = _Hooks(patches, log)
    for add in hooks.modules, hooks.backward, hooks.optimizers, hooks.data, hooks.saving:
        add()
    hooks.graphs()
    loaders.add_hooks(patches, log)
    if torch.distributed.is_available():
        hooks.collectives()


class _Hooks:
    def __init__(self, patches: Patches, log: PhaseLog) -> None:
        self._patches, self._log, self._calls = patches, log, PhaseCalls(log)

    def _wrap(self, owner: Any, name: str, begin: Begin) -> None:
        self._patches.replace(owner, name, functools.partial(as_phase, self._log, begin))

    def modules(self) -> None:
        """Global module hooks would cost more, and would make torch.compile warn and recompile."""
        real = torch.nn.Module.__call__
        outermost = as_phase(self._log, self._calls.begin_forward, real)

        # Every layer runs this, so it is torch's own function with one more question.
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            if not this_thread.here.is_inside:
                return outermost(self, *args, **kwargs)
            if self._compiled_call_impl is not None:
                return self._compiled_call_impl(*args, **kwargs)
            return self._call_impl(*args, **kwargs)

        def call_anothers(self: Any, *args: Any, **kwargs: Any) -> Any:
            if is_being_traced() or this_thread.here.is_inside:
                return real(self, *args, **kwargs)
            return outermost(self, *args, **kwargs)

        ours = functools.wraps(real)(call if private.is_dispatcher(real) else call_anothers)
        ours.__qualname__ = "Module.__call__"  # so that cloudpickle refers to it by name
        never_compile(ours)
        private.add_dispatcher(call)
        private.trace_instead(call, real)  # or Dynamo would guard on `is_inside`
        self._patches.replace(torch.nn.Module, "__call__", lambda _: ours)

    def backward(self) -> None:
        """The program may hold `torch.autograd.backward` by name, but not what that calls."""
        inner = "_engine_run_backward"  # from torch 2.3
        name = inner if hasattr(torch.autograd, inner) else "backward"
        self._wrap(torch.autograd, name, self._calls.begin_backward)

    def optimizers(self) -> None:
        calls, module = self._calls, sys.modules["torch.optim.optimizer"]

        def before(optimizer: object, args: Any, kwargs: Any) -> None:
            if not is_being_traced():
                safely(calls.begin_optimizer, this_thread.here, time.perf_counter(), optimizer)

        def after(optimizer: object, args: Any, kwargs: Any) -> None:
            if not is_being_traced():
                safely(calls.end_optimizer, this_thread.here)

        for function in before, after:
            never_compile(function)
        self._patches.on_undo(module.register_optimizer_step_pre_hook(before).remove)
        self._patches.on_undo(module.register_optimizer_step_post_hook(after).remove)
        self._wrap(module.Optimizer, "_patch_step_function", calls.note_optimizer)
        for name, note in ("__enter__", calls.begin_closure), ("__exit__", calls.end_closure):
            self._patches.replace(torch.enable_grad, name, functools.partial(as_wait, note))
        scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
        self._wrap(scaler, "step", calls.begin_scaled_step)

    def data(self) -> None:
        self._wrap(torch.utils.data.DataLoader, "__iter__", self._calls.begin_loader)
        self._wrap(
            torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", self._calls.begin_fetch
        )

    def saving(self) -> None:
        """TorchScript knows `torch.save` by identity, so what that calls is wrapped."""

        def wrap_all(owner: Any, *names: str) -> None:
            for name in names:
                self._wrap(owner, name, self._calls.begin_checkpoint)

        wrap_all(torch.serialization, "_save", "_legacy_save")
        for writer in "_open_zipfile_writer_file", "_open_zipfile_writer_buffer":
            wrap_all(getattr(torch.serialization, writer, None), "__init__", "__exit__")
        after_import = self._patches.after_import
        after_import("safetensors.torch", lambda m: wrap_all(m, "save_file", "serialize_file"))
        after_import("torch.distributed.checkpoint", lambda m: wrap_all(m, "save", "async_save"))

    def graphs(self) -> None:
        calls = self._calls
        for runtime in _runtimes():
            graph = getattr(runtime, "CUDAGraph", None) or getattr(runtime, "XPUGraph", None)
            self._wrap(graph, "replay", functools.partial(calls.begin_replay, runtime))
            self._wrap(getattr(runtime, "graph", None), "__enter__", calls.begin_capture)
            self._wrap(getattr(runtime, "graph", None), "__exit__", calls.end_capture)

    def collectives(self) -> None:
        """Dynamo knows torch.distributed's functions by identity, so what they call is wrapped."""
        distributed, begin_wait = torch.distributed, self._calls.begin_wait

        def wrap(owner: Any, name: str, begin: Callable[..., Any]) -> None:
            self._patches.replace(owner, name, functools.partial(as_wait, begin))

        def begin_issue(at: float, args: Any, kwargs: Any) -> Any:
            """NCCL queues a blocking collective on the caller's stream, with nothing to wait on."""
            options = kwargs.get("opts", args[-1])
            return None if getattr(options, "asyncOp", True) else begin_wait(at, True)

        wrap(distributed.distributed_c10d.Work, "wait", lambda at, *_: begin_wait(at, False))
        wrap(distributed, "_broadcast_coalesced", lambda at, *_: begin_wait(at, False))  # DDP's
        for name in private.COLLECTIVES:
            wrap(distributed.ProcessGroup, name, begin_issue)
        for runtime in _runtimes():  # `wait_stream` calls this too
            wrap(getattr(runtime, "Stream", None), "wait_event", self._calls.begin_stream_wait)


def _runtimes() -> list[Any]:
    return [getattr(torch, kind) for kind in ("cuda", "xpu") if hasattr(torch, kind)]
