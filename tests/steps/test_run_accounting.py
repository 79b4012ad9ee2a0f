"""The parts of the run, and devtimer's own time."""

import dataclasses

import pytest
from support import rows, work

import devtimer
from devtimer._process.state import state


def parts():
    run = dataclasses.asdict(devtimer.snapshot()._processes[0].run)
    assert sum(run.values()) == pytest.approx(2 * run["length"])
    return {name: round(seconds, 1) for name, seconds in run.items() if seconds > 0.05}


def test_every_second_is_in_one_part(clock):
    clock.advance(7)
    for epoch in range(2):
        for batch in devtimer.steps(range(10)):
            clock.advance(0.1 if epoch or batch else 3)
        clock.advance(2)
    assert parts() == {
        "length": 15.9,
        "start_up": 7,
        "first_step": 3,
        "steps": 1.9,
        "between": 2,
        "after": 2,
    }


def test_a_first_step_whose_start_is_unknown_counts_as_start_up(clock):
    for seconds in 3, 1, 1:
        clock.advance(seconds)
        devtimer.step()
    assert parts() == {"length": 5, "start_up": 3, "steps": 2}


def test_without_steps_a_devices_first_use_is_still_devtimers(sim, clock):
    sim.backend.open = lambda _: clock.advance(5)
    work(sim, 2), sim.synchronize()
    assert parts() == {"length": 7, "after": 2, "devtimer": 5}


def test_looking_for_a_device_and_reporting_are_in_no_step(clock, monkeypatch):
    monkeypatch.setattr(type(state.selector), "any_is_at_work", lambda _: clock.advance(1) or False)
    for _ in range(10):
        with devtimer.timed("cpu", "work"):
            clock.advance(0.1)
        devtimer.step()
        devtimer.snapshot()
    assert rows()["work"]["share"] > 0.999
    assert devtimer.snapshot().diagnosis().step == pytest.approx(0.1, rel=0.001)


def test_a_late_call_of_step_erases_nothing(clock):
    devtimer.subscribe((records := []).append, per="step")
    for batch in devtimer.steps(range(1000)):
        clock.advance(0.01)
        if batch == 900:
            devtimer.step()
    (process,) = devtimer.snapshot()._processes
    assert (process.steps, process.other_steps, process.history.count) == (901, {"program": 1}, 899)
    assert [record.step for record in records] == list(range(901))
    assert rows()["data"]["count"] == 1000


def test_a_reset_inside_a_loop_leaves_it_its_steps(clock):
    for batch in devtimer.steps(range(30)):
        clock.advance(1 if batch < 10 else 0.01)
        if batch == 9:
            devtimer.reset()
    assert devtimer.snapshot().diagnosis().step == pytest.approx(0.01, rel=0.01)
    assert devtimer.snapshot()._processes[0].steps == 21


def test_a_span_that_an_interrupt_left_open_takes_no_later_time(clock):
    devtimer.step()
    span = devtimer.timed("cpu", "work")
    leave = span.__exit__  # as a `with` statement holds it
    span.__enter__()
    del leave
    for _ in range(5):
        with devtimer.timed("cpu", "work"):
            clock.advance(0.01)
        clock.advance(0.03)
        devtimer.step()
    assert rows()["work"]["share"] == pytest.approx(0.25, abs=0.01)


def test_a_save_in_passing_ends_the_run_where_the_log_has_been_read(clock):
    clock.advance(1)
    for _ in devtimer.steps(range(20)):
        clock.advance(0.1)
        state.recorder.read()
        saved = state.recorder.this_process()
    assert saved.steps == 0  # they are still on trial
    assert saved.run.length == pytest.approx(1.1, abs=0.01)
