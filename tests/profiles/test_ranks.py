import json
import os
import random
import socket
import sys
import textwrap
from pathlib import Path

import pytest
from support import caught, output, python, rows, run, work

import devtimer
from devtimer._analysis.data import Process
from devtimer._statistics import Statistics

pytestmark = pytest.mark.slow

STEP = {"data": 0.005, "forward": 0.01, "grads": 0.02, "update": 0.005}


def job(ranks, slow, *, meeting="grads", names=None, skew=None, jitter=0.0, steps=50, seed=0):
    """Ranks that meet at the end of one span. `slow` maps (rank, span) to seconds."""
    rng, now = random.Random(seed), [1e9] * ranks
    tables = [{span: Statistics() for span in STEP} for _ in range(ranks)]
    for _ in range(steps):
        for span, seconds in STEP.items():
            lengths = [seconds * (1 + jitter * rng.expovariate(1)) for _ in range(ranks)]
            ends = [now[r] + lengths[r] + slow.get((r, span), 0) for r in range(ranks)]
            for rank, end in enumerate([max(ends)] * ranks if span == meeting else ends):
                tables[rank][span].add([end - now[rank]])
                tables[rank][span].ended = end + (skew[rank] if skew else 0)
                now[rank] = end
    return devtimer.Profile(
        [
            Process(
                {
                    ((names or {}).get(span, span), f"cuda:{rank}"): row
                    for span, row in table.items()
                },
                rank,
                {"host": f"node{rank if skew else 0}"},
                steps=steps,
            )
            for rank, table in enumerate(tables)
        ]
    )


def blamed(profile):
    return [(found.rank, found.path, round(found.excess, 3)) for found in profile.stragglers()]


@pytest.mark.parametrize("ranks", [2, 3, 16])
@pytest.mark.parametrize("span", ["data", "forward", "update"])
def test_the_cause_is_blamed_before_or_after_the_wait(ranks, span):
    assert blamed(job(ranks, {(1, span): 0.02})) == [(1, span, 0.02)]


@pytest.mark.parametrize("skew", [0.02, -0.02, 300])
@pytest.mark.parametrize("span", ["data", "update"])
def test_across_hosts_with_skewed_clocks(skew, span):
    profile = job(2, {(1, span): 0.02}, names={"grads": "backward"}, skew=[0, skew])
    assert blamed(profile) == [(1, span, 0.02)]


def test_worst_first_and_half_of_the_ranks_slow():
    slow = {(1, "data"): 0.01, (2, "forward"): 0.03}
    assert blamed(job(4, slow)) == [(2, "forward", 0.03), (1, "data", 0.01)]


def test_ranks_that_never_meet():
    assert blamed(job(2, {(0, "forward"): 0.01}, meeting=None)) == [(0, "forward", 0.01)]


@pytest.mark.parametrize("seed", range(10))
def test_noise_blames_nobody(seed):
    assert job(4, {}, jitter=0.2, seed=seed).stragglers() == []


def test_the_report_shows_the_spread_and_the_straggler():
    profile = job(2, {(1, "data"): 0.02})
    text = " ".join(str(profile).split())
    assert "data 2 5.00 ms (rank 0) 5.00 ms (rank 0) 25.0 ms (rank 1)" in text
    assert "Straggler: rank 1 spends 20.0 ms a step longer in 'data'." in text
    assert (rows(profile)["data"]["device"], rows(profile)["data"]["count"]) == ("cuda:*", 100)
    assert profile.stragglers()[0]["rank"] == 1


def test_a_rank_with_a_bad_clock_is_named(sim, monkeypatch):
    work(sim, 0.01)
    healthy = devtimer.snapshot()
    monkeypatch.setenv("RANK", "3")
    sim.rate = 2
    with caught():
        assert work(sim, 0.01).verdict == "bad"
    assert "The clock of sim:0 on rank 3 is bad" in str(healthy.merge(devtimer.snapshot()))


def test_gather_alone_and_without_a_way_to_reach_the_others():
    with devtimer.timed("cpu", "x"):
        pass
    assert list(rows(devtimer.gather())) == ["x"]
    with pytest.raises(TypeError, match="mpi4py communicator"):
        devtimer.gather("world")
    result = python("import devtimer; devtimer.gather()", env={"PMI_SIZE": 2})
    assert "pass an mpi4py communicator" in result.stderr


JOB = """
import json, time, devtimer
{setup}
def loader():
    for batch in range(25):
        time.sleep(0.002 + 0.02 * rank)
        yield batch
for batch in devtimer.steps(loader()):
    with devtimer.timed("cpu", "forward"): time.sleep(0.002)
    with devtimer.timed("cpu", "backward"): {meet}
with devtimer.timed("cpu", f"only on {{rank}}"): pass
everywhere, at_root = devtimer.gather(comm), devtimer.gather(comm, root=0)
assert len(everywhere.rows()) == 5 and (at_root is None) == (rank != 0)
if rank == 0:
    print(json.dumps([at_root.stragglers(), str(at_root)]))
{teardown}
"""


