"""A million spans on a real asynchronous device, under everything that a real job does.

    python benchmarks/soak.py dpctl|pocl [SPANS]
    python benchmarks/soak.py short DEVICE [SECONDS]
    python benchmarks/soak.py injection

Threads and asyncio tasks share queues, spans raise, a timer signal times and reports,
DataLoader workers fork, and another process keeps the host busy. The main thread ends steps, and
the monitor is on. It passes with no false alarm, no lost span, no hang and flat memory.

`short` does the same for ten seconds on any device, with the adapter's own work and no DataLoader.
`injection` is the long form of the tests of that name. On a simulated device, it disturbs each
kind of span at every line of its life.
"""

import asyncio
import collections
import contextlib
import faulthandler
import itertools
import os
import random
import signal
import subprocess
import sys
import threading
import time
import warnings

import common

import devtimer
from devtimer._process.state import state

THREADS, TASKS, ROUNDS = 3, 4, 20


def dpctl_queues():
    import dpctl
    import dpnp

    arrays = [dpnp.ones(4096, dtype="f4")]  # on the default queue, which has no profiling
    profiling = dpctl.SyclQueue(property=("in_order", "enable_profiling"))
    arrays.append(dpnp.ones(4096, dtype="f4", sycl_queue=profiling))
    lock = threading.Lock()  # dpnp's own ordering of work is shared between threads

    def launcher(x):
        def launch():
            with lock:
                return x + 1

        return launch

    return [(x.sycl_queue, launcher(x)) for x in arrays]


def any_queues(device):
    """The current stream, with work from a trivial kernel up to a backlog of many milliseconds."""
    devtimer.warmup(device)
    opened, stream = state.routes.resolve(device)
    adapter, launches, lock = opened.backend, itertools.count(), threading.RLock()

    def launch():
        with lock, contextlib.suppress(NotImplementedError):
            if next(launches) % 100:
                adapter.launch_trivial(stream)
            else:
                has_ended = adapter.launch_test_work(stream, 5)
                unfinished[:] = [*(each for each in unfinished if not each()), has_ended]

    unfinished = []  # each keeps its work's memory
    return [(device, launch)]


def pocl_queues():
    os.environ.pop("OCL_ICD_FILENAMES", None)
    sys.path.insert(0, str(common.ROOT / "examples" / "devtimer-opencl"))
    import numpy
    import pyopencl as cl
    from devtimer_opencl import OpenCLBackend

    devtimer.register_backend("pyopencl", OpenCLBackend, replace=True)
    context, size = cl.create_some_context(interactive=False), 1 << 18

    def queue_and_launch():
        queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, size)
        return queue, lambda: cl.enqueue_fill_buffer(queue, buffer, numpy.int32(1), 0, size)

    return [queue_and_launch(), queue_and_launch()]


class Items:
    def __len__(self):
        return 8

    @devtimer.profile(name="in a worker")
    def __getitem__(self, index):
        return sum(row["count"] for row in devtimer.snapshot().rows())


