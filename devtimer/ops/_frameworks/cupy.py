"""CuPy on CUDA or ROCm."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._benchmarking import devices
from .._case import Case
from .base import ArrayFramework


class Cupy(ArrayFramework):
    name = "cupy"
    variables = ("CUPY_TF32", "NVIDIA_TF32_OVERRIDE", "CUPY_ACCELERATORS")

    def _open(self, device: str | None) -> None:
        self.place = self.timed_on = self.module.cuda.Device(
            devices.index_of(device or "cuda", "cupy")
        )
        self.label, self.rng = f"cuda:{self.place.id}", self.module.random

    def array(self, values: Any, dtype: str) -> Any:
        return self.module.asarray(values.astype(self.dtype(dtype)))

    def shares_memory(self, output: Any, argument: Any) -> bool:
        return isinstance(output, self.module.ndarray) and output.data.mem is argument.data.mem

    def switches(self) -> dict[str, str]:
        return {"CUPY_TF32": "0"} | super().switches()

    def memory(self) -> float:
        return float(self.place.mem_info[1])

    def current(self, case: Case) -> Any:
        return self.place

    def peak_memory(self, call: Callable[[], object]) -> int | None:
        pool = self.module.cuda.MemoryPool()  # it frees nothing, so its size is the peak
        with self.module.cuda.using_allocator(pool.malloc):
            call()
        self.place.synchronize()
        return int(pool.total_bytes())
