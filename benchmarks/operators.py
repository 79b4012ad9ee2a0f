"""The operator suite's budgets, or one quick pass that looks for errors and bad clocks.

python benchmarks/operators.py [FRAMEWORK...]
python benchmarks/operators.py --once DEVICE FRAMEWORK
"""

import collections
import contextlib
import importlib
import multiprocessing
import os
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


def try_each(names, device, framework, pipe):
    for name in names:
        result, *_ = devtimer.ops.run(
            name, framework=framework, device=device, warmup=1, runs=3, timeout=15
        )
        is_bad = "bad" in (result.verdict, result.backward_verdict)
        pipe.send(("bad clock" if is_bad else result.status, result.reason))


def outcomes(names, device, framework):
    """A name, a status and a note for each operator. One that crashes costs only itself."""
    forks = framework == "torch" and os.name == "posix"  # a new worker then need not import torch
    forks and importlib.import_module("torch")
    context = multiprocessing.get_context("fork" if forks else "spawn")
    while names:
        ours, theirs = context.Pipe(duplex=False)
        worker = context.Process(target=try_each, args=(names[:], device, framework, theirs))
        worker.start()
        theirs.close()
        with contextlib.suppress(EOFError):
            while names:
                outcome = ours.recv()
                yield names.pop(0), *outcome
        worker.join()
        if worker.exitcode > 0:
            sys.exit("The operators could not be run, for the cause above.")
        if names:
            yield names.pop(0), "error", f"the process ended with signal {-worker.exitcode}"


def once(device, framework):
    totals, names = collections.Counter(), list(dict(BUILT_IN))
    for done, (name, status, note) in enumerate(outcomes(names[:], device, framework), 1):
        lacks_kernel = status == "error" and common.SIMULATED  # it has no compiler and no cuBLAS
        totals["not simulated" if lacks_kernel else status] += 1
        if status in ("error", "bad clock") and not lacks_kernel:
            print(f"{name}: {status}, {note}")
        if not done % 50:  # so that a pass which is cut short has still said something
            print(f"{done} of {len(names)}: {dict(totals)}")
    faults = totals["error"] + totals["bad clock"]
    common.verdict(f"{framework} on {device}", dict(totals), "no error or bad clock", not faults)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--once"]:
        once(*sys.argv[2:])
    else:
        for name in sys.argv[1:] or ["numpy", "torch", "dpnp", "jax"]:
            budgets(name)
    common.finish()
