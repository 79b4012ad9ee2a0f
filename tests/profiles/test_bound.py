"""Is the device waiting for the host?"""

import time

import pytest
from support import caught, rows, work

import devtimer


def conclusion():
    text = " ".join(str(devtimer.snapshot()).split())
    return text[max(text.rfind(start) for start in ("The host", "The device", "Neither", "What")) :]


def loader(seconds, count=40):
    for number in range(count):
        time.sleep(seconds)
        yield number


def test_a_slow_loader(sim):
    for _ in devtimer.steps(loader(0.02)):
        work(sim, 0.002, "forward")
        work(sim, 0.003, "backward")
    assert conclusion().startswith("The host limits the step")
    assert "'data' takes the host longest" in conclusion()
    assert [row["bound"] for row in rows().values()] == [None, "device", "device"]


@pytest.mark.parametrize("nested", [True, False])
def test_a_slow_loader_inside_the_step(sim, nested):
    for _ in range(40):
        with devtimer.timed("sim", "step"):
            with devtimer.timed("sim" if nested else "cpu", "load"):
                time.sleep(0.02)
            sim.launch(0.004)
    assert rows()["step"]["bound"] == "host"
    assert rows()["step/load"]["bound"] == ("host" if nested else None)
    assert "'step/load' takes the host longest" in conclusion()


def test_a_loader_that_hides_behind_the_device_is_not_blamed(sim):
    for _ in devtimer.steps(loader(0.02)):
        work(sim, 0.05, "forward")
    assert conclusion().startswith("The device limits the step")


@pytest.mark.parametrize("launches", [1, 100])
def test_a_launch_bound_loop(sim, clock, launches):
    for _ in range(200):
        with devtimer.timed("sim", "small kernels"):
            for _ in range(launches):
                clock.advance(20e-6)
                sim.launch(3e-6)
    assert rows()["small kernels"]["bound"] == "host"
    assert conclusion().startswith("The host limits the step")


@pytest.mark.parametrize("sync", ["never", "between steps", "inside the step"])
def test_a_device_bound_loop(sim, clock, sync):
    for number in range(40):
        with devtimer.timed("sim", "step"):
            clock.advance(2.0 if number == 0 else 0.001)  # the first step compiles
            work(sim, 0.01, "forward")
            work(sim, 0.02, "backward")
            if sync == "inside the step":
                sim.synchronize()
        if sync == "between steps":
            sim.synchronize()
    assert {row["bound"] for row in rows().values()} == {"device"}
    assert conclusion().startswith("The device limits the step")
    assert "'step/backward' takes the most" in conclusion()


def test_a_backlog_stays_visible_for_hours_of_drift(sim, clock):
    sim.rate = 0.9999
    devtimer.warmup("sim")
    sim.launch(0.3)
    start = clock.true
    for step in range(1, 40_000):
        work(sim, 0.2)
        clock.advance(start + step * 0.200002 - clock.true + (step % 7) * 1e-3)
    assert rows()["work"]["bound"] == "device"


def test_nothing_is_claimed_without_evidence(sim):
    work(sim, 0.01)
    assert conclusion() == "What limits the step is unknown: too few spans were timed."
    devtimer.reset()
    sim.rate = 3
    with caught():
        for _ in range(10):
            work(sim, 0.01)
        assert rows()["work"]["bound"] is None
    assert conclusion().endswith("no device clock could be used.")


def test_on_a_real_queue(sycl):
    _, dpnp = sycl
    x = dpnp.ones((800, 800), dtype="f4")
    for _ in range(10):
        with devtimer.timed("dpctl", "product"):
            x @ x
    devtimer.snapshot()
    for _ in range(10):
        with devtimer.timed("dpctl", "sleep"):
            time.sleep(0.03)
    assert rows()["product"]["bound"] != "host"
    assert rows()["sleep"]["bound"] != "device"


def test_a_childs_slow_first_call_is_not_charged_to_a_span_around_the_whole_run(sim):
    with devtimer.timed("sim", "run"):
        for number in range(10):
            work(sim, 0.02, "product")
            work(sim, 1.0 if number == 0 else 0.001, "sum")
    assert conclusion().endswith("'run/product' takes the most.")
