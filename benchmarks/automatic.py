"""What `devtimer run` costs a step that the host limits, beside two other profilers.

    python benchmarks/automatic.py [--seconds S] [--device cpu|cuda] [CASE ...]
    traceml run benchmarks/automatic.py --args traceml        needs `pip install traceml-ai`

Profiled and plain steps take turns in one process, in random order. A figure is the median, over
blocks of steps, of the ratio of their total times. A median would miss work that is done seldom, so
two kinds are added in full: the readings of the log, and the processor time of devtimer's threads,
as if the program always had to wait for them.

The case `start` gives the first ten seconds, in new processes. There, runs of steps take turns, the
monitor runs only beside the profiled ones, and a figure is the ratio of the two totals. The case
`memory` trains one layer for a million steps.
"""

import argparse
import contextlib
import math
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import common
import torch
from torch import nn

import devtimer
from devtimer._process.state import state
from devtimer._spans import upkeep

TARGETS = {0.07: {"cpu": 0.005, "cuda": 0.005}, 0.005: {"cpu": 0.015, "cuda": 0.03}}
START_TARGET, START_SECONDS, STARTS = 0.03, 10, 7
readings = []  # the seconds of each reading of the log on the program's thread
read_and_deliver = upkeep._read_and_deliver


class Layer(nn.Module):
    """It has no matrix product, which the simulated runtime lacks."""

    def __init__(self):
        super().__init__()
        self.scale, self.activation = nn.Parameter(torch.ones(32)), nn.Tanh()

    def forward(self, x):
        return self.activation(x * self.scale)


class Job:
    def __init__(self, layers, device):
        self.model = nn.Sequential(*(Layer() for _ in range(layers))).to(device)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3, foreach=False)
        self.device, row = device, torch.ones(32)
        endless = torch.utils.data.RandomSampler(range(8), replacement=True, num_samples=10**9)
        self.batches = iter(torch.utils.data.DataLoader([row] * 8, batch_size=8, sampler=endless))

    def step(self):
        self.model(next(self.batches).to(self.device)).mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def job_of(seconds, device):
    layers = 30
    for _ in range(3):
        job = Job(layers, device)
        took = statistics.median(timed(job.step) for _ in range(15))
        layers = max(1, round(layers * seconds / took))
    return Job(layers, device)


def hooks():
    """The things that automatic phases change in a step, so that they can be swapped quickly."""
    optimizers = sys.modules["torch.optim.optimizer"]
    places = [
        (nn.Module, "__call__"),
        (torch.autograd, "_engine_run_backward"),
        (torch.utils.data.dataloader._BaseDataLoaderIter, "__next__"),
        (optimizers, "_global_optimizer_pre_hooks"),
        (optimizers, "_global_optimizer_post_hooks"),
    ]
    values = [getattr(*place) for place in places]
    values = [each.copy() if isinstance(each, dict) else each for each in values]

    def put():
        for place, value in zip(places, values, strict=True):
            setattr(*place, value)

    return put


def timed_without_readings(action):
    before = len(readings)
    return timed(action) - sum(readings[before:])


def note_readings():
    def read(**options):
        readings.append(timed(lambda: read_and_deliver(**options)))

    upkeep._read_and_deliver = read


@contextlib.contextmanager
def everything_on(job):
    without = hooks()
    with tempfile.TemporaryDirectory() as folder, devtimer.auto():
        devtimer.configure(output=Path(folder, "run.json"))
        with_hooks = hooks()
        yield (
            (lambda: (without(), timed(job.step))[1]),
            (lambda: (with_hooks(), timed_without_readings(job.step))[1]),
        )
        devtimer.configure(output="")
    without()


@contextlib.contextmanager
def thirty_spans_under_a_budget(job):
    def step(span):
        x = next(job.batches).to(job.device)
        for number, part in enumerate(parts):
            with span(job.device, names[number]):
                x = part(x)
        with span(job.device, "backward"):
            x.mean().backward()
        with span(job.device, "optimizer"):
            job.optimizer.step(), job.optimizer.zero_grad()

    parts = [job.model[number::28] for number in range(28)]
    names, nothing = [f"part {number}" for number in range(28)], contextlib.nullcontext()
    devtimer.configure(budget=0.005)  # this is 1%, since each step also holds a plain one
    yield (
        lambda: timed(lambda: step(lambda *_: nothing)),
        lambda: timed_without_readings(lambda: (step(devtimer.timed), devtimer.step())),
    )
    devtimer.configure(budget="off")


@contextlib.contextmanager
def torch_profiler(job):
    def profiled():
        kinds = torch.profiler.ProfilerActivity
        on_device = job.device != "cpu" and not common.SIMULATED
        with torch.profiler.profile(activities=[kinds.CPU, *[kinds.CUDA] * on_device]):
            return timed(job.step)

    yield (lambda: timed(job.step)), profiled


