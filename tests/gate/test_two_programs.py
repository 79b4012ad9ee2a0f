"""`devtimer compare --run`, on real processes. Their kernels sleep, so load cannot reverse them."""

import itertools
import json
import os
import signal
import subprocess
import sys
import time

import pytest
from support import ROOT, cli, leftovers

from devtimer._gate import process_groups

pytestmark = pytest.mark.slow

SCRIPT = """
import os, signal, subprocess, sys, time, devtimer

log = open("calls.log", "a", buffering=1)
print(os.getpid(), file=open("pids", "a"))

def kernel(word):
    calls = []
    def function():
        calls.append(began := time.monotonic())
        if len(calls) == 25:
            if word == "raise": raise KeyError("boom")
            if word == "crash": os.kill(os.getpid(), signal.SIGKILL)
            if word == "hang": time.sleep(600)
        if word.startswith("every"): time.sleep(0.01 * (len(calls) % 2 == int(word[-1])))
        time.sleep(float(word) / 1e3 if word[0].isdigit() else 0.001)
        print(os.getpid(), began, time.monotonic(), file=log)
    return function

for argument in sys.argv[1:]:
    name, _, word = argument.partition("=")
    if name == "child":
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        print(child.pid, file=open("pids", "a"))
    elif name == "stranger":
        child = subprocess.Popen(["/bin/sleep", "600"], start_new_session=True, env={})
        print(child.pid, file=open("pids", "a"))
    elif name == "stall":
        time.sleep(600)
    else:
        devtimer.bench(kernel(word), "cpu", name=name, warmup=2, runs=3)
"""


@pytest.fixture
def gate(tmp_path):
    (tmp_path / "suite.py").write_text(SCRIPT)

    def run(old, new, *options):
        commands = (f"{sys.executable} suite.py {each}" for each in (old, new))
        done = cli(
            "compare",
            "--run",
            *commands,
            "--json=out.json",
            "--threshold=40%",
            *options,
            cwd=tmp_path,
        )
        run.text, run.document = (
            " ".join(done.stdout.split()),
            json.loads((tmp_path / "out.json").read_text()),
        )
        assert not leftovers(tmp_path)
        outcomes = {each["name"]: each["outcome"] for each in run.document["findings"]}
        return done.returncode, {k: v.replace("inconclusive", "same") for k, v in outcomes.items()}

    return run


def test_the_sides_take_turns_and_a_finding_is_confirmed(gate, tmp_path):
    assert gate("child a=2 b=2 c=8", "a=2 b=8 c=2") == (
        1,
        {"a": "same", "b": "slower", "c": "faster"},
    )
    calls = sorted(
        (float(b), float(e), pid) for pid, b, e in map(str.split, (tmp_path / "calls.log").open())
    )
    assert all(before[1] <= after[0] for before, after in itertools.pairwise(calls))
    assert sum(before[2] != after[2] for before, after in itertools.pairwise(calls)) > 40
    assert len({pid for _, _, pid in calls}) >= 4
    assert gate("b=2", "b=8", "--threshold=b=1000%") == (0, {"b": "same"})


def test_benchmarks_that_come_go_or_move(gate):
    same = dict.fromkeys("abc", "same")
    assert gate("a=1 b=1 c=1", "x=1 c=1 b=1 a=1") == (0, same | {"x": "new"})
    assert gate("x=1 a=1 b=1 c=1", "a=1 b=1 c=1") == (1, same | {"x": "missing"})
    assert gate("x=1 a=1", "a=1", "--allow-missing")[0] == 0
    assert gate("x=1", "y=1", "--allow-missing")[0] == 1
    assert gate("a=1 a=1", "a=1 a=9") == (1, {"a": "same", "a #2": "slower"})
    assert gate("a=1 a=1 b=1", "a=1 b=1") == (1, {"a": "broken", "a #2": "broken", "b": "same"})


def test_a_benchmark_that_became_very_slow_fails(gate):
    assert gate("a=1", "a=400", "--max-time=0.1") == (1, {"a": "slower"})


@pytest.mark.parametrize(
    ("word", "expected"),
    [("raise", "KeyError: 'boom'"), ("crash", "in it"), ("hang", "The new side hung in 'b'")],
)
def test_a_side_that_breaks_is_reported(gate, word, expected):
    status, outcomes = gate("a=1 b=1", f"child a=1 b={word}", "--timeout=6")
    assert (status, outcomes["b"], expected in gate.text) == (1, "broken", True)


