"""Random schedules, held against what the simulation really did."""

import collections
import random
import time

import pytest
from support import caught

import devtimer
from devtimer._clocks.timeline import DRIFT, Timeline

Stamped = collections.namedtuple("Stamped", "stamp submitted seen")


def random_program(rng, sim, clock, monkeypatch, midway=lambda: None):
    """Run nested spans on several streams. Return each with the time between its markers."""
    ran_at, record = [], sim.backend.record

    def record_truthfully(adapter, stream):
        if rng.random() < 0.01:
            clock.advance(rng.uniform(0, 0.02))  # pre-empted
        marker = record(adapter, stream)
        ran_at.append(sim._free_at[stream])
        return marker

    monkeypatch.setattr(sim.backend, "record", record_truthfully)
    finished = []

    def length():
        return 10 ** rng.uniform(-5, -0.7)

    def block(depth):
        stream = rng.choice([None, None, "a", "b"])
        with devtimer.timed("sim", stream=stream) as span:
            began = ran_at[-1]
            for _ in range(rng.randrange(4)):
                act(depth + 1, stream)
            end_marker = len(ran_at)
        finished.append((span, ran_at[end_marker] - began))

    def act(depth, stream):
        choice = rng.random()
        if choice < 0.35 and depth < 4:
            block(depth)
        elif choice < 0.65:
            sim.launch(length(), stream)
        elif choice < 0.88:
            time.sleep(length())
        elif choice < 0.93:
            sim.synchronize()
        elif choice < 0.94:
            time.sleep(rng.uniform(1, 100))
        elif finished:
            assert rng.choice(finished[-5:])[0].verdict != "skipped"

    for step in range(300):
        if step == 150:
            midway()
        act(0, None)
    devtimer.snapshot()
    return finished


@pytest.mark.parametrize("seed", range(40))
def test_an_honest_clock_is_never_bad_and_never_wrong(sim, clock, monkeypatch, seed):
    rng = random.Random(seed)
    sim.rate = 1 + rng.uniform(-5e-4, 5e-4)
    sim.tick = rng.choice([0, 80e-9, 32e-6, 1e-3])
    sim.marker_time = rng.choice([1e-6, 30e-6, 400e-6])
    sim.latency = rng.choice([3e-6, 50e-6])
    sim.backend.markers_finish_in_order = seed % 2
    late = 0 if seed % 2 else rng.choice([0, 0.05])
    sim.lag = lambda: rng.uniform(0, 0.016) if rng.random() < late else 0.0
    finished = random_program(rng, sim, clock, monkeypatch)
    assert any(span.verdict == "ok" for span, _ in finished)
    for span, true in finished:
        assert span.verdict != "bad", span.reason
        assert abs(span.elapsed - true) <= 6e-4 * true + sim.tick + 1e-9


@pytest.mark.parametrize("seed", range(40))
def test_a_wrong_rate_is_not_called_ok(sim, clock, monkeypatch, seed):
    rng = random.Random(seed)
    rate = rng.choice([0.01, 0.5, 0.9, 1.1, 2, 100])
    with caught() as warnings:
        finished = random_program(rng, sim, clock, monkeypatch, lambda: setattr(sim, "rate", rate))
        wrong = [
            (span, true)
            for span, true in finished
            if span.verdict == "ok" and abs(span.elapsed - true) > 0.015 * true + 500e-6
        ]
    assert len(warnings) == 1
    assert not wrong


@pytest.mark.parametrize("seed", range(20))
def test_the_timelines_bounds_hold_the_true_offset(seed):
    rng = random.Random(seed)
    rate, now = 1 + rng.uniform(-0.004, 0.004), 0.0
    timeline = Timeline(100e-6, 50e-6, -1e-3, -1e-3, 1e-3)
    for _ in range(500):
        now += 10 ** rng.uniform(-6, 2)
        submitted, seen = now - rng.expovariate(100), now + rng.expovariate(100)
        assert timeline.place([Stamped(now * rate, submitted, seen)]) == (1, 0)
        assert timeline.low <= now - now * rate <= timeline.high
    stamp = timeline.stamp
    assert timeline.place([Stamped(stamp, now + 1, now + 2)])[1] > 0
    assert timeline.place([Stamped(stamp + 1, now, now + 0.1)])[1] < 0
    assert timeline.stamp == stamp


@pytest.mark.parametrize("seed", range(60))
def test_the_timeline_stops_at_the_first_marker_that_contradicts_an_earlier_one(seed):
    rng, slack = random.Random(seed), 100e-6
    rate, now, marks = rng.choice([1, 0.994, 1.006, 0.98, 1.02]), 0.0, [Stamped(0.0, -1e-4, 1e-4)]
    for _ in range(80):
        now += 10 ** rng.uniform(-5, -1.5)
        marks.append(Stamped(now * rate, now - rng.expovariate(3e3), now + rng.expovariate(3e3)))

    def contradict(early, late):
        counted = late.stamp - early.stamp
        give = 2 * slack + DRIFT * counted
        return (
            not late.submitted - early.seen - give <= counted <= late.seen - early.submitted + give
        )

    fits = [not any(contradict(a, b) for a in marks[:n]) for n, b in enumerate(marks)]
    timeline, placed = Timeline(slack, 50e-6, -1e-4, -1e-4, 1e-4), 1
    while added := timeline.place(marks[placed : placed + rng.randint(1, 20)])[0]:
        placed += added
    assert placed == [*fits, False].index(False)


@pytest.mark.parametrize("seed", range(10))
def test_a_reused_marker_is_never_one_that_is_still_needed(sim, clock, monkeypatch, seed):
    def record_again(adapter, marker, stream):
        fresh = adapter.record(stream)
        marker.stream, marker.shown_at, marker.stamp = stream, fresh.shown_at, fresh.stamp
        reused.append(marker)

    reused = []
    sim.backend.reuses_markers, sim.backend.record_again = True, record_again
    finished = random_program(random.Random(seed), sim, clock, monkeypatch)
    assert len(reused) > len(finished)
    for span, true in finished:
        assert span.verdict != "bad", span.reason
        assert span.elapsed == pytest.approx(true, abs=1e-9)
