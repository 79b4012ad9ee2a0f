import importlib.util
import itertools
import os
import random
import signal
import threading
import time
import traceback
from sys import _current_frames
from time import monotonic, sleep  # the real ones, whatever a test has put in their place

import pytest
from injection import PACKAGE, leaks
from support import VirtualTime

from devtimer._process.state import state
from devtimer.backends._dpctl import intel_cpu_runtime
from devtimer.testing import SimulatedDevice

if intel_cpu_runtime():
    os.environ.setdefault("OCL_ICD_FILENAMES", intel_cpu_runtime())

# These cannot be collected with only requirements-core.txt, so no mark could leave them out.
if not importlib.util.find_spec("torch"):
    collect_ignore = [
        "auto",
        "benchmarking/test_magics.py",
        "frameworks/test_jax.py",
        "manual",
        "profiles/test_counts.py",
        "project/test_structure.py",
    ]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "sycl" in item.fixturenames:  # its device is made of all the host's cores
            item.add_marker("framework")
            item.add_marker("alone")


def devtimers_threads():
    """`threading` does not list most of them, the monitor included, so their stacks must tell."""
    found = {each.ident for each in threading.enumerate() if each.name.startswith("devtimer")}
    for ident, frame in _current_frames().items():
        *_, (outermost, _) = traceback.walk_stack(frame)
        if outermost.f_code.co_filename.startswith(PACKAGE):
            found.add(ident)
    return found


@pytest.fixture(autouse=True)
def fresh_devtimer(monkeypatch):
    state.renew()
    # Once a test has used one of these, it would be every later test's default device.
    for name in "dpctl", "jax":
        adapter = state.selector.registry.adapters()[name]
        monkeypatch.setattr(adapter, "initialized_device", lambda: None)
    handler, earlier_threads = signal.getsignal(signal.SIGTERM), devtimers_threads()
    yield
    state.monitor.stop()  # or it could be caught in the middle of a reading
    leaked, writer = leaks(), state.lifecycle._writer
    state.renew()
    assert not leaked
    assert signal.getsignal(signal.SIGTERM) is handler
    assert writer is None or not writer._running.locked()
    deadline = monotonic() + 5  # a thread that has been stopped still needs a core to end on
    while (threads := devtimers_threads() - earlier_threads) and monotonic() < deadline:
        sleep(0.001)
    assert not threads, "a thread of devtimer's has outlived its test"


@pytest.fixture
def clock(monkeypatch):
    """Virtual time: it passes only in sleeps, and by a little at each look at the clock.

    devtimer's own random choices are seeded too, so a test on this clock always runs alike.
    """
    virtual, seeds = VirtualTime(), itertools.count()

    class SeededRandom(random.Random):
        def __init__(self, seed=None):
            super().__init__(next(seeds) if seed is None else seed)

    monkeypatch.setattr(random, "Random", SeededRandom)
    monkeypatch.setattr(time, "perf_counter", virtual.perf_counter)
    monkeypatch.setattr(time, "sleep", virtual.sleep)
    monkeypatch.setattr(time, "clock_gettime", lambda _: virtual.true, raising=False)
    monkeypatch.setattr(time, "CLOCK_MONOTONIC_RAW", 4, raising=False)
    state.recorder.start_over()  # the run begins on this clock
    return virtual


@pytest.fixture
def sim(clock):
    """The device "sim", in virtual time."""
    simulated = SimulatedDevice(now=lambda: clock.true)
    is_done, misses, polled = simulated.backend.is_done, 0, 0.0

    def is_done_with_slower_spins(adapter, marker):
        # Long spins would otherwise take as long in the tests as they do in virtual time.
        nonlocal misses, polled
        done = is_done(adapter, marker)
        misses = 0 if done or polled < clock.true - 4e-6 else misses + 1
        clock.advance(25e-6 if misses > 20 else 0)
        polled = clock.true
        return done

    simulated.backend.is_done = is_done_with_slower_spins
    return simulated


@pytest.fixture(scope="session")
def sycl():
    """dpctl and dpnp with a real device. Where the wheels exist, their absence is a failure."""
    import platform

    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("Intel's OpenCL CPU runtime has no wheels for this platform")
    import dpctl
    import dpnp

    assert dpctl.get_devices(), "run `make test`, or pip install intel-opencl-rt"
    return dpctl, dpnp
