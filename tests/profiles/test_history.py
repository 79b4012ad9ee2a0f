"""The time axis: lasting changes, the slowest steps, and the history's size."""

import gc
import io
import json
import math
import random

import pytest
from jobs import OUTSIDE, job, process_of
from support import work

import devtimer
from devtimer import Profile


def changes(steps):
    return Profile([process_of(steps)]).changes()


def document(profile=None):
    devtimer.report(profile, file=(text := io.StringIO()), format="json")
    return json.loads(text.getvalue())


def test_a_loader_that_slows_late_in_a_long_run():
    rng = random.Random(0)
    (found,) = changes(
        {
            "data": 0.01 * (3 if step >= 54_000 else 1) * rng.lognormvariate(0, 0.3),
            "forward": 0.05 * rng.lognormvariate(0, 0.05),
            "save": 5.0 * (step % 5000 == 0),
        }
        for step in range(1, 72_000)
    )
    assert found == (pytest.approx(54_000, abs=200), "data", pytest.approx(3, rel=0.05))
    assert found["path"] == found.path


@pytest.mark.parametrize("seed", range(40))
def test_a_steady_job_has_no_changes(seed):
    rng = random.Random(seed)
    count, period = rng.choice([30, 100, 400, 3000]), rng.choice([2, 7, 10, 33, 50, 100, 1000])
    noise, stalls = rng.choice([0.05, 0.3, 0.8]), rng.choice([0, 0.01, 0.1])
    steps = (
        {
            "data": 0.01 * rng.lognormvariate(0, noise) + 0.2 * (rng.random() < stalls),
            "forward": 0.05 * (1 + 0.1 * math.sin(step / 50)) * (5 if step < 3 else 1),
            "eval": 0.5 * (step % period == 0),
        }
        for step in range(count)
    )
    found = document(Profile([process_of(steps)]))
    assert (found["changes"], found["drift"]) == ([], None)


def words(steps):
    return " ".join(str(Profile([process_of(steps)])).split())


@pytest.mark.parametrize("count", [40, 1000, 20_000])
@pytest.mark.parametrize("before, after", [(0.006, 0.027), (0.027, 0.006)])
def test_a_steady_drift_is_reported_and_is_no_change_or_slow_step(count, before, after):
    rng = random.Random(0)
    lengths = (before + (after - before) * step / (count - 1) for step in range(count))
    steps = (
        {"act": 0.002, "learn": 0.0, "learn/sample": (each - 0.002) * rng.uniform(0.95, 1.05)}
        for each in lengths
    )
    found = document(Profile([process_of(steps)]))
    assert found["drift"] == {
        "from_step": 1,
        "to_step": count,
        "before": pytest.approx(before, abs=0.0012),
        "after": pytest.approx(after, abs=0.0012),
        "path": "learn/sample",
    }
    assert found["changes"] == []
    notes = [note[:18] for note in found["notes"] if "first call" not in note]
    assert notes == ["Drift: between ste", "There is no advice"]


def test_a_jump_during_a_drift_is_a_change_too():
    steps = (
        {"a": 0.006 + 2e-5 * step, "b": 0.001 + 0.004 * (step >= 700)} for step in range(1, 1000)
    )
    found = document(Profile([process_of(steps)]))
    assert (found["drift"]["path"], found["changes"][0]["path"]) == ("a", "b")


