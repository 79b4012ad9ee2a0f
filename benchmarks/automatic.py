"""What `devtimer run` and the budget cost a step that the host limits, beside two other profilers.

    python benchmarks/automatic.py [--seconds S] [--device cpu|cuda] [CASE ...]
    traceml run benchmarks/automatic.py --args traceml        needs `pip install traceml-ai`

Profiled and plain steps take turns in one process, in random order. A figure is the median, over
blocks of steps, of the ratio of their total times. devtimer's threads slow both kinds of step, so
their processor time is added, as if the program always had to wait for them.
"""

import argparse
import contextlib
import math
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import common
import torch
from torch import nn

import devtimer
from devtimer._process.state import state

TARGETS = {0.07: 0.01, 0.005: 0.02}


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


@contextlib.contextmanager
def everything_on(job):
    without = hooks()
    with tempfile.TemporaryDirectory() as folder, devtimer.auto():
        devtimer.configure(output=Path(folder, "run.json"))
        with_hooks = hooks()
        yield (
            (lambda: (without(), timed(job.step))[1]),
            (lambda: (with_hooks(), timed(job.step))[1]),
        )
        devtimer.configure(output="")
    without()


@contextlib.contextmanager
def thirty_spans(job):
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
    yield (
        lambda: timed(lambda: step(lambda *_: nothing)),
        lambda: timed(lambda: (step(devtimer.timed), devtimer.step())),
    )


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


CASES = {"run": everything_on, "spans": thirty_spans, "profiler": torch_profiler}


def measure(name, length, seconds, device):
    job, is_ours = job_of(length, device), name in ("run", "spans")
    devtimer.reset()
    devtimer.configure(budget=0.005)  # this is 1%, since each step also holds a plain one
    block = math.ceil(0.4 / length)
    with (CASES | {"traceml": traceml})[name](job) as (plain, profiled):
        for _ in range(130 if is_ours else 3):
            plain(), profiled()
        if state.settings.monitor:  # age it to its rate after a minute
            state.monitor._monitor._began -= 60
        ratios, lengths, began = [], [], time.perf_counter()
        threads_before = other_threads_time()
        while time.perf_counter() < began + (seconds if name != "profiler" else seconds / 4):
            totals = {plain: 0.0, profiled: 0.0}
            for _ in range(block):
                for kind in random.sample([plain, profiled], 2):
                    totals[kind] += kind()
            ratios.append(totals[profiled] / totals[plain] - 1)
            lengths.append(totals[plain] / block)
        threads = (other_threads_time() - threads_before) / (time.perf_counter() - began)
    ratios.sort()
    middle, reach = len(ratios) // 2, math.ceil(0.98 * len(ratios) ** 0.5)
    ends = (max(0, middle - reach), middle, min(middle + reach, len(ratios) - 1))
    low, figure, high = (ratios[at] + threads * is_ours for at in ends)
    case = f"{name}, {statistics.median(lengths) * 1e3:.1f} ms on {device}"
    words = f"{figure:+.2%}, from {low:+.2%} to {high:+.2%}"
    if is_ours:
        target = TARGETS[length]
        met = True if high < target else False if low > target else None
        common.verdict(case, f"{words}; {threads:.2%} is threads", f"{target:.0%}", met)
    else:
        print(f"       {case}: {words}", flush=True)


def other_threads_time():
    """The processor time of the monitor and the writer, without autograd's threads."""
    writer = state.lifecycle._writer
    threads = set(sys._current_frames()) - {state.journal.thread, *state.autograd_threads}
    return sum(time.clock_gettime(time.pthread_getcpuclockid(each)) for each in threads if writer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for name in arguments.cases:
        for length in list(TARGETS)[: 1 if name == "spans" else 2]:
            measure(name, length, arguments.seconds, arguments.device)
    common.finish()
