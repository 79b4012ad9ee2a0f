"""A span that repeats an earlier one's arguments must still go where a first one would."""

import gc
import random
import weakref

import pytest
from support import rows

import devtimer
from devtimer.testing import SimulatedDevice


@pytest.fixture
def program(sim, monkeypatch):
    """Two devices, each with a current stream, and arrays that live on one of them."""

    class Program:
        device, streams, started = 0, ["a", "a"], True

        class Array:
            def __init__(self, index):
                self.index = index

    def locate(thing):
        return (thing.index, None) if isinstance(thing, Program.Array) else None

    for name, method in {
        "device_count": classmethod(lambda _: 2),
        "current_device": staticmethod(lambda: Program.device),
        "initialized_device": staticmethod(lambda: Program.device if Program.started else None),
        "current_stream": lambda adapter: Program.streams[adapter.index],
        "locate": staticmethod(locate),
    }.items():
        monkeypatch.setattr(sim.backend, name, method)
    devtimer.register_backend("sim", sim.backend, replace=True)
    return Program


def place(*arguments, **options):
    with devtimer.timed(*arguments, name="span", **options) as span:
        pass
    lane = getattr(span, "_lane", None)
    return (lane.label, lane.key) if lane else "cpu"


@pytest.mark.parametrize("seed", range(5))
def test_every_spelling_follows_the_current_device_and_stream(program, seed):
    rng, counts = random.Random(seed), {"sim:0": 0, "sim:1": 0}
    for _ in range(600):
        if rng.random() < 0.15:
            program.device = rng.randrange(2)
        if rng.random() < 0.15:
            program.streams[rng.randrange(2)] = rng.choice("abc")
        now, fixed = program.device, rng.randrange(2)
        index, spec, options = rng.choice(
            [
                (now, None, {}),
                (now, "sim", {}),
                (now, "sim", {"backend": "sim"}),
                (now, None, {"backend": "sim"}),
                (fixed, f"sim:{fixed}", {}),
                (fixed, program.Array(fixed), {}),
            ]
        )
        assert place(spec, **options) == (f"sim:{index}", program.streams[index])
        counts[f"sim:{index}"] += 1
    assert {row["device"]: row["count"] for row in devtimer.snapshot().rows()} == counts


def test_the_default_device_moves_to_a_framework_that_starts_later(program, clock, monkeypatch):
    other = SimulatedDevice("other", now=lambda: clock.true)
    other_started = program.started = False
    other.backend.initialized_device = staticmethod(lambda: 0 if other_started else None)
    assert {place() for _ in range(3)} == {"cpu"}
    other_started = True
    assert {place() for _ in range(3)} == {("other:0", None)}
    program.started = True
    assert {place() for _ in range(3)} == {("sim:0", "a")}


def test_no_array_is_kept_alive(program):
    @devtimer.profile(name="generator")
    def generator(array):
        del array
        yield

    array = program.Array(1)
    alive, running = weakref.ref(array), generator(array)
    next(running)
    for _ in range(3):
        with devtimer.timed(array) as span:
            devtimer.profile(id)(array)
    del array
    gc.collect()
    assert alive() is None
    assert (span.source, rows()["generator"]["device"]) == ("device", "sim:1")
