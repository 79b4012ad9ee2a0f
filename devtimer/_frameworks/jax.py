"""JAX. Its hooks note each jitted call and each compile, and never wait for an array."""

from __future__ import annotations

import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._log.events import QueuedFunction
from .._notices import log_now
from ..backends._jax_queue import Call, queue
from .protocol import End, Framework, PhaseLog

if TYPE_CHECKING:
    from .._patches import Patches

_COMPILE_EVENTS, _LAST_COMPILE_EVENT = "/jax/core/compile/", "backend_compile_duration"
_CALLS_TO_LEARN_FROM = 4  # for whether a function's outputs come back as its inputs
_MOST_FUNCTIONS = 256
_OPERATORS = ("jax.", "jaxlib.", "optax.")  # their jitted functions are no part of the program's
_PMAP = "jax._src.pmap"  # it jits a function of its own around the program's
_MADE_ANEW = "no argument had changed, so the function may have been made and jitted anew"


class JaxFramework(Framework):
    module = "jax"
    compiler_modules = ("jax._src.compiler", "jax._src.interpreters.mlir")
    spans_wait = True

    def add_hooks(self, patches: Patches, log: PhaseLog) -> None:
        jax, hooks = sys.modules["jax"], _Hooks(log)
        jax.monitoring.register_event_duration_secs_listener(hooks.note_compile_event)
        patches.on_undo(hooks.stop)
        try:
            hooks.follow_calls(patches)
        except (AttributeError, KeyError) as error:
            log_now(
                "WARNING",
                f"devtimer cannot see the jitted calls of JAX {jax.__version__}, which lacks "
                f"{error}. It still reports lines and recompiles. Use --step for steps.",
            )

    def running_function(self) -> str:
        return queue.running()

    def is_idle(self) -> bool:
        return queue.is_idle()

    def debugging_switches(self) -> list[str]:
        values = getattr(vars(sys.modules["jax"]).get("config"), "values", {})
        return [name for name in ("jax_disable_jit", "jax_debug_nans") if values.get(name)]


class _Function:
    """What is remembered of one of the program's jitted functions. It holds none of its values."""

    def __init__(self, name: str) -> None:
        self.queued, self.calls = QueuedFunction(name), 0
        self.outputs: list[weakref.ref[Any]] = []  # of its last call, while it is being learnt
        self.arguments: dict[str, str] | None = None  # as it was last compiled for
        self.compiled = 0  # the id of what was compiled then, since closures share their code


class _Compile(threading.local):
    """Of the call that this thread is making."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}  # so far, by each function's name
        self.call: tuple[_Function, tuple[Any, ...]] | None = None


_listeners: list[Callable[..., None]] = []


def _tell_listeners(*call: Any) -> None:
    """A thread keeps this hook when devtimer's are taken off, and so also when they come back."""
    for listener in _listeners:
        listener(*call)


class _SharedHook:
    """JAX has one hook, which it sets and clears whenever its check for NaNs is switched."""

    def __init__(self, setting: Any) -> None:
        self._setting = setting

    def _with_ours(self, hook: Callable[..., None] | None) -> Callable[..., object]:
        def both(*call: Any) -> None:
            _tell_listeners(*call)
            if hook is not None:
                hook(*call)

        return both

    def set_global(self, hook: Callable[..., None] | None) -> None:
        self._setting.set_global(self._with_ours(hook))

    def set_local(self, hook: Callable[..., None] | None) -> None:
        self._setting.set_local(self._with_ours(hook))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._setting, name)


