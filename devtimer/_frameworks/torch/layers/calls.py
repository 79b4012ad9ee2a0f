"""Time one call of a layer, forward and backward.

Module backward hooks wrap tensors, which breaks in-place operations. So the backward pass is timed
by hooks on the autograd nodes that the call made. Autograd runs nodes from the newest to the
oldest, so a call's backward begins at its outputs' nodes and ends with its oldest node.

A KeyboardInterrupt can arrive between any two lines. Two rules make that harmless. Whatever closes
a span is arranged before the span is opened. And a call counts as running only while its span is
open, so a thread's record of running calls needs no cleaning up.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from .. import private
from ..compiling import is_compiling
from ..private import is_being_traced, never_compile, node_number, set_frame_callback
from ..tensors import device_of, tensors_in
from .watcher import Layer, Watcher


class _Pass:
    """The forward or the backward of one call. It holds no tensor and no autograd node."""

    __slots__ = ("watcher", "name", "device", "thread", "outer", "backward", "span", "on_failure")

    def __init__(self, watcher: Watcher, name: str, device: object, outer: _Pass | None) -> None:
        self.watcher, self.name, self.device = watcher, name, device
        self.thread = watcher.thread
        self.outer = outer  # the pass of the layer around this one
        self.backward: _Pass | None = None  # set on a forward pass whose backward is to be timed
        self.span: Any = None
        self.on_failure: object = None  # see `_ensure_an_end`

    @property
    def short_name(self) -> str:
        """The name without that of the layer around it, which the row's path already has."""
        return self.name.removeprefix(f"{self.outer.name}.") if self.outer else self.name

    def is_running(self) -> bool:
        return self.span is not None and self.watcher.spans.is_open(self.span)

    def close(self, failing: bool = False) -> None:
        if (span := self.span) is not None:
            try:
                self.watcher.spans.close_layer(span, failing)
            except Exception as error:
                self.watcher.log_failure(error)
            self.span = self.on_failure = None


class _Latest(threading.local):
    """The passes that this thread began last. All watches share it, so that they nest."""

    forward: _Pass | None = None
    backward: _Pass | None = None


_latest = _Latest()


def _innermost_running(latest: _Pass | None) -> _Pass | None:
    while latest is not None and not latest.is_running():
        latest = latest.outer
    return latest


def time_call(layer: Layer, module: Any, args: Any, kwargs: Any, run: Callable[[], Any]) -> Any:
    """Return `run()`, which calls the module. Only its errors and interrupts are raised."""
    forward = None
    try:
        if layer.watcher.spans.is_timing() and not _is_being_converted(args, kwargs):
            forward = _prepare(layer, module, (args, kwargs))
    except Exception as error:
        layer.watcher.log_failure(error)
    if forward is None:
        return run()
    try:
        return _run_timed(forward, run, module, (args, kwargs))
    except BaseException:
        forward.close(failing=True)  # in case an interrupt got past the `finally` in there
        raise


def _run_timed(forward: _Pass, run: Callable[[], Any], module: Any, inputs: object) -> Any:
    first_node, failing, older = private.next_node_number(), True, set()
    try:
        if private.is_in_backward():
            # Each thread numbers its own nodes, so those of the inputs may look like this call's.
            older = {tensor.grad_fn for tensor in tensors_in(inputs)}
        _open_forward(forward)
    except Exception as error:
        forward.backward = None
        forward.watcher.log_failure(error)
    try:
        output, failing = run(), False
    finally:
        forward.close(failing)
    try:
        if forward.backward is not None and torch.is_grad_enabled():
            _hook_nodes(forward.backward, first_node, older, output)
            if private.is_sharded(module):
                for tensor in tensors_in(output):
                    private.hook_first(tensor, _NodeHook(_begin_backward, forward.backward))
    except Exception as error:
        forward.watcher.log_failure(error)
    return output


def _is_being_converted(args: Any, kwargs: Any) -> bool:
    """Whether export, jit.trace or fx is making the call, so that its time would mean nothing."""
    if is_compiling() or torch.jit.is_tracing():
        return True
    return any(issubclass(type(value), torch.fx.Proxy) for value in (*args, *kwargs.values()))


def _prepare(layer: Layer, module: Any, inputs: object) -> _Pass:
    watcher, name = layer.watcher, str(layer.name)
    device = watcher.device
    if device is None:
        tensor = next(tensors_in(inputs), None)
        device = device_of(next(module.parameters(), None) if tensor is None else tensor)
    outer = _innermost_running(_latest.forward)
    if outer is None and not private.is_in_backward():
        watcher.follow_this_thread()
    forward = _Pass(watcher, name, device, outer)
    if watcher.backward:
        forward.backward = _Pass(watcher, name, device, outer and outer.backward)
    return forward


