"""What `hide_launch` reads, beside Triton's `do_bench_cudagraph` where that is installed.

    python benchmarks/launch.py ADAPTER DEVICE      # such as: torch.cuda cuda:0

Each kernel follows a launcher that takes the host 20 µs. A simulated runtime's kernels have exact
lengths. A real kernel's length is not known, so there the check is that the reading stays the same
behind a launcher that is five times as slow.
"""

import functools
import importlib
import importlib.util
import sys
import time

import common

import devtimer

LAUNCHER = 20e-6


def kernels(adapter, device):
    """A name, a function that queues one kernel, and its seconds if they are known."""
    index = int(device.rpartition(":")[2]) if adapter != "dpctl" else 0
    if common.SIMULATED and adapter != "dpctl":
        for seconds in 2e-6, 10e-6:
            if adapter == "cupy":
                stream = importlib.import_module("cupy").cuda.get_current_stream()
                simulator = importlib.import_module("cudasim")
                launch = functools.partial(simulator.launch, stream, seconds)
            else:
                launch = functools.partial(sys.modules["torch"].cuda._sleep, int(seconds * 1e9))
            yield f"{seconds * 1e6:g} µs", launch, seconds
        return
    for size in 1 << 16, 1 << 20:
        if adapter == "dpctl":
            import dpctl.memory

            queue = dpctl.get_device_cached_queue(device.removeprefix("dpctl:"))
            pair = [dpctl.memory.MemoryUSMDevice(4 * size, queue=queue) for _ in range(2)]
            yield f"copy of {size}", functools.partial(copy_in_order, queue, *pair), None
            continue
        if adapter == "cupy":
            import cupy as xp

            with xp.cuda.Device(index):
                x = xp.ones(size, "float32")
        else:
            import torch as xp

            x = xp.ones(size, device=f"{adapter.removeprefix('torch.')}:{index}")
        yield f"negative of {size}", functools.partial(xp.negative, x, out=x), None


def copy_in_order(queue, target, source):
    from dpctl.utils import SequentialOrderManager

    order = SequentialOrderManager[queue]
    event = queue.memcpy_async(target, source, source.nbytes, order.submitted_events)
    order.add_event_pair(event, event)


def behind_a_launcher(launch, seconds):
    def function():
        ready = time.perf_counter() + seconds
        while time.perf_counter() < ready:
            pass
        launch()

    return function


def by_triton(function):
    """Triton replays a graph of the calls, so it too leaves their launch out."""
    import torch
    from triton.testing import do_bench_cudagraph

    with torch.cuda.stream(torch.cuda.Stream()):  # older releases refuse the default stream
        return do_bench_cudagraph(function, return_mode="median") / 1e3


def main(adapter, device):
    if not devtimer.devices(adapter):
        sys.exit(f"{adapter} has no device")
    has_triton = adapter == "torch.cuda" and importlib.util.find_spec("triton") is not None

    def read(function, **options):
        return devtimer.bench(function, device, max_time=0.5, **options).median

    for name, launch, length in kernels(adapter, device):
        function = behind_a_launcher(launch, LAUNCHER)
        hidden = read(function, hide_launch=True)
        cold = read(function, hide_launch=True, cold=True)
        figure = f"{hidden * 1e6:.2f} µs hidden, {cold * 1e6:.2f} cold, "
        figure += f"{read(function) * 1e6:.2f} with its launch"
        if has_triton:
            peer = by_triton(function)
            figure += f"; do_bench_cudagraph {peer * 1e6:.2f}, a ratio of {hidden / peer:.2f}"
        if length:
            is_near = all(abs(each / length - 1) <= 0.05 for each in (hidden, cold))
            common.verdict(name, figure, "within 5% of its length", is_near)
            continue
        slower = behind_a_launcher(launch, 5 * LAUNCHER)
        found = devtimer.compare(function, slower, device, hide_launch=True, threshold=0.1)
        figure += f"; {found.ratio:.2f}x behind the slower launcher"
        met = {"same": True, "inconclusive": None}.get(found.outcome, False)
        common.verdict(name, figure, "within 10% of itself", met)
    if adapter == "torch.cuda" and not has_triton:
        print("Triton is not installed, so do_bench_cudagraph was not run.")


if __name__ == "__main__":
    main(*sys.argv[1:])
    common.finish()
