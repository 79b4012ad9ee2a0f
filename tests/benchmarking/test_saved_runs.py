"""What `devtimer compare` may conclude from saved runs, on made-up machines."""

import json
import random

import pytest

from devtimer import Measurement, Verdict
from devtimer._benchmarking.intervals import student_t
from devtimer._benchmarking.pace import Pace
from devtimer._cli import main


def measured(name, seconds, count=40, pace=1.0, weight=1.0, **changes):
    fields = {
        "samples": [seconds * (1 + n % 5 / 1000) for n in range(count)],
        "pace": pace and Pace(pace * 0.99e-4, pace * 1e-4, pace * 1.01e-4, weight),
        "device": "cpu",
        "source": "host",
        "limited_by": None,
        "untimed": 0.0,
    }
    same = {"batch": 1, "first": seconds, "host_time": seconds, "reason": None, "warmup": 1}
    return Measurement(name, verdict=Verdict.OK, stopped="tight", **same, **fields | changes)


@pytest.fixture
def gate(here, capsys):
    """Compares lists of runs, and gives the exit status and each name's outcome."""

    def compare(old, new, *options):
        files = []
        for side, runs in ("old", old), ("new", new):
            files.append(f"--{side}")
            for number, run in enumerate(runs):
                Measurement.save_all(run, f"{side}{number}.json")
                files.append(f"{side}{number}.json")
        status = main(["compare", *files, "--format=json", *options])
        compare.document = json.loads(capsys.readouterr().out)
        assert compare.document["passed"] == (status == 0)
        return status, *(each["outcome"] for each in compare.document["findings"])

    return compare


def test_one_run_a_side_claims_only_what_the_machine_cannot_explain(gate):
    old = [[measured("k", 1e-3)]]
    assert gate(old, [[measured("k", 1.3e-3)]]) == (1, "slower")
    assert gate(old, [[measured("k", 1.8e-3, pace=2)]]) == (0, "inconclusive")
    assert "a fixed task took 2.00x as long" in str(gate.document["notes"])
    assert gate(old, [[measured("k", 1.8e-3, pace=2)]], "--strict") == (1, "inconclusive")
    assert gate(old, [[measured("k", 4e-3, pace=2)]]) == (1, "slower")
    sleeps = [[measured("k", seconds, pace=pace, weight=0)] for seconds, pace in ((1, 1), (1.1, 2))]
    assert gate(sleeps[:1], sleeps[1:]) == (1, "slower")


def test_without_a_pace_the_spread_of_the_samples_stands_in(gate):
    def run(seconds, spread):
        samples = [seconds * spread ** (n % 10 / 9) for n in range(400)]
        return [[measured("k", seconds, pace=None, samples=samples)]]

    assert gate(run(1e-3, 1.01), run(1.5e-3, 1.01)) == (1, "slower")
    assert gate(run(1e-3, 1.4), run(1.8e-3, 1.4)) == (0, "inconclusive")


@pytest.mark.parametrize(
    ("kernels", "factor", "least", "most"), [(5, 1, 0, 1), (60, 1, 0, 1), (5, 1.6, 19, 20)]
)
def test_five_runs_a_side_on_a_machine_that_wanders(gate, kernels, factor, least, most):
    rng = random.Random(kernels)

    def side(factor):
        level = rng.uniform(1, 1.1)  # it lasts for all five runs

        def kernel(n):
            pace = level * rng.lognormvariate(0, 0.04)
            seconds = 1e-3 * pace * rng.lognormvariate(0, 0.04) * (factor if n == 0 else 1)
            return measured(f"k{n}", seconds, count=10, pace=pace)

        return [list(map(kernel, range(kernels))) for _ in range(5)]

    assert least <= sum(gate(side(1), side(factor))[0] for _ in range(20)) <= most


def test_a_gate_does_not_pass_for_want_of_a_figure(gate):
    old = [[measured("a", 1e-3), measured("b", 1.0)]]

    def with_b(*b):
        return [[measured("a", 1e-3), *b]]

    assert gate(old, with_b())[::2] == (1, "missing")
    assert gate(old, with_b(), "--allow-missing")[::2] == (0, "missing")
    assert gate(with_b(), old)[::2] == (0, "new")
    assert gate(old, with_b(measured("b", 2100, count=1)))[::2] == (1, "slower")
    assert gate(old, with_b(measured("b", 1.4, count=1)))[::2] == (1, "broken")
    assert gate(old, with_b(measured("b", 0.1, untimed=0.9)))[::2] == (1, "broken")


def test_launch_limited_and_heavier_tailed_entries_are_not_the_same(gate):
    def run(**changes):
        return [[measured("k", 1e-3, device="cuda:0", source="device", weight=0, **changes)]]

    assert gate(run(), run()) == (0, "same")
    assert gate(run(limited_by="launch"), run()) == (0, "inconclusive")
    assert gate(run(), run(samples=[1e-3, 1e-3, 1e-3, 3e-3] * 20)) == (0, "inconclusive")
    assert "its p90 is 2.99x" in gate.document["findings"][0]["reason"]


def test_thresholds_by_name(gate):
    old, new = ([[measured(name, s) for name in ("t[a=1]", "u")]] for s in (1, 1.3))
    options = ("--threshold=t[a=*=50%", "--threshold=typo=1%")
    assert gate(old, new, *options) == (1, "same", "slower")
    assert gate(old, new, *options, "--threshold=0.6") == (0, "same", "same")


def test_sides_as_folders_and_patterns(here, capsys):
    for number in range(3):
        for side, seconds in ("old", 1), ("new", 1.5):
            measured("k", seconds + number / 100).save(f"{side}/{number}.json")
    assert main(["compare", "old", "new/*.json", "--json=out.json", "--threshold=x=1%"]) == 1
    text = " ".join(capsys.readouterr().out.split())
    assert "the 3 old and 3 new runs" in text
    assert "The threshold for 'x' matches no name" in text
    assert json.loads((here / "out.json").read_text())["findings"][0]["fails"]
    for arguments, cause in (
        (["old", "none/*.json"], "matches no file"),
        (["old/0.json", "old/1.json", "new/0.json"], "--old FILE... --new"),
        (["old", "new", "--json=old/1.json"], "would overwrite"),
        (["old", "new", "--timeout=3"], "are for --run"),
        (["--run", "python", "a.py", "b.py"], "each in quotes"),
    ):
        assert main(["compare", *arguments]) == 2
        assert cause in capsys.readouterr().err


@pytest.mark.framework
@pytest.mark.parametrize("freedom", [1, 2, 3, 8, 41])
@pytest.mark.parametrize("chance", [0.025, 1e-4])
def test_students_t(freedom, chance):
    from scipy import stats

    assert student_t(chance, freedom) == pytest.approx(stats.t.isf(chance, freedom), rel=1e-6)


def test_a_repeated_pattern_goes_last_and_a_tests_file_may_be_left_out(gate):
    old, new = ([[measured("a.py::conv", seconds, weight=0)]] for seconds in (1, 1.3))
    assert gate(old, new, "--threshold=conv*=90%") == (0, "same")
    assert gate(old, new, *(f"--threshold={t}" for t in ("c*=90%", "*=80%", "c*=5%")))[0] == 1


def test_a_benchmark_that_some_new_runs_lack_is_pointed_out(gate):
    both = [measured("k", 1), measured("rare", 1)]
    gate([both] * 3, [both, both[:1], both[:1]])
    assert gate.document["findings"][1]["reason"] == "only 1 of the new runs had it"
