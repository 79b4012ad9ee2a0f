"""JAX. Each pass is compiled with `jax.jit` before it is timed, as a JAX program's would be."""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

from ..._errors import DeviceUnavailableError
from .._case import Case
from .._layouts import CONTIGUOUS
from .._operator import Prepared
from .base import ArrayFramework, BoundCall, Implementation, host_memory, outputs_of

_NEED_X64 = ("float64", "int64", "complex128")
_KINDS = {"gpu": "cuda", "rocm": "cuda", "sycl": "xpu", "oneapi": "xpu", "metal": "mps"}


def _kind(platform: str) -> str:
    return _KINDS.get(platform.lower(), platform.lower())


class Jax(ArrayFramework):
    name = "jax"
    variables = ("NVIDIA_TF32_OVERRIDE", "XLA_FLAGS")

    def _open(self, device: str | None) -> None:
        self.xp = importlib.import_module("jax.numpy")
        try:
            places = self.module.local_devices()
        except RuntimeError as error:
            raise DeviceUnavailableError(f"jax cannot be used ({error})") from error
        own = _kind(places[0].platform)
        kind, _, index = (device or own).partition(":")
        numbers = [str(number) for number in range(len(places))]
        if _kind(kind) not in (own, "jax") or index not in ("", *numbers):
            raise DeviceUnavailableError(
                f"jax has no device {device!r}; use {', '.join(f'{own}:{n}' for n in numbers)}, "
                "or choose another platform with JAX_PLATFORMS"
            )
        default = self.module.config.jax_default_device
        current = places.index(default) if default in places else 0
        number = int(index) if index else current
        self.place = self.timed_on = places[number]
        self.label = "cpu" if (own, number) == ("cpu", 0) else f"{own}:{number}"

    def array_api(self) -> Any:
        return self.xp  # jax.numpy follows the array API standard without a wrapper

    def implementation(self, case: Case) -> Implementation:
        found = super().implementation(case)
        if case.layouts != CONTIGUOUS:
            raise NotImplementedError("jax's arrays have no strides")
        return found

    def bind(self, implementation: Implementation, case: Case, inputs: list[Any]) -> BoundCall:
        jax, body = self.module, implementation.function
        if case.op.wants_context and not isinstance(body, Prepared):
            context = self.context(case)

            # The key is an argument, or the compiler could work the whole draw out in advance.
            def draw(key: Any, *arrays: Any) -> Any:
                return body(context._replace(rng=key), *arrays, **case.keywords)

            key = jax.device_put(jax.random.PRNGKey(0), self.place)
            return BoundCall(functools.partial(jax.jit(draw), key), inputs)
        eager = super().bind(implementation, case, inputs).function
        compiled = jax.jit(eager)
        try:
            jax.eval_shape(compiled, *inputs)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            return BoundCall(eager, inputs, "run eagerly, as jax.jit cannot trace it")
        return BoundCall(compiled, inputs)

    def array(self, values: Any, dtype: str) -> Any:
        return self.module.device_put(values.astype(self.dtype(dtype)), self.place)

    def shares_memory(self, output: Any, argument: Any) -> bool:
        is_array = isinstance(output, self.module.Array)
        return is_array and output.unsafe_buffer_pointer() == argument.unsafe_buffer_pointer()

    def memory(self) -> float:
        return float((self.place.memory_stats() or {}).get("bytes_limit") or host_memory())

    @contextlib.contextmanager
    def current(self, case: Case) -> Iterator[None]:
        """Without x64, JAX would quietly make 32-bit arrays where 64 bits were asked for."""
        jax = self.module
        with contextlib.ExitStack() as stack:
            stack.enter_context(jax.default_device(self.place))
            if case.dtype in _NEED_X64:
                has_it = hasattr(jax, "enable_x64")
                home = jax if has_it else importlib.import_module("jax.experimental")
                stack.enter_context(home.enable_x64(True))
            yield

    def switches(self) -> dict[str, str]:
        config = self.module.config
        return super().switches() | {
            "default_matmul_precision": str(config.jax_default_matmul_precision or "default"),
            "enable_x64": str(config.jax_enable_x64),
        }

    def peak_memory(self, call: Callable[[], object]) -> None:
        return None

    def backward(self, call: BoundCall, which: list[bool]) -> Any:
        """As in torch, the forward pass runs once, and the timed call is given what it saved."""
        jax, xp, arguments = self.module, self.xp, call.arguments

        def is_inexact(array: Any) -> bool:
            return isinstance(array, jax.Array) and xp.issubdtype(array.dtype, xp.inexact)

        def forward(varied: dict[int, Any]) -> list[Any]:
            result = call.function(*(varied.get(at, x) for at, x in enumerate(arguments)))
            return list(filter(is_inexact, outputs_of(result)))

        varied = {at: x for at, x in enumerate(arguments) if which[at] and is_inexact(x)}
        if not varied:
            return None
        outputs, pull_back = jax.vjp(forward, varied)
        compiled = jax.jit(lambda saved, gradients: list(saved(gradients)[0].values()))
        return outputs and functools.partial(compiled, pull_back, list(map(xp.ones_like, outputs)))
