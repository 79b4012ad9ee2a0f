"""The fixtures of the tests that need CUDA."""

import functools

import cuda_rigs
import pytest

import devtimer


@pytest.fixture(params=cuda_rigs.FRAMEWORKS)
def gpu(request):
    rig = cuda_rigs.find(request.param)
    if rig is None:
        assert not cuda_rigs.SIMULATED, "the adapter does not see the simulated devices"
        pytest.skip(f"{request.param} has no GPU here")
    rig.launch(1e-3)
    rig.synchronize()
    rig.timed = functools.partial(devtimer.timed, backend=rig.adapter)
    rig.framework = request.param
    yield rig
    rig.synchronize()


@pytest.fixture
def two_gpus(gpu):
    if gpu.device_count < 2:
        pytest.skip("needs two GPUs")
    return gpu


@pytest.fixture
def cudasim(gpu):
    if not cuda_rigs.SIMULATED:
        pytest.skip("needs the simulator's faults and counters")
    import cudasim

    yield cudasim
    cudasim.set_clock()


@pytest.fixture
def torch_gpu(gpu):
    if gpu.framework != "torch":
        pytest.skip("it is about torch")
    return gpu
