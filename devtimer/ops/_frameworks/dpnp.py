"""dpnp on a SYCL device."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..._benchmarking import devices
from .._case import Case
from .._inputs import Shape
from .._layouts import Strides
from .base import ArrayFramework, Implementation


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


def _allocation(array: Any) -> int:
    return int(array.get_array().usm_data.__sycl_usm_array_interface__["data"][0])


class Dpnp(ArrayFramework):
    name = "dpnp"
    variables = ("MKL_BLAS_COMPUTE_MODE",)

    def array_api(self) -> Any:
        return self.module  # dpnp follows the array API standard without a wrapper

    def _open(self, device: str | None) -> None:
        sycl_device, self.label = devices.sycl_device(device or "dpctl")
        self.place = self.timed_on = sys.modules["dpctl"].get_device_cached_queue(sycl_device)
        self.rng, self.on_device = self.module.random, {"sycl_queue": self.place}

    @functools.cached_property
    def _default_device(self) -> Any:
        return sys.modules["dpctl"].SyclDevice()

    def implementation(self, case: Case) -> Implementation:
        if case.op.wants_context and self.place.sycl_device != self._default_device:
            raise NotImplementedError(
                "dpnp samples only on the default device; set ONEAPI_DEVICE_SELECTOR"
            )
        return super().implementation(case)

    def dtype(self, name: str) -> Any:
        if name in ("float64", "complex128") and not self.place.sycl_device.has_aspect_fp64:
            raise NotImplementedError("the device has no float64")
        return super().dtype(name)

    def array(self, values: Any, dtype: str) -> Any:
        return self.module.asarray(values.astype(self.dtype(dtype)), sycl_queue=self.place)

    def strided(self, memory: Any, shape: Shape, strides: Strides) -> Any:
        # dpnp's own constructor counts strides in bytes or in elements, depending on its version.
        flat = memory.get_array()
        view = type(flat)(shape, dtype=flat.dtype, buffer=flat, strides=strides)
        return self.module.asarray(view)

    def shares_memory(self, output: Any, argument: Any) -> bool:
        is_array = isinstance(output, self.module.ndarray)
        return is_array and _allocation(output) == _allocation(argument)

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
