"""The tests that every adapter should pass."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
import time
import unittest
import warnings
from typing import Any, ClassVar

from .. import _api
from .._clocks.calibration import Interval, Rig, round_trip, time_sleep
from .._clocks.timeline import SLACK
from .._errors import BadClockWarning, DeviceUnavailableError
from .._notices import Notices
from .._settings import Settings
from .._spans.span import timed
from ..backends import Backend
from ..backends._shortcuts import Calls

_NAME = "conformance"
_SLACK = 25 * SLACK  # enough for the coarsest tick that devtimer accepts


def _rig(adapter: Backend, stream: Any) -> Rig:
    return Rig(Calls(adapter), stream, Settings(Notices()))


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
    """False for a runtime whose `elapsed` raises NotImplementedError."""

    def launch(self, adapter: Any, stream: Any) -> None:
        """Queue at least 20 ms of work on the stream without waiting for it."""
        raise unittest.SkipTest("define launch() to test with device work")

    def another_stream(self, adapter: Any) -> Any:
        """A second stream on the same device."""
        raise unittest.SkipTest("define another_stream() to test several streams")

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
        if not self.can_time:
            raise unittest.SkipTest("the runtime cannot time")

    def _assert_agrees(self, result: Interval) -> None:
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
        while not adapter.is_done(marker):
            assert time.perf_counter() < deadline, "is_done() never became true; flush the queue"
            time.sleep(1e-3)

    def test_a_marker_is_done_after_wait(self) -> None:
        adapter, stream = self._open_warm()
        self.launch(adapter, stream)
        marker = adapter.record(stream)
        adapter.wait(marker)
        assert adapter.is_done(marker), "wait() returned before the marker had run"

    def test_record_and_is_done_do_not_block(self) -> None:
        adapter, stream = self._open_warm()
        for _ in range(5):  # pre-emption can hide the work once, but not every time
            self.launch(adapter, stream)
            marker = adapter.record(stream)
            pending = not adapter.is_done(marker)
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
        if self.can_time:
            self._assert_agrees(time_sleep(_rig(adapter, stream), 0.05))
            return
        start, end = (round_trip(_rig(adapter, stream)).marker for _ in range(2))
        with unittest.TestCase().assertRaises(NotImplementedError):
            adapter.elapsed(start, end)

    def test_work_is_in_the_reading(self) -> None:
        self._require_clock()
        adapter, stream = self._open_warm()
        start = round_trip(_rig(adapter, stream))
        self.launch(adapter, stream)
        end = round_trip(_rig(adapter, stream))
        seconds = adapter.elapsed(start.marker, end.marker)
        self._assert_agrees(Interval(seconds, 0.015, end.seen - start.submitted, 0.0))

    def test_any_two_markers_read_as_often_as_asked(self) -> None:
        self._require_clock()
        adapter, stream = self._open()
        markers = []
        for _ in range(3):
            markers.append(round_trip(_rig(adapter, stream)).marker)
            time.sleep(0.01)
        a, b, c = markers
        whole = adapter.elapsed(a, c)
        parts = adapter.elapsed(a, b) + adapter.elapsed(b, c)
        assert abs(whole - parts) <= 1e-3 * abs(whole), f"{whole} is not the sum of its parts"
        assert adapter.elapsed(a, c) == whole, "a second read gave another figure"

    def test_a_reused_marker_is_stamped_anew(self) -> None:
        self._require_clock()
        adapter, stream = self._open()
        if not adapter.reuses_markers:
            raise unittest.SkipTest("the adapter does not reuse markers")
        marker, start = (
            round_trip(_rig(adapter, stream)).marker,
            round_trip(_rig(adapter, stream)).marker,
        )
        time.sleep(0.02)
        adapter.record_again(marker, stream)
        adapter.wait(marker)
        assert adapter.elapsed(start, marker) > 0.015, "record_again() left the old stamp"

    def test_streams_have_stable_keys(self) -> None:
        adapter, stream = self._open()
        assert {adapter.stream_key(stream)} == {adapter.stream_key(adapter.current_stream())}

    def test_a_second_stream_is_timed_apart(self) -> None:
        adapter, stream = self._open()
        other = self.another_stream(adapter)
        assert adapter.stream_key(other) != adapter.stream_key(stream), "two streams share a key"
        self._require_clock()
        self._assert_agrees(time_sleep(_rig(adapter, other), 0.02))

    def test_another_thread_can_finish_a_marker(self) -> None:
        adapter, stream = self._open()
        marker, done = adapter.record(stream), []

        def finish() -> None:
            adapter.wait(marker)
            done.append(adapter.is_done(marker))

        thread = threading.Thread(target=finish)
        thread.start()
        thread.join()
        assert done == [True], "wait() and is_done() must work from any thread"

    def test_foreign_objects_and_devices_are_declined(self) -> None:
        self._open()
        assert self.backend.locate(object()) is None
        with unittest.TestCase().assertRaises(DeviceUnavailableError):
            self.backend.select(None, "9999")

    def test_spans_are_checked_end_to_end(self) -> None:
        self._open()
        _api.register_backend(_NAME, self.backend, replace=True)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error" if self.can_time else "ignore", BadClockWarning)
                with timed(f"{_NAME}:{self.backend.selector(self.index)}", _NAME) as span:
                    time.sleep(0.03)
                is_bad = self.backend.has_clock and not self.can_time
                assert (span.verdict == "bad") == is_bad, span.reason
                assert span.elapsed > 0.02, span.reason
        finally:
            _api.unregister_backend(_NAME)