class Soak:
    def __init__(self, queues):
        self.queues, self.entered = queues, itertools.count()
        self.turns = itertools.cycle(queues)
        self.working = queues[0][0]
        self.signals, self.seeds = itertools.count(), itertools.count()

    def span(self, rng, name):
        queue, launch = rng.choice(self.queues)
        next(self.entered)
        return devtimer.timed(queue, name), launch if queue is self.working else bool

    def plain(self, count):
        rng = random.Random(next(self.seeds))
        for _ in range(count // 2):
            outer, launch = self.span(rng, "outer")
            try:
                with outer, self.span(rng, "inner")[0]:
                    luck = rng.random()
                    if luck < 0.05:
                        launch()
                    elif luck < 0.06:
                        raise KeyError
                    elif luck < 0.0605:
                        time.sleep(0.01)
                if luck > 0.999:
                    assert outer.elapsed >= 0
            except KeyError:
                pass

    async def task(self, count):
        rng = random.Random(next(self.seeds))
        for _ in range(count):
            span, launch = self.span(rng, "task")
            with span:
                rng.random() < 0.05 and launch()
                await asyncio.sleep(0)
            if rng.random() < 0.02:
                devtimer.step()

    async def tasks(self, count):
        await asyncio.gather(*(self.task(count // TASKS) for _ in range(TASKS)))

    def on_signal(self, *_):
        with self.span(random, "signal")[0]:
            pass
        if next(self.signals) % 50 == 0:
            devtimer.snapshot()

    def round(self, spans, forks):
        # Every queue gets spans, but one at a time gets work: see deadlock.py.
        self.working = next(self.turns)[0]
        share = spans // (THREADS + 1)
        threads = [threading.Thread(target=self.plain, args=(share,)) for _ in range(THREADS)]
        for thread in threads:
            thread.start()
        if forks:
            loader = sys.modules["torch"].utils.data.DataLoader
            items = loader(Items(), num_workers=2, multiprocessing_context="fork")
            assert max(items).item() < 8, "a worker inherited its parent's spans"
        asyncio.run(self.tasks(share))
        for thread in threads:
            thread.join()
        # With or without devtimer, dpnp's default queue keeps over 1 kB an operation until
        # something waits for it, as a real job does whenever it reads a result.
        for queue, _ in self.queues:
            opened, stream = state.routes.resolve(queue)
            stream.wait() if opened.name == "dpctl" else opened.synchronize(stream)


def main(runtime, spans=1_000_000):
    import torch

    torch.set_num_threads(1)
    soak = Soak({"dpctl": dpctl_queues, "pocl": pocl_queues}[runtime]())
    run(runtime, soak, itertools.repeat(int(spans) // ROUNDS, ROUNDS), forks=True)


def short(device, seconds=10):
    soak = Soak(any_queues(device))
    deadline = time.perf_counter() + float(seconds)
    rounds = itertools.takewhile(
        lambda n: n < 2 or time.perf_counter() < deadline, itertools.count()
    )
    run(device, soak, (4000 for _ in rounds), forks=False)


def run(runtime, soak, rounds, forks):
    sizes, blocks = [], []
    busy = subprocess.Popen(
        [sys.executable, "-c", f"import os\nwhile os.getppid() == {os.getpid()}: pass"]
    )
    began = time.perf_counter()
    try:
        with warnings.catch_warnings(record=True) as given:
            warnings.simplefilter("always", devtimer.BadClockWarning)
            devtimer.configure(monitor=True)
            signal.signal(signal.SIGALRM, soak.on_signal)
            signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
            for spans in rounds:
                faulthandler.dump_traceback_later(300, exit=True)
                soak.round(spans, forks)
                sizes.append(common.resident_mb())
                blocks.append(sys.getallocatedblocks())
            signal.setitimer(signal.ITIMER_REAL, 0)
            rows, samples = devtimer.snapshot().rows(), state.monitor.samples()
    finally:
        busy.kill()
        faulthandler.cancel_dump_traceback_later()
    totals = collections.Counter()
    for row in rows:
        totals.update({key: row[key] for key in ("count", "bad", "unverified", "skipped")})
    alarms = [str(w.message) for w in given if w.category is devtimer.BadClockWarning]
    half, every = len(sizes) // 2, len(sizes) // ROUNDS or 1
    entered, growth = next(soak.entered), max(sizes[half:]) - max(sizes[:half])
    print(f"{runtime}: {dict(totals)} in {time.perf_counter() - began:.0f} s", *alarms, sep="\n")
    print("A signal handler's span is skipped if it interrupts devtimer's own call to the runtime.")
    print("MB as it went:", *(f"{size:.0f}" for size in sizes[::every]))
    print("thousands of Python objects:", *(count // 1000 for count in blocks[::every]))
    common.verdict("false alarms", totals["bad"] + len(alarms), 0, not (totals["bad"] or alarms))
    common.verdict("lost spans", entered - totals["count"], 0, entered == totals["count"])
    common.verdict("the monitor's samples", samples.count, "some", samples.count > 0)
    common.verdict("memory in the second half", f"{growth:+.1f} MB", "under 10 MB", growth < 10)


def injection():
    sys.path.insert(0, str(common.ROOT / "tests"))
    from injection import DISTURBANCES, LIVES, inject

    failures, lines = [], 0
    threading.excepthook = failures.append
    for case in itertools.product(LIVES, DISTURBANCES, (False, True)):
        life, disturbance, listening = case
        state.renew()
        faulthandler.dump_traceback_later(1800, exit=True)
        try:
            lines += inject(life, disturbance, list, listening)
        except AssertionError as error:
            failures.append(error)
            print(*case, repr(error), flush=True)
    faulthandler.cancel_dump_traceback_later()
    common.verdict(f"failures at {lines} disturbed lines", len(failures), 0, not failures)


if __name__ == "__main__":
    mode = {"injection": injection, "short": short}.get(sys.argv[1])
    mode(*sys.argv[2:]) if mode else main(*sys.argv[1:])
    common.finish()
