"""Time real work on the best device present, then catch a clock that lies."""

import os
import sys
import time
import warnings

import devtimer
from devtimer.testing import SimulatedDevice

SIZE = 1024


def best_device():
    """A device, and a matrix on it."""
    # pip installs Intel's CPU runtime where the OpenCL loader does not look.
    runtime = os.path.join(sys.prefix, "lib", "libintelocl.so")
    if os.path.exists(runtime):
        os.environ.setdefault("OCL_ICD_FILENAMES", runtime)
    for kind in "cuda", "xpu":
        if devtimer.devices(f"torch.{kind}"):
            import torch

            return kind, torch.ones(4 * SIZE, 4 * SIZE, device=kind)
    if devtimer.devices("cupy"):
        import cupy

        return "cupy", cupy.ones((4 * SIZE, 4 * SIZE), dtype="float32")
    if devtimer.devices("dpctl"):
        import dpnp

        return "dpctl", dpnp.ones((SIZE, SIZE), dtype="float32")
    return "cpu", None


def time_real_work():
    device, x = best_device()

    @devtimer.profile(device, name="step")
    def step():
        with devtimer.timed(device, "product"):
            y = x @ x if x is not None else [n * n for n in range(SIZE * 256)]
        with devtimer.timed(device, "sum"):
            return y.sum() if x is not None else sum(y)

    with devtimer.timed(device) as span:
        for _ in range(10):
            step()
    print(f"The host spent {span.host_elapsed * 1e3:.0f} ms submitting ten steps.")
    print(span, end="\n\n")
    devtimer.report()


def catch_a_lie():
    print("\nNow a simulated device whose clock stops whenever the device is idle.")
    print("Each span has 1 ms of work and a 100 ms sleep:")
    liar = SimulatedDevice("simulated")
    warnings.showwarning = lambda message, kind, *_: print(f"{kind.__name__}: {message}")
    for _ in range(2):
        with devtimer.timed("simulated", "sleep") as span:
            # The fault begins inside the span, or devtimer would catch it before the sleep.
            liar.loses_idle_time = True
            liar.launch(0.001)
            time.sleep(0.1)
        print(f"{span}; the device said {span.device_elapsed * 1e3:.0f} ms")


if __name__ == "__main__":
    time_real_work()
    catch_a_lie()
