"""torch.cuda and CuPy. These run unchanged on a GPU and over a simulated CUDA runtime."""

import functools
import gc
import math
import os
import threading
import time

import cuda_rigs
import fast_adapter
import pytest
from cuda_rigs import in_new_process
from support import caught, rows

import devtimer
from devtimer.backends import _registry
from devtimer.testing import BackendConformance

pytestmark = pytest.mark.cuda


class TestConformance(BackendConformance):
    @pytest.fixture(autouse=True)
    def _use(self, gpu):
        self.gpu, self.backend = gpu, _registry.Registry().adapters()[gpu.adapter]

    def launch(self, adapter, stream):
        with self.gpu.on_stream(stream):
            self.gpu.launch(0.04)

    def array(self, index):
        return self.gpu.array(index)

    def another_stream(self, adapter):
        return self.gpu.new_stream()

    def on_stream(self, adapter, stream):
        return self.gpu.on_stream(stream)

    def on_device(self, index):
        return self.gpu.on_device(index)

    def capture(self, adapter):
        return self.gpu.capture()

    def things(self, adapter):
        makers = self.gpu.array, self.gpu.device_object
        return [make(index) for make in makers for index in range(min(2, self.gpu.device_count))]

    def test_a_hold_keeps_the_stream_busy_and_ends_by_itself(self):
        if self.gpu.framework == "cupy" and os.environ.get("CUDASIM_DRIVER", "easy") != "easy":
            pytest.skip("the simulator has no compiler, and its queue holds only 2 ms of fills")
        super().test_a_hold_keeps_the_stream_busy_and_ends_by_itself()


class TestTheFastExample(TestConformance):
    @pytest.fixture(autouse=True)
    def _use(self, torch_gpu):
        self.gpu, self.backend = torch_gpu, fast_adapter.FastCuda

    def things(self, adapter):
        return [self.gpu.array(index) for index in range(min(2, self.gpu.device_count))]


def test_work_is_timed_without_waiting(gpu):
    devtimer.warmup(gpu.adapter)
    began = time.perf_counter()
    with gpu.timed("cuda", "work") as span:
        gpu.launch(0.5)
    assert not span.ready
    assert 0.3 < span.elapsed <= 1.005 * (time.perf_counter() - began)
    assert (span.verdict, span.source, rows()["work"]["device"]) == ("ok", "device", "cuda:0")


def test_spans_behind_a_backlog_return_at_once(gpu):
    devtimer.warmup(gpu.adapter)
    gpu.launch(1.0)
    spans = []
    for _ in range(200):
        with gpu.timed("cuda", "queued") as span:
            gpu.launch(1e-3)
        spans.append(span)
    assert not spans[0].ready
    row = rows()["queued"]
    assert (row["count"], row["bad"], row["unverified"]) == (200, 0, 0)
    assert 0.5e-3 < row["mean"] < 3e-3


def test_each_stream_is_timed_apart(gpu):
    side = gpu.new_stream()
    with gpu.timed("cuda") as main, gpu.timed(stream=side) as explicit, gpu.on_stream(side):
        with gpu.timed("cuda") as current, gpu.timed(gpu.external(side)) as borrowed:
            gpu.launch(0.5)
    assert min(explicit.elapsed, current.elapsed, borrowed.elapsed) > 0.3 > main.elapsed


def test_drain_finds_work_on_another_stream(gpu):
    side = gpu.new_stream()
    with caught(devtimer.UntimedWorkWarning) as warnings, gpu.timed("cuda", drain=True) as span:
        with gpu.on_stream(side):
            gpu.launch(0.3)
    assert len(warnings) == 1
    assert span.untimed > 0.1


def test_objects_name_their_device(gpu):
    last = gpu.device_count - 1
    for thing in gpu.array(last), gpu.device_object(last):
        with devtimer.timed(thing, "x"):
            pass
    devtimer.profile(name="x")(lambda array: None)(gpu.array(last))
    assert (rows()["x"]["device"], rows()["x"]["count"]) == (f"cuda:{last}", 3)


