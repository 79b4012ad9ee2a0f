"""The profiler's budgets: flat memory, a quick report, and merging that grows linearly."""

import io
import random
import tempfile
import time
from pathlib import Path

import common

import devtimer
from devtimer import Profile


def memory():
    devtimer.configure(trace=1000)
    devtimer.subscribe(lambda record: None, per="step")
    names, sizes = [f"span {number}" for number in range(100)], []
    for step in range(1, 100_001):
        for name in names:
            with devtimer.timed("cpu", name):
                pass
        devtimer.step()
        if step in (10_000, 100_000):
            sizes.append(common.resident_mb())
    growth = sizes[1] - sizes[0]
    common.verdict("from one to ten million spans", f"{growth:+.1f} MB", "flat", growth < 3)


def profile_of(rows):
    """Rows of 1,000 figures each, spread over about 150 of the histogram's buckets."""
    devtimer.reset()
    for number in range(rows):
        with devtimer.timed("cpu", f"group {number // 10}"):
            if number % 10:
                with devtimer.timed("cpu", f"span {number}"):
                    pass
    profile, rng = devtimer.snapshot(), random.Random(0)
    for statistics in profile._processes[0].rows.values():
        statistics.add([rng.lognormvariate(-6, 0.5) for _ in range(1000)])
    assert len(profile.rows()) == rows
    return profile


def report():
    profile = profile_of(1000)
    began = time.perf_counter()
    profile.report(io.StringIO())
    seconds = time.perf_counter() - began
    common.verdict("a first report of 1,000 rows", f"{seconds:.2f} s", "1 s", seconds < 1)


def merge():
    profile, times = profile_of(100), {}
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{rank}.json") for rank in range(1024)]
        for rank, file in enumerate(files):
            profile._processes[0].rank = rank
            profile.save(file)
        for ranks in 256, 1024:
            began = time.perf_counter()
            loaded = [Profile.load(file) for file in files[:ranks]]
            merging = time.perf_counter()
            (whole := Profile.merge(loaded)).rows()
            reporting = time.perf_counter()
            whole.report(io.StringIO())
            times[ranks] = (merging - began, reporting - merging, time.perf_counter() - reporting)
    load, merged, reported = times[1024]
    figure = f"{merged:.1f} s; loading the files {load:.1f} s, reporting {reported:.1f} s"
    common.verdict("merging 1,024 ranks of 100 rows", figure, "10 s", load + merged < 10)
    growth = sum(times[1024]) / sum(times[256])
    common.verdict("four times the ranks", f"{growth:.1f}x the time", "about 4x", growth < 5.5)


if __name__ == "__main__":
    report()
    merge()
    memory()
    common.finish()
