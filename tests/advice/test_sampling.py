"""The parts from which a sample is made."""

import gc
import json
import sys
import threading
import time

import pytest

from devtimer import _cores
from devtimer._monitor import places
from devtimer._monitor.callees import callee_at
from devtimer._monitor.ticks import Ticks
from devtimer._steps.collector import Collections

needs_positions = pytest.mark.skipif(sys.version_info < (3, 11), reason="bytecode has no columns")


def test_a_call_that_holds_the_gil_gets_only_its_own_time(clock):
    """Of every 40 ms, the second half is one call, during which no sample can be taken."""
    ticks, in_the_call, whole = Ticks(0.0, 0.01), 0.0, 0.0
    while ticks.due < 100:
        is_held = ticks.due % 0.04 > 0.02
        now = (ticks.due // 0.04 + 1) * 0.04 if is_held else ticks.due
        seconds = ticks.take_until(now, 0.01)
        in_the_call, whole = in_the_call + seconds * is_held, whole + seconds
    assert (whole, in_the_call) == (pytest.approx(100, abs=0.1), pytest.approx(50, abs=1))


class Spy:
    """Each use of it notes what its caller's bytecode says that it is calling."""

    def _note(self, *_):
        frame = sys._getframe(1)
        self.seen = callee_at(frame.f_code, frame.f_lasti)
        return self

    __call__ = __matmul__ = __getitem__ = method = _note


@needs_positions
@pytest.mark.parametrize(
    ("source", "callee"),
    [
        ("spy(len([]))", "spy"),
        ("spy.inner.method(str(1))", "spy.inner.method"),
        ("spy().method()", "method"),
        ("(spy\n.method())", "method"),
        ("spy @ 1", "operator @"),
        ("spy[1]", "operator []"),
    ],
)
def test_a_native_callee_is_named_as_the_program_spells_it(source, callee):
    spy = Spy()
    spy.inner = spy
    eval(source, {"spy": spy})
    assert spy.seen == callee


def place_while(wait):
    """`wait` gets a lock that is held."""
    entered, release = threading.Event(), threading.Lock()
    release.acquire()
    thread = threading.Thread(target=lambda: (entered.set(), wait(release)))
    thread.start()
    entered.wait()
    try:
        deadline = time.monotonic() + 20
        while time.monotonic() < deadline:
            place = places.place_of(thread.ident)
            time.sleep(0.02)
            if place.function == wait.__name__ and place == places.place_of(thread.ident):
                return place
    finally:
        release.release()
        thread.join()


@needs_positions
def test_a_line_names_the_library_that_it_called():
    def native(lock):
        lock.acquire()

    def library(lock):
        json.dumps(True, default=None, cls=type("E", (json.JSONEncoder,), {"encode": lock.acquire}))

    assert place_while(native).callee == "lock.acquire"
    assert place_while(library).callee == "json.dumps"


@pytest.mark.alone
@needs_positions
def test_plain_arithmetic_goes_to_its_loop_and_not_to_a_function_that_follows_it():
    def nothing():
        pass

    def compute(stop):
        while not stop:
            for number in range(1000):
                number * number + number
                nothing()

    thread, seen = threading.Thread(target=compute, args=[stop := []]), set()
    thread.start()
    for _ in range(100):
        time.sleep(0.001)
        seen.add(places.place_of(thread.ident)[1:3])
    stop.append(True)
    thread.join()
    first = compute.__code__.co_firstlineno
    assert {(first + 2, "compute"), (first + 4, "compute")} <= seen
    assert (nothing.__code__.co_firstlineno, "nothing") not in seen


def test_a_package_that_pip_put_in_any_folder_is_not_the_programs_own(tmp_path):
    (tmp_path / "site" / "gym-1.dist-info").mkdir(parents=True)
    assert not places.is_own(f"{tmp_path}/site/gym/core.py", "gym.core")
    assert places.is_own(f"{tmp_path}/source/gym/core.py", "gym.core")


def test_a_moment_is_known_to_lie_in_a_collection():
    collections, inside = Collections(), []

    class Cycle:
        def __del__(self):
            inside.append(time.perf_counter())

    collections.listen()
    try:
        before, cycle = time.perf_counter(), Cycle()
        cycle.itself = cycle
        del cycle
        gc.collect()
        moments = [before, *inside, time.perf_counter()]
    finally:
        gc.callbacks.pop()
    assert list(map(collections.was_running_at, moments)) == [False, True, False]


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/a/b\n", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "250000 100000\n"}, 2.5),
        ("0::/not/mounted\n", {"cpu.max": "50000 100000\n"}, 0.5),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 0),
        ("3:cpu,cpuacct:/a\n", {"cpu.cfs_quota_us": "400000", "cpu.cfs_period_us": "100000"}, 4),
        ("3:cpu,cpuacct:/a\n", {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, 0),
    ],
)
def test_a_quota_is_read_from_either_kind_of_control_group(groups, files, cores, tmp_path):
    (tmp_path / "cgroup").write_text(groups)
    for name, text in files.items():
        file = tmp_path / groups.split(":")[1] / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    assert _cores.quota(str(tmp_path / "cgroup"), str(tmp_path)) == cores
