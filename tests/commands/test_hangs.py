"""Real jobs of two ranks that hang, each reported from its files while it is still stuck."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
import time

import pytest
from support import ROOT, cli, output

from devtimer import Profile

pytestmark = pytest.mark.slow

JOB = """
import os, time, torch, torch.distributed as dist
rank = int(os.environ["RANK"])
dist.init_process_group("gloo", f"file://{{os.getcwd()}}/store", rank=rank, world_size=2)
class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 8
    def __getitem__(self, index):
        if rank == 1 and index == 5: {in_loader}
        return torch.ones(4)
net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.utils.data.DataLoader(Data()):
    net(x).sum().backward()
    optimizer.step()
    time.sleep(0.1)
{at_end}
"""


@contextlib.contextmanager
def ranks(folder, source, count=2):
    (folder / "job.py").write_text(textwrap.dedent(source))
    command = [sys.executable, "-m", "devtimer", "run", "-o", "run-{rank}.json", "job.py"]
    settings = {"PYTHONPATH": str(ROOT), "DEVTIMER_HANG_AFTER": "3", "WORLD_SIZE": str(count)}
    processes = []
    try:
        for rank in range(count):
            environment = os.environ | settings | {"RANK": str(rank), "OMP_NUM_THREADS": "1"}
            with (folder / f"{rank}.log").open("w") as log:
                processes.append(subprocess.Popen(command, cwd=folder, env=environment, stderr=log))
        yield processes
    finally:
        for process in processes:
            process.kill(), process.wait()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def has_stalled(folder, rank, after_steps=1):
    file = folder / f"run-{rank}.json"
    stalls = Profile.load(file)._processes[0].stalls if file.exists() else []
    return any(stall.step >= after_steps and not stall.is_over for stall in stalls)


def hang_in(folder):
    files = sorted(folder.glob("run-*.json"))
    return json.loads(output(cli("report", *files, "--format", "json")))["hang"]


def line_of(hang, rank):
    return hang["ranks"][rank]["line"]["text"]


def test_a_rank_that_is_stuck_in_its_loader(tmp_path):
    with ranks(tmp_path, JOB.format(in_loader="time.sleep(1000)", at_end="")) as processes:
        wait_until(lambda: has_stalled(tmp_path, 0) and has_stalled(tmp_path, 1))
        time.sleep(4)
        hang = hang_in(tmp_path)
        assert [process.poll() for process in processes] == [None, None]
    assert hang["culprits"] == [1]
    assert [each["state"] for each in hang["ranks"]] == ["waiting", "hung"]
    assert "Rank 1 is hung in 'data', at job.py:9 in __getitem__." in hang["text"]
    log = (tmp_path / "1.log").read_text()
    assert log.count("in step 5. The job is left running.") == 1
    assert "Open spans: 'data'." in log
    assert "time.sleep(1000)" in log
    assert hang_in(tmp_path)["culprits"] == [1]  # also once the job has been killed
    assert "job.py:9 in __getitem__" in " ".join(output(cli("top", "--once", tmp_path)).split())


def test_a_skipped_collective(tmp_path):
    at_end = """
other = dist.new_group()
if rank == 0:
    dist.all_reduce(torch.ones(1), group=other)
dist.barrier()
"""
    with ranks(tmp_path, JOB.format(in_loader="pass", at_end=at_end)):
        wait_until(lambda: has_stalled(tmp_path, 0) and has_stalled(tmp_path, 1))
        hang = hang_in(tmp_path)
    assert (hang["culprits"], line_of(hang, 1)) == ([1], "dist.barrier()")
    assert "Rank 1 seems to have skipped a collective" in hang["text"]


@pytest.mark.parametrize("how", ["SIGKILL", "SIGSTOP"])
def test_a_killed_rank_is_dead_and_not_hung(tmp_path, how):
    """Gloo fails at once when a peer is killed. Other libraries wait, as it does for SIGSTOP."""
    source = JOB.format(in_loader=f"os.kill(os.getpid(), __import__('signal').{how})", at_end="")
    with ranks(tmp_path, source) as processes:
        wait_until(lambda: processes[0].poll() is not None or has_stalled(tmp_path, 0))
        time.sleep(2.5)
        hang = hang_in(tmp_path)
    assert (hang["culprits"], hang["ranks"][1]["state"]) == ([1], "dead")
    assert "Rank 1 is dead" in hang["text"]


def test_a_stuck_device(tmp_path):
    source = """
        import os, devtimer
        from devtimer.testing import SimulatedDevice
        sim, rank = SimulatedDevice(), int(os.environ["RANK"])
        for step in range(5):
            for name in "forward", "backward", "all_reduce", "optimizer":
                with devtimer.timed("sim", name):
                    is_stuck = step == 3 and name == ["all_reduce", "backward"][rank]
                    sim.launch(1000 if is_stuck else 0.001)
            sim.synchronize()
            devtimer.step()
    """
    with ranks(tmp_path, source):
        wait_until(lambda: has_stalled(tmp_path, 0) and has_stalled(tmp_path, 1))
        hang = hang_in(tmp_path)
    assert (hang["culprits"], line_of(hang, 1)) == ([1], "sim.synchronize()")
    assert "Rank 1 is hung on the device: sim:0 is stuck in 'backward'" in hang["text"]


def test_each_stall_is_logged_once_and_the_job_goes_on(tmp_path):
    source = """
        import multiprocessing, time, devtimer
        devtimer.configure(hang_after=0.5)
        for step in range(60):
            with devtimer.timed("cpu", "work"):
                time.sleep(2.5 if step in (10, 50) else 0.03)
            devtimer.step()
        worker = multiprocessing.Process(target=time.sleep, args=(2,))
        worker.start(), worker.join()
    """
    with ranks(tmp_path, source, 1) as (process,):
        assert process.wait(60) == 0
    log = " ".join((tmp_path / "0.log").read_text().split())
    assert [log.count(f"in step {step}. The job is left") for step in (10, 50, 60)] == [1, 1, 0]
    assert "and then went on" in log
    assert hang_in(tmp_path) is None
