"""Holds the advice for slow jobs against the gain that their known fixes bring.

    python benchmarks/puzzles.py FOLDER [NAME...]

FOLDER has a `puzzles.py NAME [fixed]` that prints its mean step as JSON, and a README.md whose
table gives each one's kind and function. The jobs are not part of this project. Run this under a
Python that has their device, on a quiet machine.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import devtimer

RUNS = 3  # of each job without devtimer, slow and fixed in turn
MOST_ERROR = 0.10


def expectations(folder):
    for row in (folder / "README.md").read_text().splitlines():
        if row.startswith("| `"):
            name, _, answer, _ = row.strip("|").split("|")
            kind, function, *_ = [*re.findall(r"`(\w+)`", answer), None, None]
            yield name.strip(" `"), kind, function


def mean_step(folder, *command):
    done = subprocess.run(
        [sys.executable, *command], cwd=folder, capture_output=True, text=True, check=True
    )
    return json.loads(done.stdout)["step"]


def advice_for(folder, name):
    with tempfile.TemporaryDirectory() as temporary:
        file = f"{temporary}/run.json"
        mean_step(folder, "-m", "devtimer", "run", "-o", file, "puzzles.py", name)
        return devtimer.Profile.load(file).advice()


def measured_gain(folder, name):
    sides = [("puzzles.py", name), ("puzzles.py", name, "fixed")]
    pairs = ([mean_step(folder, *side) for side in sides] for _ in range(RUNS))
    return median(1 - fixed / slow for slow, fixed in pairs)


def judge(advice, kind, function, gain):
    """A harmless job is limited by its device, so that one kind of advice is right for it."""
    if kind is None:
        wrong = [each.kind for each in advice if each.kind != "device"]
        return not wrong, f"advised {wrong or 'nothing but the device'}"
    for place, each in enumerate(advice[:2], 1):
        if each.kind == kind and function in (None, *(line.function for line in each.lines[:1])):
            return abs(each.gain - gain) <= MOST_ERROR, f"place {place}, predicted {each.gain:.0%}"
    return False, f"not among {[each.kind for each in advice[:2]]}"


def main(folder, *names):
    folder, missed = Path(folder), 0
    for name, kind, function in expectations(folder):
        if name in names or not names:
            advice, gain = advice_for(folder, name), measured_gain(folder, name)
            is_met, words = judge(advice, kind, function, gain)
            missed += not is_met
            print(
                f"{name}: {words}, measured {gain:.0%}: {'met' if is_met else 'MISSED'}", flush=True
            )
    return int(bool(missed))


if __name__ == "__main__":
    if not (sys.argv[1:] and Path(sys.argv[1], "puzzles.py").is_file()):
        sys.exit(f"There are no puzzles to run.\n\n{__doc__}")
    sys.exit(main(*sys.argv[1:]))
