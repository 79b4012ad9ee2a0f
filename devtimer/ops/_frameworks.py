"""The array libraries: their devices, arrays, memory and silent fallbacks."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from .._benchmarking import devices
from .._errors import DeviceUnavailableError
from ._inputs import Shape
from ._operator import Body, Composed, Operator


def arrays_in(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


def host_memory() -> float:
    if not hasattr(os, "sysconf"):
        return float("inf")
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@contextlib.contextmanager
def _replaced(module: object, name: str, value: object) -> Iterator[None]:
    """Set a module's attribute, which need not exist, for the length of a block."""
    attributes, missing = vars(module), object()
    original = attributes.get(name, missing)
    attributes[name] = value
    try:
        yield
    finally:
        if original is missing:
            del attributes[name]
        else:
            attributes[name] = original


class Framework:
    """An array library on one device. This class is NumPy, and subclasses are the others."""

    name = "numpy"
    place: Any = None  # the device, as the framework's functions take it
    timed_on: Any = "cpu"  # the device, as `timed` and `bench` take it
    label = "cpu"

    def __init__(self, device: str | None) -> None:
        self.module: Any = importlib.import_module(self.name)
        self.xp: Any = self._namespace()
        self._open(device)

    def _namespace(self) -> Any:
        return importlib.import_module(f"array_api_compat.{self.name}")

    def _open(self, device: str | None) -> None:
        self.rng = self.module.random.default_rng(0)

    def implementation(self, op: Operator, shape: Shape, dtype: str) -> tuple[Any, str]:
        """A function of the inputs and its status. Raises NotImplementedError if there is none."""
        first, body, status = self.xp, op.native, "native"
        if self.name in op.special:
            first, special = self.module, op.special[self.name]
            body, status = (
                (special.body, "composed") if isinstance(special, Composed) else (special, status)
            )
        if isinstance(body, str) and (function := self._look_up(first, body)):
            return function, status
        if not callable(body):
            first, body, status = self.xp, op.composed, "composed"
        if body is None or op.special.get(self.name, True) is None:
            raise NotImplementedError(f"{self.name} has no such operator")
        if op.wants_context:
            context = {"module": self.module, "xp": self.xp, "rng": self.rng, "device": self.place}
            first = SimpleNamespace(shape=shape, dtype=self.dtype(dtype), **context)
        return functools.partial(body, first), status

    def _look_up(self, namespace: Any, path: Body) -> Any:
        assert isinstance(path, str)
        with contextlib.suppress(AttributeError):
            return functools.reduce(getattr, path.split("."), namespace)
        module, _, name = path.rpartition(".")
        for candidate in f"{self.name}.{module}".rstrip("."), module if "cupyx" in module else "":
            with contextlib.suppress(ImportError, AttributeError, ValueError):
                return getattr(importlib.import_module(candidate), name)
        return None

    def dtype(self, name: str) -> Any:
        if not hasattr(self.module, name) and name != "bool":
            raise NotImplementedError(f"{self.name} has no {name}")
        return getattr(self.xp, name, None) or getattr(self.module, name)

    def array(self, values: Any, dtype: str) -> Any:
        return values.astype(self.dtype(dtype))

    def to_numpy(self, array: Any) -> Any:
        return array

    def memory(self) -> float:
        return host_memory()

    def current(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def peak_memory(self, call: Callable[[], object]) -> int | None:
        """The most bytes that a call holds beyond its inputs, where the framework can tell."""
        if tracemalloc.is_tracing():  # the program's own trace is left alone
            return None
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    @contextlib.contextmanager
    def fallbacks(self) -> Iterator[list[object]]:
        """Yield a list that is not empty once work has quietly gone to the host."""
        yield []

    def is_on_host(self, array: Any) -> bool:
        """Whether a result that should be on a device is not."""
        return self.label != "cpu" and isinstance(array, sys.modules["numpy"].ndarray)

    def backward(self, call: Callable[..., Any], inputs: list[Any], which: list[bool]) -> Any:
        """A function that runs the backward pass alone, or None."""
        return None


class Torch(Framework):
    name, rng = "torch", None

    def _open(self, device: str | None) -> None:
        found = (kind for kind in ("cuda", "xpu", "mps") if devices.has_device(f"torch.{kind}"))
        kind, _, index = (device or next(found, "cpu")).removeprefix("torch.").partition(":")
        if kind not in ("cpu", "cuda", "xpu", "mps"):
            raise DeviceUnavailableError(
                f"torch has no device {device!r}; use cpu, cuda, xpu or mps"
            )
        number = devices.index_of(f"{kind}:{index}", None if kind == "cpu" else f"torch.{kind}")
        self.label = kind if kind == "cpu" else f"{kind}:{number or 0}"
        self.place = self.timed_on = self.module.device(self.label)

    def array(self, values: Any, dtype: str) -> Any:
        return self.module.from_numpy(values).to(self.dtype(dtype)).to(self.place)

    def to_numpy(self, array: Any) -> Any:
        return array.detach().cpu().numpy()

    def memory(self) -> float:
        if self.place.type not in ("cuda", "xpu"):
            return host_memory()
        runtime = getattr(self.module, self.place.type)
        return float(runtime.get_device_properties(self.place).total_memory)

    def peak_memory(self, call: Callable[[], object]) -> int | None:
        if self.place.type not in ("cuda", "xpu"):
            return None
        runtime = getattr(self.module, self.place.type)
        runtime.reset_peak_memory_stats(self.place)
        before = runtime.memory_allocated(self.place)
        call()
        return int(runtime.max_memory_allocated(self.place) - before)

    @contextlib.contextmanager
    def fallbacks(self) -> Iterator[list[object]]:
        """XPU and MPS announce a fallback in a warning, which torch usually gives only once."""
        found: list[object] = []

        def note(message: object, *_: object, **__: object) -> None:
            if "CPU" in str(message) and "fallback" in str(message).lower().replace(" ", ""):
                found.append(message)

        always = self.module.is_warn_always_enabled()
        with warnings.catch_warnings():
            warnings.filterwarnings("always", category=UserWarning)
            show = warnings.showwarning
            warnings.showwarning = lambda message, kind, *rest, **more: (
                note(message)
                if issubclass(kind, UserWarning)
                else show(message, kind, *rest, **more)
            )
            self.module.set_warn_always(True)
            try:
                yield found
            finally:
                self.module.set_warn_always(always)

    def is_on_host(self, array: Any) -> bool:
        return super().is_on_host(array) or (
            self.label != "cpu" and getattr(array, "is_cpu", False)
        )

    def backward(self, call: Callable[..., Any], inputs: list[Any], which: list[bool]) -> Any:
        torch = self.module
        inputs = [
            x.detach().requires_grad_(wanted and x.is_floating_point())
            for x, wanted in zip(inputs, which, strict=True)
        ]
        with torch.enable_grad():
            outputs = [y for y in arrays_in(call(*inputs)) if getattr(y, "requires_grad", False)]
        leaves, grads = [x for x in inputs if x.requires_grad], list(map(torch.ones_like, outputs))
        options = {"retain_graph": True, "allow_unused": True}
        return outputs and functools.partial(torch.autograd.grad, outputs, leaves, grads, **options)


class Cupy(Framework):
    name = "cupy"

    def _open(self, device: str | None) -> None:
        self.place = self.timed_on = self.module.cuda.Device(
            devices.index_of(device or "cuda", "cupy")
        )
        self.label, self.rng = f"cuda:{self.place.id}", self.module.random

    def array(self, values: Any, dtype: str) -> Any:
        return self.module.asarray(values.astype(self.dtype(dtype)))

    def to_numpy(self, array: Any) -> Any:
        return self.module.asnumpy(array)

    def memory(self) -> float:
        return float(self.place.mem_info[1])

    def current(self) -> Any:
        return self.place

    def peak_memory(self, call: Callable[[], object]) -> int | None:
        pool = self.module.cuda.MemoryPool()  # it frees nothing, so its size is the peak
        with self.module.cuda.using_allocator(pool.malloc):
            call()
        self.place.synchronize()
        return int(pool.total_bytes())


class Dpnp(Framework):
    name = "dpnp"

    def _namespace(self) -> Any:
        return self.module  # dpnp follows the array API standard without a wrapper

    def _open(self, device: str | None) -> None:
        sycl_device, self.label = devices.sycl_device(device or "dpctl")
        self.place = self.timed_on = sys.modules["dpctl"].get_device_cached_queue(sycl_device)
        self.rng = self.module.random

    def implementation(self, op: Operator, shape: Shape, dtype: str) -> tuple[Any, str]:
        if op.category == "random" and self.place.sycl_device != sys.modules["dpctl"].SyclDevice():
            raise NotImplementedError(
                "dpnp samples only on the default device; set ONEAPI_DEVICE_SELECTOR"
            )
        return super().implementation(op, shape, dtype)

    def array(self, values: Any, dtype: str) -> Any:
        if dtype == "float64" and not self.place.sycl_device.has_aspect_fp64:
            raise NotImplementedError("the device has no float64")
        return self.module.asarray(values.astype(self.dtype(dtype)), sycl_queue=self.place)

    def to_numpy(self, array: Any) -> Any:
        return self.module.asnumpy(array)

    def memory(self) -> float:
        return float(self.place.sycl_device.global_mem_size)

    def peak_memory(self, call: Callable[[], object]) -> None:
        return None

    @contextlib.contextmanager
    def fallbacks(self) -> Iterator[list[object]]:
        """dpnp silently hands work to NumPy through `call_origin`, so watch that function."""
        found: list[object] = []

        def watched(original: Callable[..., Any]) -> Callable[..., Any]:
            def call_origin(function: Any, *arguments: Any, **options: Any) -> Any:
                # dpnp's first draw also makes a NumPy generator, which does none of the work.
                if getattr(function, "__name__", "") not in ("RandomState", "seed"):
                    found[:] = [True]
                return original(function, *arguments, **options)

            return call_origin

        # With this switch on, dpnp raises in place of falling back. The misspelling is dpnp's.
        switch = "__DPNP_RAISE_EXCEPION_ON_NUMPY_FALLBACK__"
        with contextlib.ExitStack() as stack:
            stack.enter_context(_replaced(sys.modules["dpnp.config"], switch, 0))
            for name, module in list(sys.modules.items()):
                if name.startswith("dpnp.") and "call_origin" in getattr(module, "__dict__", ()):
                    stack.enter_context(
                        _replaced(module, "call_origin", watched(module.call_origin))
                    )
            yield found


CLASSES = {cls.name: cls for cls in (Torch, Cupy, Dpnp, Framework)}


def open_framework(name: str, device: str | None) -> Framework:
    try:
        return CLASSES[name](device)
    except ImportError as error:
        is_ours = error.name in ("numpy", "array_api_compat")
        fix = "install devtimer's `ops` extra" if is_ours else "install it, or choose another"
        raise DeviceUnavailableError(f"{name} cannot be used ({error}); {fix}") from error
