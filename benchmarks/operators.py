"""The operator suite's budgets: python benchmarks/operators.py [FRAMEWORK...]"""

import collections
import sys
import time

import common

import devtimer.ops
from devtimer.ops import _table

if __name__ == "__main__":
    for framework in sys.argv[1:] or ["numpy", "torch", "dpnp"]:
        for category, budget in ("random", 45), (None, 600):
            began = time.perf_counter()
            results = devtimer.ops.run(category=category, framework=framework)
            seconds = time.perf_counter() - began
            statuses = collections.Counter(result.status for result in results)
            case = f"{framework} on {results[0].device}, {category or 'everything'}"
            met = seconds < budget and not statuses["error"] and not results.not_run
            common.verdict(case, f"{seconds:.0f} s, {dict(statuses)}", f"{budget} s, no error", met)
        print(*_table.notes(results.results, results.not_run), sep="\n")
    common.finish()
