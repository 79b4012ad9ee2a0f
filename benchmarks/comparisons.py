"""How often `compare` is wrong, beside torch.utils.benchmark, at one second a comparison.

    python benchmarks/comparisons.py [RUNS]

The true 5% difference is 21 repeats of some work against 20. torch.utils.benchmark has no
verdict, so its two medians count as different when they are over 3% apart.
"""

import collections
import sys

import common
import numpy
from torch.utils.benchmark import Timer

import devtimer


def workloads():
    x = numpy.linspace(0, 1, 2000)
    yield "cpu", lambda: numpy.sin(x), lambda: None
    if devtimer.devices("dpctl"):
        import dpnp

        y = dpnp.linspace(0, 1, 30_000, dtype="f4").get_array()
        out = dpnp.tensor.empty_like(y)
        yield "dpctl", lambda: dpnp.tensor.sin(y, out=out), y.sycl_queue.wait


def repeated(unit, count):
    def function():
        for _ in range(count):
            unit()

    return function


def by_torch(a, b, finish):
    timers = (Timer("f(); finish()", globals={"f": f, "finish": finish}) for f in (a, b))
    first, second = (timer.blocked_autorange(min_run_time=0.5).median for timer in timers)
    return "slower" if second > 1.03 * first else "faster" if first > 1.03 * second else "same"


def main(runs=40):
    for device, unit, finish in workloads():
        base, longer = repeated(unit, 20), repeated(unit, 21)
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
            common.verdict(f"{device}, {case}", figure, target, met(tally["ours", kind]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
    common.finish()
