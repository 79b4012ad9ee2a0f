"""The budget, in virtual time."""

import math
import random
import time
from collections import Counter

import pytest
from support import count_calls, rows, work

import devtimer
from devtimer import Profile
from devtimer._log.events import BACKWARD, FORWARD, OPTIMIZER, Phase
from devtimer._process.state import state
from devtimer._spans import observed, phases
from devtimer._steps.sampling import timed_step


def spend(clock, name, seconds):
    with devtimer.timed("cpu", name) as span:
        clock.advance(seconds)
    return span


def timed_steps(clock, count, length):
    state.renew()
    devtimer.configure(budget=0.01)
    found = []
    for number in range(count):
        if spend(clock, "work", length(number)).verdict == devtimer.Verdict.OK:
            found.append(number)
        devtimer.step()
    return found


def test_the_first_hundred_are_timed_and_then_the_same_sample_on_every_rank(clock):
    def rank(seed, usual=0.005):
        rng = random.Random(seed)
        return timed_steps(clock, 3000, lambda _: usual * rng.uniform(0.9, 1.1))

    first = rank(0)
    assert first[:100] == list(range(100))
    assert 100 + 50 < len(first) < 100 + 200
    assert first == rank(1)
    assert set(first) < set(rank(2, usual=0.02))


@pytest.mark.parametrize("period", [2, 3, 4, 8, 10, 16, 100])
@pytest.mark.parametrize("width", [2, 16, 64])
def test_the_sample_falls_into_step_with_no_period(period, width):
    phases = Counter(timed_step(group * width, width) % period for group in range(100 * period))
    assert len(phases) == period
    assert 55 < min(phases.values()) <= max(phases.values()) < 145


def test_slow_steps_are_all_timed(clock):
    assert timed_steps(clock, 300, lambda _: 1.0) == list(range(300))


def test_a_slow_runtime_stays_within_the_budget(sim, clock, monkeypatch):
    record = sim.backend.record
    monkeypatch.setattr(sim.backend, "record", lambda *a: (clock.advance(2e-4), record(*a))[1])
    devtimer.configure(budget=0.01)
    for number in range(2500):
        began = clock.true if number <= 500 else began  # noqa: F821
        for part in range(10):
            with devtimer.timed("sim", f"part {part}"):
                clock.advance(0.002)
        devtimer.step()
    assert (clock.true - began) / 2000 < 0.02 * 1.01


def test_estimates_are_close_and_counts_and_lengths_are_exact(sim, clock, tmp_path):
    devtimer.configure(budget=0.01)
    began = clock.true
    for number in range(3000):
        spend(clock, "data", 0.001)
        with devtimer.timed("sim", "train"):
            work(sim, 0.004, "forward")
            if number % 4 == 3:
                work(sim, 0.012, "update")
        if number % 10 == 9:
            sim.synchronize()
        if number % 500 == 499:
            spend(clock, "save", 0.5)
        devtimer.count(tokens=10)
        devtimer.step()
    devtimer.snapshot().save(tmp_path / "run.json")
    profile = Profile.load(tmp_path / "run.json")
    found, (process,) = rows(profile), profile._processes
    truth = {"data": (3000, 3), "train": (3000, 21), "train/update": (750, 9), "save": (6, 3)}
    for path, (count, total) in truth.items():
        assert (found[path]["count"], found[path]["total"]) == (
            count,
            pytest.approx(total, rel=0.05),
        )
    assert found["train"]["untimed"] > 2500
    assert found["save"]["untimed"] == 0
    assert (process.step_times.count, process.history.count) == (2999, 2999)
    assert process.step_times.quantiles(0.4)[0] == pytest.approx(0.004, rel=0.03)
    assert sum(process.history.seconds) == pytest.approx(clock.true - began, rel=0.01)
    assert found["train"]["share"] == pytest.approx(21 / 24.3, rel=0.05)
    assert sum(process.history.amounts["tokens"]) == 29990
    report = " ".join(str(profile).split())
    assert "train ~" in report
    assert "save ~" not in report
    assert f"timing {3000 - process.untimed_steps} of 3000 steps" in report