def test_a_staircase_is_changes_and_no_drift():
    found = document(Profile([process_of({"a": 0.01 * (1 + n // 250)} for n in range(1, 1000))]))
    assert ([each["step"] for each in found["changes"]], found["drift"]) == ([250, 500, 750], None)


def test_a_speed_that_only_wanders_is_seldom_said_to_change_or_drift():
    rng, alarms = random.Random(0), 0
    for _ in range(200):
        memory, size = rng.choice([0.5, 0.9, 0.98]), rng.choice([0.05, 0.1, 0.2])
        levels = [rng.gauss(0, 1)]
        for _ in range(rng.choice([40, 100, 400])):
            levels.append(memory * levels[-1] + (1 - memory**2) ** 0.5 * rng.gauss(0, 1))
        found = document(Profile([process_of({"a": 0.01 * math.exp(size * x)} for x in levels)]))
        alarms += bool(found["changes"] or found["drift"])
    assert alarms <= 8


def test_a_step_is_slow_only_against_its_neighbours():
    def steps(stall):
        for step in range(1, 1000):
            data = 0.005 if step < 700 else 0.022 + 0.004 * (step == 900)
            yield {"data": data, "save": 0.001 + stall * (step == 950)}

    assert "Slow step" not in words(steps(0))
    assert "Slow step 950: 38.0 ms, with 15.0 ms extra in 'save'." in words(steps(0.015))


def test_a_slow_patch_is_two_changes():
    found = changes({"data": 0.04 if 300 <= step < 600 else 0.01} for step in range(1, 1000))
    assert [(step, round(ratio, 2)) for step, _, ratio in found] == [(300, 4), (600, 0.25)]


def test_a_new_span_and_code_outside_any():
    found = changes(
        {"forward": 0.05, OUTSIDE: 0.01 if step < 100 else 0.03, "log": 0.02 * (step >= 200)}
        for step in range(1, 300)
    )
    assert found == [(100, OUTSIDE, pytest.approx(3)), (200, "log", math.inf)]


@pytest.mark.parametrize("slow, path", [({3}, "forward/3"), (set(range(8)), "forward")])
def test_the_span_that_explains_the_change_is_named(slow, path):
    found = changes(
        {"forward": 0.0}
        | {f"forward/{n}": 0.01 * (4 if step >= 50 and n in slow else 1) for n in range(8)}
        for step in range(1, 100)
    )
    assert found == [(50, path, pytest.approx(4))]


def test_a_wait_that_grows_with_the_devices_work_is_not_named(sim, tmp_path):
    devtimer.step(999)  # the job is resumed
    for number in range(200):
        work(sim, 0.04 if number >= 120 else 0.01, "forward")
        with devtimer.timed("cpu", "log"):
            sim.synchronize()
        devtimer.step()
    devtimer.snapshot().save(tmp_path / "run.json")
    profile = Profile.load(tmp_path / "run.json")
    assert profile.changes() == [(1120, "forward", pytest.approx(4, rel=0.01))]
    assert "from about step 1120, the code in 'forward' takes 4.00x as long" in str(profile)


def test_a_loader_that_slows_but_stays_hidden(sim, clock):
    def loader():
        for number in range(100):
            clock.advance(0.03 if number >= 60 else 0.01)
            yield number

    for _ in devtimer.steps(loader()):
        work(sim, 0.05)
    assert devtimer.snapshot().changes() == [(60, "data", pytest.approx(3, rel=0.01))]


def test_one_rank_of_many_slows():
    def plan(rank, step):
        return {"data": 0.03 if rank == 20 and step >= 69 else 0.01, "backward": 0.02}

    assert job(32, plan, steps=100).changes() == [(70, "data", pytest.approx(3, rel=0.01))]


def test_a_slow_step_names_its_collection():
    heap = [[number] for number in range(300_000)]
    for number in range(12):
        with devtimer.timed("cpu", "tidy"):
            if number == 7:
                gc.collect()
        devtimer.step()
    slow = next(each for each in document()["slowest"] if each["step"] == 7)
    assert (slow["path"], slow["compiles"], len(heap)) == ("tidy", 0, 300_000)
    assert 0.3 * slow["seconds"] < slow["collecting"] <= slow["seconds"]
    assert "of garbage collection" in " ".join(str(devtimer.snapshot()).split())


@pytest.mark.framework
def test_a_slow_step_names_its_recompile():
    import torch

    function = torch.compile(lambda x: x + 1, backend="eager", dynamic=False)
    for number in range(8):
        with devtimer.timed("cpu", "forward"):
            function(torch.ones(2 + (number >= 5)))
        devtimer.step()
    slowest = document()["slowest"]
    assert [(each["step"], each["path"]) for each in slowest if each["compiles"]] == [
        (5, "forward")
    ]


def test_a_history_grows_with_the_logarithm_of_the_run_and_keeps_every_second():
    rng = random.Random(0)
    lengths = [rng.expovariate(100) for _ in range(100_000)]
    steps = process_of({"work": each} for each in lengths).history
    assert len(steps.places) < 450
    assert steps.counts[-128:] == [1] * 128
    assert (steps.count, sum(steps.seconds)) == (100_000, pytest.approx(sum(lengths)))
    assert [each.seconds for each in steps.slowest] == sorted(lengths, reverse=True)[:10]


def test_more_paths_than_columns_lose_no_time():
    seconds = {f"group {n // 50}/a/span {n}": 0.001 for n in range(1000)}
    steps = process_of(dict(seconds) for _ in range(5)).history
    assert len(steps.window_cost) <= 256
    assert sum(map(sum, steps.window_cost.values())) == pytest.approx(5)


@pytest.mark.parametrize(
    "damage, cause",
    [
        ({"counts": [1]}, "differ in length"),
        ({"places": [3, 2, 1]}, "overlap"),
        ({"seconds": [1, -1, 1]}, "seconds"),
        ({"window_cost": {"a": "AADAfwAAwH8AAMB/"}}, "impossible time"),  # NaN
        ({"window_cost": {"a": "AACAvwAAgL8AAIC/"}}, "impossible time"),  # -1
        ({"window_own": {"b": "AACAPwAAgD8AAIA/"}}, "no cost"),
    ],
)
def test_a_damaged_history_is_refused(tmp_path, damage, cause):
    Profile([process_of({"a": 0.01} for _ in range(3))]).save(file := tmp_path / "run.json")
    content = json.loads(file.read_text())
    content["processes"][0]["history"] |= damage
    file.write_text(json.dumps(content))
    with pytest.raises(ValueError, match=cause):
        Profile.load(file)


def test_changes_keep_their_order_when_step_numbers_start_again(clock):
    for place in range(400):
        for name, slow_from in ("a", 220), ("b", 310):
            with devtimer.timed("cpu", name):
                clock.advance(0.01 if place < slow_from else 0.03)
        devtimer.step(place % 100)
    assert [change.path for change in devtimer.snapshot().changes()] == ["a", "b"]
