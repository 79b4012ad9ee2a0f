"""What the runner asks of a framework, with the answers for NumPy."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from ..._errors import DeviceUnavailableError
from .. import _dtypes
from .._case import Case
from .._inputs import Shape
from .._layouts import Strides
from .._operator import Body, Composed, Context, Named, Prepared


class Implementation(NamedTuple):
    """How a framework runs an operator."""

    function: Callable[..., Any] | Prepared
    status: Literal["native", "composed"]
    namespace: Any = None  # the function's first argument, unless it is the framework's own


class BoundCall(NamedTuple):
    """What is timed: `function(*arguments)`."""

    function: Callable[..., Any]
    arguments: list[Any]
    note: str | None = None


def outputs_of(result: Any) -> list[Any]:
    """What a call returned, as a list. An output need not be an array."""
    return list(result) if isinstance(result, tuple | list) else [result]


def host_memory() -> float:
    if not hasattr(os, "sysconf"):
        return float("inf")
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _look_up(namespace: Any, path: str) -> Any:
    """A function by its dotted name, which may lie in a module that is not imported yet."""
    with contextlib.suppress(AttributeError):
        return functools.reduce(getattr, path.split("."), namespace)
    module, _, name = path.rpartition(".")
    with contextlib.suppress(ImportError, AttributeError):
        whole = module if module.startswith("cupyx") else f"{namespace.__name__}.{module}"
        return module and getattr(importlib.import_module(whole), name)
    return None


class ArrayFramework:
    """An array library on one device. This class is NumPy, and subclasses are the others."""

    name = "numpy"
    place: Any = None  # the device, as the framework's functions take it
    timed_on: Any = "cpu"  # the device, as `timed` and `bench` take it
    label = "cpu"
    rng: Any = None
    bool_name = "bool_"
    variables: Sequence[str] = ()  # of the environment, which change precision or algorithms

    def __init__(self, device: str | None) -> None:
        importlib.import_module("numpy")  # it makes every framework's inputs
        self.module: Any = importlib.import_module(self.name)
        self.xp: Any = self.module  # its functions that have NumPy's names
        self.on_device: dict[str, Any] = {}
        self._open(device)

    def _open(self, device: str | None) -> None:
        self.rng = self.module.random.default_rng(0)

    def array_api(self) -> Any:
        """The namespace for the operators that users register."""
        try:
            return importlib.import_module(f"array_api_compat.{self.name}")
        except ImportError as error:
            raise DeviceUnavailableError(
                f"a registered operator cannot run ({error}); install devtimer's `ops` extra"
            ) from error

    def implementation(self, case: Case) -> Implementation:
        """Raises NotImplementedError, with the reason, if the case cannot be run."""
        op = case.op
        if case.misfit:
            raise NotImplementedError(case.misfit)
        self.dtype(case.dtype)
        special = op.special.get(self.name)
        options: list[tuple[Body | None, Any, Any]] = []
        if isinstance(special, Composed):
            options.append((special.body, "composed", self.module))
        elif special:
            options += [(special, "native", self.module), (op.composed, "composed", self.xp)]
        elif self.name not in op.special:
            xp = self.array_api() if op.wants_array_api else self.xp
            options += [(op.native, "native", xp), (op.composed, "composed", xp)]
        for body, status, namespace in options:
            named = Named(body) if isinstance(body, str) else body
            if isinstance(named, Named):
                if function := _look_up(namespace, named.path):
                    return Implementation(functools.partial(function, **named.keywords), status)
            elif named is not None:
                return Implementation(named, status, namespace)
        raise NotImplementedError(f"{self.name} has no such operator")

    def context(self, case: Case) -> Context:
        dtype = self.dtype(case.dtype)
        integer = dtype if _dtypes.is_integer(case.dtype) else self.dtype("int32")
        return Context(self.module, self.xp, self.rng, case.shape, dtype, integer, self.on_device)

    def bind(self, implementation: Implementation, case: Case, inputs: list[Any]) -> BoundCall:
        function, _, namespace = implementation
        if isinstance(function, Prepared):
            return BoundCall(*function.build(self.context(case), *inputs, **case.keywords))
        first = self.context(case) if case.op.wants_context else namespace
        leading = () if namespace is None else (first,)
        return BoundCall(functools.partial(function, *leading, **case.keywords), inputs)

    def dtype(self, name: str) -> Any:
        try:
            return getattr(self.xp, self.bool_name if name == "bool" else name)
        except AttributeError:
            raise NotImplementedError(f"{self.name} has no {name}") from None

    def array(self, values: Any, dtype: str) -> Any:
        return values.astype(self.dtype(dtype))

    def strided(self, memory: Any, shape: Shape, strides: Strides) -> Any:
        """A view of a flat array."""
        in_bytes = tuple(step * memory.itemsize for step in strides)
        return self.module.lib.stride_tricks.as_strided(memory, shape, in_bytes)

    def shares_memory(self, output: Any, argument: Any) -> bool:
        is_array = isinstance(output, self.module.ndarray)
        return is_array and bool(self.module.may_share_memory(output, argument))

    def memory(self) -> float:
        return host_memory()

    def current(self, case: Case) -> contextlib.AbstractContextManager[Any]:
        """Whatever must hold while the case is prepared and run."""
        return contextlib.nullcontext()

    def switches(self) -> dict[str, str]:
        """The settings that change precision or the choice of algorithm."""
        return {name: os.environ[name] for name in self.variables if name in os.environ}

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

    def silent_fallback(self, case: Case) -> str | None:
        """The reason, if the case is known to run on the host with no sign of it."""
        return None

    def is_on_host(self, array: Any) -> bool:
        """Whether a result that should be on a device is not."""
        return self.label != "cpu" and isinstance(array, sys.modules["numpy"].ndarray)

    def backward(self, call: BoundCall, which: list[bool]) -> Any:
        """A function that runs the backward pass alone, or None."""
        return None
