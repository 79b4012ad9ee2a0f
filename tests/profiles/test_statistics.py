import json
import random

import pytest
from support import rows

import devtimer
from devtimer._analysis import storage
from devtimer._analysis.data import Process
from devtimer._kinds.profiles import FILE_KIND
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


def sampled_row():
    """100 slow spans that were all timed, and then 60 quick ones that each stand for 200."""
    rng = random.Random(0)
    quick = [rng.uniform(0.001, 0.003) for _ in range(60)]
    row = statistics_of([0.01] * 100 + quick)
    for seconds in quick:
        row.stand_in(seconds, 199)
    row.untimed, row.estimated = 60 * 199, sum(quick) * 199
    return row, sorted(quick)


def test_every_percentile_weighs_the_spans_that_a_figure_stands_for(tmp_path):
    row, quick = sampled_row()
    storage.save([Process({("x", "cpu"): row})], file := tmp_path / "run.json")
    loaded = storage.load(file)[0].rows["x", "cpu"]
    assert loaded.stand_ins == row.stand_ins
    for each in row, loaded, merged([loaded, loaded]):
        assert each.quantiles(0.5) == pytest.approx([quick[30]], rel=0.01)
        assert each.percentile_that_happened(0.99) == pytest.approx(quick[-1], rel=0.01)
        assert each.percentile_that_happened(0.995) == pytest.approx(0.01, rel=0.01)
        assert each.after_first()[0] == pytest.approx(each.mean, rel=0.01)
    assert storage.load_without_histograms(file)[0].rows["x", "cpu"].count == 12_100


def test_the_interval_on_a_weighted_median_rests_on_the_figures_that_decide_it():
    row, quick = sampled_row()
    entry = FILE_KIND.medians([Process({("x", "cpu"): row})]).entries["x"]
    assert (row.effective_count, entry.sample_count) == (61, 160)
    assert entry.interval == pytest.approx((quick[22], quick[38]), rel=0.03)


@pytest.mark.parametrize("stand_ins, cause", [([1], "do not pair up"), ([-1], "stand_ins")])
def test_damaged_weights_are_refused(tmp_path, stand_ins, cause):
    document = json.loads(storage.encode([Process({("x", "cpu"): sampled_row()[0]})]))
    document["processes"][0]["rows"][0]["stand_ins"] = stand_ins
    (file := tmp_path / "run.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=cause):
        storage.load(file)
