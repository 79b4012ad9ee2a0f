"""Counts, rates and memory."""

import io
import json

import numpy
import pytest
import torch
from support import work

import devtimer
from devtimer import Profile
from devtimer.backends import _values


def document(profile=None):
    devtimer.report(profile, file=(text := io.StringIO()), format="json")
    return json.loads(text.getvalue())


def test_rates_reach_records_the_history_and_the_report(clock, tmp_path):
    devtimer.subscribe((records := []).append, per="step")
    for number in range(40):
        clock.advance(0.1)
        devtimer.count(tokens=100, images=torch.tensor([2]))
        devtimer.count(tokens=numpy.int64(100 * (number >= 20)))
        devtimer.step()
    devtimer.snapshot().save(tmp_path / "run.json")
    profile = Profile.load(tmp_path / "run.json")
    assert records[1].counts == {"tokens": 100, "images": 2}
    assert records[-1].rates == pytest.approx({"tokens": 2000, "images": 20}, rel=0.01)
    assert (records[0].rates, len(records[0])) == ({}, 2)
    found = document(profile)
    assert found["counts"] == {"tokens": 6000, "images": 80}
    assert [round(found["history"][at]["rates"]["tokens"], -1) for at in (0, -1)] == [1000, 2000]
    assert "Throughput: 1.51k tokens/s, 20 images/s." in str(profile)
    other = Profile.load(tmp_path / "run.json")
    assert document(profile.merge(other))["rates"] == found["rates"]  # a second attempt
    other._processes[0].rank = 1
    assert document(profile.merge(other))["rates"]["images"] == pytest.approx(40, rel=0.01)


def test_without_steps_there_is_only_a_total():
    devtimer.count(rows=1500)
    assert "1.5k rows in all" in str(devtimer.snapshot())


def test_a_value_on_a_device_is_not_waited_for_and_stays_with_its_step(clock, monkeypatch):
    class Value:
        def __init__(self):
            self.at = clock.true + 0.35

    def read(value):
        assert clock.true >= value.at
        return 7

    def reader(value):
        return _values.Later(lambda: clock.true >= value.at, lambda: read(value))

    monkeypatch.setattr(_values, "_reader", lambda _: reader)
    devtimer.subscribe((records := []).append, per="step")
    began = clock.true
    for number in range(10):
        clock.advance(0.1)
        devtimer.count(tokens=Value() if number % 2 else 1)
        devtimer.step()
    assert clock.true - began < 1.01
    devtimer.snapshot()
    assert [record.counts["tokens"] for record in records] == [1, 7] * 5


def test_a_jax_value():
    import jax.numpy

    devtimer.count(tokens=jax.numpy.arange(5).sum())
    assert document()["counts"] == {"tokens": 10}


@pytest.mark.parametrize(
    ("value", "error", "fix"),
    [
        ("3", TypeError, "pass a Python number"),
        (None, TypeError, "pass a Python number"),
        (torch.ones(2), ValueError, r"its \.sum"),
        (-1, ValueError, "finite number from 0"),
        (float("nan"), ValueError, "finite number from 0"),
    ],
)
def test_a_wrong_amount_is_refused_and_counts_nothing(value, error, fix):
    with pytest.raises(error, match=fix):
        devtimer.count(good=1, tokens=value)
    assert document()["counts"] == {}


def test_names_are_bounded(caplog):
    for number in range(100):
        devtimer.count(**{f"name {number}": 1})
    assert len(document()["counts"]) == 32
    assert caplog.text.count("keeps 32 names") == 1


def test_it_breaks_no_graph():
    compiled = torch.compile(
        lambda x: (devtimer.count(n=x.sum()), x + 1)[1], fullgraph=True, backend="eager"
    )
    assert compiled(torch.ones(1)).item() == 2


@pytest.mark.parametrize(("leak", "words"), [(10**6, "grew by 2 GB"), (0, "grew by under 1%")])
def test_peak_memory_and_its_growth(sim, clock, leak, words):
    in_use = peak = 10**9
    sim.backend.memory = lambda _: (in_use, peak)
    for number in range(2002):
        work(sim, 0.3), sim.synchronize()
        in_use += leak
        peak = 5 * 10**9 if number == 50 else in_use  # the program resets the counter
        devtimer.step()
    profile = devtimer.snapshot()
    assert f"the peak was 5 GB, on sim:0. Use {words}" in " ".join(str(profile).split())
    assert document(profile)["memory"][0]["growth"] == 2000 * leak
    assert len(profile._processes[0].memory[0].steps) <= 129
