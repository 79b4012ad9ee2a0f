"""Which device, stream and framework a span gets on CUDA, and which it leaves alone."""

import ctypes
import importlib.util

import cuda_rigs
import pytest
from cuda_rigs import in_new_process
from support import rows

import devtimer

pytestmark = pytest.mark.cuda

IN_A_THREAD = """
        import threading
        def in_a_thread(function):
            thread = threading.Thread(target=function)
            thread.start(), thread.join()
"""


@pytest.mark.parametrize("spec", [None, "cuda"])
def test_work_on_gpu_1_without_choosing_it_is_timed_there(torch_gpu, two_gpus, cudasim, spec):
    code = f"""
        import cudasim, torch
        x = torch.empty(4, device="cuda:1")
        for _ in range(3):
            with devtimer.timed({spec!r}, "work") as span:
                with gpu.on_device(1): gpu.launch(0.05)
        row = devtimer.snapshot().rows()[0]
        print(row["device"], row["count"], row["min"] > 0.045, cudasim.counters().contexts)
        y = torch.empty(4, device="cuda")
        with devtimer.timed({spec!r}) as span: pass
        print(span._lane.label)
    """
    assert in_new_process(torch_gpu, code) == "cuda:1 3 True 1\ncuda:0"


def test_a_stray_context_on_gpu_0_is_not_taken_for_its_use(gpu, two_gpus, cudasim):
    code = """
        gpu.synchronize()
        x = gpu.array(1)
        for _ in range(3):
            with devtimer.timed(name="work"): pass
        print(gpu.current_device(), *(row["device"] for row in devtimer.snapshot().rows()))
    """
    assert in_new_process(gpu, code) == "0 cuda:1"


def test_a_new_thread_times_and_reads_the_device_in_use(gpu):
    code = f"""{IN_A_THREAD}
        last = gpu.device_count - 1
        gpu.use_device(last)
        x = gpu.array(last)
        gpu.launch(1e-3)
        @devtimer.profile(name="in a thread")
        def work():
            gpu.use_device(last)
            gpu.launch(0.05)
        in_a_thread(work)
        with devtimer.timed(name="read in a thread") as span:
            gpu.launch(0.05)
        in_a_thread(lambda: (span.elapsed, devtimer.snapshot()))
        print(*((row["device"], row["min"] > 0.03) for row in devtimer.snapshot().rows()))
        if cuda_rigs.SIMULATED:
            import cudasim
            assert cudasim.counters().contexts == 1
    """
    assert in_new_process(gpu, code).split() == [f"('cuda:{gpu.device_count - 1}',", "True)"] * 2


def test_a_new_thread_leaves_gpu_0_alone_however_it_names_the_device(gpu, two_gpus, cudasim):
    code = f"""{IN_A_THREAD}
        import cudasim
        gpu.use_device(1)
        x = gpu.array(1)
        def spans():
            for spec in None, "cuda", None, "cuda", gpu.adapter:
                with devtimer.timed(spec, "work"): pass
        spans(), in_a_thread(spans)
        print(*(row["device"] for row in devtimer.snapshot().rows()), cudasim.counters().contexts)
    """
    assert in_new_process(gpu, code) == "cuda:1 1"


@pytest.mark.parametrize(
    "start",
    [
        "gpu.synchronize()",
        "devtimer.check(gpu.adapter)",
        "devtimer.bench(bool, device=gpu.adapter, cold=True, runs=5)",
        "with devtimer.timed(gpu.adapter): pass",
    ],
)
def test_a_gpu_0_that_was_only_started_is_passed_over_or_named(gpu, two_gpus, cudasim, start):
    code = f"""
        import time, warnings
        warnings.showwarning = lambda message, *_: print("only on device 1" in str(message))
        {start}
        x = gpu.array(1)
        for spec in None, gpu.adapter:
            for _ in range(3):
                time.sleep(0.03)
                with devtimer.timed(spec) as span: pass
            print(span._lane.label)
    """
    passed_over, named = ["cuda:1", "cuda:1"], ["cuda:1", "True", "cuda:0"]
    assert in_new_process(gpu, code).split() in (passed_over, named)


def test_a_span_around_the_first_use_of_a_gpu_includes_its_work(gpu, cudasim):
    code = """
        with devtimer.timed() as span:
            x = gpu.array(0)
            gpu.launch(0.3)
        print(span.verdict, span.elapsed - span.host_elapsed > 0.1, "first used" in span.reason)
    """
    assert in_new_process(gpu, code) == "unverified True True"


def test_a_span_on_a_gpu_without_the_programs_data_is_not_ok(gpu, two_gpus, cudasim):
    code = """
        with devtimer.timed(gpu.adapter) as span:
            x = gpu.array(1)
        print(span.verdict, "data only on device 1" in span.reason)
    """
    assert in_new_process(gpu, code) == "unverified True"


def test_a_span_in_a_finaliser_does_not_hold_up_the_exit(gpu, two_gpus, cudasim):
    code = """
        x = gpu.array(1)
        class Last:
            def __del__(self, timed=devtimer.timed, x=x):
                with timed(x): pass
        with devtimer.timed(x): pass
        last = Last()
        print("ends")
    """
    assert in_new_process(gpu, code) == "ends"


