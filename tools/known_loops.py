"""Run torch.cuda loops whose answers are known under `devtimer run`, and check what it finds.

    python tools/known_loops.py [nccl | graph | compile | scaler | copy]...

Each loop times itself, and its profile is held against that. It needs neither msgspec nor rich.
"""

import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))
SIMULATED = "CUDASIM_KIND" in os.environ
STEPS, KERNEL = 80, 0.02
# For each loop, the row that has its kernel, and the rows that must have a span in every step.
PHASES = ("forward", "backward", "optimizer")
LOOPS = {
    "nccl": ("forward", (*PHASES, "peers")),
    "graph": ("replay", ("replay",)),
    "compile": ("forward", PHASES),
    "scaler": ("forward", PHASES),
    "copy": ("forward", ("forward",)),
}


def make_step(name, folder):
    import torch

    sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tests" / "adapters")]
    gpu = importlib.import_module("cuda_rigs").TorchRig()
    gpu.launch(1e-3)

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(64, device="cuda"))

        def forward(self, x):
            self.launch(KERNEL)
            return (x * self.weight).sin()

    net, x = Net(), torch.ones(64, device="cuda")
    net.launch = torch.compiler.disable(gpu.launch) if name == "compile" else gpu.launch
    if name == "copy":
        return torch.no_grad()(lambda: (net(x).cpu(), gpu.synchronize()))
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-3, foreach=False)
    scaler = torch.amp.GradScaler("cuda", enabled=name == "scaler")
    if name == "nccl":
        store = torch.distributed.FileStore(f"{folder}/store", 1)
        backend = "gloo" if SIMULATED else "nccl"  # the simulator has no NCCL
        torch.distributed.init_process_group(backend, store=store, rank=0, world_size=1)
        net = torch.nn.parallel.DistributedDataParallel(net)
    if name == "compile":  # the default back end needs a compiler, and a minute
        net = torch.compile(net, backend="aot_eager")

    def step():
        optimizer.zero_grad()
        scaler.scale(net(x)).backward(x)
        scaler.step(optimizer), scaler.update()

    if name == "graph":
        with torch.cuda.stream(torch.cuda.Stream()):
            step()
        gpu.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step()
        return lambda: (graph.replay(), gpu.synchronize())
    return lambda: (step(), gpu.synchronize())


def loop(name, folder):
    step, lengths = make_step(name, folder), []
    for _ in range(STEPS):
        began = time.perf_counter()
        step()
        lengths.append(time.perf_counter() - began)
    Path(folder, "truth").write_text(json.dumps(statistics.median(lengths)))


def check(name):
    from devtimer import Profile
    from devtimer._supervisor.job import Options, SupervisedJob

    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "--loop", name, folder]
        job = SupervisedJob(command, {"DEVTIMER_MONITOR": "1"}, Options())
        status = job.wait()
        processes = job.conclude(status)
        job.close()
        if status:
            print(f"MISSED {name}: the loop itself ended with status {status}")
            return 1
        truth = json.loads(Path(folder, "truth").read_text())
    profile, (busiest, in_every_step) = Profile(processes), LOOPS[name]
    rows, found = {row["path"]: row for row in profile.rows()}, profile.diagnosis()
    (step,), kernel = processes[0].step_times.quantiles(0.5), rows.get(busiest, {}).get("p50", 0)
    steps = STEPS + 2 * (name == "graph")  # its warm-up and its capture
    checks = {  # the loop's own clock includes devtimer's work, and a step does not
        f"{processes[0].steps} steps for {steps}": processes[0].steps == steps,
        f"a step of {step * 1e3:.1f} ms for {truth * 1e3:.1f}": 0.9 < step / truth < 1.03,
        f"{kernel * 1e3:.1f} ms in {busiest!r}": 0.8 * KERNEL < kernel < 1.05 * truth,
        f"rows {', '.join(rows)}": all(
            rows.get(p, {}).get("count") == STEPS for p in in_every_step
        ),
        "no bad clock": not any(row["bad"] for row in rows.values()),
        f"dry for {found.dry or 0:.0%}": found.dry is not None and found.dry < 1.2 - KERNEL / truth,
        f"the limit {found.limit}": found.limit not in ("host", "peers"),
    }
    figures = "; ".join(words if holds else f"WRONG: {words}" for words, holds in checks.items())
    over = " (over Gloo)" if SIMULATED and name == "nccl" else ""
    print(f"{'met   ' if all(checks.values()) else 'MISSED'} {name}{over}: {figures}", flush=True)
    return int(not all(checks.values()))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--loop"]:
        loop(*sys.argv[2:])
    elif len(sys.argv) == 2:
        sys.exit(check(sys.argv[1]))
    else:  # a process can supervise only one job
        runs = [subprocess.call([sys.executable, __file__, name]) for name in sys.argv[1:] or LOOPS]
        sys.exit(any(runs))
