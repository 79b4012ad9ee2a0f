"""What the gate may conclude about two jobs, on made-up figures."""

import json
import random

import pytest

import devtimer
from devtimer._benchmarking.entries import MeanStep
from devtimer._benchmarking.jobs import common_unit
from devtimer._cli import main
from devtimer._gate.job_gate import finding_of, is_settled


def outcome(factor, noise, rng):
    """The machine's speed is common to a pair, and each pair's ratio has this noise."""
    old, new = [], []
    while True:
        old.append(rng.uniform(0.01, 0.02))
        new.append(old[-1] * factor * rng.lognormvariate(0, noise))
        finding = finding_of(old, new, 0.05)
        if is_settled(finding, len(old)):
            return finding.outcome


@pytest.mark.parametrize(
    ("factor", "noise", "expected", "least", "most"),
    [
        (1, 0.005, "same", 380, 400),
        (1, 0.04, "slower", 0, 8),
        (1, 0.2, "slower", 0, 20),
        (1.15, 0.04, "slower", 390, 400),
        (1.15, 0.04, "same", 0, 0),
        (0.5, 0.2, "faster", 390, 400),
    ],
)
def test_how_often_each_outcome_comes(factor, noise, expected, least, most):
    rng = random.Random(1)
    assert least <= [outcome(factor, noise, rng) for _ in range(400)].count(expected) <= most


def test_one_pair_settles_nothing():
    finding = finding_of([1.0], [9.0], 0.05)
    assert (finding.outcome, is_settled(finding, 1)) == ("inconclusive", False)


def test_the_unit_is_what_every_run_counted():
    def unit(*works):
        return common_unit([MeanStep(1.0, work, {}) for work in works])

    both = {"samples": 8, "tokens": 512}
    assert unit(both, both) == "tokens"
    assert unit(both, {"samples": 8, "tokens": 0}) == "samples"
    assert unit(both, {}) is None


@pytest.fixture
def saved(clock, tmp_path, monkeypatch, capsys):
    """Compares two profiles. Each is given as a batch's size and the seconds of its phases."""
    monkeypatch.chdir(tmp_path)

    def compare(old, new):
        for name, (batch, phases) in ("old", old), ("new", new):
            devtimer.reset()
            for _ in range(30):
                for path, seconds in phases.items():
                    with devtimer.timed("cpu", path):
                        clock.advance(seconds)
                if batch:
                    devtimer.count(samples=batch)
                devtimer.step()
            devtimer.snapshot().save(name)
        status = main(["compare", "old", "new", "--format=json"])
        return status, json.loads(capsys.readouterr().out)

    return compare


def test_a_larger_batch_is_no_regression_in_saved_profiles(saved):
    small, large = (8, {"load": 0.008, "model": 0.072}), (32, {"load": 0.032, "model": 0.128})
    status, result = saved(small, large)
    (finding,) = result["findings"]
    assert (status, finding["outcome"], result["unit"]) == (0, "faster", "samples")
    assert (finding["old"], finding["new"]) == pytest.approx((0.01, 0.005), rel=0.01)
    assert "Most of the change is in 'model': 9.00 ms, then 4.00 ms." in result["notes"]
    assert saved(large, small)[0] == 1


def test_a_phase_alone_fails_only_profiles_whose_work_was_not_counted(saved):
    old, new = {"load": 0.01, "model": 0.09}, {"load": 0.05, "model": 0.05}
    status, result = saved((8, old), (8, new))
    load = next(phase for phase in result["phases"] if phase["path"] == "load")
    assert (status, load["new"] / load["old"]) == (0, pytest.approx(5, rel=0.01))
    assert saved((None, old), (None, new))[0] == 1
