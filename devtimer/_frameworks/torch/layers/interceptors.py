"""Intercept a module's calls.

An *interceptor* is a callable kept in the module's call slot, the attribute in which
`Module.compile` keeps the compiled call. Forward hooks would be the public way, but they change the
program: they are saved with the model, TorchScript and Dynamo compile them, a KeyboardInterrupt
skips them, and some modules leave their fused kernels when they have one. None of that holds for
the slot.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from types import NoneType
from typing import Any

from ..private import (
    CALL_SLOT,
    is_being_traced,
    is_compiling_wrapper,
    module_being_called,
    never_compile,
    plain_call,
    set_frame_callback,
)
from . import calls
from .watcher import Layer


class _Interceptor:
    """A module has one interceptor, however many watches it is in."""

    __slots__ = ("module", "compiled", "layers")

    def __init__(self, module: Any, layers: tuple[Layer, ...]) -> None:
        # A strong reference would make a cycle, and keep a deleted model's weights in memory.
        self.module = weakref.ref(module)
        self.compiled: Callable[..., Any] | None = vars(module).get(CALL_SLOT)
        self.layers = layers  # one for each watch, from the earliest to the latest

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_being_traced():
            if self.compiled is not None:
                return self.compiled(*args, **kwargs)
            return plain_call(self.module())(*args, **kwargs)
        # Dynamo must not compile devtimer's own functions, so its callback is unset for them.
        callback = set_frame_callback(None)
        try:
            # DataParallel's replicas and some shallow copies share the interceptor of the module
            # that they were made from, so the module being called need not be `self.module`.
            return self._intercept(module_being_called(), callback, args, kwargs)
        finally:
            set_frame_callback(callback)

    def _intercept(self, module: Any, callback: object, args: Any, kwargs: Any) -> Any:
        if module is None:
            module = self.module()
        function = plain_call(module) if self.compiled is None else self.compiled

        def run() -> Any:
            set_frame_callback(callback)
            try:
                return function(*args, **kwargs)
            finally:
                set_frame_callback(None)

        compiled = callback is not None or self.compiled is not None or is_compiling_wrapper(module)
        for layer in self.layers:
            _notice(layer, compiled)
        for layer in reversed(self.layers):
            if layer.name is not None and layer.watcher.active:
                return calls.time_call(layer, module, args, kwargs, run)
        return run()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Become None in a copy or a pickle.

        `Module.__getstate__` leaves the slot out, but some classes, such as LSTM, override it.
        """
        return NoneType, ()

    def __del__(self) -> None:
        """`Module.compile` overwrites the slot. Put a new interceptor around the compiled call."""
        layers = getattr(self, "layers", ())  # unset if `__init__` was interrupted
        if layers and (module := self.module()) is not None:
            for layer in layers:
                if layer.watcher.active:
                    attach(module, layer)


never_compile(_Interceptor.__call__)


def _notice(layer: Layer, compiled: bool) -> None:
    """Tell a watch that its model or one of its layers is being called."""
    watcher = layer.watcher
    try:
        if layer.name is not None:
            watcher.saw_a_layer = True
        elif (action := watcher.on_first_call) is not None:
            action()
            watcher.on_first_call = None
        if compiled and layer.has_inner_layers:
            watcher.warn_of_compiled(layer.name)
    except Exception as error:  # this includes a warning that a filter has made an error
        watcher.log_failure(error)


def _interceptor_of(module: Any) -> _Interceptor | None:
    occupant = vars(module).get(CALL_SLOT)
    return occupant if isinstance(occupant, _Interceptor) else None


def is_compiled(module: Any) -> bool:
    """Whether `module.compile()` was called, or the module came from `torch.compile`."""
    interceptor = _interceptor_of(module)
    compiled = vars(module).get(CALL_SLOT) if interceptor is None else interceptor.compiled
    return compiled is not None or is_compiling_wrapper(module)


def attach(module: Any, layer: Layer) -> None:
    interceptor = _interceptor_of(module)
    if interceptor is not None and interceptor.module() is module:
        interceptor.layers = tuple(
            sorted((*interceptor.layers, layer), key=lambda one: one.watcher.number)
        )
        return
    own = _Interceptor(module, (layer,))
    if interceptor is not None:  # a shallow copy, which had the original's interceptor
        own.compiled = interceptor.compiled
    vars(module)[CALL_SLOT] = own


def detach(module: Any, layer: Layer) -> None:
    """Undo `attach`. The module is left as it was when its last watch goes."""
    interceptor = _interceptor_of(module)
    if interceptor is None or layer not in interceptor.layers:
        return
    interceptor.layers = tuple(one for one in interceptor.layers if one is not layer)
    if interceptor.layers:
        return
    if interceptor.compiled is None:
        del vars(module)[CALL_SLOT]
    else:
        vars(module)[CALL_SLOT] = interceptor.compiled