def _open_forward(forward: _Pass) -> None:
    spans = forward.watcher.spans
    if forward.outer is None and private.is_in_backward():
        # Activation checkpointing is running this forward again, in the middle of a backward.
        outer = _innermost_running(_latest.backward)
        if forward.backward is not None:
            forward.backward.outer = outer
        name = forward.name.removeprefix(f"{outer.name}.") if outer else forward.name
        name = f"{name} (recomputed)"
        parent = outer.span if outer else spans.program_span(forward.thread)
    else:
        name, parent = forward.short_name, spans.open_span()
    _latest.forward = forward
    forward.span = spans.open_layer(forward.device, name, parent)


def _hook_nodes(backward: _Pass, first_node: int, older: set[Any], output: object) -> None:
    """Hook the newest and the oldest of the autograd nodes that the call made."""
    # An in-place operation on a view bypasses the view's node, but not the node of its base.
    tensors = [t for out in tensors_in(output) for t in (out, private.base_of(out))]
    nodes = [tensor.grad_fn for tensor in tensors if tensor is not None]
    next_node = private.next_node_number()

    def is_of_this_call(node: Any) -> bool:
        return (
            node is not None and node not in older and first_node <= node_number(node) < next_node
        )

    newest = set(filter(is_of_this_call, nodes))
    seen, frontier = set(newest), list(newest)
    while frontier:
        for node, _ in frontier.pop().next_functions:
            if node not in seen and is_of_this_call(node):
                seen.add(node)
                frontier.append(node)
    for node in newest:
        node.register_prehook(_NodeHook(_begin_backward, backward))
    if seen:
        min(seen, key=node_number).register_hook(_NodeHook(_end_backward, backward))


class _NodeHook:
    """Runs an action from autograd, hidden from Dynamo and with its errors kept in."""

    __slots__ = ("action", "backward")

    def __init__(self, action: Callable[[_Pass], None], backward: _Pass) -> None:
        self.action, self.backward = action, backward

    def __call__(self, *gradients: object) -> None:
        if is_being_traced():
            return
        callback = set_frame_callback(None)
        try:
            self.action(self.backward)
        except Exception as error:
            self.backward.watcher.log_failure(error)
        finally:
            set_frame_callback(callback)


never_compile(_NodeHook.__call__)


def _begin_backward(backward: _Pass) -> None:
    spans = backward.watcher.spans
    if backward.is_running() or not (backward.watcher.active and spans.is_timing()):
        return
    if backward.outer is not None:  # it may share this node, and its own hook would come second
        _begin_backward(backward.outer)
    outer = _innermost_running(backward.outer)
    _close_those_inside(outer)
    parent = outer.span if outer else spans.program_span(backward.thread)
    name = backward.short_name
    if outer is None and not _says_backward(spans.name_around(parent)):
        name = f"backward/{name}"
    _ensure_an_end(backward)
    _latest.backward = backward
    backward.span = spans.open_layer(backward.device, name, parent)


def _says_backward(name: str) -> bool:
    return "backward" in name.lower() or "bwd" in name.lower()


def _end_backward(backward: _Pass, failing: bool = False) -> None:
    if backward.is_running():
        if _is_within(_latest.backward, backward):
            _close_those_inside(backward, failing)
        backward.close(failing)


def _abandon_backward(backward: _Pass) -> None:
    _end_backward(backward, failing=True)


def _is_within(inner: _Pass | None, outer: _Pass) -> bool:
    while inner is not None and inner is not outer:
        inner = inner.outer
    return inner is outer


def _close_those_inside(outer: _Pass | None, failing: bool = False) -> None:
    """End this thread's backward passes, from the innermost, until `outer` is reached."""
    while (running := _innermost_running(_latest.backward)) not in (None, outer):
        assert running is not None
        running.close(failing)


def _ensure_an_end(backward: _Pass) -> None:
    """End a layer's backward with the whole backward pass, if its oldest node has not run by then.

    Autograd calls the callback if the pass succeeds, and drops it uncalled if the pass fails.
    """
    # No Python frame refers to a `partial`, so a traceback that is kept cannot keep it alive.
    callback = functools.partial(_NodeHook(_end_backward, backward))
    backward.on_failure = weakref.ref(callback, _NodeHook(_abandon_backward, backward))
    private.after_this_backward(callback)
