"""The monitor's conclusions on programs with known answers, and what it costs.

    python benchmarks/monitor.py lines | cost     these two need torch.cuda
    python benchmarks/monitor.py tapes FOLDER     so does this, with the recorded jobs in FOLDER
    python benchmarks/monitor.py short DEVICE     on any device, with the adapter's own work

Run it on a quiet machine. Each conclusion is drawn from six seconds, or from three with `short`.
"""

import contextlib
import importlib
import math
import random
import statistics
import sys
import time
from pathlib import Path

import common

import devtimer
from devtimer._monitor import thread as monitor_thread
from devtimer._process.state import state

SECONDS = 6
TAPES = {
    "v100-starved": None,
    "v100-fed": None,
    "v100-device-bound": "device",
    "a100-launch-bound": "host",
    "mi300x-all-reduce": "peers",
    "h100-close-behind": None,
}


def diagnosis_of(body, seconds=SECONDS):
    devtimer.configure(monitor=True)
    devtimer.reset()
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        body()
        devtimer.step()
    return devtimer.snapshot().diagnosis()


def first(lines):
    return f"{lines[0].function}, {lines[0].share:.0%}" if lines else "none"


def prepare_batch(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def lines():
    import torch

    sys.path[:0] = [str(common.ROOT / "tests"), str(common.ROOT / "tests" / "adapters")]
    gpu, loss = importlib.import_module("cuda_rigs").TorchRig(), torch.zeros(1, device="cuda")
    gpu.launch(1e-3)

    def read_loss():
        return loss.item()

    def nap():
        time.sleep(0.03)

    found = diagnosis_of(lambda: (prepare_batch(0.002), gpu.launch(0.003), read_loss()))
    figure = f"dry {found.dry:.0%}; first dry line: {first(found.dry_lines)}"
    is_named = first(found.dry_lines).startswith("prepare_batch")
    common.verdict("2 ms of Python in a 5 ms step", figure, "prepare_batch", is_named)
    figure = first(found.sync_lines)
    common.verdict("its .item() as a sync", figure, "read_loss", figure.startswith("read_loss"))

    found = diagnosis_of(lambda: (gpu.launch(0.05), nap(), read_loss()))
    names = [line.function for line in found.sync_lines]
    figure = f"{found.limit}; syncs in {names}, {first(found.sync_lines)}"
    is_right = (found.limit, names) == ("device", ["read_loss"])
    common.verdict("50 ms of kernels, a sleep and .item()", figure, "only read_loss", is_right)

    found = diagnosis_of(lambda: (gpu.launch(0.02), nap()))
    figure = f"{found.limit}; dry {found.dry:.0%}; syncs: {first(found.sync_lines)}"
    is_right = (found.limit, found.sync_lines) == ("host", [])
    common.verdict("a sleep that outlasts the kernels", figure, "host, and no sync", is_right)


def tapes(folder):
    if not Path(folder, "replay.py").exists():
        sys.exit(f"The recorded jobs are other people's data, and are not in {folder}. None ran.")
    sys.path.insert(0, folder)
    replay = importlib.import_module("replay")

    @contextlib.contextmanager
    def step():
        yield
        devtimer.step()

    def peers():
        return devtimer.timed("cuda", "all_reduce")

    devtimer.configure(monitor=True)
    for name, limit in TAPES.items():
        replay.play(Path(folder, f"{name}.json.gz"), 0.01, step, peers)
        devtimer.reset()
        truth = replay.play(Path(folder, f"{name}.json.gz"), SECONDS, step, peers)["dry"]
        found = devtimer.snapshot().diagnosis()
        figure = f"{found.dry:.1%} +/-{found.dry_error:.1%} against {truth:.1%}; {found.limit}"
        is_right = abs(found.dry - truth) <= 0.08 and limit in (None, found.limit)
        is_right &= (name, found.limit) != ("h100-close-behind", "host")
        common.verdict(f"{name}, dry", figure, f"8 points{f'; {limit}' * bool(limit)}", is_right)


def cost(rounds=60):
    """Turns in random order. The monitor is aged to its final rate."""
    import torch

    x = torch.zeros(64, device="cuda")

    def turn(seconds=monitor_thread._LAST_GAP):
        began, count = time.perf_counter(), 0
        while time.perf_counter() < began + seconds:
            for _ in range(20):
                x.add_(1)
                sum(range(200))
            count += 1
        return (time.perf_counter() - began) / count

    def monitored(age):
        devtimer.configure(monitor=True)
        state.monitor._monitor._began = time.monotonic() - age
        time.sleep(
            random.uniform(0, monitor_thread._LAST_GAP) if age else 0
        )  # to any phase of its cycle
        try:
            return turn()
        finally:
            devtimer.configure(monitor=False)

    def plain():
        time.sleep(random.uniform(0, monitor_thread._LAST_GAP))
        return turn()

    def profiled():
        kinds = torch.profiler.ProfilerActivity
        with torch.profiler.profile(activities=[kinds.CPU, *[kinds.CUDA] * (not common.SIMULATED)]):
            return turn(0.05)

    cases = {"plain": plain, "late": lambda: monitored(100), "early": lambda: monitored(0)}
    times = {name: [] for name in cases}
    for _ in range(int(rounds)):
        for name in random.sample(list(cases), len(cases)):
            times[name].append(cases[name]())
    pairs = [(plain(), profiled()) for _ in range(5)]  # last, since its hooks may stay behind
    print(f"torch.profiler: {statistics.median(b / a - 1 for a, b in pairs):+.0%}")
    slowdowns = {
        name: sorted(a / b - 1 for a, b in zip(times[name], times["plain"], strict=True))
        for name in ("early", "late")
    }
    print(f"the monitor in its first seconds: {statistics.median(slowdowns['early']):+.1%}")
    late, reach = slowdowns["late"], math.ceil(0.98 * len(times["late"]) ** 0.5)
    low, high = (
        late[max(0, len(late) // 2 - reach)],
        late[min(len(late) // 2 + reach, len(late) - 1)],
    )
    figure = f"{statistics.median(late):+.2%}, from {low:+.2%} to {high:+.2%}"
    met = True if high < 0.005 else False if low > 0.005 else None
    common.verdict("the monitor at its final rate", figure, "0.5%", met)
    # That is near the noise of the machine. The early rate is far above it, and scales.
    scaled = (
        statistics.median(slowdowns["early"]) * monitor_thread._FIRST_GAP / monitor_thread._LAST_GAP
    )
    common.verdict("the same, scaled from the early rate", f"{scaled:+.2%}", "0.5%", scaled < 0.005)


def device_work(backend, stream):
    """A function that queues about so many milliseconds of work.

    A hold is preferred. Test work takes many launches, and so the host may be what limits it.
    """
    try:
        hold = backend.stream_holder(stream)
    except NotImplementedError:
        return lambda amount: backend.launch_test_work(stream, amount)
    return lambda amount: hold(amount * 1e-3)


def short(device):
    devtimer.warmup(device)
    opened, stream = state.routes.resolve(device)
    queue_work = device_work(opened.backend, stream)

    def work_and_wait(amount):
        with devtimer.timed(device, "work"):
            _in_use = queue_work(amount)  # its memory must outlive the work
            opened.synchronize(stream)

    amount = 1
    while True:  # until the work takes 20 ms
        work_and_wait(amount)
        began = time.perf_counter()
        work_and_wait(amount)
        if time.perf_counter() - began > 0.02:
            break
        amount *= 2
    cases = {
        "device": lambda: work_and_wait(amount),
        "host": lambda: (work_and_wait(1), time.sleep(0.1)),
    }
    for limit, body in cases.items():
        found = diagnosis_of(body, 3)
        print(found.text)
        # "Unknown" is the right answer on a busy machine, and a CPU device keeps it busy.
        met = None if found.limit is None else found.limit == limit
        common.verdict(f"a loop that the {limit} limits", found.limit, limit, met)


if __name__ == "__main__":
    {"lines": lines, "tapes": tapes, "cost": cost, "short": short}[sys.argv[1]](*sys.argv[2:])
    common.finish()
