"""Runs the cases. One that fails or hangs neither ends the run nor loses the results so far."""

from __future__ import annotations

import contextlib
import functools
import math
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from .. import _files
from .._benchmarking import devices, harness, turns
from .._benchmarking.holding import CannotHideError
from .._benchmarking.results import Measurement
from .._environment import benchmark_environment
from .._errors import describe
from .._files import PathLike
from .._render.progress import Progress
from . import _dtypes, _plan, _throughput
from ._case import Case
from ._frameworks import ArrayFramework, outputs_of
from ._inputs import Params
from ._preparation import expected_result, prepare
from ._result import Result, is_noisy, pass_name
from ._results import Results

_SLOW_CALL = 2.0  # seconds; such an operator is called once more, and no further
_KEPT_SAMPLES = 100
_COPIED = ("median", "interval", "p90", "p99", "source", "limited_by", "pace")
_LACKS_DTYPE = re.compile(
    r"not implemented for|not supported|unsupported|does not support|only supports|"
    r"could not be safely coerced|expected a floating|must be a floating",
    re.IGNORECASE,
)


class _TooSlow(BaseException):
    """A case ran out of time. It is not an Exception, because an operator might catch those."""


@contextlib.contextmanager
def _timeout(seconds: float) -> Iterator[None]:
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


def _dtype_name(array: Any) -> str | None:
    return str(array.dtype).removeprefix("torch.") if hasattr(array, "dtype") else None


def _add_note(result: Result, *notes: str | None) -> None:
    result.reason = "; ".join(dict.fromkeys(filter(None, (result.reason, *notes)))) or None


def _store(result: Result, prefix: str, measurement: Measurement) -> None:
    ordered = sorted(measurement.samples)
    figures = {name: getattr(measurement, name) for name in _COPIED} | {
        "count": len(ordered),
        "samples": ordered[:: math.ceil(len(ordered) / _KEPT_SAMPLES)],
        "verdict": measurement.verdict.value,
    }
    vars(result).update({prefix + name: value for name, value in figures.items()})
    setattr(result, prefix + "noisy", is_noisy(result, prefix))


class _Timer:
    """Times one pass: on the device, or on the host if that is where the work went."""

    def __init__(self, framework: ArrayFramework, options: dict[str, Any], fell_back: list[object]):
        self._framework, self._options, self._fell_back = framework, options, fell_back

    def _and_wait(self, call: Callable[[], Any]) -> Any:
        output = call()
        devices.wait_until_idle(self._framework.timed_on)
        return output

    def try_out(self, call: Callable[[], Any]) -> list[Any]:
        began = time.perf_counter()
        outputs = outputs_of(self._and_wait(call))
        self.is_slow = time.perf_counter() - began > _SLOW_CALL
        if any(map(self._framework.is_on_host, outputs)):
            self._fell_back.append(True)
        return outputs

    def measure(self, call: Callable[[], Any], result: Result, prefix: str) -> Measurement:
        """Time the pass, and put its figures in the result."""
        if self.is_slow:  # try again, in case only its compilation was slow
            self.try_out(call)
        options: dict[str, Any] = self._options | ({"warmup": 0, "runs": 1} if self.is_slow else {})
        device = self._framework.timed_on
        if self._fell_back:
            call, device = functools.partial(self._and_wait, call), "cpu"
        options["local"] = True  # no operator talks to another rank
        measured, name = None, pass_name(result, prefix)
        if options.pop("hide_launch"):
            is_view = result.view and not prefix
            if devices.has_clock(device) and not (is_view or self.is_slow):
                try:
                    measured = harness.bench(call, device, name=name, hide_launch=True, **options)
                except CannotHideError as error:
                    _add_note(
                        result, f"the {prefix.replace('_', ' ')}launch is included: {error.cause}"
                    )
                    name += " with its launch"  # the paired gate has heard the other name
            setattr(result, prefix + "hide_launch", measured is not None)
        measured = measured or harness.bench(call, device, name=name, **options)
        _store(result, prefix, measured)
        return measured


def _dtype_note(case: Case, output_dtype: str | None) -> str | None:
    """What the case really works in, where its dtype would mislead."""
    fixed = [each.dtype for each in case.inputs]
    if fixed and all(fixed) and case.dtype not in (_dtypes.DEFAULT, *fixed):
        return f"its inputs are not {case.dtype}, whatever dtype is asked for"
    matters = not fixed or str(output_dtype).startswith(("float", "bfloat"))
    return f"gives {output_dtype}" if matters and output_dtype not in (case.dtype, None) else None


