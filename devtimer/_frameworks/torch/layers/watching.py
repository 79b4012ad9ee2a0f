"""Starting a watch, and the handle that `devtimer.watch` returns."""

from __future__ import annotations

import atexit
import contextlib
import sys
import weakref
from types import NoneType
from typing import Any

from .watcher import Layer, Watcher


class Watch:
    """What `devtimer.watch` returns. Call `remove`, or use it in a `with` block."""

    def __init__(self, model: Any, depth: int, watcher: Watcher) -> None:
        self._model, self._depth = weakref.ref(model), depth
        self._watcher = watcher
        self._attached: list[tuple[weakref.ref[Any], Layer]] = []
        try:
            self._attach()
            # A program may wrap or compile some layers between `watch` and its first step.
            self._watcher.on_first_call = self._attach
            atexit.register(self._warn_if_nothing_ran)
        except BaseException:
            self._stop()
            raise

    def remove(self) -> None:
        """Stop timing the layers. Other watches of the same model go on."""
        was_active = self._watcher.active
        self._stop()
        if was_active:
            self._warn_if_nothing_ran()

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if kind is None:
            self.remove()
        else:
            self._stop()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle watches nothing, and loads without devtimer.

        It is a `nullcontext` with a `remove` attribute. Calling `NoneType` does nothing.
        """
        return contextlib.nullcontext, (), {"remove": NoneType}

    def _attach(self) -> None:
        """Intercept the layers that the model has now, in place of those intercepted before."""
        from .. import private
        from . import finding, interceptors

        if (model := self._model()) is None:
            return
        earlier = len(self._attached)
        found = finding.find(model, self._depth)
        for one in found:
            # Such an interceptor would never run, and would only make Dynamo compile again.
            if not (one.is_in_compiled and private.dynamo_reads_slot(one.module)):
                layer = Layer(self._watcher, one.name, one.has_inner_layers)
                self._attached.append((weakref.ref(one.module), layer))
                interceptors.attach(one.module, layer)
        self._detach(earlier if self._watcher.active else len(self._attached))
        for one in found:
            if one.is_compiled and one.has_inner_layers:
                self._watcher.warn_of_compiled(one.name)

    def _detach(self, count: int) -> None:
        """Undo the first `count` attachments."""
        from . import interceptors

        for reference, layer in self._attached[:count]:
            if (module := reference()) is not None:
                interceptors.detach(module, layer)
        del self._attached[:count]

    def _stop(self) -> None:
        self._watcher.active, self._watcher.on_first_call = False, None
        self._detach(len(self._attached))
        atexit.unregister(self._warn_if_nothing_ran)

    def _warn_if_nothing_ran(self) -> None:
        """Compiled code that calls the model bypasses every layer, so only silence shows it."""
        from .. import private

        if not self._watcher.saw_a_layer and private.has_compiled_anything():
            self._watcher.warn_once("no layer was seen to run. The program uses torch.compile")


def start_watch(model: Any, depth: int, watcher: Watcher) -> Watch:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.nn.Module):
        raise TypeError(f"watch() needs a torch.nn.Module instance, not {model!r:.80}")
    if not isinstance(depth, int) or depth < 1:
        raise ValueError(f"depth={depth!r} is not valid: use a whole number from 1")
    from . import finding

    if not finding.find(model, 1)[0].has_inner_layers:
        raise ValueError(
            f"this {type(finding.unwrap(model)[-1]).__name__} has no children that can be "
            "watched; call it inside `with devtimer.timed():` instead"
        )
    torch.jit.unused(Watch)  # TorchScript must not compile a handle that is stored on the model
    return Watch(model, depth, watcher)
