"""How often `compare` is wrong, beside torch.utils.benchmark, at one second a comparison.

    python benchmarks/comparisons.py [cpu] [one-kernel] [many-launches]

The true 5% difference is 5% more repeats or elements. torch.utils.benchmark has no
verdict, so its two medians count as different when they are over 3% apart.
"""

import collections
import functools
import sys

import common
import numpy
from torch.utils.benchmark import Timer

import devtimer


def workloads():
    """A name, a device, a function, one with 5% more work, and a way to wait for them."""
    x = numpy.linspace(0, 1, 2000)
    yield "cpu", "cpu", *(repeated(lambda: numpy.sin(x), n) for n in (20, 21)), lambda: None
    if not devtimer.devices("dpctl"):
        return
    import dpnp

    source = dpnp.linspace(0, 1, 525_000, dtype="f4").get_array()
    target, wait = dpnp.tensor.empty_like(source), source.sycl_queue.wait

    def sine(size):
        return functools.partial(dpnp.tensor.sin, source[:size], out=target[:size])

    yield "one-kernel", "dpctl", sine(500_000), sine(525_000), wait
    yield "many-launches", "dpctl", *(repeated(sine(30_000), n) for n in (20, 21)), wait


def repeated(unit, count):
    def function():
        for _ in range(count):
            unit()

    return function


def by_torch(a, b, finish):
    timers = (Timer("f(); finish()", globals={"f": f, "finish": finish}) for f in (a, b))
    first, second = (timer.blocked_autorange(min_run_time=0.5).median for timer in timers)
    if second > 1.03 * first:
        return "slower"
    return "faster" if first > 1.03 * second else "same"


def main(chosen, runs=40):
    for name, device, base, longer, finish in workloads():
        if chosen and name not in chosen:
            continue
        base(), finish()
        tally = collections.Counter()
        for run in range(runs):
            pairs = {"itself": (base, base), "5%": (longer, base) if run % 2 else (base, longer)}
            truth = "faster" if run % 2 else "slower"
            for case, pair in pairs.items():
                ours = devtimer.compare(*pair, device, max_time=1).outcome
                for tool, outcome in ("ours", ours), ("torch", by_torch(*pair, finish)):
                    if outcome in ("faster", "slower"):
                        found = "right" if outcome == truth else "wrong"
                        tally[tool, "false" if case == "itself" else found] += 1
        for kind, case, target, met in (
            ("false", "called different from itself", "5% at most", lambda n: n <= 0.05 * runs),
            ("right", "a true 5% found", "90% at least", lambda n: n >= 0.9 * runs),
            ("wrong", "found the wrong way round", "never", lambda n: n == 0),
        ):
            figure = f"{tally['ours', kind]} of {runs}; torch {tally['torch', kind]} of {runs}"
            common.verdict(f"{name} on {device}, {case}", figure, target, met(tally["ours", kind]))


if __name__ == "__main__":
    main(sys.argv[1:])
    common.finish()
