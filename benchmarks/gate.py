"""How often the regression gates are wrong, beside pytest-benchmark's, at a 5% threshold.

    python benchmarks/gate.py [paired] [saved] [--trials N]

The suite has five NumPy kernels. Each repeats its work ten times, and the kernel that is made
slower, a different one in each trial, repeats it eleven times. Every tool has its default times.
"""

import argparse
import collections
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common

KERNELS = ("matmul", "sort", "exp", "fft", "cumsum")
SUITE = """
import os, sys
import numpy, pytest

rng = numpy.random.default_rng(0)
square, line = rng.random((96, 96)), rng.random(16384)
UNITS = {
    "matmul": lambda: square @ square,
    "sort": lambda: numpy.sort(line),
    "exp": lambda: numpy.exp(line),
    "fft": lambda: numpy.fft.rfft(line),
    "cumsum": lambda: numpy.cumsum(line),
}

def kernel(name):
    unit, repeats = UNITS[name], range(int(os.environ.get("REPEATS_" + name, 10)))
    def function():
        for _ in repeats:
            unit()
    return function

@pytest.mark.parametrize("name", UNITS)
def test_kernel(benchmark, name):
    benchmark(kernel(name))

if __name__ == "__main__":
    import devtimer
    results = [devtimer.bench(kernel(name), "cpu", name=name) for name in UNITS]
    if sys.argv[1:]:
        devtimer.Measurement.save_all(results, sys.argv[1])
"""
PYTHON = shlex.quote(sys.executable)
SECONDS = collections.defaultdict(list)


def run(command, folder, tool=None):
    environment = os.environ | {
        "PYTHONPATH": str(common.ROOT),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    began = time.perf_counter()
    done = subprocess.run(
        command,
        shell=True,
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    SECONDS[tool].append(time.perf_counter() - began)
    return done


def slower_by_devtimer(arguments, folder, tool=None):
    """The kernels for which the gate failed."""
    done = run(f"{PYTHON} -m devtimer compare --format json {arguments}", folder, tool)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert not report["problems"] and len(report["findings"]) == len(KERNELS), report
    failing = [each["name"] for each in report["findings"] if each["fails"]]
    assert done.returncode == bool(failing), report
    return failing


def slower_by_peer(variables, options, folder):
    plugin = "-p pytest_benchmark.plugin -p no:cacheprovider"
    done = run(f"{variables} {PYTHON} -m pytest {plugin} suite.py {options}", folder, "peer")
    text = done.stdout + done.stderr
    failing = sorted(set(re.findall(r"test_kernel\[(\w+)\] .*Field 'median' has failed", text)))
    assert bool(done.returncode) == bool(failing), text
    return failing


def paired(folder, trials):
    tally, suite = collections.Counter(), f"{PYTHON} suite.py"
    against = "--benchmark-compare --benchmark-compare-fail=median:5%"
    for trial in range(trials):
        changed = KERNELS[trial % len(KERNELS)]
        slower_by_peer("", "--benchmark-autosave", folder)
        for case, variables in ("identical", ""), ("more", f"REPEATS_{changed}=11"):
            commands = f"--run {shlex.quote(suite)} {shlex.quote(f'{variables} {suite}')}"
            found = {
                "peer": slower_by_peer(variables, against, folder),
                "ours": slower_by_devtimer(commands, folder, case),
            }
            for tool, failing in found.items():
                tally[tool, case] += bool(failing)
                tally[tool, case, "alone"] += failing == [changed]
    for key, case, target, met in (
        ("identical", "identical code fails", "2 in 40 at most", lambda n: n <= trials / 20),
        ("more", "10% more work fails", "36 in 40 at least", lambda n: n >= 0.9 * trials),
    ):
        ours, peer = (tally[tool, key] for tool in ("ours", "peer"))
        figure = f"{ours} of {trials}; pytest-benchmark {peer} of {trials}"
        common.verdict(f"paired gate, {case}", figure, target, met(ours))
    ours, peer = (tally[tool, "more", "alone"] for tool in ("ours", "peer"))
    print(f"It failed for that kernel alone in {ours}; pytest-benchmark in {peer}.")
    mean = {tool: sum(times) / len(times) for tool, times in SECONDS.items()}
    print(
        f"A gate took {mean['identical']:.1f} s on identical code and {mean['more']:.1f} s with "
        f"more work; pytest-benchmark's two runs took {2 * mean['peer']:.1f} s."
    )


def saved(folder, trials):
    """The five runs of a side follow each other, as they do in two CI jobs."""
    tally = collections.Counter()
    for trial in range(trials):
        changed, twice = KERNELS[trial % len(KERNELS)], KERNELS[(trial + 1) % len(KERNELS)]
        sides = {"old": "", "same": "", "more": f"REPEATS_{changed}=11 REPEATS_{twice}=20"}
        for side, variables in sides.items():
            for number in range(5):
                done = run(f"{variables} {PYTHON} suite.py {side}-{number}.json", folder)
                assert done.returncode == 0, done.stderr
        tally["five"] += bool(slower_by_devtimer("'old-*.json' 'same-*.json'", folder))
        for number in range(5):
            tally["one"] += bool(
                slower_by_devtimer(f"old-{number}.json same-{number}.json", folder)
            )
        failing = slower_by_devtimer("'old-*.json' 'more-*.json'", folder)
        tally.update({"10%": changed in failing, "twice": twice in failing})
    case, figure = "five saved runs a side, identical code fails", f"{tally['five']} of {trials}"
    common.verdict(case, figure, "1 in 10 at most", tally["five"] <= trials / 10)
    print(f"They found 10% more work in {tally['10%']}, and twice the work in {tally['twice']}.")
    print(f"With one run a side, identical code failed {tally['one']} of {5 * trials}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("gates", nargs="*", metavar="GATE", help="paired or saved; by default both")
    parser.add_argument("--trials", type=int, help="by default 40 paired, and 10 saved")
    options, gates = parser.parse_args(), {"paired": (paired, 40), "saved": (saved, 10)}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "suite.py").write_text(SUITE)
        for measure, usual in (gates[name] for name in options.gates or gates):
            measure(scratch, options.trials or usual)
    common.finish()
