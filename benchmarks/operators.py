"""The operator suite's budgets, or one quick pass that looks for errors and bad clocks.

python benchmarks/operators.py [FRAMEWORK...]
python benchmarks/operators.py --once DEVICE FRAMEWORK
"""

import collections
import sys
import time

import common

import devtimer.ops
from devtimer.ops import _table
from devtimer.ops._catalogue import BUILT_IN


def budgets(framework):
    for category, budget in ("random", 45), (None, 600):
        began = time.perf_counter()
        results = devtimer.ops.run(category=category, framework=framework)
        seconds = time.perf_counter() - began
        statuses = collections.Counter(result.status for result in results)
        case = f"{framework} on {results[0].device}, {category or 'everything'}"
        met = seconds < budget and not statuses["error"] and not results.not_run
        common.verdict(case, f"{seconds:.0f} s, {dict(statuses)}", f"{budget} s, no error", met)
    print(*_table.notes(results.results, results.not_run), sep="\n")


def once(device, framework):
    """A category at a time, so that a pass which is cut short has still said something."""
    totals = collections.Counter()
    for category in dict.fromkeys(op.category for op in dict(BUILT_IN).values()):
        results = devtimer.ops.run(
            category=category, framework=framework, device=device, warmup=1, runs=3, timeout=15
        )
        counts = collections.Counter()
        for result in results:
            lacks_kernel = common.SIMULATED and result.status == "error"
            counts["not simulated" if lacks_kernel else result.status] += 1
            counts["bad clock"] += "bad" in (result.verdict, result.backward_verdict)
            if result.status == "error" and not lacks_kernel:
                print(f"  {result.name}: {result.note}")
        print(f"{category}:", ", ".join(f"{n} {status}" for status, n in (+counts).items()))
        totals += counts
    faults = totals["error"] + totals["bad clock"]
    common.verdict(f"{framework} on {device}", dict(totals), "no error or bad clock", not faults)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--once"]:
        once(*sys.argv[2:])
    else:
        for name in sys.argv[1:] or ["numpy", "torch", "dpnp"]:
            budgets(name)
    common.finish()
