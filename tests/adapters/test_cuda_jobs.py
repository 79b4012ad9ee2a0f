"""Counts, memory, automatic phases and hangs on torch.cuda and CuPy."""

import time

import pytest
from support import rows

import devtimer
from devtimer._process.state import state

pytestmark = pytest.mark.cuda


def test_a_count_does_not_wait_for_its_device(gpu):
    if gpu.framework == "torch":
        value = __import__("torch").tensor([5]).cuda()
    else:
        value = __import__("cupy").asarray([5])
    devtimer.count(tokens=value)  # the first copy allocates pinned memory
    devtimer.snapshot()
    gpu.launch(1.0)
    began = time.perf_counter()
    devtimer.count(tokens=value)
    devtimer.step()
    assert time.perf_counter() - began < 0.5
    assert devtimer.snapshot()._processes[0].counts == {"tokens": 10}


def test_memory_is_read_and_its_peak_is_not_reset(torch_gpu):
    import torch

    kept = [torch.empty(50 << 20, dtype=torch.uint8, device="cuda").numel()]
    peak = torch.cuda.max_memory_allocated()
    for _ in range(5):
        with torch_gpu.timed("cuda"):
            kept.append(torch.empty(1 << 20, dtype=torch.uint8, device="cuda"))
        devtimer.step()
    (memory,) = devtimer.snapshot()._processes[0].memory
    assert memory.peak == peak == torch.cuda.max_memory_allocated()
    assert memory.in_use[-1] - memory.in_use[0] == 3 << 20


def test_phases_are_on_the_device_and_the_last_wait_is_apart(torch_gpu, tmp_path, caplog):
    import torch
    import torch.distributed as dist

    def queue_the_wait(gradient):
        torch_gpu.launch(0.02)
        torch.autograd.Variable._execution_engine.queue_callback(lambda: torch_gpu.launch(0.04))

    class Net(torch.nn.Module):
        def forward(self, x):
            torch_gpu.launch(0.01)
            return x * self.weight

    net, x = Net(), torch.ones(4, device="cuda")
    net.weight = torch.nn.Parameter(torch.ones(4, device="cuda"))
    net.weight.register_hook(queue_the_wait)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1, foreach=False)
    dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        with devtimer.auto():
            for _ in range(12):
                net(x).backward(x), optimizer.step()
    finally:
        dist.destroy_process_group()
    found = rows()
    assert {(row["device"], row["count"]) for row in found.values()} == {("cuda:0", 12)}
    for name, seconds in ("forward", 0.01), ("backward", 0.02), ("peers", 0.04):
        assert found[name]["p50"] == pytest.approx(seconds, rel=0.3)
        assert found[name]["per_step"] == pytest.approx(seconds, rel=0.5)
    assert "devtimer may miss" not in caplog.text


def test_a_stuck_device_names_its_span(gpu):
    devtimer.configure(monitor=True, hang_after=0.6)
    for name, seconds in ("before", 1e-3), ("stuck", 2.5), ("after", 1e-3):
        with gpu.timed("cuda", name):
            gpu.launch(seconds)
    gpu.synchronize()
    stall = state.monitor.stalls()[0]
    assert (stall.device, stall.device_span, stall.line.function) == (
        "cuda:0",
        "stuck",
        "synchronize",
    )
