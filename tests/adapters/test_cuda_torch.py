"""What only torch does on a GPU: autograd's threads, graphed layers and NCCL."""

import asyncio
import gc
import threading

import cuda_rigs
import pytest
from cuda_rigs import in_new_process
from support import rows

import devtimer

pytestmark = pytest.mark.cuda


def layer_that(torch, in_backward):
    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            assert ctx.saved_tensors
            in_backward()
            return grad

    return type("Layer", (torch.nn.Module,), {"forward": staticmethod(Function.apply)})()


def leaf(torch):
    return torch.ones(1, device="cuda", requires_grad=True)


def test_watched_layers_nest_across_autograds_own_thread(torch_gpu):
    torch, threads = torch_gpu.torch, set()

    def layer():
        return layer_that(
            torch, lambda: (threads.add(threading.get_ident()), torch_gpu.launch(0.1))
        )

    model = torch.nn.Sequential(layer(), torch.nn.Sequential(layer()))
    with devtimer.watch(model, depth=2):
        for _ in range(2):
            with devtimer.timed("cuda", "step"):
                y = model(leaf(torch))
                with devtimer.timed("cuda", "backward"):
                    y.backward(torch.ones_like(y))
    assert threading.get_ident() not in threads
    for name in "0", "1", "1/0":
        row = rows()[f"step/backward/{name}"]
        assert (row["device"], row["count"]) == ("cuda:0", 2)
        assert row["min"] > 0.06


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_a_span_in_a_backward_function_keeps_its_parent(torch_gpu, device):
    torch = torch_gpu.torch

    def in_backward():
        with devtimer.timed(name="kernel"), devtimer.timed(name="part"):
            torch_gpu.launch(0.01)

    def step(name):
        y = layer(layer(leaf(torch)))
        with devtimer.timed(device, name):
            y.backward(torch.ones_like(y))

    async def task():
        step("in a task")

    layer = layer_that(torch, in_backward)
    with devtimer.timed(device, "epoch"):
        for name in "a", "b", "a":
            step(name)
        asyncio.run(task())
        thread = threading.Thread(target=step, args=["in a thread"])
        thread.start(), thread.join()
    layer(leaf(torch)).backward()
    counts = {path: row["count"] for path, row in rows().items() if path.endswith("part")}
    assert counts == {
        "epoch/a/kernel/part": 4,
        "epoch/b/kernel/part": 2,
        "epoch/in a task/kernel/part": 2,
        "in a thread/kernel/part": 2,
        "kernel/part": 1,
    }


def test_a_recomputed_layer_does_not_walk_the_whole_graph(torch_gpu, monkeypatch):
    from torch.utils.checkpoint import checkpoint

    from devtimer._frameworks.torch.layers import calls

    torch, looks = torch_gpu.torch, []
    blocks = torch.nn.ModuleList(layer_that(torch, bool) for _ in range(32))
    x, number_of = leaf(torch), calls.node_number
    monkeypatch.setattr(calls, "node_number", lambda node: looks.append(1) or number_of(node))
    with devtimer.watch(blocks), torch.utils.checkpoint.set_checkpoint_early_stop(False):
        for block in blocks:
            x = checkpoint(block, x, use_reentrant=False, preserve_rng_state=False)
        x.backward(torch.ones_like(x))
    assert len(looks) <= 8 * 32
    counts = {row["count"] for path, row in rows().items() if path.startswith("backward/")}
    assert counts == {1}


@pytest.mark.parametrize("graphed", ["the model", "a layer"])
def test_a_watched_model_can_be_graphed(torch_gpu, graphed):
    torch = torch_gpu.torch

    class Scale(torch.nn.Module):
        def forward(self, x):
            return x * 2

    model = torch.nn.Sequential(Scale(), torch.nn.Sequential(Scale()))
    with devtimer.watch(model, depth=2):
        torch.cuda.make_graphed_callables(
            model if graphed == "the model" else model[1], (leaf(torch),)
        )
        devtimer.reset()
        for _ in range(3):
            with devtimer.timed("cuda", "step"):
                (y := model(leaf(torch))).backward()
    assert cuda_rigs.SIMULATED or y.item() == 4
    assert rows()["step" if graphed == "the model" else "step/1"]["count"] == 3
    assert not any(row["bad"] or row["skipped"] for row in rows().values())


def test_the_cache_flush_ignores_the_default_dtype(torch_gpu):
    torch, taken = torch_gpu.torch, []

    def note_the_memory():
        taken.append(torch.cuda.memory_allocated() - before)

    for dtype in torch.float32, torch.bfloat16:
        gc.collect()
        before = torch.cuda.memory_allocated()
        torch.set_default_dtype(dtype)
        try:
            devtimer.bench(note_the_memory, "cuda", cold=True, runs=2)
        finally:
            torch.set_default_dtype(torch.float32)
    cache = getattr(torch.cuda.get_device_properties(0), "L2_cache_size", 0)
    assert min(taken) >= 0.95 * max(taken) > 1.8 * cache


def test_gather_over_nccl_sends_from_the_device_in_use(torch_gpu, two_gpus, cudasim):
    """The simulator has no NCCL, so Gloo stands in for it under its name."""
    pytest.importorskip("msgspec")
    code = """
        import tempfile, cudasim, torch, torch.distributed as dist
        store = dist.FileStore(tempfile.mkdtemp() + "/store", 1)
        dist.init_process_group("gloo", store=store, rank=0, world_size=1)
        x, send = torch.empty(4, device="cuda:1"), dist.all_gather_object
        dist.get_backend_config = lambda group: "cuda:nccl"
        dist.all_gather_object = lambda *a, **k: (print(gpu.current_device()), send(*a, **k))
        devtimer.gather()
        print(gpu.current_device(), cudasim.counters().contexts)
    """
    assert in_new_process(torch_gpu, code).split()[-3:] == ["1", "0", "1"]


def test_gather_and_sharded_layers_over_real_nccl(torch_gpu):
    import torch.distributed.fsdp

    if cuda_rigs.SIMULATED or not hasattr(torch.distributed.fsdp, "fully_shard"):
        pytest.skip("needs a GPU, and torch 2.6 or later")
    code = """
        import importlib.util, tempfile, torch, torch.distributed as dist
        from torch.distributed.fsdp import fully_shard
        store = dist.FileStore(tempfile.mkdtemp() + "/store", 1)
        dist.init_process_group("nccl", store=store, rank=0, world_size=1)
        model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(2))).cuda()
        [fully_shard(module) for module in (*model, model)]
        with devtimer.watch(model):
            model(torch.ones(8, 8, device="cuda")).sum().backward()
        can_gather = importlib.util.find_spec("msgspec")
        profile = devtimer.gather(root=0) if can_gather else devtimer.snapshot()
        print("rows:", *sorted(row["path"] for row in profile.rows()))
        dist.destroy_process_group()
    """
    assert "rows: 0 1 backward/0 backward/1" in in_new_process(torch_gpu, code)
