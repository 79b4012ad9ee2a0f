"""No benchmark may hang a job whose function has a collective."""

import math
import os
import socket
import sys
from pathlib import Path

import pytest
from support import caught, cli, output, run

import devtimer
from devtimer import Measurement, bench, compare, sweep


@pytest.fixture
def two_ranks(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")


@pytest.mark.parametrize("seconds", [1e-7, 1e-3, 0.3])
@pytest.mark.parametrize("device", ["sim", "cpu"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 40),
        ({"max_time": 0.01, "precision": 0.5}, 40),
        ({"runs": 20, "max_time": 0.01}, 30),
        ({"warmup": 0, "runs": 4, "batch": 3}, 12),
        ({"warmup": 2, "batch": 3}, 92),
        ({"setup": list}, 40),
    ],
)
def test_the_calls_do_not_depend_on_the_timings(
    two_ranks, sim, clock, seconds, device, options, expected
):
    calls, work = [], sim.launch if device == "sim" else clock.advance
    result = bench(lambda: calls.append(work(seconds)), device, **options)
    assert len(calls) == expected
    assert result.median == pytest.approx(seconds, rel=0.01, abs=2e-5)


@pytest.mark.parametrize("cold", [False, True])
@pytest.mark.parametrize("onset", [1, 20, 35])
@pytest.mark.parametrize("lie", [lambda s: 0.0, lambda s: s / 40, lambda s: math.nan])
def test_a_bad_clock_adds_no_call(two_ranks, sim, lie, onset, cold):
    def function():
        calls.append(sim.launch(0.004))
        if len(calls) == onset:
            sim.misread = lie

    calls = []
    with caught():
        result = bench(function, "sim", cold=cold)
    assert (len(calls), len(result.samples), result.source) == (40, 30, "host")
    assert result.p99 == pytest.approx(0.004, rel=0.03) == min(result.samples)


def test_a_coarse_clock_adds_no_call(two_ranks, sim):
    sim.tick, calls = 1e-3, []
    result = bench(lambda: calls.append(sim.launch(2e-4)), "sim")
    alone = bench(lambda: sim.launch(2e-4), "sim", runs=30, local=True)
    assert (len(calls), result.source) == (40, "host")
    assert result.median == pytest.approx(alone.median, rel=0.02)


def test_a_lost_sample_is_not_taken_again(two_ranks, sim):
    def lose_one(seconds):
        sim.misread = honest
        raise RuntimeError("the marker is lost")

    def function():
        calls.append(sim.launch(0.004))
        if len(calls) == 20:
            sim.misread = lose_one

    calls, honest = [], sim.misread
    with caught():
        result = bench(function, "sim")
    assert (len(calls), len(result.samples)) == (40, 29)


def test_the_result_says_why_it_stopped(two_ranks, sim, tmp_path):
    bench(lambda: sim.launch(1e-3), "sim").save(tmp_path / "m.json")
    assert "the job has several ranks" in str(Measurement.load(tmp_path / "m.json"))


@pytest.mark.parametrize(
    "start",
    [
        lambda f, **local: compare(f, f, "sim", max_time=0.1, **local),
        lambda f, **local: sweep([f], [1], "sim", max_time=0.1, **local),
        lambda f, **local: bench(f, "sim", max_time=0.1, hide_launch=True, **local),
    ],
)
def test_what_cannot_agree_is_refused_before_any_call_unless_it_is_local(two_ranks, sim, start):
    def function():
        calls.append(sim.launch(1e-3))

    calls = []
    with pytest.raises(ValueError, match=r"job of 2 ranks.*local=True"):
        start(function)
    assert not calls
    start(function, local=True)
    assert calls


def test_local_functions_and_operators_choose_their_own_counts(two_ranks, sim, monkeypatch):
    assert bench(lambda: sim.launch(1e-3), "sim", local=True).stopped == "tight"
    monkeypatch.delattr("devtimer._benchmarking.harness.CountedSampler")
    (result,) = devtimer.ops.run("add", framework="numpy", shape="4x4", max_time=0.001)
    assert result.status == "native"


JOB = """
import time, devtimer
{setup}
def step():
    time.sleep(0.002 * rank)
    {meet}
for options in {{}}, {{"max_time": 0.001 + rank}}, {{"batch": 2}}:
    devtimer.bench(step, "cpu", **options)
if rank == 0:
    devtimer.bench(list, "cpu", max_time=0.01)
    devtimer.compare(list, dict, "cpu", max_time=0.01, local=True)
try:
    devtimer.compare(step, step, "cpu")
except ValueError as error:
    step()
    print(error, file=open(f"ended-{{rank}}", "w"))
{teardown}
"""
ENVIRONMENT = {
    "UCX_TLS": "self,sm",
    "FI_PROVIDER": "shm",
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
}


@pytest.fixture(params=["mpich", "gloo"])
def job(request, tmp_path):
    """The command of a job with two ranks."""
    if os.name != "posix":
        pytest.skip("mpich and the paired gate need Linux or macOS")
    if request.param == "mpich":
        setup = "from mpi4py import MPI; rank = MPI.COMM_WORLD.rank"
        source = JOB.format(setup=setup, meet="MPI.COMM_WORLD.Barrier()", teardown="")
        mpiexec = Path(sys.prefix, "bin", "mpiexec")
        launcher = [mpiexec, "-hosts", "127.0.0.1", "-n", "2", sys.executable]
    else:
        setup = "import torch.distributed as d; d.init_process_group('gloo'); rank = d.get_rank()"
        source = JOB.format(setup=setup, meet="d.barrier()", teardown="d.destroy_process_group()")
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    (tmp_path / "job.py").write_text(source)
    return [*map(str, launcher), "job.py"]


@pytest.mark.framework
@pytest.mark.slow
def test_two_real_ranks_end(job, tmp_path):
    output(run(*job, env=ENVIRONMENT, cwd=tmp_path))
    assert all("job of 2 ranks" in (tmp_path / f"ended-{rank}").read_text() for rank in (0, 1))


@pytest.mark.framework
@pytest.mark.slow
def test_the_paired_gate_refuses_two_real_ranks(job, tmp_path):
    done = cli("compare", "--run", *[" ".join(job)] * 2, env=ENVIRONMENT, cwd=tmp_path)
    assert (done.returncode, "side runs in a job of 2 ranks" in done.stderr) == (2, True)
