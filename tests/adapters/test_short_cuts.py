"""An adapter's short cuts are used by everything that reads its clock, and are tested."""

import contextlib
import functools
import types

import pytest
from support import caught, count_calls

import devtimer
from devtimer.testing import BackendConformance, SimulatedDevice


def fast_adapter(device):
    """Two devices with streams, graphs and arrays, and every short cut."""
    base = device.backend
    now = types.SimpleNamespace(stream="main", device=0, capturing=False)

    class Fast(base):
        runtime = now
        reuses_markers = markers_finish_in_order = True
        device_count = classmethod(lambda cls: 2)
        current_device = initialized_device = classmethod(lambda cls: now.device)
        locate = classmethod(lambda cls, x: (x[0], None) if isinstance(x, tuple) else None)
        quick_locate = classmethod(lambda cls, thing: sum)
        quick_in_use = classmethod(lambda cls: lambda: True)

        def current_stream(self):
            return now.stream

        def is_capturing(self, stream):
            return now.capturing

        def record_again(self, marker, stream):
            device._submit(stream, marker)

        def quick_stream_key(self, any_device):
            return lambda: (now.device if any_device else self.index, now.stream)

        def quick_is_capturing(self, stream):
            return lambda: now.capturing

        def quick_record_again(self):
            return lambda marker, stream: device._submit(stream, marker)

        def quick_is_done(self):
            return functools.partial(base.is_done, self)

        def quick_elapsed(self):
            return lambda start, end: 1e3 * base.elapsed(self, start, end), 1e-3

    return Fast


class TestFast(BackendConformance):
    @pytest.fixture(autouse=True)
    def _simulate(self):
        self.backend = fast_adapter(SimulatedDevice())

    @contextlib.contextmanager
    def _with(self, name, value):
        before = getattr(self.backend.runtime, name)
        setattr(self.backend.runtime, name, value)
        yield
        setattr(self.backend.runtime, name, before)

    def launch(self, adapter, stream):
        adapter.device.launch(0.03, stream)

    def another_stream(self, adapter):
        return "side"

    def on_stream(self, adapter, stream):
        return self._with("stream", stream)

    def on_device(self, index):
        return self._with("device", index)

    def capture(self, adapter):
        return self._with("capturing", True)

    def array(self, index):
        return (index,)

    def things(self, adapter):
        return [(0,), (1,)]


def in_the_wrong_unit(self):
    return self.elapsed, 1e-3


def records_aside(self, stream):
    return self.device.backend.record(self, "aside")


@pytest.mark.parametrize(
    ("members", "test"),
    [
        ({"quick_elapsed": in_the_wrong_unit}, "quick_elapsed_agrees_with_elapsed"),
        ({"quick_is_done": lambda self: bool}, "quick_is_done_agrees_with_is_done"),
        ({"quick_record_again": lambda self: lambda *_: None}, "a_reused_marker_is_stamped_anew"),
        ({"quick_stream_key": lambda *_: int}, "quick_stream_key_follows_the_current_stream"),
        (
            {"quick_stream_key": lambda self, _: self.current_stream},
            "quick_stream_key_follows_the_current_device",
        ),
        (
            {"quick_record_again": lambda self: lambda m, _: self.record_again(m, "main")},
            "a_marker_goes_on_the_stream_that_it_is_given",
        ),
        ({"record": records_aside}, "a_marker_goes_on_the_stream_that_it_is_given"),
        ({"locate": lambda _: (0, None)}, "an_array_is_found_on_its_device_and_not_kept"),
        (
            {"quick_locate": lambda _: lambda x: (x,)},
            "an_array_is_found_on_its_device_and_not_kept",
        ),
        ({"quick_is_capturing": lambda *_: bool}, "a_capture_is_seen_by_both_checks"),
        ({"quick_locate": classmethod(lambda *_: len)}, "quick_locate_tells_places_apart"),
        (
            {"quick_in_use": classmethod(lambda _: bool)},
            "quick_in_use_is_true_once_a_device_is_in_use",
        ),
        (
            {"has_clock": False, "record": records_aside, "drain": lambda self: None},
            "a_span_covers_its_work",
        ),
    ],
)
def test_the_suite_fails_a_faulty_adapter(members, test):
    suite = TestFast()
    suite.backend = type("Faulty", (fast_adapter(SimulatedDevice()),), members)
    with pytest.raises(AssertionError):
        getattr(suite, f"test_{test}")()


def spans_on(sim, adapter, count=1):
    devtimer.register_backend("mine", adapter)
    for _ in range(count):
        with devtimer.timed("mine") as span:
            sim.launch(0.01, "main")
        sim.synchronize()
    return span


def test_spans_and_the_doctor_read_through_the_short_cuts(sim, monkeypatch):
    adapter = fast_adapter(sim)
    calls = count_calls(monkeypatch, adapter, ("is_done", "elapsed"))
    assert spans_on(sim, adapter, 500).elapsed == pytest.approx(0.01, abs=1e-4)
    assert devtimer.check("mine")
    assert not calls


def test_spans_and_the_doctor_both_catch_a_short_cut_that_lies(sim):
    adapter = type("Faulty", (fast_adapter(sim),), {"quick_elapsed": in_the_wrong_unit})
    with caught():
        assert spans_on(sim, adapter).verdict == "bad"
    assert devtimer.check("mine").diagnosis.startswith("wrong scale by 0.001")


def test_a_subclass_that_overrides_a_plain_method_loses_its_short_cut(sim):
    """An adapter that was written before the short cuts may have a built-in one for its base."""
    sim.rate, base = 100, fast_adapter(sim)
    members = {"elapsed": lambda self, start, end: base.elapsed(self, start, end) / 100}
    span = spans_on(sim, type("Corrected", (base,), members), 10)
    assert (span.verdict, span.elapsed) == ("ok", pytest.approx(0.01, abs=1e-4))
    assert devtimer.check("mine")
