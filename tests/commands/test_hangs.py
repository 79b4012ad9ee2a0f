"""Real jobs of two ranks that hang, each reported from its files while it is still stuck."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from support import ROOT, cli, output, run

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


@pytest.mark.framework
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


@pytest.mark.framework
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


@pytest.mark.framework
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
        def nap():
            time.sleep(3)
        worker = multiprocessing.Process(target=nap)
        worker.start(), worker.join()
    """
    with ranks(tmp_path, source, 1) as (process,):
        assert process.wait(60) == 0
    log = " ".join((tmp_path / "0.log").read_text().split())
    assert [log.count(f"in step {step}. The job is left") for step in (10, 50, 60)] == [1, 1, 1]
    assert "in nap time.sleep(3)" in log
    assert "and then went on" in log
    assert hang_in(tmp_path) is None


STEPS = """
import multiprocessing, os, signal, subprocess, sys, time, devtimer
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
def steps(count):
    for _ in range(count):
        with devtimer.timed("cpu", "train"):
            time.sleep(0.02)
        devtimer.step()
def compute(seconds):
    end = time.time() + seconds
    while time.time() < end:
        sum(range(1000))
def stuck():
    time.sleep(1000)
"""


def run_or_end(folder, source, *launcher, hang_after=1.5):
    (folder / "job.py").write_text(STEPS + textwrap.dedent(source))
    settings = {"DEVTIMER_HANG_AFTER": hang_after, "OMP_NUM_THREADS": 1}
    arguments = ("run", "--on-hang=exit", "-o", "run.json", *launcher, "job.py")
    return cli(*arguments, cwd=folder, env=settings)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("steps(5); subprocess.run(['sleep', '1000'])", "in wait"),
        ("steps(5); ThreadPoolExecutor().submit(stuck).result()", "in stuck"),
        ("steps(5); ProcessPoolExecutor(2).submit(stuck).result()", "stack, innermost last job.py"),
        ("multiprocessing.Pool(2).apply(stuck)", "in stuck: time.sleep(1000)"),
        ("steps(5); signal.signal(15, signal.SIG_IGN); stuck()", "in stuck"),
        (
            "import ctypes; steps(5); time.sleep(0.5); ctypes.PyDLL(None).sleep(1000)",
            "can no longer run Python",
        ),
        (
            "def stop(): time.sleep(1), os.kill(os.getpid(), signal.SIGSTOP)\n"
            "steps(5); multiprocessing.Pool(1).apply(stop)",
            "is stopped, or cannot run Python",
        ),
        (
            "steps(5)\nclass Slow:\n def __del__(_, sleep=time.sleep): sleep(1000)\nkept = Slow()",
            "or a destructor",
        ),
    ],
    ids=[
        "child",
        "thread",
        "process pool",
        "no spans",
        "ignores SIGTERM",
        "holds the GIL",
        "stopped worker",
        "exit",
    ],
)
def test_a_hung_job_is_saved_reported_and_ended(tmp_path, source, words):
    result = run_or_end(tmp_path, source)  # this returns only once no process holds the pipes
    assert result.returncode == 113
    assert words in " ".join(result.stderr.split())
    assert hang_in_file(tmp_path)["culprits"] == [0]


def hang_in_file(folder):
    return json.loads(output(cli("report", folder / "run.json", "--format", "json")))["hang"]


@pytest.mark.parametrize(
    "source",
    [
        "multiprocessing.Pool(2).map(steps, [5, 250], 1)",
        "steps(5); pool = multiprocessing.Pool(2); pool.map(steps, [5, 5]); steps(250)",
        "steps(5); compute(5)",
        "steps(5); ProcessPoolExecutor(1).submit(compute, 5).result()",
        "steps(5); subprocess.run('timeout 5 sh -c \"while :; do :; done\"', shell=True)",
        "multiprocessing.Pool(1).map(time.sleep, [0.05] * 100)",
        "steps(5); ThreadPoolExecutor().submit(steps, 250).result()",
        "list(ThreadPoolExecutor(1).map(time.sleep, [0.05] * 100))",
        "steps(5); multiprocessing.Pool(1, maxtasksperchild=1).map(steps, [100] * 3)",
        "steps(5); time.sleep(0.5); os.execlp('sh', 'sh', '-c', 'sleep 5')",
        "import pdb; steps(5); sys.stdin = os.popen('sleep 5; echo c'); pdb.set_trace(); pass",
    ],
    ids=[
        "one trial",
        "idle pool",
        "scoring",
        "worker",
        "program",
        "tasks",
        "thread",
        "threads",
        "workers in turn",
        "exec",
        "pdb",
    ],
)
def test_a_job_that_is_at_work_is_left_alone(tmp_path, source):
    result = run_or_end(tmp_path, source)
    assert (result.returncode, "no progress" in result.stderr) == (0, False), result.stderr


