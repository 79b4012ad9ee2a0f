"""Markers that run ahead of the work. Both clocks then agree on a figure that is far too short."""

import math
import random

import pytest
from support import caught

import devtimer
from devtimer._cli import main


def register(sim, early=True, without=(), **members):
    base = sim.backend
    names = {"record", "is_done", "wait", "elapsed", "drain", "launch_test_work", "cache_flusher"}
    members = {name: getattr(base, name) for name in names - {*without}} | members
    if early:
        members["record"] = lambda self, stream: base.record(self, "aside")
    devtimer.register_backend("mine", type("Mine", (devtimer.Backend,), members | {"device": sim}))


def span_of_work(sim):
    with devtimer.timed("mine") as span:
        sim.launch(0.2)
    return span


@pytest.mark.parametrize("without", [[], ["launch_test_work"]])
@pytest.mark.parametrize("early", [True, False])
def test_the_doctor_tests_that_a_marker_waits(sim, capsys, without, early):
    register(sim, early, without)
    check = devtimer.check("mine")
    assert all(trial.ok for trial in check.trials)
    assert (check.ok, check.markers_wait) == (not early, not early)
    assert main(["doctor", "mine"]) == early
    assert ("misses work" in capsys.readouterr().out) == early


def test_with_no_work_to_test_with_the_answer_is_unknown(sim):
    register(sim, without=["launch_test_work", "drain"])
    check = devtimer.check("mine")
    assert (check.ok, check.markers_wait) == (True, None)


def test_an_adapter_without_a_clock_must_wait_somehow(sim):
    register(sim, has_clock=False, without=["drain"])
    assert devtimer.check("mine").diagnosis.startswith("misses work")


@pytest.mark.parametrize("drains", [True, False])
def test_first_use_tests_bridged_markers(sim, drains):
    register(sim, is_bridged=lambda self, stream: True, without=[] if drains else ["drain"])
    with caught() as warnings:
        spans = [span_of_work(sim) for _ in range(3)]
    assert len(warnings) == 1
    for span in spans:
        assert (span.verdict, span.source) == ("bad", "host" if drains else "none")
        assert span.elapsed == pytest.approx(0.2 if drains else math.nan, abs=1e-3, nan_ok=True)


@pytest.mark.parametrize("seed", range(30))
def test_a_host_that_is_often_paused_raises_no_false_alarm(sim, clock, seed):
    rng, base = random.Random(seed), sim.backend

    def paused(function):
        def call(*arguments):
            result = function(*arguments)
            clock.advance(rng.choice([0.004, 0.01, 0.05]) * (rng.random() < 0.05))
            return result

        return call

    register(
        sim,
        early=False,
        is_done=paused(base.is_done),
        record=paused(base.record),
        launch_test_work=lambda *arguments: paused(base.launch_test_work(*arguments)),
    )
    assert devtimer.check("mine").markers_wait is not False


def test_other_work_on_the_device_is_not_taken_for_missed_work(sim):
    def drain(self):
        sim.launch(0.05, "another thread's")
        sim.synchronize()

    register(sim, early=False, without=["launch_test_work"], drain=drain)
    check = devtimer.check("mine")
    assert (check.ok, check.markers_wait) == (True, None)