def assert_blames_the_loader(result, folder):
    found, report = json.loads(output(result).splitlines()[-1])
    assert found[0][:2] == [1, "data"]
    assert 0.01 < found[0][2] < 0.04
    assert all(path != "backward" for _, path, _ in found)
    assert "only on 1" in report
    files = [devtimer.Profile.load(folder / f"run-{rank}.json") for rank in (0, 1)]
    assert devtimer.Profile.merge(files).stragglers()[0][:2] == (1, "data")


@pytest.mark.alone
@pytest.mark.framework
def test_under_torchrun(tmp_path):
    setup = (
        "import torch, torch.distributed as dist; dist.init_process_group('gloo')\n"
        "rank, comm = dist.get_rank(), None\n"
        "model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))"
    )
    meet, teardown = "model(torch.ones(4)).sum().backward()", "dist.destroy_process_group()"
    (script := tmp_path / "job.py").write_text(
        JOB.format(setup=setup, meet=meet, teardown=teardown)
    )
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")
    loopback = "lo" if sys.platform == "linux" else "lo0"
    env = {"DEVTIMER_OUTPUT": "run-{rank}.json", "GLOO_SOCKET_IFNAME": loopback}
    result = run(sys.executable, *launch, f"--master-port={port}", script, env=env, cwd=tmp_path)
    assert_blames_the_loader(result, tmp_path)


@pytest.mark.alone
@pytest.mark.framework
@pytest.mark.skipif(os.name != "posix", reason="mpich has no wheels here")
def test_under_mpiexec(tmp_path):
    setup = "from mpi4py import MPI; comm = MPI.COMM_WORLD; rank = comm.rank"
    source = JOB.format(setup=setup, meet="comm.allreduce(1)", teardown="")
    (script := tmp_path / "job.py").write_text(source)
    mpiexec = (Path(sys.prefix, "bin", "mpiexec"), "-hosts", "127.0.0.1", "-n", "2")
    env = {"DEVTIMER_OUTPUT": "run.json", "UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}
    assert_blames_the_loader(run(*mpiexec, sys.executable, script, env=env, cwd=tmp_path), tmp_path)


def spawned(tmp_path, ranks, body):
    """As Lightning and mp.spawn do, the job tells its processes their ranks without RANK."""
    (script := tmp_path / "job.py").write_text(
        "import sys, devtimer, torch.distributed as dist, torch.multiprocessing as mp\n"
        "def main(rank):\n"
        f"    dist.init_process_group('gloo', {(tmp_path / 'meeting').as_uri()!r}, "
        f"rank=rank, world_size={ranks})\n"
        f"{textwrap.indent(textwrap.dedent(body), '    ')}\n"
        f"if __name__ == '__main__': mp.spawn(main, nprocs={ranks})"
    )
    env = {"RANK": None, "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    output(run(sys.executable, script, env=env, cwd=tmp_path))


@pytest.mark.framework
@pytest.mark.parametrize("first_span", ["before", "after"])
def test_the_rank_outlives_its_process_group(tmp_path, first_span):
    span, end = "with devtimer.timed('cpu', 'work'): pass", "dist.destroy_process_group()"
    lines = [span, end] if first_span == "before" else [end, span]
    spawned(tmp_path, 2, "\n".join([*lines, "devtimer.snapshot().save(f'{rank}.json')"]))
    for rank in 0, 1:
        (process,) = json.loads((tmp_path / f"{rank}.json").read_text())["processes"]
        assert process["rank"] == rank


@pytest.mark.framework
def test_the_root_of_a_subgroup_is_named_in_either_way(tmp_path):
    body = """
        group = dist.new_group([1, 2])
        with devtimer.timed("cpu", "work"): pass
        if rank:
            for root, receiver in (0, 1), (1, 1), (2, 2):
                profile = devtimer.gather(group, root=root)
                assert (profile and profile.rows()[0]["count"]) == (2 if rank == receiver else None)
            try: devtimer.gather(group, root=3)
            except ValueError as error: assert "ranks go from 1 to 2" in str(error)
            else: sys.exit("root=3 was accepted")
        dist.barrier()
        dist.destroy_process_group()
    """
    spawned(tmp_path, 3, body)


@pytest.mark.parametrize(
    "env",
    [
        {"PALS_RANKID": 0, "PALS_LOCAL_SIZE": 4},
        {"PALS_RANKID": 3},
        {"MV2_COMM_WORLD_RANK": 0, "MV2_COMM_WORLD_SIZE": 4},
    ],
)
def test_a_launcher_with_other_variables_is_seen_to_have_several_ranks(tmp_path, env):
    code = "import devtimer\nwith devtimer.timed('cpu'): devtimer.gather()"
    result = python(code, env=env | {"DEVTIMER_OUTPUT": "run.json"}, cwd=tmp_path)
    assert "pass an mpi4py communicator" in result.stderr
    assert [file.name for file in tmp_path.iterdir()] == [f"run-{next(iter(env.values()))}.json"]
