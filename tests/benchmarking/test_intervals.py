import math
import random

import pytest

from devtimer._benchmarking.intervals import is_tight, median_interval, median_rank


def noise(rng, kind):
    """An endless series whose median is 1."""
    wander, step, phase = rng.gauss(0, 0.03), 0, rng.uniform(0, 7)
    while True:
        step += 1
        wander = 0.9 * wander + rng.gauss(0, 0.03 * math.sqrt(1 - 0.81))
        logarithm = rng.expovariate(10) - math.log(2) / 10 if kind == "skew" else rng.gauss(0, 0.05)
        if kind == "outliers" and logarithm > 0 and rng.random() < 0.2:
            logarithm += rng.uniform(1, 5)
        if kind == "drift":
            logarithm += wander + 0.02 * math.sin(phase + step / 15)
        yield math.exp(logarithm)


@pytest.mark.parametrize("stops_early", [False, True])
@pytest.mark.parametrize("kind", ["skew", "outliers", "drift"])
def test_95_percent_intervals_cover_the_truth(kind, stops_early):
    rng, covered = random.Random(0), 0
    for _ in range(400):
        series, samples = noise(rng, kind), []
        for count in (100, 125, 156, 195, 244, 305, 400) if stops_early else (200,):
            samples += [next(series) for _ in range(count - len(samples))]
            if is_tight(samples, 0.01):
                break
        low, high = median_interval(samples)
        covered += low <= 1 <= high
        assert high - low < 0.2
    assert covered >= 0.93 * 400


def test_a_steady_trend_widens_the_interval_to_hold_its_middle():
    low, high = median_interval([1 + step / 1000 for step in range(200)])
    assert low < 1.05 and high > 1.15


def test_the_exact_and_the_approximate_rank_meet():
    assert [median_rank(count, 0.95) for count in (5, 6, 10, 100)] == [None, 0, 1, 39]
    assert median_rank(201, 0.95) - median_rank(200, 0.95) in (0, 1)
