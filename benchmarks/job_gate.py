"""How often `devtimer compare --run` is wrong about two training jobs, and how long it takes.

    python benchmarks/job_gate.py [RUNS]

The job is an unedited torch loop on one core. Its step takes about 10 ms and has 20 equal layers,
or 23 on the side with 15% more work. The threshold is 5%. Each case has 40 runs by default.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common

JOB = """
import sys, torch

layers, batch = map(int, sys.argv[1:])
model = torch.nn.Sequential(*(torch.nn.Linear(128, 128) for _ in range(layers)))
for layer in model:
    torch.nn.init.orthogonal_(layer.weight)  # signals that fade would become slow subnormals
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
x = torch.randn(batch, 128)
while True:
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
"""
LAYERS = {"identical code": 20, "15% more work": 23}
BATCH = 448


def gate(layers, folder):
    """Return the job's finding, and the seconds that the command took."""
    sides = (f"{shlex.quote(sys.executable)} job.py {each} {BATCH}" for each in (20, layers))
    began = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", "devtimer", "compare", "--format=json", "--run", *sides],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(common.ROOT), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode > 1 or json.loads(done.stdout)["problems"]:
        sys.exit(done.stdout + done.stderr)
    return json.loads(done.stdout)["findings"][0], time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", type=int, nargs="?", default=40, help="of each case")
    runs = parser.parse_args().runs
    failed, seconds = dict.fromkeys(LAYERS, 0), []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.py").write_text(JOB)
        for run in range(1, runs + 1):
            for case, layers in LAYERS.items():
                finding, took = gate(layers, folder)
                failed[case] += finding["fails"]
                seconds.append(took)
                low, high = finding["interval"]
                print(
                    f"{case}, run {run}: {finding['outcome']}, {finding['ratio']:.3f}x ({low:.2f} "
                    f"to {high:.2f}) on a step of {finding['old'] * BATCH * 1e3:.1f} ms, "
                    f"in {took:.0f} s",
                    flush=True,
                )
    alarms, found = failed.values()
    common.verdict("identical code fails", f"{alarms} of {runs}", "2 in 40", alarms <= runs / 20)
    common.verdict("15% more work fails", f"{found} of {runs}", "36 in 40", found >= runs * 0.9)
    figure = f"median {statistics.median(seconds):.0f} s, longest {max(seconds):.0f} s"
    common.verdict("time for each run", figure, "under 60 s", max(seconds) < 60)
    common.finish()


if __name__ == "__main__":
    main()
