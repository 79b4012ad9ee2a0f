"""Runs the cases. One that fails or hangs neither ends the run nor loses the results so far."""

from __future__ import annotations

import contextlib
import functools
import math
import re
import signal
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from .. import _files
from .._benchmarking import devices, harness
from .._benchmarking.options import require
from .._benchmarking.results import Measurement
from .._environment import environment
from .._errors import describe
from .._files import PathLike
from .._render.progress import Progress
from . import _plan
from ._frameworks import Framework, arrays_in
from ._inputs import Params
from ._plan import Case
from ._result import Result
from ._results import Results

_SLOW_CALL = 2.0  # seconds; such an operator is called once more, and no further
_KEPT_SAMPLES = 100
_LACKS_DTYPE = re.compile(
    r"not implemented for|not supported|unsupported|does not support|only supports|"
    r"could not be safely coerced|expected a floating|must be a floating",
    re.IGNORECASE,
)


class _TooSlow(BaseException):
    """A case ran out of time. It is not an Exception, because an operator might catch those."""


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Raise `_TooSlow` in the block after this long. A native call first runs to its end."""
    on_main = threading.current_thread() is threading.main_thread()
    if not (hasattr(signal, "setitimer") and on_main):
        yield
        return

    def expire(*_: object) -> None:
        raise _TooSlow

    began, handler = time.monotonic(), signal.signal(signal.SIGALRM, expire)
    remaining, interval = signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        if remaining:  # the program had an alarm of its own, so set it again
            signal.setitimer(
                signal.ITIMER_REAL, max(1e-3, remaining - (time.monotonic() - began)), interval
            )


def prepare(
    case: Case, framework: Framework, seed: int
) -> tuple[Callable[..., Any], list[Any], str]:
    """The function, its inputs and its status. Raises NotImplementedError if it is unsupported."""
    import numpy

    op, is_integer = case.op, case.dtype.startswith("int")
    if problem := op.misfit(case.shape) or (is_integer and not op.integers and "needs floats"):
        raise NotImplementedError(problem)
    function, status = framework.implementation(op, case.shape, case.dtype)
    rng, inputs = numpy.random.default_rng([seed, zlib.crc32(op.name.encode())]), []
    for each, shape in zip(op.inputs, case.input_shapes(), strict=True):
        whole = is_integer and each.dtype is None
        values = (
            rng.integers(1, 10, shape)
            if whole
            else each.values(rng, shape, case.shape, case.params)
        )
        inputs.append(framework.array(values, each.dtype or case.dtype))
    return functools.partial(function, **case.params), inputs, status


def _dtype_name(array: Any) -> str | None:
    return str(array.dtype).removeprefix("torch.") if hasattr(array, "dtype") else None


def _store(result: Result, prefix: str, measurement: Measurement) -> None:
    ordered = sorted(measurement.samples)
    figures = {
        name: getattr(measurement, name) for name in ("median", "interval", "p90", "p99", "source")
    } | {
        "count": len(ordered),
        "samples": ordered[:: math.ceil(len(ordered) / _KEPT_SAMPLES)],
        "verdict": measurement.verdict.value,
    }
    vars(result).update({prefix + name: value for name, value in figures.items()})


class _Timer:
    """Times one pass: on the device, or on the host if that is where the work went."""

    def __init__(self, framework: Framework, options: dict[str, Any], fell_back: list[object]):
        self._framework, self._options, self._fell_back = framework, options, fell_back

    def _and_wait(self, call: Callable[[], Any]) -> Any:
        output = call()
        devices.wait_until_idle(self._framework.timed_on)
        return output

    def try_out(self, call: Callable[[], Any]) -> list[Any]:
        began = time.perf_counter()
        outputs = arrays_in(self._and_wait(call))
        self.is_slow = time.perf_counter() - began > _SLOW_CALL
        if any(map(self._framework.is_on_host, outputs)):
            self._fell_back.append(True)
        return outputs

    def measure(self, call: Callable[[], Any], name: str) -> Measurement:
        if self.is_slow:  # try again, in case only its compilation was slow
            self.try_out(call)
        options: dict[str, Any] = self._options | ({"warmup": 0, "runs": 1} if self.is_slow else {})
        if self._fell_back:
            return harness.bench(lambda: self._and_wait(call), "cpu", name=name, **options)
        return harness.bench(call, self._framework.timed_on, name=name, **options)


def _measure(
    result: Result, case: Case, framework: Framework, seed: int, options: dict[str, Any]
) -> None:
    function, inputs, status = prepare(case, framework, seed)
    result.inputs = [f"{_dtype_name(x)}{list(x.shape)}" for x in inputs]
    with framework.fallbacks() as fell_back:
        timer, forward = _Timer(framework, options, fell_back), functools.partial(function, *inputs)
        result.output_dtype = _dtype_name(timer.try_out(forward)[0])
        _store(result, "", timer.measure(forward, result.op))
        result.status = "host fallback" if fell_back else status  # type: ignore[assignment]
        if str(result.output_dtype).startswith("float") and result.output_dtype != case.dtype:
            result.reason = f"gives {result.output_dtype}"
        if not timer.is_slow:
            result.peak_memory = framework.peak_memory(forward)
        which = [each.differentiable for each in case.op.inputs]
        if case.op.backward and (backward := framework.backward(function, inputs, which)):
            timer.try_out(backward)
            _store(result, "backward_", timer.measure(backward, f"{result.op} backward"))
            result.status = "host fallback" if fell_back else result.status


def _run_case(
    case: Case, framework: Framework, seed: int, options: dict[str, Any], timeout: float
) -> Result:
    op = case.op
    result = Result(
        op.name,
        op.category,
        framework.name,
        framework.label,
        list(case.shape),
        case.dtype,
        case.params,
        "error",
    )
    try:
        with _time_limit(timeout), framework.current():
            _measure(result, case, framework, seed, options)
    except (Exception, SystemExit, _TooSlow) as error:
        lacks = isinstance(error, NotImplementedError) or (
            case.dtype != "float32" and _LACKS_DTYPE.search(str(error))
        )
        cause = describe(error).partition(": ")[2] if lacks else describe(error)
        cause = f"it took over {timeout:g} s" if isinstance(error, _TooSlow) else cause[:200]
        if result.median is not None:
            result.reason = f"no backward: {cause}"
        else:
            result.status, result.reason = "unsupported" if lacks else "error", cause
    return result


def _environment(frameworks: list[Framework]) -> dict[str, str]:
    facts = environment()
    for framework in frameworks:
        facts[framework.name] = str(framework.module.__version__)
        for key, value in devices.facts_of(framework.timed_on).items():
            if key != framework.name:
                facts[f"{framework.name} {'device' if key == 'name' else key}"] = value
    return facts


def run(
    names: Any = None,
    *,
    category: Any = None,
    framework: Any = None,
    device: str | None = None,
    dtype: Any = None,
    shape: Any = None,
    params: Params | None = None,
    config: PathLike | None = None,
    warmup: int | None = None,
    runs: int | None = None,
    max_time: float = 0.3,
    timeout: float = 30.0,
    seed: int = 0,
    output: PathLike | None = None,
    on_result: Callable[[Results], object] | None = None,
) -> Results:
    """Benchmark operators, forward and backward. After Ctrl-C, return what was done.

    Args:
        names, category, framework, dtype, shape: One, or a list of them.
        params: Values by "k", or by "topk.k" for one operator.
        config: A TOML file of shapes, dtypes and parameters.
        warmup, runs, max_time: As for `bench`, for each pass.
        timeout: Seconds after which a case is given up.
        output: Save the results here, as JSON, after every case.
        on_result: Called with the results so far after every case.
    """
    for option, seconds in ("max_time", max_time), ("timeout", timeout):
        require(option, seconds, 0)
    for option, count, least in ("warmup", warmup, 0), ("runs", runs, 1), ("seed", seed, 0):
        require(option, count, least, whole=True)
    if output:
        _files.check_writable(output)
    settings = _plan.read_config(config) if config else {}
    ops = _plan.choose(names, category, settings.get("ops", ()))
    cases = list(_plan.cases(ops, shape, dtype, params or {}, settings))
    frameworks = _plan.frameworks(framework, device)
    work = [(case, each) for case in cases for each in frameworks]
    for case, each in work:
        _plan.check_memory(case, each)
    # A fixed number of runs ignores max_time, and is limited only by a share of the time-out.
    options = {"warmup": warmup, "max_time": max_time}
    if runs:
        options = {"warmup": 3 if warmup is None else warmup, "runs": runs, "max_time": timeout / 4}
    results = Results([], _environment(frameworks), not_run=len(work))
    with contextlib.suppress(KeyboardInterrupt), Progress("operators") as progress:
        for case, each in work:
            progress.update(len(results) / len(work), f"{case.op.name} in {each.name}")
            results.results.append(_run_case(case, each, seed, options, timeout))
            results.not_run -= 1
            if output:
                results.save(output)
            if on_result:
                on_result(results)
    return results