@contextlib.contextmanager
def traceml(job):
    """Its hooks and threads stay for the plain steps too, which favours it."""
    import traceml_ai

    def step():
        with traceml_ai.trace_step(job.model):
            job.step()

    traceml_ai.init(mode="auto")
    yield (lambda: timed(job.step)), (lambda: timed(step))


CASES = {"run": everything_on, "budget": thirty_spans_under_a_budget, "profiler": torch_profiler}


def measure(name, length, seconds, device):
    job, is_ours = job_of(length, device), name in ("run", "budget")
    devtimer.reset()
    block = math.ceil(0.1 / length)
    with (CASES | {"traceml": traceml})[name](job) as (plain, profiled):
        for _ in range(130 if is_ours else 3):
            plain(), profiled()
        if state.settings.monitor:  # age it to its final rate
            state.monitor._monitor._began -= 100
            state.lifecycle._writer._first_saved -= 100
        ratios, lengths, began = [], [], time.perf_counter()
        threads_before = other_threads_time()
        readings.clear()
        while time.perf_counter() < began + (seconds if name != "profiler" else seconds / 4):
            totals = {plain: 0.0, profiled: 0.0}
            for _ in range(block):
                for kind in random.sample([plain, profiled], 2):
                    totals[kind] += kind()
            ratios.append(totals[profiled] / totals[plain] - 1)
            lengths.append(totals[plain] / block)
        threads = (other_threads_time() - threads_before) / (time.perf_counter() - began)
    reading = sum(readings) / (block * sum(lengths))
    ratios.sort()
    middle, reach = len(ratios) // 2, math.ceil(0.98 * len(ratios) ** 0.5)
    ends = (max(0, middle - reach), middle, min(middle + reach, len(ratios) - 1))
    low, figure, high = (ratios[at] + (threads + reading if is_ours else 0) for at in ends)
    case = f"{name}, {statistics.median(lengths) * 1e3:.1f} ms on {device}"
    words = f"{figure:+.2%}, from {low:+.2%} to {high:+.2%}"
    if is_ours:
        target = 0.01 if name == "budget" else TARGETS[length][device]
        met = True if high < target else False if low > target else None
        words += f"; {reading:.2%} is reading and {threads:.2%} threads"
        common.verdict(case, words, f"{target:.1%}", met)
    else:
        print(f"       {case}: {words}", flush=True)


def processor_time(threads):
    return sum(time.clock_gettime(time.pthread_getcpuclockid(each)) for each in threads)


def other_threads_time():
    """That of the monitor and the writer, which `threading` does not list."""
    listed = {each.ident for each in threading.enumerate()}
    return processor_time(set(sys._current_frames()) - listed) if state.lifecycle._writer else 0.0


def one_start(device):
    """All from `auto()` on counts, with the imports and the first use of the device."""
    job, without, folder = job_of(0.005, device), hooks(), tempfile.mkdtemp()

    def twenty_steps():
        return timed(lambda: [job.step() for _ in range(20)])

    def begin():
        devtimer.auto(), devtimer.configure(output=Path(folder, "run.json"))

    profiled, plain, with_hooks = timed(begin), 0.0, hooks()
    while profiled < START_SECONDS:
        profiled += twenty_steps()
        without(), state.monitor.stop()
        plain += (seconds := twenty_steps())
        state.monitor._monitor._began += seconds
        with_hooks(), state.monitor.refresh()
    print((profiled + processor_time([state.lifecycle._writer._ident])) / plain - 1)


def memory(device):
    job, sizes = Job(1, device), []
    with tempfile.TemporaryDirectory() as folder, devtimer.auto():
        devtimer.configure(output=Path(folder, "run.json"))
        for number in range(1, 1_000_001):
            job.step(), readings.clear()
            if number in (100_000, 1_000_000):
                sizes.append(common.resident_mb())
        devtimer.configure(output="")
    growth = sizes[1] - sizes[0]
    case = f"from 100,000 to a million steps on {device}"
    common.verdict(case, f"{growth:+.1f} MB", "flat", growth < 3)


def starts(device):
    command = [sys.executable, __file__, "--device", device, "one-start"]
    figures = sorted(float(subprocess.check_output(command)) for _ in range(STARTS))
    figure = statistics.median(figures)
    words = f"{figure:+.2%}, from {figures[0]:+.2%} to {figures[-1]:+.2%} in {STARTS} processes"
    case = f"the first {START_SECONDS} s, 5 ms on {device}"
    common.verdict(case, words, f"{START_TARGET:.0%}", figure < START_TARGET)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=[*CASES, "start", "memory"])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--step", type=float, choices=TARGETS, help="only this length, in seconds")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    note_readings()
    whole_runs = {"start": starts, "one-start": one_start, "memory": memory}
    for name in arguments.cases:
        if name in whole_runs:
            whole_runs[name](arguments.device)
            continue
        lengths = [arguments.step] if arguments.step else list(TARGETS)
        for length in lengths[:1] if name == "budget" else lengths:
            measure(name, length, arguments.seconds, arguments.device)
    common.finish()