class _Hooks:
    def __init__(self, log: PhaseLog) -> None:
        jax = sys.modules["jax"]
        self._log, self._leaves, self._array = log, jax.tree_util.tree_leaves, jax.Array
        self._functions: dict[object, _Function] = {}
        self._compile, self._is_on = _Compile(), True

    def stop(self) -> None:
        self._is_on = queue.is_followed = False

    def follow_calls(self, patches: Patches) -> None:
        """JAX's quick path has a hook. The slow one serves first calls, and those with effects."""
        api, pjit = sys.modules["jax._src.api"], sys.modules["jax._src.pjit"]
        setting, _ = api._post_hook_state, pjit._run_python_pjit
        self._is_eager = sys.modules["jax._src.core"].trace_state_clean
        before, shared = setting.get_global(), _SharedHook(setting)
        _listeners[:] = [self._log.safe(self._after_quick_call)]
        patches.on_undo(_listeners.clear)
        shared.set_global(before)
        if setting.get_local() is None:
            shared.set_local(None)
        patches.replace(api, "_post_hook_state", lambda _: shared)
        patches.on_undo(lambda: setting.set_global(before))
        patches.replace(pjit, "_run_python_pjit", self._log.around(self._begin_slow_call))
        queue.is_followed = True

    def _function_of(self, function: Any) -> _Function | None:
        """None for JAX's own, such as the operators of `jax.numpy`."""
        while hasattr(function, "func"):  # a partial
            function = function.func
        module = str(getattr(function, "__module__", ""))
        if module == _PMAP:
            name, codes = "pmap", (id(function), 0)
        elif module.startswith(_OPERATORS):
            return None
        else:
            name = str(getattr(function, "__name__", type(function).__name__))
            code, inner = getattr(function, "__code__", None), getattr(function, "__wrapped__", 0)
            codes = (id(code), id(getattr(inner, "__code__", None)))
        key = (name, codes)
        if key not in self._functions and len(self._functions) < _MOST_FUNCTIONS:
            self._functions[key] = _Function(name)
        return self._functions.get(key)

    def _after_quick_call(self, jitted: Any, args: Any, kwargs: Any, output: Any) -> None:
        function = self._function_of(getattr(jitted, "_fun", jitted))
        self._note_call(function, time.perf_counter(), (args, kwargs), output)

    def _begin_slow_call(self, plan: Any, _: Any, plain: Any, args: Any, kwargs: Any) -> End | None:
        if not self._is_eager():
            return None
        function, began = self._function_of(plain), time.perf_counter()
        self._compile.call = (function, (plan, plain, args, kwargs)) if function else None

        def end(result: Any) -> None:
            self._compile.call = None
            if result is not None:
                self._note_call(function, began, (args, kwargs), result[0])

        return end

    def _note_call(
        self, function: _Function | None, began: float, inputs: Any, output: Any
    ) -> None:
        outputs = [each for each in self._leaves(output) if hasattr(each, "is_ready")]
        # The first is usually a state, which lives until the next call, and the last a loss.
        ends = [weakref.ref(each) for each in outputs[-1:] + outputs[:-1][:1]]
        call = Call(time.perf_counter(), function.queued.name if function else "", ends)
        queue.add(call)
        if function is None:
            return
        if function.calls < _CALLS_TO_LEARN_FROM:
            self._learn(function, inputs, outputs)
        self._log.note_queued(function.queued, began, call)

    def _learn(self, function: _Function, inputs: Any, outputs: list[Any]) -> None:
        earlier = {id(array) for each in function.outputs if (array := each()) is not None}
        fed = sum(each.size for each in self._leaves(inputs) if id(each) in earlier)
        function.queued.state_size = max(function.queued.state_size, fed)
        function.calls += 1
        is_learning = function.calls < _CALLS_TO_LEARN_FROM
        function.outputs = [weakref.ref(each) for each in outputs] if is_learning else []

    def note_compile_event(self, event: str, seconds: float, **about: Any) -> None:
        if self._is_on and event.startswith(_COMPILE_EVENTS):
            self._log.safe(self._add_to_compile)(event, seconds, str(about.get("fun_name", "")))

    def _add_to_compile(self, event: str, seconds: float, name: str) -> None:
        """Tracing, lowering and compiling each have an event. Inner functions are only traced."""
        state, name = self._compile, name.removeprefix("jit(").removesuffix(")")
        if len(state.seconds) > _MOST_FUNCTIONS:
            state.seconds.clear()
        state.seconds[name] = state.seconds.get(name, 0.0) + seconds
        if not event.endswith(_LAST_COMPILE_EVENT):
            return
        seconds, state.seconds = state.seconds[name], {}
        if state.call is None:
            self._log.note_compile(name, seconds, "", False)
            return
        function, arguments = state.call[0], _arguments(*state.call[1])
        before, function.arguments = function.arguments, arguments
        earlier, function.compiled = function.compiled, id(state.call[1][1])
        if before is not None:
            change = _change(before, arguments)
            is_sure = bool(change) and earlier == function.compiled
            self._log.note_compile(function.queued.name, seconds, change or _MADE_ANEW, is_sure)


def _arguments(plan: Any, function: Any, args: Any, kwargs: Any) -> dict[str, str]:
    """The type of each array. Of any other argument, only a hash is kept, which starts with #."""
    names = plan.arg_names or [f"argument {at}" for at in range(len(plan.in_avals))]
    types = {name: _type_of(each) for name, each in zip(names, plan.in_avals, strict=False)}
    dynamic = {name.partition("[")[0].partition(".")[0] for name in types}
    code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
    given = dict(zip(code.co_varnames[: code.co_argcount] if code else (), args, strict=False))
    static = {name: each for name, each in (given | kwargs).items() if name not in dynamic}
    return types | {name: f"#{hash(each)}" for name, each in static.items() if _is_hashable(each)}


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _type_of(value: Any) -> str:
    return f"{'weak ' * getattr(value, 'weak_type', False)}{value.str_short()}"


def _change(before: dict[str, str], now: dict[str, str]) -> str:
    for name in {**now, **before}:
        was, has_become = before.get(name, "absent"), now.get(name, "absent")
        if was != has_become and "#" in (was[0], has_become[0]):
            return f"the static argument {name} changed"
        if was != has_become:
            return f"{name} went from {was} to {has_become}"
    return ""
