"""Import time beside codetiming's, and memory after a million spans that nobody reads.

python benchmarks/footprint.py [DEVICE...]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import common

import devtimer
from devtimer.testing import SimulatedDevice


def import_seconds(statement, cache):
    """In a new process, with bytecode cached as it is after an install."""
    code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    environment = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", code]
    return float(subprocess.check_output(command, cwd=common.ROOT, env=environment))


def imports():
    statements = ("import codetiming", "import devtimer", "from devtimer import timed, profile")
    with tempfile.TemporaryDirectory() as cache:
        rounds = [[import_seconds(each, cache) for each in statements] for _ in range(31)]
    theirs, *medians = (statistics.median(times) for times in zip(*rounds, strict=True))
    for statement, ours in zip(statements[1:], medians, strict=True):
        figure = f"{ours * 1e3:.1f} ms against {theirs * 1e3:.1f} ms, {ours / theirs:.2f}x"
        common.verdict(statement, figure, "1x codetiming", ours <= theirs)


def unread_spans(device, count=1_000_000):
    devtimer.warmup(device)
    before, began = common.resident_mb(), time.perf_counter()
    for _ in range(count):
        with devtimer.timed(device, "span"):
            pass
    each, growth = (time.perf_counter() - began) / count, common.resident_mb() - before
    figure = f"{growth:+.1f} MB, at {each * 1e6:.1f} us a span"
    common.verdict(f"a million unread spans on {device}", figure, "20 MB", growth < 20)


if __name__ == "__main__":
    if not sys.argv[1:]:
        imports()
        SimulatedDevice("sim")
    for each_device in sys.argv[1:] or ["cpu", "sim", *devtimer.devices("dpctl")[:1]]:
        unread_spans(each_device)
    common.finish()
