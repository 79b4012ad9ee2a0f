"""Benchmarks behind a hold, on torch.cuda and CuPy."""

import time

import cuda_rigs
import pytest

import devtimer

pytestmark = pytest.mark.cuda


def behind_a_launcher(gpu, seconds):
    def function():
        ready = time.perf_counter() + 20e-6
        while time.perf_counter() < ready:
            pass
        gpu.launch(seconds)

    return function


@pytest.mark.parametrize("cold", [False, True])
@pytest.mark.parametrize("seconds", [2e-6, 10e-6])
def test_a_kernel_is_read_without_its_launch(gpu, seconds, cold):
    options = {"backend": gpu.adapter, "hide_launch": True, "cold": cold, "max_time": 0.3}
    result = devtimer.bench(behind_a_launcher(gpu, seconds), "cuda", **options)
    own_time = 0 if cuda_rigs.SIMULATED else 5e-6  # a real kernel takes time to start and end
    assert 0.95 * seconds <= result.median <= 1.05 * seconds + own_time
    assert result.host_time > 20e-6


def test_a_side_stream_is_held_too(gpu):
    with gpu.on_stream(gpu.new_stream()):
        options = {"backend": gpu.adapter, "hide_launch": True, "max_time": 0.5}
        functions = (behind_a_launcher(gpu, seconds) for seconds in (2e-6, 10e-6))
        assert devtimer.compare(*functions, "cuda", **options).outcome == "slower"


def test_a_function_that_synchronizes_is_refused(gpu):
    def function():
        gpu.launch(10e-6)
        gpu.synchronize()

    with pytest.raises(RuntimeError, match="It waits for the device"):
        devtimer.bench(function, "cuda", backend=gpu.adapter, hide_launch=True)


def test_operators_hide_their_launch_forward_and_backward(gpu):
    if gpu.adapter != "torch.cuda":
        pytest.skip("only torch has a backward pass")
    options = {"framework": "torch", "device": "cuda", "max_time": 0.1, "hide_launch": True}
    (result,) = devtimer.ops.run("exp", **options)
    assert (result.hide_launch, result.backward_hide_launch, result.reason) == (True, True, None)