def _measure(
    result: Result, case: Case, framework: ArrayFramework, seed: int, options: dict[str, Any]
) -> None:
    call, inputs = prepare(case, framework, seed)
    result.inputs = [f"{_dtype_name(x)}{list(x.shape)}" for x in inputs]
    forward = functools.partial(call.function, *call.arguments)
    with framework.fallbacks() as fell_back:
        if result.status == "host fallback":
            fell_back.append(True)
        timer = _Timer(framework, options, fell_back)
        with turns.reporting_failure(pass_name(result, "")):
            outputs = timer.try_out(forward)
        result.output_dtype = _dtype_name(outputs[0])
        result.view = all(any(framework.shares_memory(y, x) for x in inputs) for y in outputs)
        moved = None if result.view else _throughput.bytes_moved(case, inputs, outputs)
        del outputs
        measurement = timer.measure(forward, result, "")
        flops = _throughput.flops(case)
        result.bytes_per_second = moved / measurement.median if moved else None
        result.flops_per_second = flops / measurement.median if flops else None
        result.status = "host fallback" if fell_back else result.status
        _add_note(result, call.note, _dtype_note(case, result.output_dtype))
        if not timer.is_slow:
            result.peak_memory = framework.peak_memory(forward)
        which = [each.differentiable for each in case.inputs]
        if case.op.backward and (backward := framework.backward(call, which)):
            timer.try_out(backward)
            timer.measure(backward, result, "backward_")
            result.status = "host fallback" if fell_back else result.status


def _run_case(
    case: Case, framework: ArrayFramework, seed: int, options: dict[str, Any], timeout: float
) -> Result:
    result = expected_result(case, framework)
    if result.status == "unsupported":
        return result
    try:
        with _timeout(timeout), framework.current(case):
            _measure(result, case, framework, seed, options)
    except (Exception, SystemExit, _TooSlow) as error:
        lacks = isinstance(error, NotImplementedError) or (
            case.dtype != _dtypes.DEFAULT and _LACKS_DTYPE.search(str(error))
        )
        cause = describe(error).partition(": ")[2] if lacks else describe(error)
        cause = f"it took over {timeout:g} s" if isinstance(error, _TooSlow) else cause[:200]
        if result.median is not None:
            _add_note(result, f"no backward: {cause}")
        else:
            result.status, result.reason = "unsupported" if lacks else "error", cause
    return result


def _environment(frameworks: list[ArrayFramework]) -> dict[str, str]:
    facts = benchmark_environment()
    for framework in frameworks:
        facts[framework.name] = str(framework.module.__version__)
        for key, value in devices.facts_of(framework.timed_on).items():
            if key != framework.name:
                facts[f"{framework.name} {'device' if key == 'name' else key}"] = value
        facts |= {f"{framework.name} {key}": value for key, value in framework.switches().items()}
    return facts


def run(
    names: Any = None,
    *,
    category: Any = None,
    framework: Any = None,
    device: str | None = None,
    dtype: Any = None,
    shape: Any = None,
    strides: Any = None,
    params: Params | None = None,
    config: PathLike | None = None,
    warmup: int | None = None,
    runs: int | None = None,
    max_time: float = 0.3,
    hide_launch: bool = False,
    timeout: float = 30.0,
    seed: int = 0,
    output: PathLike | None = None,
    on_result: Callable[[Results], object] | None = None,
) -> Results:
    """Benchmark operators, forward and backward. After Ctrl-C, return what was done.

    Args:
        names, category, framework, dtype: One, or a list of them.
        shape: One or a list. "128x64:64x32" gives each input a shape of its own.
        strides: One or a list: "transposed", "stepped", "channels_last", "contiguous", or strides
            in elements. "contiguous:transposed" gives each input a layout of its own.
        params: A value or a list of values, by "k", or by "topk.k" for one operator.
        config: A TOML file of shapes, dtypes, strides and parameters.
        warmup, runs, max_time: As for `bench`, for each pass.
        hide_launch: As for `bench`. A pass whose launch cannot be hidden is timed with it.
        timeout: Seconds after which a case is given up.
        output: Save the results here, as JSON, after every case.
        on_result: Called with the results so far after every case.
    """
    _plan.check_timing(warmup=warmup, runs=runs, max_time=max_time, timeout=timeout, seed=seed)
    if output:
        _files.check_writable(output)
    plan = _plan.plan(
        names,
        category=category,
        framework=framework,
        device=device,
        dtype=dtype,
        shape=shape,
        strides=strides,
        params=params,
        config=config,
    )
    if hide_launch:
        _plan.check_hiding(plan)
    work = plan.work
    # A fixed number of runs ignores max_time, and is limited only by a share of the time-out.
    options = {"warmup": warmup, "max_time": max_time}
    if runs:
        options = {"warmup": 3 if warmup is None else warmup, "runs": runs, "max_time": timeout / 4}
    options["hide_launch"] = hide_launch
    results = Results([], _environment(plan.frameworks), not_run=len(work))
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
