"""torch on the CPU, CUDA, XPU or MPS."""

from __future__ import annotations

import contextlib
import functools
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from ..._benchmarking import devices
from ..._errors import DeviceUnavailableError
from .._case import Case
from .._inputs import Shape
from .._layouts import Strides
from .base import ArrayFramework, BoundCall, host_memory, outputs_of

# Attributes of torch.backends. Where there are two, the second is an older torch's name for the
# setting, and a newer torch raises if it is read after the first was set.
_ONEDNN = ("mkldnn.enabled", "mkldnn.matmul.fp32_precision", "mkldnn.conv.fp32_precision")
_SWITCHES = {
    "cpu": _ONEDNN,
    "xpu": (*_ONEDNN, "mkldnn.allow_tf32"),
    "cuda": (
        "cuda.matmul.fp32_precision cuda.matmul.allow_tf32",
        "cudnn.conv.fp32_precision cudnn.allow_tf32",
        "cudnn.rnn.fp32_precision",
        "cuda.matmul.allow_fp16_reduced_precision_reduction",
        "cuda.matmul.allow_bf16_reduced_precision_reduction",
        "cuda.matmul.allow_fp16_accumulation",
        "cudnn.enabled",
        "cudnn.benchmark",
        "cudnn.deterministic",
    ),
}


class Torch(ArrayFramework):
    name, bool_name = "torch", "bool"
    variables = ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")

    def _open(self, device: str | None) -> None:
        found = (kind for kind in ("cuda", "xpu", "mps") if devices.has_device(f"torch.{kind}"))
        kind, _, index = (device or next(found, "cpu")).removeprefix("torch.").partition(":")
        if kind not in ("cpu", "cuda", "xpu", "mps"):
            raise DeviceUnavailableError(
                f"torch has no device {device!r}; use cpu, cuda, xpu or mps"
            )
        number = devices.index_of(f"{kind}:{index}", None if kind == "cpu" else f"torch.{kind}")
        if number is None and kind in ("cuda", "xpu"):
            number = getattr(self.module, kind).current_device()
        self.label = kind if kind == "cpu" else f"{kind}:{number or 0}"
        self.place = self.timed_on = self.module.device(self.label)
        self.on_device = {"device": self.place}

    def array(self, values: Any, dtype: str) -> Any:
        return self.module.from_numpy(values).to(self.dtype(dtype)).to(self.place)

    def strided(self, memory: Any, shape: Shape, strides: Strides) -> Any:
        return memory.as_strided(shape, strides)

    def shares_memory(self, output: Any, argument: Any) -> bool:
        if not isinstance(output, self.module.Tensor) or output.layout != self.module.strided:
            return False
        return bool(output.untyped_storage().data_ptr() == argument.untyped_storage().data_ptr())

    def switches(self) -> dict[str, str]:
        torch, found = self.module, super().switches()
        found["deterministic"] = str(torch.are_deterministic_algorithms_enabled())
        for alternatives in _SWITCHES.get(self.place.type, ()):
            for path in alternatives.split():
                with contextlib.suppress(AttributeError, RuntimeError):
                    found[path] = str(operator.attrgetter(path)(torch.backends))
                    break
        return found

    def silent_fallback(self, case: Case) -> str | None:
        # See lu_factor_kernel_xpu in torch-xpu-ops. Its other fallbacks give a warning.
        is_silent = self.place.type == "xpu" and case.op.factors_lu
        return "torch.xpu factors a single matrix on the CPU" if is_silent else None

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

    def backward(self, call: BoundCall, which: list[bool]) -> Any:
        torch = self.module
        inputs = [
            x.detach().requires_grad_(wanted and (x.is_floating_point() or x.is_complex()))
            for x, wanted in zip(call.arguments, which, strict=True)
        ]
        with torch.enable_grad():
            results = outputs_of(call.function(*inputs))
        outputs = [y for y in results if getattr(y, "requires_grad", False)]
        leaves, grads = [x for x in inputs if x.requires_grad], list(map(torch.ones_like, outputs))
        options = {"retain_graph": True, "allow_unused": True}
        return outputs and functools.partial(torch.autograd.grad, outputs, leaves, grads, **options)