def test_the_timed_device_need_not_be_the_current_one(two_gpus):
    gpu = two_gpus
    with gpu.timed("cuda:1") as other, gpu.timed("cuda:0") as own:
        assert gpu.current_device() == 0
        with gpu.on_device(1), gpu.timed("cuda", "current"):
            gpu.launch(0.5)
    assert other.elapsed > 0.3 > own.elapsed
    assert [row["device"] for row in rows().values()] == ["cuda:1", "cuda:0", "cuda:1"]


def test_warming_up_leaves_the_current_device_and_stream(gpu):
    side = gpu.new_stream()
    assert devtimer.devices("cuda") == [f"cuda:{i}" for i in range(gpu.device_count)]
    with gpu.on_stream(side):
        devtimer.warmup(*devtimer.devices(gpu.adapter))
        assert (gpu.current_device(), gpu.current_stream()) == (0, side)


def test_bad_input(gpu):
    for device in f"{gpu.adapter}:{gpu.device_count}", gpu.device_object(gpu.device_count):
        with pytest.raises(devtimer.DeviceUnavailableError, match="has no device"):
            devtimer.warmup(device)
    with pytest.raises(TypeError, match="not a stream of"), gpu.timed("cuda", stream=0):
        pass


def test_a_stream_of_another_device_is_refused(two_gpus):
    stream = two_gpus.new_stream()
    with pytest.raises(ValueError, match="belongs to device 0"):
        two_gpus.timed("cuda:1", stream=stream).__enter__()


@pytest.mark.parametrize("first_use", [False, True])
def test_a_capture_succeeds_with_older_spans_pending(gpu, first_use):
    if not first_use:
        with gpu.timed("cuda", "older"):
            gpu.launch(0.2)
    with gpu.capture():
        with gpu.timed("cuda", "captured") as span, devtimer.timed("cpu"):
            gpu.launch(0.01)
        assert (span.verdict, math.isnan(span.elapsed)) == ("skipped", True)
        assert rows()["captured"]["skipped"] == 1
    assert first_use or rows()["older"]["total"] > 0.1


def test_a_span_around_a_whole_capture_is_timed(gpu):
    with gpu.timed("cuda") as span, gpu.capture():
        gpu.launch(0.01)
    assert span.source == "device"


def test_disable_protects_another_threads_capture(gpu):
    stop = threading.Event()

    def keep_timing():
        while not stop.is_set():
            with gpu.timed("cuda"):
                time.sleep(1e-4)

    thread = threading.Thread(target=keep_timing)
    thread.start()
    try:
        while not rows():
            time.sleep(0.01)
        devtimer.disable()
        with gpu.capture():
            gpu.launch(0.01)
            time.sleep(0.05)
    finally:
        stop.set()
        thread.join()
    assert all(row["bad"] == 0 for row in rows().values())


def test_a_forked_child_exits_cleanly(gpu):
    code = """
        import os, sys
        with devtimer.timed(gpu.adapter, "open"):
            with devtimer.timed(gpu.adapter, "pending"):
                gpu.launch(0.1)
            pid = os.fork()
        if not pid:
            with devtimer.timed(name="child"): pass
            print(*((row["path"], row["device"]) for row in devtimer.snapshot().rows()))
            sys.exit(0)
        print(os.waitpid(pid, 0)[1], len(devtimer.snapshot().rows()))
    """
    assert in_new_process(gpu, code) == "('child', 'cpu')\n0 2"


def test_the_default_device_follows_the_program(gpu):
    code = """
        with devtimer.timed(name="before"): pass
        array = gpu.array(0)
        with devtimer.timed(name="after"): pass
        print(*(row["device"] for row in devtimer.snapshot().rows()))
    """
    assert in_new_process(gpu, code) == "cpu cuda:0"


