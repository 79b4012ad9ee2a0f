"""The profiler's budgets: flat memory, a quick report, linear merging and a bounded history.

python benchmarks/profiles.py [week | equal_ranks | report | merge | views | memory ...]
"""

import contextlib
import dataclasses
import importlib
import io
import random
import sys
import tempfile
import time
from pathlib import Path

import common

import devtimer
from devtimer import Profile, _cli
from devtimer._process.state import state
from devtimer._steps.step import Division, Step

sys.path.insert(0, str(common.ROOT / "tests" / "profiles"))
jobs = importlib.import_module("jobs")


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


def week(steps=7 * 24 * 36_000):
    """A week of 100 spans at ten steps a second. Real spans fill the rows, and every 16th step of
    the week is then given to the history, which leaves it with the windows of the whole week."""
    devtimer.reset()
    before, rng = common.resident_mb(), random.Random(0)
    names = [f"model.layers.{number}.attention" for number in range(100)]
    for _ in range(3000):
        for name in names:
            with devtimer.timed("cpu", name):
                pass
        devtimer.step()
    divisions = [Division() for _ in range(64)]
    for division in divisions:  # each has its own times on both clocks, as device spans have
        division.cost = {name: rng.expovariate(1000) for name in names}
        division.host = {name: rng.expovariate(1000) for name in names}
    devtimer.snapshot()
    history = state.reader.all_series[-1].history
    for place in (*range(3008, steps - 8192, 16), *range(steps - 8192, steps)):
        step = Step(place, 0.0, has_start=True)
        step.place, step.seconds, step.division = place, 0.1, rng.choice(divisions)
        history.add(step)
    profile = devtimer.snapshot()
    growth = common.resident_mb() - before
    for statistics in profile._processes[0].rows.values():
        statistics.add([rng.lognormvariate(-7, 1.5) for _ in range(20_000)])
    with tempfile.TemporaryDirectory() as folder:
        profile.save(file := Path(folder, "week.json"))
        size = file.stat().st_size / 1e6
    common.verdict("a week's history in memory", f"{growth:.1f} MB", "50 MB", growth < 50)
    common.verdict("its file", f"{size:.2f} MB", "2 MB", size < 2)


def views():
    for spans in 6, 20:
        views_of(spans)


def views_of(spans):
    """Each rank has a full history. For `top`, every file has changed."""
    rng = random.Random(0)
    names = [f"span {number}x{number}" for number in range(spans - 1)] + ["all_reduce"]
    kinds = [
        jobs.process_of({name: rng.expovariate(300) for name in names} for _ in range(20_000))
        for _ in range(8)
    ]
    processes = [dataclasses.replace(rng.choice(kinds), rank=rank) for rank in range(1024)]
    with tempfile.TemporaryDirectory() as folder:
        for process in processes[:256]:
            Profile([process]).save(Path(folder, f"run-{process.rank}.json"))
        began = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            _cli.main(["top", "--once", folder])
    seconds = time.perf_counter() - began
    common.verdict(
        f"top, refreshing 256 ranks of {spans} spans", f"{seconds:.2f} s", "2 s", seconds < 2
    )
    Profile(processes).report(page := io.StringIO(), format="html")
    size = len(page.getvalue()) / 1e6
    common.verdict("the HTML page of 1,024 ranks", f"{size:.2f} MB", "5 MB", size < 5)


def equal_ranks():
    rng = random.Random(0)
    for ranks, count in (8, 500), (16, 300), (64, 200), (512, 100):
        steps = (rng.choice([30, 60, 200]) for _ in range(count))
        named = sum(bool(jobs.equal_ranks(ranks, rng, each).stragglers()) for each in steps)
        case = f"jobs of {ranks} equal ranks that name one"
        common.verdict(case, f"{named} of {count}", "5%", named <= 0.05 * count)


if __name__ == "__main__":
    for case in week, equal_ranks, report, merge, views, memory:
        if case.__name__ in sys.argv[1:] or not sys.argv[1:]:
            case()
    common.finish()
