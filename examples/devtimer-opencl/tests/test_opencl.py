import time

import numpy as np
import pyopencl as cl
from devtimer_opencl import OpenCLBackend

import devtimer
from devtimer.testing import BackendConformance


def launch(queue):
    """A large fill: real asynchronous work that needs no compiler."""
    size = 128 << 20
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size)
    for _ in range(4):
        cl.enqueue_fill_buffer(queue, buffer, np.int32(1), 0, size)


class TestOpenCL(BackendConformance):
    backend = OpenCLBackend

    def launch(self, adapter, stream):
        launch(stream)

    def another_stream(self, adapter):
        queue = adapter.current_stream()
        return cl.CommandQueue(queue.context, properties=queue.properties)


def test_a_queue_is_recognised_through_the_entry_point():
    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    began = time.perf_counter()
    with devtimer.timed(queue) as span:
        launch(queue)
    assert 0.005 < span.elapsed < time.perf_counter() - began
    assert " on pyopencl:" in str(span)
    assert span.source == "device"
