"""The tests that every adapter should pass."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
import time
import unittest
import warnings
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from .. import _api
from .._clocks import coverage
from .._clocks.calibration import Rig, TwoClocks, round_trip, time_sleep
from .._clocks.timeline import SLACK
from .._errors import BadClockWarning, DeviceUnavailableError
from .._notices import Notices
from .._process.state import state
from .._settings import Settings
from .._spans.timed import Span, timed
from .._spans.wrappers import await_result
from ..backends import Backend
from ..backends._registry import is_imported, overrides
from ..backends._shortcuts import Calls, in_use_flag, offers, place_key

_NAME = "conformance"
_SLACK = 25 * SLACK  # enough for the coarsest tick that devtimer accepts


def _rig(adapter: Backend, stream: Any) -> Rig:
    return Rig(Calls(adapter), stream, Settings(Notices()))


def _sleep_and_return() -> list[object]:
    time.sleep(0.03)
    return []  # a result with no arrays in it


class BackendConformance:
    """Subclass this under a name that pytest collects, and set `backend`.

        class TestMine(BackendConformance):
            backend = MyBackend

            def launch(self, adapter, stream):
                ...  # queue at least 20 ms of work, and return without waiting

    Without `launch`, the tests that need device work are skipped. A slow machine cannot fail
    the suite: readings are held only against what the host saw for itself.
    """

    backend: ClassVar[type[Backend]]
    index: ClassVar[int] = 0
    can_time: ClassVar[bool] = True
    """False for a runtime whose `elapsed` raises NotImplementedError. `has_clock` implies it."""

    def launch(self, adapter: Any, stream: Any) -> Any:
        """Queue at least 20 ms of work on the stream without waiting for it.

        For a lazy runtime, return the result that needs the work, and do not compute it.
        """
        raise unittest.SkipTest("define launch() to test with device work")

    def another_stream(self, adapter: Any) -> Any:
        """A second stream on the same device."""
        raise unittest.SkipTest("define another_stream() to test several streams")

    def on_stream(self, adapter: Any, stream: Any) -> Any:
        """A context manager that makes the stream current."""
        raise unittest.SkipTest("define on_stream() to test the current stream")

    def on_device(self, index: int) -> Any:
        """A context manager that makes the device current."""
        raise unittest.SkipTest("define on_device() to test several devices")

    def capture(self, adapter: Any) -> Any:
        """A context manager that captures a graph, on a stream that it makes current."""
        raise unittest.SkipTest("define capture() to test graph capture")

    def array(self, index: int) -> Any:
        """A new array on that device."""
        raise unittest.SkipTest("define array() to test where locate() finds arrays")

    def things(self, adapter: Any) -> list[Any]:
        """Arrays, devices and streams for `locate`, from as many places as there are."""
        raise unittest.SkipTest("define things() to test locate()")

    @property
    def _can_time(self) -> bool:
        return self.can_time and self.backend.has_clock

    def _open(self) -> tuple[Backend, Any]:
        assert self.backend.device_count() > self.index, "device_count() leaves out this device"
        adapter = self.backend()
        adapter.index = self.index
        adapter.open()
        stream = adapter.current_stream()
        adapter.launch_trivial(stream)
        adapter.wait(adapter.record(stream))
        return adapter, stream

    def _open_warm(self) -> tuple[Backend, Any]:
        adapter, stream = self._open()
        self.launch(adapter, stream)
        adapter.wait(adapter.record(stream))
        return adapter, stream

    def _require_clock(self) -> None:
        if not self._can_time:
            raise unittest.SkipTest("the runtime cannot time")

    def _assert_agrees(self, result: TwoClocks) -> None:
        assert result.agrees(_SLACK), (
            f"elapsed() gave {result.device:.6g}, but the host saw {result.shortest:.6g} to "
            f"{result.longest:.6g} seconds; it must return seconds"
        )

    def test_importing_the_adapter_imports_no_framework(self) -> None:
        module = sys.modules[self.backend.__module__]
        if module is sys.modules[type(self).__module__] or not self.backend.modules:
            raise unittest.SkipTest("the adapter has no module of its own, or names no framework")
        code = f"import sys, {module.__name__}; print(*{self.backend.modules} & sys.modules.keys())"
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        imported = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
        assert not imported.strip(), f"import {imported.strip()} inside the adapter's methods"

    def test_polling_alone_finishes_a_marker(self) -> None:
        adapter, stream = self._open()
        marker, deadline = adapter.record(stream), time.perf_counter() + 10
        while not Calls(adapter).is_done(marker):
            assert time.perf_counter() < deadline, "is_done() never became true; flush the queue"
            time.sleep(1e-3)

    def test_a_marker_is_done_after_wait(self) -> None:
        adapter, stream = self._open_warm()
        self.launch(adapter, stream)
        marker = adapter.record(stream)
        adapter.wait(marker)
        assert Calls(adapter).is_done(marker), "wait() returned before the marker had run"

    def test_record_and_is_done_do_not_block(self) -> None:
        if not self.backend.has_clock and overrides(self.backend, "drain"):
            raise unittest.SkipTest("the adapter waits through drain(), so its markers need not")
        if self.backend.is_lazy:
            raise unittest.SkipTest("the runtime is lazy, so launch() queues nothing")
        adapter, stream = self._open_warm()
        is_done = Calls(adapter).is_done
        for _ in range(5):  # pre-emption can hide the work once, but not every time
            self.launch(adapter, stream)
            marker = adapter.record(stream)
            pending = not is_done(marker)
            adapter.wait(marker)
            if pending:
                return
        raise AssertionError(
            "a marker behind queued work was done at once: record() or is_done() blocks, "
            "or the marker is on another queue"
        )

    def test_record_is_quick_on_an_idle_stream(self) -> None:
        adapter, stream = self._open()
        costs = []
        for _ in range(10):
            began = time.perf_counter()
            marker = adapter.record(stream)
            costs.append(time.perf_counter() - began)
            adapter.wait(marker)
        assert min(costs) < 2e-3, f"record() blocks: it never took under {min(costs):.3g} s"

    def test_a_sleep_reads_in_seconds(self) -> None:
        adapter, stream = self._open()
        if self._can_time:
            self._assert_agrees(time_sleep(_rig(adapter, stream), 0.05))
            return
        if self.can_time:
            raise unittest.SkipTest("the runtime has no clock")
        start, end = (round_trip(_rig(adapter, stream)).marker for _ in range(2))
        with unittest.TestCase().assertRaises(NotImplementedError):
            adapter.elapsed(start, end)

    def test_work_is_in_the_reading(self) -> None:
        self._require_clock()
        adapter, stream = self._open_warm()
        start = round_trip(_rig(adapter, stream))
        self.launch(adapter, stream)
        end = round_trip(_rig(adapter, stream))
        seconds = Calls(adapter).elapsed(start.marker, end.marker)
        self._assert_agrees(TwoClocks(seconds, 0.015, end.seen - start.submitted, 0.0))

    def test_any_two_markers_read_as_often_as_asked(self) -> None:
        self._require_clock()
        adapter, stream = self._open()
        markers = []
        for _ in range(3):
            markers.append(round_trip(_rig(adapter, stream)).marker)
            time.sleep(0.01)
        a, b, c = markers
        elapsed = Calls(adapter).elapsed
        whole, parts = elapsed(a, c), elapsed(a, b) + elapsed(b, c)
        assert abs(whole - parts) <= 1e-3 * abs(whole), f"{whole} is not the sum of its parts"
        assert elapsed(a, c) == whole, "a second read gave another figure"

    def test_a_reused_marker_is_stamped_anew(self) -> None:
        self._require_clock()
        adapter, stream = self._open()
        if not adapter.reuses_markers:
            raise unittest.SkipTest("the adapter does not reuse markers")
        marker, start = (
            round_trip(_rig(adapter, stream)).marker,
            round_trip(_rig(adapter, stream)).marker,
        )
        for record_again in Calls(adapter).record_again, adapter.record_again:
            before = adapter.elapsed(start, marker)
            time.sleep(0.02)
            record_again(marker, stream)
            adapter.wait(marker)
            assert adapter.elapsed(start, marker) > before + 0.015, "the marker kept its old stamp"

    def test_streams_have_stable_keys(self) -> None:
        adapter, stream = self._open()
        assert {adapter.stream_key(stream)} == {adapter.stream_key(adapter.current_stream())}

    def test_a_second_stream_is_timed_apart(self) -> None:
        adapter, stream = self._open()
        other = self.another_stream(adapter)
        assert adapter.stream_key(other) != adapter.stream_key(stream), "two streams share a key"
        self._require_clock()
        self._assert_agrees(time_sleep(_rig(adapter, other), 0.02))

    def test_a_marker_goes_on_the_stream_that_it_is_given(self) -> None:
        self._require_clock()
        adapter, stream = self._open_warm()
        other, calls = self.another_stream(adapter), Calls(adapter)
        ways = [None, *[calls.record_again, adapter.record_again] * adapter.reuses_markers]
        for record_again in ways:
            start, end = (round_trip(_rig(adapter, other)).marker for _ in range(2))
            self.launch(adapter, other)
            if record_again:
                record_again(end, other)
            else:
                end = adapter.record(other)
            adapter.wait(end)
            if calls.elapsed(start, end) > 0.015:
                continue
            start = round_trip(_rig(adapter, stream)).marker
            self.launch(adapter, other)
            if calls.elapsed(start, round_trip(_rig(adapter, stream)).marker) > 0.015:
                raise unittest.SkipTest("launch() does not use the stream that it is given")
            raise AssertionError("a marker missed the work on its own stream")

    def test_an_array_is_found_on_its_device_and_not_kept(self) -> None:
        self._open()
        for index in range(min(2, self.backend.device_count())):
            array = self.array(index)
            place = self.backend.locate(array)
            assert place, "locate() does not know the array"
            assert place[0] == index, f"locate() gave device {place[0]} for device {index}"
            if key_of := place_key(self.backend, array):
                references, key = sys.getrefcount(array), key_of(array)
                assert sys.getrefcount(array) == references, f"a {type(key)} keeps the array alive"

    def test_another_thread_can_finish_a_marker(self) -> None:
        adapter, stream = self._open()
        marker, done = adapter.record(stream), []

        def finish() -> None:
            adapter.wait(marker)
            done.append(bool(Calls(adapter).is_done(marker)))

        thread = threading.Thread(target=finish)
        thread.start()
        thread.join()
        assert done == [True], "wait() and is_done() must work from any thread"

    def test_foreign_objects_and_devices_are_declined(self) -> None:
        self._open()
        assert self.backend.locate(object()) is None
        with unittest.TestCase().assertRaises(DeviceUnavailableError):
            self.backend.select(None, "9999")

    def test_a_marker_waits_for_the_adapters_own_test_work(self) -> None:
        waits = coverage.markers_wait(_rig(*self._open()))
        if waits is None:
            raise unittest.SkipTest("the adapter has no launch_test_work(), or none that lasts")
        assert waits, coverage.FAULT

    def test_a_hold_keeps_the_stream_busy_and_ends_by_itself(self) -> None:
        adapter, stream = self._open()
        try:
            hold = adapter.stream_holder(stream)
        except NotImplementedError:
            raise unittest.SkipTest("the adapter has no stream_holder()") from None
        for power in range(7):  # its unit need only be roughly a second
            hold(0.01 * 4**power)
            marker, queued = adapter.record(stream), time.perf_counter()
            adapter.wait(marker)
            if time.perf_counter() - queued > 0.02:
                return
        raise AssertionError("the stream was idle as soon as a hold had been queued")

    @contextlib.contextmanager
    def _registered(self) -> Iterator[str]:
        _api.register_backend(_NAME, self.backend, replace=True)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error" if self.can_time else "ignore", BadClockWarning)
                device = f"{_NAME}:{self.backend.selector(self.index)}"
                _api.warmup(device)
                yield device
        finally:
            _api.unregister_backend(_NAME)

    def _span_around(self, device: str, work: Callable[[], object]) -> Span:
        """A lazy runtime's span is given the result, as a decorated function's is."""
        with timed(device, _NAME) as span:
            result = work()
            if self.backend.is_lazy:
                await_result(span, result)
        return span

    def test_spans_are_checked_end_to_end(self) -> None:
        self._open()
        with self._registered() as device:
            span = self._span_around(device, _sleep_and_return)
            is_bad = self.backend.has_clock and not self.can_time
            assert (span.verdict == "bad") == is_bad, span.reason
            assert span.elapsed > 0.02, span.reason

    def test_a_span_covers_its_work(self) -> None:
        """This is the one test of an adapter without a clock that needs its markers to wait."""
        with self._registered() as device:
            opened, stream = state.routes.resolve(device)
            for _ in range(2):  # the first launch may compile, which would pass for work
                span = self._span_around(device, lambda: self.launch(opened.backend, stream))
            assert span.elapsed > 0.015, (
                f"a span around launch() read {span.elapsed:.3g} s. Its end must wait for the "
                "work, through is_done(), wait() or drain(), even if the runtime has no clock. "
                "If nothing runs until a result is asked for, set is_lazy = True, compute the "
                "result in wait_for_result(), and return it from launch()"
            )

    # The short cuts. Each must agree with the plain method that it stands for.

    def _require(self, short_cut: str) -> None:
        if not offers(self.backend, short_cut):
            raise unittest.SkipTest(f"the adapter has no {short_cut}")

    def test_quick_elapsed_agrees_with_elapsed(self) -> None:
        self._require("quick_elapsed")
        self._require_clock()
        adapter, stream = self._open()
        start = round_trip(_rig(adapter, stream)).marker
        time.sleep(0.01)
        end = round_trip(_rig(adapter, stream)).marker
        quick, plain = Calls(adapter).elapsed(start, end), adapter.elapsed(start, end)
        assert abs(quick - plain) <= 1e-6 * plain, f"it gave {quick} s for {plain}; check its unit"

    def test_quick_is_done_agrees_with_is_done(self) -> None:
        self._require("quick_is_done")
        adapter, stream = self._open_warm()
        self.launch(adapter, stream)
        marker, quick = adapter.record(stream), Calls(adapter).is_done
        for first, second in (quick, adapter.is_done), (adapter.is_done, quick):
            assert not first(marker) or second(marker), "only one of the two saw the marker done"
        adapter.wait(marker)
        assert quick(marker)
        assert adapter.is_done(marker)

    def test_markers_finish_in_order_if_the_adapter_says_so(self) -> None:
        adapter, stream = self._open_warm()
        calls = Calls(adapter)
        if not calls.in_order:
            raise unittest.SkipTest("the adapter does not say so")
        markers = []
        for _ in range(3):
            self.launch(adapter, stream)
            markers += [adapter.record(stream), adapter.record(stream)]
        done = [False]
        while not all(done):
            done = [bool(calls.is_done(marker)) for marker in reversed(markers)]
            assert done == sorted(done), "a marker was done before an earlier one"
            time.sleep(1e-3)

    def test_quick_stream_key_follows_the_current_stream(self) -> None:
        self._require("quick_stream_key")
        adapter, _ = self._open()
        other = self.another_stream(adapter)
        for any_device in False, True:
            key = Calls(adapter).whereabouts(any_device)
            before = key()
            with self.on_stream(adapter, other):
                assert key() != before, "two streams have one key"
            assert {key()} == {before}, "one stream has two keys"

    def test_quick_stream_key_follows_the_current_device(self) -> None:
        self._require("quick_stream_key")
        adapter, _ = self._open()
        if self.backend.device_count() < 2:
            raise unittest.SkipTest("there is only one device")
        with self.on_device(self.index):
            of_this, of_any = map(Calls(adapter).whereabouts, (False, True))
            before = of_this(), of_any()
            with self.on_device(0 if self.index else 1):
                assert of_this() == before[0], "the key of this device's stream moved"
                assert of_any() != before[1], "the streams of two devices have one key"

    def test_a_capture_is_seen_by_both_checks(self) -> None:
        adapter, stream = self._open()
        quick = Calls(adapter).capture_check(stream)
        assert not (quick() or adapter.is_capturing(stream) or adapter.is_capturing(None))
        with self.capture(adapter):
            seen = [
                adapter.is_capturing(None),
                Calls(adapter).capture_check(adapter.current_stream())(),
            ]
            with contextlib.suppress(Exception):  # the plain method is then asked
                seen.append(bool(quick()) == bool(adapter.is_capturing(stream)))
        assert all(seen), "is_capturing() or quick_is_capturing() missed a capture"

    def test_quick_locate_tells_places_apart(self) -> None:
        self._require("quick_locate")
        adapter, _ = self._open()
        places: dict[object, object] = {}
        for thing in self.things(adapter):
            place, key_of = self.backend.locate(thing), place_key(self.backend, thing)
            if key_of is not None:
                assert key_of is place_key(self.backend, thing), (
                    "return the same function each time"
                )
                known = places.setdefault((type(thing), key_of(thing)), place)
                assert known == place, f"{known} and {place} have one key"

    def test_quick_in_use_is_true_once_a_device_is_in_use(self) -> None:
        self._require("quick_in_use")
        flags = [in_use_flag(self.backend)] if is_imported(self.backend) else []
        self._open_warm()
        if self.backend.initialized_device() is not None:
            for flag in *flags, in_use_flag(self.backend):
                assert flag is None or flag(), (
                    "it is false, though initialized_device() is not None"
                )