def test_a_stall_is_neither_dropped_nor_multiplied_nor_blamed_on_a_span(clock):
    sample = timed_steps(clock, 600, lambda _: 0.005)
    in_sample, left_out = sample[-3], sample[-3] + 1
    state.renew()
    devtimer.configure(budget=0.01)
    for number in range(600):
        spend(clock, "work", 0.005 + 0.1 * (number == in_sample))
        clock.advance(0.2 * (number == left_out))
        devtimer.step()
    assert rows()["work"]["share"] == pytest.approx(3.1 / 3.3, rel=0.02)
    report = " ".join(str(devtimer.snapshot()).split())
    assert f"Slow step {left_out}: 205 ms, with 200 ms extra in spans that were not timed" in report


def test_an_untimed_span_says_so_and_calls_no_runtime(sim, clock, monkeypatch):
    devtimer.configure(budget=0.01)
    devtimer.subscribe((records := []).append, per="step")
    while not state.reader.sampling.untimed:
        work(sim, 0.001), sim.synchronize(), devtimer.step()
    calls = count_calls(monkeypatch, sim.backend)
    span = work(sim, 0.001)
    assert not calls
    assert math.isnan(span.elapsed)
    assert (span.verdict, span.reason) == ("skipped", "The budget left its step untimed.")
    sim.synchronize(), devtimer.step(), devtimer.snapshot()
    assert (records[-1].timed, records[-1].ms, records[0].timed) == (False, {}, True)
    assert records[-1].elapsed == pytest.approx(0.001, rel=0.2)


def test_a_change_and_a_straggler_are_found_in_the_sample(clock):
    def rank(number):
        state.renew()
        devtimer.configure(budget=0.01)
        for step in range(4000):
            late = 0.004 * (step >= 3000)
            spend(clock, "data", 0.002 + late * (number == 2))
            spend(clock, "all_reduce", 0.003 + late * (number != 2))
            devtimer.step()
        profile = devtimer.snapshot()
        profile._processes[0].rank = number
        return profile

    job = Profile.merge(map(rank, range(4)))
    assert [each[:2] for each in job.stragglers()] == [(2, "data")]
    assert job.changes() == [(pytest.approx(3000, abs=80), "data", pytest.approx(3, rel=0.05))]


@pytest.mark.parametrize("budget", [0, -1, 1.5, "1%", math.nan])
def test_a_wrong_budget(budget):
    with pytest.raises(ValueError, match=r"such as 0\.01"):
        devtimer.configure(budget=budget)


def test_a_median_is_not_that_of_the_first_steps_which_are_all_timed(clock, tmp_path):
    devtimer.configure(budget=0.01)
    for number in range(3000):
        spend(clock, "work", 0.010 if number < 100 else 0.002)
        devtimer.step()
    devtimer.snapshot().save(tmp_path / "run.json")
    (row,) = Profile.load(tmp_path / "run.json").rows()
    assert (row["count"], row["untimed"] > 2500) == (3000, True)
    assert [row["p50"], row["p90"], row["p99"], row["total"]] == pytest.approx(
        [0.002, 0.002, 0.010, 6.8], rel=0.02
    )


@pytest.mark.parametrize("sync_every", [1, 20])
@pytest.mark.parametrize("optimizer_calls", [1, 3])
def test_phases_keep_their_shares_when_the_host_runs_ahead(sim, sync_every, optimizer_calls):
    devtimer.configure(budget=0.01)
    observed.start_the_log()
    calls = [(FORWARD, 0.002), (BACKWARD, 0.003)]
    calls += [(OPTIMIZER, 0.003 / optimizer_calls)] * optimizer_calls
    for number in range(1, 801):
        for source, (kind, seconds) in enumerate(calls):
            phases.begin(Phase(time.perf_counter(), kind, 1 + min(source, 2)), "sim")
            sim.launch(seconds)
            phases.end(has_updated=kind is OPTIMIZER)
        if not number % sync_every:
            sim.synchronize()
    found = rows()
    shares = [found[path]["share"] for path in (FORWARD, BACKWARD, OPTIMIZER)]
    assert shares == pytest.approx([0.25, 0.375, 0.375], abs=0.02)
    assert (found[FORWARD]["untimed"] > 400) == (optimizer_calls == 1)
    assert not devtimer.snapshot().changes()


def test_spans_after_the_last_step_are_timed(clock):
    assert 599 not in timed_steps(clock, 600, lambda _: 0.001)
    for _ in range(100):
        spend(clock, "work", 0.02)
    assert rows()["work"]["total"] == pytest.approx(2.6, rel=0.02)
