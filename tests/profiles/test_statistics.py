import random

import pytest
from support import rows

import devtimer
from devtimer._statistics import Statistics, merged


def statistics_of(figures):
    statistics = Statistics()
    for start in range(0, len(figures), 256):
        statistics.add(figures[start : start + 256])
    return statistics


@pytest.mark.parametrize("seed", range(30))
def test_percentiles_are_within_one_percent_also_after_a_merge(seed):
    import numpy

    rng = random.Random(seed)
    draw = rng.choice(
        [
            lambda: rng.lognormvariate(-7, 2),
            lambda: rng.choice([1e-6, 0.003, 40]) * rng.uniform(1, 1.001),
            lambda: rng.choice([0.0, 32e-6, 64e-6]),
            lambda: rng.paretovariate(1.1) * 1e-3,
        ]
    )
    figures = [draw() for _ in range(rng.choice([1, 2, 7, 100, 5000]))]
    expected = pytest.approx(numpy.quantile(figures, [0.5, 0.9, 0.99]), rel=0.01, abs=1e-15)
    whole = merged(statistics_of(figures[part::3]) for part in range(3))
    assert statistics_of(figures).quantiles(0.5, 0.9, 0.99) == expected
    assert whole.quantiles(0.5, 0.9, 0.99) == expected
    assert (whole.count, whole.minimum, whole.first) == (len(figures), min(figures), figures[0])


def test_a_rows_memory_depends_on_its_range_and_not_on_its_count():
    rng = random.Random(0)
    assert len(statistics_of([rng.uniform(0.01, 0.02) for _ in range(50_000)]).buckets) < 50


def test_rows_have_percentiles(clock):
    for milliseconds in range(1, 1001):
        with devtimer.timed("cpu", "x"):
            clock.advance(milliseconds / 1e3)
    row = rows()["x"]
    assert [row["p50"], row["p90"], row["p99"]] == pytest.approx([0.5, 0.9, 0.99], rel=0.01)