def test_a_broken_old_side_passes_nothing(gate):
    assert gate("a=1 b=raise c=1", "a=1 b=1 c=1")[0] == 1
    assert "The old side ended with status 1 after 'b'" in gate.text
    assert gate("child stall", "a=1", "--timeout=6")[0] == 1
    assert "hung before its first benchmark" in gate.text
    assert gate("", "a=1")[0] == 1
    assert "The old side ran no benchmark" in gate.text


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_gate_that_is_stopped_leaves_no_process(tmp_path, number):
    (tmp_path / "suite.py").write_text(SCRIPT)
    command = f"timeout 500 {sys.executable} suite.py child a=1 stall"
    start = (
        "import signal, devtimer._cli as cli; "
        "signal.signal(2, signal.default_int_handler); raise SystemExit(cli.main())"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    arguments = [sys.executable, "-c", start, "compare", "--run", command, command]
    with subprocess.Popen(arguments, cwd=tmp_path, env=environment) as process:
        log = tmp_path / "calls.log"
        while not log.exists() or len(log.read_text().splitlines()) < 30:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(number)
    assert not leftovers(tmp_path)


def test_sweeps_comparisons_and_operators_take_turns_too(tmp_path):
    (tmp_path / "more.py").write_text(
        "import os, time, devtimer\n"
        "nap = float(os.environ['NAP'])\n"
        "def steady(n=0): time.sleep(0.002); return 1\n"
        "def changed(n=0): time.sleep(nap); return 1\n"
        "devtimer.sweep([steady, changed, lambda n: 1 + (nap > 0.005)], {'n': [1]}, 'cpu')\n"
        "devtimer.compare(steady, changed, 'cpu')\n"
        "devtimer.ops.register('nap', lambda xp, x: time.sleep(nap) or x + 1)\n"
    )
    command = f"{sys.executable} -m devtimer ops nap --load more.py --framework numpy --shape 4x4"
    sides = (f"NAP={nap} {command} --timeout 1" for nap in (0.002, 0.01))
    done = cli("compare", "--run", *sides, "--threshold=60%", "--format=json", cwd=tmp_path)
    failing = {f["name"]: f["outcome"] for f in json.loads(done.stdout)["findings"] if f["fails"]}
    slower = dict.fromkeys(["changed n=1", "changed", "nap 4x4 numpy"], "slower")
    assert (failing, json.loads(done.stdout)["problems"]) == (
        slower | {"<lambda> n=1": "broken"},
        [],
    )


def test_a_slow_call_in_either_phase_of_a_cycle_is_found(gate):
    status, outcomes = gate("a=1 b=1", "stranger a=every0 b=every1")
    assert (status, outcomes) == (1, {"a": "slower", "b": "slower"})


def test_answers_and_failures_that_come_late_or_once(tmp_path):
    (tmp_path / "late.py").write_text(
        "import os, sys, time, devtimer\n"
        "new, calls = sys.argv[1] == 'new', []\n"
        "def right(n=0): time.sleep(0.001); return 1\n"
        "def wrong(n=0): time.sleep(0.001); return 1 + new\n"
        "def silent(n): time.sleep(0.001); return None if new else 2\n"
        "def flaky(n): time.sleep(0.01 if new else 0.001 / (not again))\n"
        "again = os.path.exists(sys.argv[1]); open(sys.argv[1], 'w').close()\n"
        "devtimer.compare(right, wrong, 'cpu', check=True)\n"
        "for rival in silent, flaky: devtimer.sweep([rival], {'n': [1]}, 'cpu')\n"
    )
    sides = (f"{sys.executable} late.py {side}" for side in ("old", "new"))
    done = cli("compare", "--run", *sides, "--threshold=90%", "--format=json", cwd=tmp_path)
    failing = [each["name"] for each in json.loads(done.stdout)["findings"] if each["fails"]]
    assert failing == ["wrong", "silent n=1", "flaky n=1"]


TIDY = """
import os, pathlib, time, devtimer
mess, calls = pathlib.Path(f"mess-{os.getpid()}"), []
print(os.getpid(), file=open("pids", "a"))
def kernel():
    calls.append(time.sleep(0.001))
    if len(calls) == 10:
        pathlib.Path("hanging").touch()
        time.sleep(600)
mess.touch()
try:
    devtimer.bench(kernel, "cpu", warmup=2, runs=3)
finally:
    time.sleep(0.3)
    mess.unlink()
"""


@pytest.mark.parametrize(
    ("number", "on_sigint"),
    [
        (signal.SIGINT, "default_int_handler"),
        (signal.SIGTERM, "SIG_IGN"),  # as in a background job
        (signal.SIGHUP, "default_int_handler"),
        (signal.SIGKILL, "default_int_handler"),
    ],
)
def test_a_gate_that_is_stopped_lets_its_sides_clean_up(tmp_path, number, on_sigint):
    (tmp_path / "tidy.py").write_text(TIDY)
    (scratch := tmp_path.parent / f"t{number}").mkdir()
    start = (
        "import signal, devtimer._cli as cli; signal.signal(1, signal.SIG_DFL); "
        f"signal.signal(2, signal.{on_sigint}); raise SystemExit(cli.main())"
    )
    command = f"cd . && {sys.executable} tidy.py"
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(scratch)}
    arguments = [sys.executable, "-c", start, "compare", "--run", command, command]
    with subprocess.Popen(arguments, cwd=tmp_path, env=environment) as process:
        while not (tmp_path / "hanging").exists():
            assert process.poll() is None
            time.sleep(0.05)
        assert len([*tmp_path.glob("mess-*")]) == 2
        process.send_signal(number)
    deadline = time.monotonic() + 30 * (number == signal.SIGKILL)  # or else the gate has waited
    while any(scratch.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert process.returncode == (130 if number == signal.SIGINT else -number)
    assert [*tmp_path.glob("mess-*"), *scratch.iterdir(), *leftovers(tmp_path)] == []


def test_a_side_that_hangs_may_clean_up(tmp_path):
    (tmp_path / "tidy.py").write_text(TIDY)
    done = cli("compare", "--timeout=4", "--run", *[f"{sys.executable} tidy.py"] * 2, cwd=tmp_path)
    assert (done.returncode, "hung" in done.stdout, [*tmp_path.glob("mess-*")]) == (1, True, [])


def test_a_side_that_ignores_the_interrupt_is_killed(monkeypatch):
    monkeypatch.setattr(process_groups, "_GRACE", 0.1)
    deaf = ["sh", "-c", "trap '' INT; echo; sleep 600"]
    with subprocess.Popen(deaf, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        process_groups.interrupt_and_kill({process.pid}, f"NOBODY_HAS={process.pid}\0")
    assert process.returncode == -signal.SIGKILL
