"""`devtimer compare --run`, on real jobs. Their steps sleep, so load cannot reverse them."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from support import ROOT, cli, leftovers

pytestmark = pytest.mark.slow

JOB = """
import fcntl, multiprocessing, os, sys, time, devtimer

given = {name: float(value) for name, value in (each.split("=") for each in sys.argv[1:])}
print(os.getpid(), file=open("pids", "a"))
if "alone" in given:
    fcntl.flock(device := open("device", "w"), fcntl.LOCK_EX | fcntl.LOCK_NB)

def load():
    print(os.getpid(), file=open("pids", "a"), flush=True)
    while True:
        time.sleep(given["load"])
        batches.put(None)

if "load" in given:
    context = multiprocessing.get_context("fork")
    batches = context.Queue(64)
    context.Process(target=load, daemon=True).start()
try:
    open(f"mess-{os.getpid()}", "w").close()
    for step in range(int(given.get("steps", 1e9))):
        if "load" in given:
            with devtimer.timed("cpu", "load"):
                batches.get()
        with devtimer.timed("cpu", "model"):
            time.sleep(given.get("model", 0.005))
        if step % 15 == 14:
            with devtimer.timed("cpu", "save"):
                time.sleep(given.get("save", 0))
        if step == given.get("crash"):
            raise KeyError("boom")
        if step == given.get("hang"):
            open("hanging", "w").close()
            time.sleep(600)
        devtimer.count(samples=given.get("batch", 1))
        devtimer.step()
finally:
    time.sleep(0.05)
    os.remove(f"mess-{os.getpid()}")
if "bench" in given:
    devtimer.bench(lambda: time.sleep(given["bench"]), "cpu", name="nap", warmup=1, runs=3)
"""
COMMAND = f"{sys.executable} job.py"


@pytest.fixture
def gate(tmp_path):
    (tmp_path / "job.py").write_text(JOB)

    def run(old, new, *options):
        options = ("--format=json", "--threshold=30%", "--max-time=0.4", *options)
        done = cli(
            "compare", "--run", f"{COMMAND} {old}", f"{COMMAND} {new}", *options, cwd=tmp_path
        )
        result = json.loads(done.stdout)
        assert (done.returncode, leftovers(tmp_path)) == (not result["passed"], [])
        return result

    return run


def outcome_and_phase(result):
    (finding,) = result["findings"]
    (sentence,) = [note for note in result["notes"] if "of the change" in note]
    return finding["outcome"], sentence.split("'")[1]


def test_short_jobs_are_judged_by_their_throughput(gate):
    result = gate("steps=20", "steps=20 model=0.01 batch=16")
    assert (*outcome_and_phase(result), result["unit"]) == ("faster", "model", "samples")


@pytest.mark.alone
@pytest.mark.framework
def test_the_pauses_are_in_no_step_of_a_jax_job_that_never_waits(gate, tmp_path):
    (tmp_path / "job.py").write_text(
        "import os, sys, jax\n"
        "print(os.getpid(), file=open('pids', 'a'))\n"
        "def layers(x):\n"
        "    for _ in range(int(sys.argv[1])): x = jax.numpy.tanh(x @ x)\n"
        "    return x\n"
        "step, x = jax.jit(layers), jax.numpy.ones((300, 300))\n"
        "while True: x = step(x)\n"
    )
    assert gate("2", "12", "--max-time=2")["findings"][0]["outcome"] == "slower"


def test_a_slow_loader_does_not_run_ahead_while_its_job_is_paused(gate):
    """In the old side's long turns, a worker that went on would load all of the next turn."""
    result = gate("model=0.04 batch=16", "load=0.02 model=0 batch=1", "--max-time=1.5")
    assert outcome_and_phase(result) == ("slower", "load")
    assert result["findings"][0]["new"] > 0.014


def test_a_cost_that_comes_seldom_and_outlasts_a_turn_is_seen(gate):
    assert outcome_and_phase(gate("steps=31", "steps=31 save=0.4", "--max-time=9")) == (
        "slower",
        "save",
    )


def test_jobs_that_cannot_share_a_device(gate):
    sides = "alone=1", "alone=1 model=0.03"
    result = gate(*sides)
    assert "--one-at-a-time" in result["problems"][0]
    assert "BlockingIOError" in result["outputs"]["old"]
    assert outcome_and_phase(gate(*sides, "--one-at-a-time")) == ("slower", "model")


@pytest.mark.parametrize(
    ("fault", "problem", "output"),
    [
        ("crash=5", "The new side ended with status 1", "KeyError: 'boom'"),
        ("hang=5", "The new side hung in its steps", "KeyboardInterrupt"),
        ("steps=0", "call devtimer.step() at the end of each step", ""),
    ],
)
def test_a_job_that_gives_no_time_is_reported(gate, fault, problem, output):
    result = gate("", fault, "--timeout=6")
    assert not result["passed"]
    assert problem in result["problems"][0]
    assert output in result["outputs"].get("new", "")


def test_a_few_steps_before_a_benchmark_make_no_job(gate):
    result = gate("steps=3 bench=0.001", "steps=3 bench=0.01")
    assert [(each["name"], each["outcome"]) for each in result["findings"]] == [("nap", "slower")]


def test_a_gate_that_is_killed_leaves_no_job_stopped(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    sides = f"{COMMAND} load=0.001", f"{COMMAND} load=0.001 hang=5"
    arguments = [sys.executable, "-m", "devtimer", "compare", "--run", *sides]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(arguments, cwd=tmp_path, env=environment) as process:
        while not (tmp_path / "hanging").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    assert leftovers(tmp_path) == []


@pytest.mark.framework
def test_an_unedited_torch_job(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "train.py").write_text(
        "import sys, time, torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def forward(self, x): time.sleep(0.02); return super().forward(x)\n"
        "net, batch = Net(4, 4), int(sys.argv[1])\n"
        "optimizer = torch.optim.SGD(net.parameters(), lr=0.01)\n"
        "for x in torch.utils.data.DataLoader(torch.randn(20 * batch, 4), batch_size=batch):\n"
        "    optimizer.zero_grad(); net(x).sum().backward(); optimizer.step()\n"
    )
    sides = f"{sys.executable} -m devtimer run train.py 64", f"{sys.executable} train.py 2"
    done = cli("compare", "--run", *sides, "--format=json", cwd=tmp_path, timeout=400)
    result = json.loads(done.stdout)
    assert (*outcome_and_phase(result), result["unit"]) == ("slower", "forward", "samples")
