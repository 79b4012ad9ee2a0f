"""An adapter for torch.cuda as an outsider would write it: first plain, and then fast."""

import functools
import operator
import sys

import devtimer

_device_of = operator.attrgetter("device")


class PlainCuda(devtimer.Backend):
    modules = ("torch",)

    @classmethod
    def device_count(cls):
        import torch

        return torch.cuda.device_count()

    @classmethod
    def current_device(cls):
        return sys.modules["torch"].cuda.current_device()

    @classmethod
    def locate(cls, thing):
        is_ours = isinstance(thing, sys.modules["torch"].Tensor) and thing.is_cuda
        return (thing.device.index, None) if is_ours else None

    def open(self):
        self.torch = sys.modules["torch"]

    def current_stream(self):
        return self.torch.cuda.current_stream(self.index)

    def is_capturing(self, stream):
        return self.torch.cuda.is_current_stream_capturing()

    def record(self, stream):
        event = self.torch.cuda.Event(enable_timing=True)
        event.record(stream)
        return event

    def is_done(self, marker):
        return marker.query()

    def wait(self, marker):
        marker.synchronize()

    def elapsed(self, start, end):
        return start.elapsed_time(end) / 1e3


class FastCuda(PlainCuda):
    """Each short cut is the binding's own function, so that no Python runs around it."""

    reuses_markers = True
    markers_finish_in_order = True

    def record_again(self, marker, stream):
        marker.record(stream)

    @classmethod
    def quick_locate(cls, thing):
        return _device_of

    def quick_stream_key(self, any_device):
        current_stream = self.torch._C._cuda_getCurrentStream  # -1 means the current device
        return functools.partial(current_stream, -1 if any_device else self.index)

    def quick_is_capturing(self, stream):
        return self.torch._C._cuda_isCurrentStreamCapturing

    def quick_record_again(self):
        return self.torch._C._CudaEventBase.record

    def quick_is_done(self):
        return self.torch._C._CudaEventBase.query

    def quick_elapsed(self):
        return self.torch._C._CudaEventBase.elapsed_time, 1e-3  # it counts milliseconds
