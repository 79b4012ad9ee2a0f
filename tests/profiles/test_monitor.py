"""The monitor, in real time. Its bounds are generous."""

import gc
import sys
import threading
import time
import weakref
from dataclasses import replace

import pytest
from support import output, python, rows, work

import devtimer
from devtimer import Profile
from devtimer._analysis.data import Process
from devtimer._analysis.samples import Samples, Seen, SeenAt
from devtimer._monitor import places
from devtimer._monitor.tally import Sample, SampleSums, Votes
from devtimer._process.state import state
from devtimer.testing import SimulatedDevice


@pytest.fixture
def live():
    """A simulated device in real time."""
    device = SimulatedDevice("live")
    devtimer.warmup("live")
    return device


def sampled(body, samples=100):
    devtimer.configure(monitor=True)
    deadline = time.monotonic() + 30
    while state.monitor.samples().count < samples:
        assert time.monotonic() < deadline
        body()
        devtimer.step()
    return devtimer.snapshot().diagnosis()


def as_if_on_time():
    """The profile without the monitor's late wakings, for which a report withholds its verdict.

    They depend on the machine's load, and `test_what_samples_show` covers their effect.
    """
    (process,) = devtimer.snapshot()._processes
    seconds = sum(seen.seconds for seen in process.samples.by_path.values())
    assert process.samples.late < 0.9 * seconds, "the monitor is hardly ever on time"
    return Profile([replace(process, samples=replace(process.samples, late=0.0))])


