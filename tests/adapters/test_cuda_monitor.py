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


def test_it_starts_no_device_and_needs_no_span(gpu, two_gpus, cudasim):
    code = """
        import time, cudasim
        before = cudasim.counters().contexts
        devtimer.configure(monitor=True)
        time.sleep(0.3)
        print(cudasim.counters().contexts - before)
        gpu.use_device(1)
        data = gpu.array(1)
        started = cudasim.counters().contexts
        devtimer.reset()  # or most of the run would be start-up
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
    data = gpu.array(0)

    def loader():
        for _ in range(10):
            yield name == "fetch" and gpu.synchronize()

    for _ in devtimer.steps(loader()):
        gpu.launch(0.02)
        with devtimer.timed("cpu", "all_reduce"):
            name == "fetch" or gpu.synchronize()
    assert devtimer.snapshot().diagnosis().limit is None
    del data


def sampled(body, samples=120):
    devtimer.configure(monitor=True)
    deadline = time.monotonic() + 60
    while state.monitor.samples().count < samples:
        assert time.monotonic() < deadline
        body(), devtimer.step()
    return devtimer.snapshot().diagnosis()


@pytest.mark.parametrize(("nap", "least", "most"), [(0, 0, 0.15), (0.03, 0.3, 0.7)])
def test_a_copy_to_the_host_is_not_taken_for_a_dry_device(gpu, nap, least, most):
    data = gpu.array(0)

    def predict():
        gpu.launch(0.03), gpu.to_host(data), gpu.synchronize()

    found = sampled(lambda: (predict(), time.sleep(nap)))
    assert least <= found.dry <= most
    assert found.sync_lines[0].function in ("to_host", "synchronize")


def test_nor_is_a_full_queue(gpu):
    data = gpu.array(0)
    found = sampled(lambda: ([gpu.launch(2e-4) for _ in range(3000)], gpu.synchronize()))
    assert (found.dry < 0.15, found.limit) == (True, "device")
    del data


def test_it_makes_no_stream_wait_for_another(gpu):
    if gpu.framework != "cupy":
        pytest.skip("torch's streams do not wait for the default one")
    data, long, short = gpu.array(0), gpu.cuda.Stream(), gpu.cuda.Stream()
    gpu.launch(1e-3), gpu.synchronize()
    devtimer.configure(monitor=True)
    with long:
        gpu.launch(3)
    while state.monitor.samples().count < 10:
        time.sleep(0.01)
    with short:
        gpu.launch(1e-3)
    short.synchronize()
    assert not long.done
    del data
