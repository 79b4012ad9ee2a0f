"""The monitor beside torch.cuda and CuPy."""

import time

import pytest
from cuda_rigs import in_new_process

import devtimer
from devtimer._process.state import state

pytestmark = pytest.mark.cuda


def test_a_wait_for_the_device_is_a_sync(gpu):
    devtimer.configure(monitor=True)
    for _ in range(25):
        with gpu.timed("cuda", "train"):
            gpu.launch(0.05)
            gpu.synchronize()
        devtimer.step()
    found = devtimer.snapshot().diagnosis()
    assert (found.limit, found.path) == ("device", "train")
    assert found.sync_lines[0].function == "synchronize"


def test_no_capture_is_ruined(gpu):
    with gpu.timed("cuda"):
        gpu.launch(1e-3)
    devtimer.configure(monitor=True)
    for number in range(150):
        gpu.launch(0.008)  # the monitor polls most while it follows a backlog
        time.sleep(0.001 * (number % 7))
        with gpu.capture():  # ending a ruined capture raises
            gpu.launch(1e-5)
            time.sleep(0.003)
        gpu.synchronize()
    samples = state.monitor.samples()
    assert samples.count > 10
    assert "captured" in samples.why_blind


def test_a_capture_that_began_before_the_monitor_is_not_ruined(gpu):
    with gpu.timed("cuda"):
        gpu.launch(1e-3)
    with gpu.capture():
        devtimer.configure(monitor=True)
        gpu.launch(1e-5)
        time.sleep(0.2)
    time.sleep(0.2)
    assert state.monitor.samples().count


def test_it_starts_no_device_and_needs_no_span(gpu, cudasim):
    code = """
        import time, cudasim
        before = cudasim.counters().contexts
        devtimer.configure(monitor=True)
        time.sleep(0.3)
        print(cudasim.counters().contexts - before)
        gpu.use_device(1)
        data = gpu.array(1)
        started = cudasim.counters().contexts
        for _ in range(30):
            gpu.launch(0.04), gpu.synchronize()
        print(cudasim.counters().contexts - started, devtimer.snapshot().diagnosis().limit)
    """
    assert in_new_process(gpu, code).split() == ["0", "0", "device"]


def test_a_monitor_that_is_turned_on_again_still_spares_captures(gpu):
    with gpu.timed("cuda"):
        gpu.launch(1e-3)
    for is_on in True, False, True:
        devtimer.configure(monitor=is_on)
        time.sleep(0.1)
    with gpu.capture():
        gpu.launch(1e-5)
        time.sleep(0.2)
    time.sleep(0.1)
    assert "being captured" in state.monitor.samples().why_blind


@pytest.mark.parametrize("name", ["all_reduce", "fetch"])
def test_a_host_span_that_waits_for_the_device_blames_nobody(gpu, name):
    data = gpu.array(1)

    def loader():
        for _ in range(10):
            yield name == "fetch" and gpu.synchronize()

    for _ in devtimer.steps(loader()):
        gpu.launch(0.02)
        with devtimer.timed("cpu", "all_reduce"):
            name == "fetch" or gpu.synchronize()
    assert devtimer.snapshot().diagnosis().limit is None
    del data
