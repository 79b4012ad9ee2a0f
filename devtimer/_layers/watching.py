"""Time a torch module's children, forward and backward.

Module backward hooks wrap tensors, which breaks in-place operations. Instead, hooks go on the
autograd nodes that a call made. Autograd runs nodes from the newest to the oldest, so a call's
backward begins at its outputs' nodes and ends with its oldest node.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from .. import _settings
from .._spans import observed
from .._spans.entry import is_compiling
from .._spans.observed import ObservedSpan, innermost
from .._spans.span import _NEW, Span, current, open_span

_LEAF_NODE = 2**64 - 1  # the sequence number of every node that accumulates a gradient


class _LayerSpan(ObservedSpan):
    __slots__ = ()


class _Call:
    """One call of a watched module. It holds no tensor and no node."""

    __slots__ = ("name", "outer", "device", "thread", "first_node", "span", "before")

    def __init__(self, name: str, outer: _Call | None, device: object, thread: int) -> None:
        self.name, self.outer, self.device, self.thread = name, outer, device, thread
        self.first_node = 0
        self.span: Span | None = None
        self.before: Span | None = None  # the thread's current span before this one

    @property
    def short_name(self) -> str:
        return self.name.removeprefix(f"{self.outer.name}.") if self.outer else self.name

    def open(self, name: str, parent: Span | None) -> None:
        span = _LayerSpan()
        span._request, span._state = (self.device, name, None, None, False), _NEW
        self.before = current.get()
        current.set(parent)
        try:
            self.span = span.__enter__()
        finally:
            if self.span is None:
                current.set(self.before)

    def close(self, failing: bool = False) -> None:
        span, self.span = self.span, None
        if span is not None:
            mine = open_span() is span
            span.__exit__(Exception if failing else None, None, None)
            if mine:
                current.set(self.before)
            self.before = None


class _Stacks(threading.local):
    def __init__(self) -> None:
        self.forward: list[_Call] = []
        self.backward: list[_Call] = []


class _Closer:
    """Called when a backward pass ends, or dropped uncalled if it fails."""

    def __init__(self, call: _Call) -> None:
        self._call, self._span = call, call.span

    def __call__(self, failing: bool = False) -> None:
        if self._call.span is self._span:
            self._call.close(failing)

    def __del__(self) -> None:
        self(failing=True)


class _Hook:
    """A copy or a pickle of the model gets an inert one."""

    def __init__(self, action: Any = None, name: str = "") -> None:
        self._action, self._name = action, name

    def __call__(self, *arguments: Any) -> None:
        if not is_compiling() and self._action is not None:
            self._action(self._name, *arguments)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Hook, ()


class Watch:
    """What `devtimer.watch` returns. Call `remove`, or use it in a `with` block."""

    def __init__(self, layers: dict[Any, str], backward: bool, device: object) -> None:
        self._torch: Any = sys.modules["torch"]
        self._backward, self._device = backward, device
        self._stacks = _Stacks()
        self._thread = threading.get_ident()  # of the last forward pass that the program ran
        self._handles = []
        observed.watchers.add(self)
        observed.refresh()
        for module, name in layers.items():
            before, after = _Hook(self._before_forward, name), _Hook(self._after_forward, name)
            self._handles += [
                module.register_forward_pre_hook(before, with_kwargs=True),
                module.register_forward_hook(after, with_kwargs=True, always_call=True),
            ]

    def remove(self) -> None:
        while self._handles:
            self._handles.pop().remove()
        observed.watchers.discard(self)
        observed.refresh()

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def _tensors(self, value: Any) -> Iterator[Any]:
        if isinstance(value, self._torch.Tensor):
            yield value
        elif isinstance(value, Mapping | list | tuple) or hasattr(value, "__dataclass_fields__"):
            fields = getattr(value, "__dataclass_fields__", ())
            members = value.values() if isinstance(value, Mapping) else value
            for member in [getattr(value, f, None) for f in fields] if fields else members:
                yield from self._tensors(member)

    def _device_of(self, module: Any, inputs: Any) -> object:
        if self._device is not None:
            return self._device
        tensor = next(self._tensors(inputs), None)
        if tensor is None:
            tensor = next(module.parameters(), None)
        on_accelerator = tensor is not None and tensor.device.type not in ("cpu", "meta")
        return tensor.device if tensor is not None and on_accelerator else "cpu"

    def _open_backward_calls(self) -> list[_Call]:
        stack = self._stacks.backward
        while stack and stack[-1].span is None:
            stack.pop()
        return stack

    def _program_span(self, thread: int) -> Span | None:
        """The span that the program has open, also when autograd's own thread asks."""
        for span in open_span(), innermost.get(thread):
            found = span
            while found is not None and (found._state < 0 or isinstance(found, _LayerSpan)):
                found = found._parent
            if found is not None and (found is span or thread == threading.get_ident()):
                return found
        return found

    def _before_forward(self, name: str, module: Any, args: Any, kwargs: Any) -> None:
        stack = self._stacks.forward
        # Activation checkpointing runs a forward again in the middle of the backward pass.
        again = not stack and self._torch._C._current_graph_task_id() != -1
        outer = next(reversed(self._open_backward_calls() if again else stack), None)
        if not (again or stack):
            if self._thread != threading.get_ident():
                innermost.pop(self._thread, None)
            self._thread = threading.get_ident()
            innermost[self._thread] = open_span()
        stack.append(
            call := _Call(name, outer, self._device_of(module, (args, kwargs)), self._thread)
        )
        if not _settings.enabled:
            return
        call.first_node = self._torch.autograd._get_sequence_nr()
        if again:
            parent = outer.span if outer else self._program_span(self._thread)
            call.open(f"{call.short_name} (recomputed)", parent)
        else:
            call.open(call.short_name, current.get())

    def _after_forward(self, name: str, module: Any, args: Any, kwargs: Any, *output: Any) -> None:
        stack = self._stacks.forward
        if not stack or stack[-1].name != name:  # an earlier hook raised before ours ran
            return
        call = stack.pop()
        timed = call.span is not None
        call.close(failing=sys.exc_info()[0] is not None and output == (None,))
        if timed and self._backward and self._torch.is_grad_enabled():
            self._hook_nodes(call, output)

    def _hook_nodes(self, call: _Call, output: Any) -> None:
        def is_mine(node: Any) -> bool:
            return node is not None and call.first_node <= node._sequence_nr() < _LEAF_NODE

        # An in-place operation on a view bypasses the view's node, but not its base's.
        tensors = [t for out in self._tensors(output) for t in (out, out._base) if t is not None]
        newest = set(filter(is_mine, (tensor.grad_fn for tensor in tensors)))
        seen, frontier = set(newest), list(newest)
        while frontier:
            for node, _ in frontier.pop().next_functions:
                if node not in seen and is_mine(node):
                    seen.add(node)
                    frontier.append(node)
        for node in newest:
            node.register_prehook(lambda _: self._before_backward(call))
        if seen:
            oldest = min(seen, key=lambda node: node._sequence_nr())
            oldest.register_hook(lambda *_: self._after_backward(call))

    def _before_backward(self, call: _Call) -> None:
        if call.span is not None or not (self._handles and _settings.enabled):
            return
        outer = call.outer
        if outer is not None:  # it may share this node, and its own hook would come second
            self._before_backward(outer)
        stack = self._open_backward_calls()
        while stack and stack[-1] is not outer:
            stack.pop().close()
        parent = outer.span if outer else self._program_span(call.thread)
        within = parent._row.path.rpartition("/")[2].lower() if parent and not outer else ""
        is_plain = outer or "backward" in within or "bwd" in within
        call.open(call.short_name if is_plain else f"backward/{call.short_name}", parent)
        stack.append(call)
        self._torch.autograd.Variable._execution_engine.queue_callback(_Closer(call))

    def _after_backward(self, call: _Call) -> None:
        stack = self._open_backward_calls()
        while call.span is not None and stack:
            stack.pop().close()
        call.close()