def test_a_subclass_may_define_the_device_in_use_by_the_current_one(gpu, two_gpus, cudasim):
    code = f"""{IN_A_THREAD}
        from devtimer.backends._registry import Registry
        class Mine(Registry().adapters()[gpu.adapter]):
            initialized_device = classmethod(lambda cls: cls.current_device())
        gpu.use_device(1)
        x = gpu.array(1)
        in_a_thread(lambda: print(Mine.initialized_device()))
    """
    assert in_new_process(gpu, code) == "1"


def test_asking_about_a_device_is_not_using_it(gpu):
    code = """
        gpu.current_device()
        for _ in range(3):
            with devtimer.timed(name="span"): pass
        print(*(row["device"] for row in devtimer.snapshot().rows()))
    """
    assert in_new_process(gpu, code) == "cpu"


def needs(*modules):
    if cuda_rigs.SIMULATED or not all(map(importlib.util.find_spec, modules)):
        pytest.skip(f"needs a GPU, and {' and '.join(modules)}")


@pytest.mark.parametrize("at_work", ["jax", "cupy", "torch"])
def test_the_framework_at_work_is_timed_or_named(torch_gpu, at_work):
    needs("cupy", "jax")
    code = f"""
        import os, warnings
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import cupy, jax, torch
        torch.cuda.get_device_name(), jax.devices()
        x = dict(jax=jax.numpy.ones, cupy=cupy.empty, torch=lambda n: torch.empty(n, device=0))
        x = x[{at_work!r}](1000)
        with warnings.catch_warnings(record=True) as given:
            warnings.simplefilter("always", RuntimeWarning)
            for spec in None, None, "cuda", "cuda":
                with devtimer.timed(spec) as span: pass
                print(span._lane.device.name.partition(".")[0])
        print(sum("jax is in use" in str(each.message) for each in given), jax.default_backend())
    """
    *chosen, warned, platform = in_new_process(torch_gpu, code).split()
    if platform == "cpu":
        pytest.skip("JAX has no GPU here")
    assert chosen == [at_work] * 2 + ["torch" if at_work == "jax" else at_work] * 2
    assert int(warned) == (at_work == "jax")


def runtime_library():
    """The CUDA runtime as another library would call it."""
    return ctypes.CDLL("libcudasim.so")


def test_another_librarys_capture_on_a_blocking_stream_survives(gpu, caplog):
    if cuda_rigs.SIMULATED:
        runtime, stream, graph = runtime_library(), ctypes.c_void_p(), ctypes.c_void_p()
        runtime.cudaStreamCreate(ctypes.byref(stream))
        begin = lambda: runtime.cudaStreamBeginCapture(stream, 0)  # noqa: E731
        end = lambda: runtime.cudaStreamEndCapture(stream, ctypes.byref(graph)) == 0  # noqa: E731
    else:
        needs("cupy")
        stream = importlib.import_module("cupy").cuda.Stream()
        begin, end = lambda: stream.begin_capture(0), stream.end_capture
    if gpu.framework == "cupy" and gpu.cuda.runtime.is_hip and gpu.cupy.__version__ < "14":
        pytest.skip("CuPy cannot see a capture on ROCm before version 14")
    for _ in range(2):
        with gpu.timed("cuda", "older"):
            gpu.launch(0.1)
    with gpu.timed("cuda", "around its start") as around:
        begin()
    with gpu.timed("cuda", "inside") as inside:
        devtimer.snapshot()
    assert end()
    assert ["captured" in span.reason for span in (around, inside)] == [True, True]
    assert rows()["older"]["total"] > 0.1
    assert not caplog.records


@pytest.mark.parametrize("wrap", ["ExternalStream", "from_external"])
def test_a_borrowed_stream_may_be_destroyed_after_its_span(gpu, wrap, caplog):
    if gpu.framework != "cupy" or (not hasattr(gpu.cuda.Stream, wrap) and wrap == "from_external"):
        pytest.skip("needs CuPy 14")
    pointer = gpu.cuda.runtime.streamCreate()
    lender = type("Lender", (), {"__cuda_stream__": lambda self: (0, pointer)})()
    is_new = wrap == "from_external"
    stream = gpu.cuda.Stream.from_external(lender) if is_new else gpu.cuda.ExternalStream(pointer)
    with stream, gpu.timed("cuda", "borrowed") as span:
        gpu.launch(0.05)
    adapter, recorded_on = span._lane.backend, []
    if gpu.cuda.runtime.is_hip:  # there, a query would read the stream on which it was recorded
        adapter._record_event = lambda _, handle: recorded_on.append(handle)
        adapter.record(stream)
        assert recorded_on != [pointer]
    gpu.cuda.runtime.streamSynchronize(pointer)
    gpu.cuda.runtime.streamDestroy(pointer)
    assert rows()["borrowed"]["total"] > 0.03
    assert not caplog.records


def test_a_counter_that_wraps_is_unwrapped(gpu, cudasim):
    cudasim.set_clock("wrap", 2.0)
    with gpu.timed("cuda", "whole") as whole:
        for _ in range(90):
            with gpu.timed("cuda", "step"):
                gpu.launch(0.05)
            gpu.synchronize()
    assert whole.elapsed == pytest.approx(whole.host_elapsed, rel=0.02)
    row = rows()["whole/step"]
    assert (row["bad"], row["unverified"] < 45, row["min"] > 0.049) == (0, True, True)