def test_the_doctor_finds_the_clock_healthy(gpu):
    check = devtimer.check(gpu.adapter)
    assert check.ok, check.trials
    assert gpu.framework in check.facts
    assert check.markers_wait or (cuda_rigs.SIMULATED and check.markers_wait is None)


@pytest.mark.parametrize("fault", [("scale", 100), ("scale", 0.5), ("zero",), ("stale",)], ids=str)
def test_a_lying_clock_is_caught(gpu, cudasim, fault):
    cudasim.set_clock(*fault)
    with caught() as warnings, gpu.timed("cuda") as span:
        time.sleep(0.02)
        gpu.launch(0.03)
    assert (span.verdict, span.source, len(warnings)) == ("bad", "host", 1)
    assert span.elapsed > 0.049


def test_unread_spans_neither_wait_nor_hoard_events(gpu, cudasim):
    devtimer.warmup(gpu.adapter)
    gc.collect()
    cudasim.reset_counters()
    live = cudasim.counters().live_events
    for _ in range(20_000):
        with gpu.timed("cuda"):
            pass
    assert cudasim.counters().syncs == 0
    assert cudasim.counters().live_events < live + 1500


def test_only_the_device_asked_for_is_initialised(gpu, two_gpus, cudasim):
    code = """
        import cudasim
        with devtimer.timed(): pass
        devtimer.devices("cuda")
        before = cudasim.counters().contexts
        with gpu.on_device(1):
            with devtimer.timed("cuda"): pass
            devtimer.snapshot()
            print(before, cudasim.counters().contexts)
    """
    assert in_new_process(gpu, code) == "0 1"


def test_nvtx_ranges_leave_spans_working(gpu):
    try:
        devtimer.configure(annotate="nvtx")
    except ValueError as error:
        pytest.skip(str(error))
    with gpu.timed("cuda") as span:
        gpu.launch(0.01)
    assert span.elapsed > 0.005


def test_benchmarks_warm_and_cold(gpu):
    short, long = (functools.partial(gpu.launch, seconds) for seconds in (1e-3, 2e-3))
    result = devtimer.compare(short, long, gpu.adapter)
    assert (result.outcome, result.a.source) == ("slower", "device")
    assert 1.5 < result.ratio < 2.5
    assert devtimer.bench(short, gpu.adapter, cold=True, runs=5).median > 0.5e-3


def test_repeated_spans_follow_the_current_device_and_stream(two_gpus):
    gpu, places, data = two_gpus, [], []
    for index in 0, 1:
        with gpu.on_device(index):
            data.append(gpu.array(index))  # a freed one could pass for devtimer's own
            places += [(index, gpu.current_stream()), (index, gpu.new_stream())]
    lanes = {place: set() for place in range(len(places))}
    for place in [0, 0, 0, 1, 1, 2, 2, 3, 3, 0, 2, 1, 3, 0] * 2:
        index, stream = places[place]
        with gpu.on_device(index), gpu.on_stream(stream):
            for spec in "cuda", f"cuda:{index}", None:
                with devtimer.timed(spec) as span:
                    pass
                assert span._lane.label == f"cuda:{index}"
                lanes[place].add(span._lane)
    assert [len(each) for each in lanes.values()] == [1] * 4
    assert len(set.union(*lanes.values())) == 4


def test_cupys_per_thread_stream_is_one_lane_for_each_thread(gpu):
    if gpu.adapter != "cupy" or gpu.cuda.runtime.is_hip:
        pytest.skip("only CuPy on CUDA has it")

    def last_of_three():
        for _ in range(3):
            with devtimer.timed("cuda:0", stream=gpu.cuda.Stream.ptds) as span:
                pass
        lanes.append(span._lane)

    lanes = []
    last_of_three()
    thread = threading.Thread(target=last_of_three)
    thread.start(), thread.join()
    assert len(set(lanes)) == 2