@pytest.mark.framework
@pytest.mark.parametrize("trouble", ["stuck()", "compute(1000)"])
def test_a_loaders_worker_shows_its_stack(tmp_path, trouble):
    source = f"""
        import torch
        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 99
            def __getitem__(self, index):
                return {trouble} if index == 20 else torch.ones(2)
        net = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for x in torch.utils.data.DataLoader(Data(), num_workers=2):
            net(x).sum().backward(), optimizer.step()
    """
    assert run_or_end(tmp_path, source, hang_after=4).returncode == 113
    (rank,) = hang_in_file(tmp_path)["ranks"]
    (worker,) = rank["stall"]["workers"]
    assert rank["stall"]["spans"] == ["data"]
    assert "__getitem__" in [frame["function"] for frame in worker["stack"]]


MPIEXEC = (Path(sys.executable).with_name("mpiexec"), "-n", 2, sys.executable)
MPI = "from mpi4py import MPI\ngrid = MPI.COMM_WORLD\n"


@pytest.mark.framework
def test_a_deadlock_of_mpi_ranks_without_spans(tmp_path):
    source = MPI + "grid.irecv(source=1 - grid.rank).wait()"
    assert run_or_end(tmp_path, source, *MPIEXEC).returncode == 113
    assert [each["state"] for each in hang_in_file(tmp_path)["ranks"]] == ["waiting"] * 2


@pytest.mark.framework
@pytest.mark.parametrize(
    "source",
    [
        "steps(5); grid.rank or steps(250); grid.Barrier()",
        "grid.rank or compute(5); grid.Barrier()",
        "end = time.time() + 5\nwhile grid.allreduce(time.time() < end, MPI.LAND): pass",
    ],
    ids=["steps alone", "computes alone", "only collectives"],
)
def test_mpi_ranks_that_are_at_work_are_left_alone(tmp_path, source):
    result = run_or_end(tmp_path, MPI + source, *MPIEXEC)
    assert (result.returncode, "no progress" in result.stderr) == (0, False), result.stderr


@pytest.mark.framework
@pytest.mark.parametrize(("alone", "status"), [("steps(300)", 0), ("stuck()", 113)])
def test_ranks_that_each_have_their_own_command_judge_by_each_others_files(tmp_path, alone, status):
    (tmp_path / "job.py").write_text(f"{STEPS}{MPI}steps(5); grid.rank or {alone}; grid.Barrier()")
    command = (*MPIEXEC, "-m", "devtimer", "run", "--on-hang=exit", "-o", "run.json", "job.py")
    result = run(*command, cwd=tmp_path, env={"DEVTIMER_HANG_AFTER": 1.5})
    assert ("is ending the job" in result.stderr, bool(result.returncode)) == (bool(status),) * 2


def test_a_job_is_not_ended_while_some_ranks_cannot_be_seen(tmp_path):
    (tmp_path / "job.py").write_text(f"{STEPS}steps(5); time.sleep(4)")
    settings = {"DEVTIMER_HANG_AFTER": 1, "RANK": 1, "WORLD_SIZE": 2}
    result = cli("run", "--on-hang=exit", "job.py", cwd=tmp_path, env=settings)
    assert (result.returncode, result.stderr.count("will not end the job")) == (0, 1)


@pytest.mark.framework
def test_a_long_first_step_keeps_its_place_in_the_run(tmp_path):
    source = """
        import torch
        class Net(torch.nn.Linear):
            def forward(self, x, seconds):
                return compute(seconds) or super().forward(x)
        optimizer = torch.optim.SGD((net := Net(2, 1)).parameters(), lr=0.1)
        for seconds in 4, 0, 0:
            net(torch.ones(2), seconds).sum().backward(), optimizer.step()
    """
    output(run_or_end(tmp_path, source))
    assert Profile.load(tmp_path / "run.json")._processes[0].run.first_step > 3.9