def _layers(module: Any, depth: int, prefix: str, found: dict[Any, str]) -> dict[Any, str]:
    nn = sys.modules["torch"].nn
    for name, child in module.named_children():
        if isinstance(child, nn.ModuleList | nn.ModuleDict):  # never called, so not a level
            _layers(child, depth, f"{prefix}{name}.", found)
        elif not isinstance(child, sys.modules["torch"].jit.ScriptModule):  # it takes no hooks
            found.setdefault(child, prefix + name)
            if depth > 1:
                _layers(child, depth - 1, f"{prefix}{name}.", found)
    return found


def watch(model: Any, depth: int = 1, backward: bool = True, *, device: object = None) -> Watch:
    """Time a torch module's children, `depth` levels down, forward and backward.

    Each is timed on the device of its input, unless `device` is given.
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.nn.Module):
        raise TypeError(f"watch() needs a torch.nn.Module instance, not {model!r:.80}")
    if not isinstance(depth, int) or depth < 1:
        raise ValueError(f"depth={depth!r} is not valid: use a whole number from 1")
    while isinstance(model, torch.nn.parallel.DistributedDataParallel):
        model = model.module
    layers = _layers(model, depth, "", {})
    if not layers:
        raise ValueError(
            f"this {type(model).__name__} has no children that take hooks; "
            "call it inside `with devtimer.timed():` instead"
        )
    return Watch(layers, backward, device)
