"""The suite passes good adapters and fails faulty ones."""

import time

import pytest

from devtimer.backends._cpu import CpuBackend
from devtimer.testing import BackendConformance, SimulatedDevice


class TestCpu(BackendConformance):
    backend = CpuBackend


class TestSimulated(BackendConformance):
    @pytest.fixture(autouse=True)
    def _simulate(self):
        self.backend = SimulatedDevice().backend

    def launch(self, adapter, stream):
        adapter.device.launch(0.03, stream)

    def another_stream(self, adapter):
        return "side"


def milliseconds(base):
    return {"elapsed": lambda self, start, end: 1e3 * base.elapsed(self, start, end)}


def blocks_in_record(base):
    def record(self, stream):
        self.wait(marker := base.record(self, stream))
        return marker

    return {"record": record}


def sleeps_in_record(base):
    return {"record": lambda self, stream: time.sleep(0.005) or base.record(self, stream)}


def blocks_in_is_done(base):
    return {"is_done": lambda self, marker: self.wait(marker) or True}


def does_not_wait(base):
    return {"wait": lambda self, marker: None}


@pytest.mark.parametrize(
    ("fault", "test", "message"),
    [
        (milliseconds, "test_a_sleep_reads_in_seconds", "must return seconds"),
        (blocks_in_record, "test_record_and_is_done_do_not_block", "blocks"),
        (sleeps_in_record, "test_record_is_quick_on_an_idle_stream", "blocks"),
        (blocks_in_is_done, "test_record_and_is_done_do_not_block", "blocks"),
        (does_not_wait, "test_a_marker_is_done_after_wait", "returned before"),
    ],
)
def test_the_suite_fails_a_faulty_adapter(fault, test, message):
    base = SimulatedDevice().backend
    suite = TestSimulated()
    suite.backend = type("Faulty", (base,), fault(base))
    with pytest.raises(AssertionError, match=message):
        getattr(suite, test)()