def think(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


@pytest.mark.alone
def test_a_blocked_host_is_told_from_a_slow_one(live):
    def train():
        with devtimer.timed("live", "train"):
            live.launch(0.05)
            live.synchronize()

    found = sampled(train)
    assert (found.limit, found.path) == ("device", "train")
    assert (found.sync_lines[0].function, found.sync_lines[0]["file"]) == ("train", __file__)
    assert found.sync_lines[0].share > 0.7 > 0.2 > found.dry
    assert rows(as_if_on_time())["train"]["bound"] == "device"


@pytest.mark.alone
def test_python_code_that_holds_the_gil_is_found(live):
    def train():
        with devtimer.timed("live", "train"):
            think(0.02)
            live.launch(0.002)
            live.synchronize()

    found = sampled(train)
    assert (found.dry_lines[0].function, found.dry > 0.7) == ("think", True)
    profile = as_if_on_time()
    assert (profile.diagnosis().limit, rows(profile)["train"]["bound"]) == ("host", "host")


@pytest.mark.alone
def test_a_sleep_beside_device_work_is_no_sync(live):
    def nap():
        time.sleep(0.03)

    def wait():
        live.synchronize()

    found = sampled(lambda: (work(live, 0.06), nap(), wait()), 150)
    assert [line.function for line in found.sync_lines] == ["wait"]


@pytest.mark.alone
def test_an_adapter_with_four_methods_and_no_span(live):
    class Four(devtimer.Backend):
        inner = live.backend()

        def record(self, stream):
            return self.inner.record(stream)

        def is_done(self, marker):
            return self.inner.is_done(marker)

        def wait(self, marker):
            self.inner.wait(marker)

        def elapsed(self, start, end):
            return self.inner.elapsed(start, end)

    state.renew()
    devtimer.register_backend("four", Four)
    devtimer.warmup("four")
    found = sampled(lambda: (live.launch(0.03), live.synchronize(), time.sleep(0.03)))
    assert 0.25 < found.dry < 0.8


def test_real_dpnp_with_no_span(sycl):
    printed = python("""
        import time, dpnp, devtimer
        from devtimer._process.state import state
        def load(): time.sleep(0.05)
        devtimer.configure(monitor=True)
        x = dpnp.ones((700, 700), dtype="f4")
        float((x @ x).sum())
        devtimer.reset()
        while state.monitor.samples().count < 150:
            load()
            float((x @ x @ x).sum())
        found = devtimer.snapshot().diagnosis()
        print(found.dry_lines[0].function, 0.1 < found.dry < 0.995)
    """)
    assert output(printed) == "load True"


@pytest.mark.alone
def test_it_is_off_by_default_and_leaves_nothing_behind(live):
    before, interval = set(sys._current_frames()), sys.getswitchinterval()
    work(live, 0.001)
    assert set(sys._current_frames()) <= before
    sampled(lambda: (work(live, 0.005), live.synchronize()), 35)
    assert len(set(sys._current_frames()) - before) == 1
    devtimer.configure(monitor=False)
    assert sys.getswitchinterval() == interval
    count = state.monitor.samples().count
    time.sleep(0.1)
    assert set(sys._current_frames()) <= before
    assert state.monitor.samples().count == count
    assert devtimer.snapshot().diagnosis().dry is not None
    devtimer.reset()
    assert devtimer.snapshot().diagnosis().dry is None


@pytest.mark.alone
def test_it_keeps_no_frame_alive(live):
    class Tensor:
        pass

    def train():
        tensor = Tensor()
        work(live, 0.01)
        live.synchronize()
        return weakref.ref(tensor)

    gc.disable()
    try:
        references = []
        sampled(lambda: references.append(train()), 40)
        time.sleep(0.05)
        assert not any(reference() for reference in references)
    finally:
        gc.enable()


@pytest.mark.alone
def test_a_loop_in_another_thread(live):
    found = []
    body = lambda: (think(0.01), work(live, 0.001))  # noqa: E731
    (thread := threading.Thread(target=lambda: found.append(sampled(body, 40)))).start()
    thread.join()
    assert found[0].dry_lines[0].function == "think"


def test_it_starts_no_device_and_imports_no_framework():
    printed = python(
        """
        import sys, time, devtimer
        for _ in range(20):
            with devtimer.timed("cpu", "nap"): time.sleep(0.01)
            devtimer.step()
        found = devtimer.snapshot().diagnosis()
        print(found.limit, found.dry, {"torch", "dpctl", "jax", "numpy"} & set(sys.modules))
        """,
        env={"DEVTIMER_MONITOR": 1},
    )
    assert output(printed) == "host None set()"


def test_it_holds_up_no_fork_or_exit_even_when_the_driver_hangs():
    began = time.monotonic()
    result = python("""
        import os, sys, threading, time, warnings, devtimer
        from devtimer.testing import SimulatedDevice
        device, main, is_stuck = SimulatedDevice(), threading.get_ident(), threading.Event()
        with devtimer.timed("sim"): device.launch(0.001)
        is_done = device.backend.is_done
        def hang(self, marker):
            if threading.get_ident() != main:
                is_stuck.set(), time.sleep(600)
            return is_done(self, marker)
        device.backend.is_done = hang
        devtimer.configure(monitor=True)
        assert is_stuck.wait(20)
        with devtimer.timed("sim") as span: device.launch(0.001)
        # Python 3.12 and later warn of any fork beside a thread, and a stuck one cannot end.
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        if not (child := os.fork()):
            os._exit(sys.getswitchinterval() < 0.004 or len(sys._current_frames()) > 1)
        devtimer.configure(monitor=False)
        print(span.verdict, os.waitpid(child, 0)[1], sys.getswitchinterval())
    """)
    assert (output(result), result.stderr) == ("ok 0 0.005", "")
    assert time.monotonic() - began < 30


@pytest.mark.alone
def test_a_runtime_that_raises_is_left_alone(live):
    main, record, calls = threading.get_ident(), live.backend.record, []

    def refuse(self, stream):
        if threading.get_ident() != main:
            calls.append(stream)
            raise RuntimeError("wrong thread")
        return record(self, stream)

    live.backend.record = refuse
    devtimer.configure(monitor=True)
    for _ in range(100):
        work(live, 0.001)
        time.sleep(0.005)
    found = devtimer.snapshot().diagnosis()
    assert (found.dry, 0 < len(calls) <= 8, rows()["work"]["bad"]) == (None, True, 0)
    assert "left the device alone" in found.text


def test_its_memory_is_bounded_and_no_time_is_lost():
    tally = SampleSums()
    for line in range(20_000):
        place = places.Place("f.py", line, "f", ("f", 0, line))
        tally.add("a", Sample(0.0, 0.01, place, is_dry=True))
        if not line % 256:
            tally.trim()
    samples = tally.as_samples(Votes())
    assert len(tally.seconds) < 2500
    assert (len(samples.lines), samples.by_path["a"].dry) == (64, pytest.approx(200))


def profile_that_saw(dry=0.0, sync=0.0, overlap=0.0, count=400, **more):
    seen = Seen(1.0, dry, sync, overlap, more.pop("collective", 0.0))
    lines = [SeenAt("a.py", 1, "f", dry / 4, sync), SeenAt("a.py", 2, "g", dry * 3 / 4, 0)]
    samples = Samples(count, 1 / count, by_path={"(outside any span)": seen}, lines=lines, **more)
    return Profile([Process({}, samples=samples)])


@pytest.mark.parametrize(
    "seen, limit, words",
    [
        ({"dry": 0.01, "sync": 0.99}, "device", "dry for 1% of the time (+/-1%)"),
        ({"dry": 0.9}, "host", "dry for 90% of the time (+/-3%)"),
        ({"dry": 0.41, "sync": 0.59}, "mixed", "(+/-5%)"),
        ({"dry": 0.3, "overlap": 0.68}, "host", "seldom waits"),
        ({"dry": 0.8, "collective": 0.7}, "peers", "70%"),
        ({"dry": 0.9, "late": 0.5}, None, "too busy to trust"),
        ({"dry": 0.05, "late": 0.5}, "device", "too busy to trust"),
        ({"dry": 0.9, "count": 10}, None, "too few samples"),
        ({"dry": 1.0, "guessed_stream": True}, None, "next to no work on the streams"),
    ],
)
def test_what_samples_show(seen, limit, words, tmp_path):
    profile_that_saw(**seen).save(tmp_path / "run.json")
    found = Profile.load(tmp_path / "run.json").diagnosis()
    assert (found.limit, words in found.text) == (limit, True), found.text


def test_lines_come_largest_first_and_reach_the_report():
    profile = profile_that_saw(dry=0.4, sync=0.6)
    assert profile.diagnosis().dry_lines == [
        ("a.py", 2, "g", pytest.approx(0.3)),
        ("a.py", 1, "f", pytest.approx(0.1)),
    ]
    assert "for the device of the time a.py:1 in f 60%" in " ".join(str(profile).split())


def test_a_program_that_saves_and_restores_the_switch_interval_keeps_its_own():
    from devtimer._monitor.gil import Switching

    switching, usual = Switching(), sys.getswitchinterval()
    switching.lower()
    saved = sys.getswitchinterval()
    sys.setswitchinterval(0.02)
    switching.restore(), switching.lower(), switching.restore()
    sys.setswitchinterval(saved)
    switching.lower(), switching.restore()
    assert sys.getswitchinterval() == pytest.approx(usual)


@pytest.mark.alone
def test_time_between_loops_is_not_sampled():
    sim = SimulatedDevice()
    devtimer.configure(monitor=True)
    for _ in range(3):
        for _ in devtimer.steps(range(12)):
            with devtimer.timed("sim", "train"):
                sim.launch(0.03), sim.synchronize()
        with devtimer.timed("cpu", "checkpoint"):
            time.sleep(0.5)
    assert "checkpoint" not in state.monitor.samples().by_path


@pytest.mark.alone
def test_a_wait_for_a_stream_that_is_not_watched_is_not_the_hosts_work():
    sim = SimulatedDevice()
    devtimer.configure(monitor=True)
    for _ in range(40):
        with devtimer.timed("sim", "train"):
            sim.launch(0.03, "side")
        sim.synchronize()
        devtimer.step()
    found = devtimer.snapshot().diagnosis()
    assert found.limit is None
    assert "another stream" in found.text
