"""What `devtimer run` adds to a process's start, and to each worker as their number grows.

python benchmarks/launcher.py
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common

EPOCHS = """
import multiprocessing, sys, time, devtimer
def work():
    with devtimer.timed("cpu", "load"):
        time.sleep(0.005)
work()
lengths = []
for _ in range(int(sys.argv[1])):
    began = time.perf_counter()
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start(), worker.join()
    lengths.append(time.perf_counter() - began)
print(lengths)
"""
RUN = (sys.executable, "-m", "devtimer", "run")
ENVIRONMENT = os.environ | {"PYTHONPATH": str(common.ROOT)}


def run(*command):
    """Its seconds and its output."""
    began = time.perf_counter()
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=True)
    return time.perf_counter() - began, done.stdout


def start():
    python = (sys.executable, "-c", "pass")
    twenty = ("sh", "-c", 'for _ in $(seq 20); do "$@"; done', "sh", *python)
    rounds = [[run(*each)[0] for each in (twenty, (*RUN, *twenty), (*RUN, *python))] for _ in "abc"]
    plain, recorded, whole = map(statistics.median, zip(*rounds, strict=True))
    each = (recorded - whole) / 19
    print(f"an empty process: {each / (plain / 20):.1f}x, {each:.2f} s against {plain / 20:.3f} s")
    print(f"the whole command around one: {whole:.2f} s")


def epochs(folder):
    sizes = {}
    for count in 10, 2000:
        file = Path(folder, f"{count}.json")
        lengths = json.loads(run(*RUN, "-o", file, sys.executable, "-c", EPOCHS, str(count))[1])
        sizes[count] = file.stat().st_size
    plain = statistics.median(json.loads(run(sys.executable, "-c", EPOCHS, "200")[1]))
    early, late = statistics.median(lengths[:200]), statistics.median(lengths[-200:])
    figure = f"{early * 1e3:.0f} ms against {plain * 1e3:.0f} ms"
    print(f"a worker with one span: {early / plain:.1f}x, {figure}")
    common.verdict(
        "the last epochs against the first", f"{late / early:.2f}x", "1.3x", late < 1.3 * early
    )
    figure = f"{sizes[2000]} bytes against {sizes[10]}"
    common.verdict(
        "the file of 2,000 epochs against ten", figure, "1.5x", sizes[2000] < 1.5 * sizes[10]
    )


if __name__ == "__main__":
    start()
    with tempfile.TemporaryDirectory() as scratch:
        epochs(scratch)
    common.finish()
