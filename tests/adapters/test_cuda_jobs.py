"""Counts, memory, automatic phases and hangs on torch.cuda and CuPy."""

import threading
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


def test_a_driver_that_blocks_does_not_silence_the_process(gpu):
    devtimer.configure(monitor=True, hang_after=0.8)
    data, ticks, is_over = gpu.array(0), [], threading.Event()

    def tick():
        while not is_over.wait(0.1):
            ticks.append(state.monitor.look_for_a_stall())  # as the thread that saves does

    with gpu.timed("cuda", "stuck"):
        gpu.launch(3)
    (thread := threading.Thread(target=tick)).start()
    gpu.to_host(data), gpu.synchronize()
    is_over.set(), thread.join()
    (stall,) = state.monitor.stalls()
    assert (stall.device, stall.device_span in ("stuck", "")) == ("cuda:0", True)
    assert len(ticks) > 5


def slow_layers(gpu, count):
    import torch

    class Work(torch.autograd.Function):
        forward = staticmethod(lambda _, x: (gpu.launch(1e-3), x.clone())[1])
        backward = staticmethod(lambda _, gradient: (gpu.launch(1e-3), gradient)[1])

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(64, device="cuda"))

        def forward(self, x):
            return Work.apply(x * self.weight)

    return torch.nn.Sequential(*(Layer() for _ in range(count)))


@pytest.mark.parametrize("slow", ["gather", "reduce"])
@pytest.mark.parametrize("version", [1, 2])
def test_fsdps_waits_on_the_device_are_for_peers(torch_gpu, monkeypatch, version, slow):
    """The collectives are doubles. Like NCCL's, they are kernels, and do not block the host."""
    import torch
    import torch.distributed as dist
    from torch.distributed import fsdp
    from torch.testing._internal.distributed.fake_pg import FakeStore

    collectives = {
        "gather": ("_allgather_base", "all_gather_single"),
        "reduce": ("_reduce_scatter_base", "reduce_scatter_single"),
    }
    for kind, names in collectives.items():
        seconds = 0.02 if kind == slow else 1e-4
        for name in names:
            double = lambda *_, seconds=seconds, **__: torch_gpu.launch(seconds)  # noqa: E731
            monkeypatch.setattr(dist.ProcessGroup, name, double, raising=False)
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        net, x = slow_layers(torch_gpu, 4), torch.ones(64, device="cuda")
        if version == 1:
            net = fsdp.FullyShardedDataParallel(
                net, auto_wrap_policy=fsdp.wrap.ModuleWrapPolicy([type(net[0])])
            )
        else:
            [fsdp.fully_shard(module) for module in (*net, net)]
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1, foreach=False)
        with devtimer.auto():
            for _ in range(10):
                net(x).backward(x), optimizer.step(), optimizer.zero_grad()
                torch_gpu.synchronize()
    finally:
        dist.destroy_process_group()
    found = rows()
    assert found["peers"]["share"] > 0.6 > 0.3 > found["forward"]["share"]
    assert found["backward"]["share"] < 0.3
    assert devtimer.snapshot().diagnosis().limit == "peers"


@pytest.mark.parametrize("captured", ["a step", "its passes", "a forward"])
def test_a_replay_has_a_row_and_is_the_step_if_nothing_else_is(torch_gpu, captured):
    import torch

    net, x = slow_layers(torch_gpu, 5), torch.ones(64, device="cuda")
    with devtimer.auto():
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1, foreach=False)
        with torch.cuda.stream(torch.cuda.Stream()):
            net(x).backward(x), optimizer.step()
        torch_gpu.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = net(x)
            captured == "a forward" or y.backward(x)
            captured == "a step" and optimizer.step()
        devtimer.reset()
        for number in range(40):
            graph.replay()
            if captured == "its passes" and number % 2:
                optimizer.step()
    profile, replay = devtimer.snapshot(), rows()["replay"]
    assert (replay["count"], replay["device"]) == (40, "cuda:0")
    assert replay["p50"] == pytest.approx(0.005 if captured == "a forward" else 0.01, rel=0.3)
    assert profile._processes[0].steps == (20 if captured == "its passes" else 40)
    assert profile._processes[0].counts == {}
