"""Disturb a span at each line of its life in turn, while a second thread times too.

The tests run a seeded sample of the lines, and benchmarks/soak.py runs them all.
"""

import contextlib
import gc
import io
import os
import sys
import threading
import time
from collections import Counter

import devtimer
from devtimer._process.state import state
from devtimer._spans.nesting import open_span
from devtimer.testing import SimulatedDevice

PACKAGE = os.path.dirname(devtimer.__file__) + os.sep
NOT_THE_CORE = PACKAGE + "testing"  # the simulated runtime stands for native code


def leaks():
    """What a program that has finished with devtimer must not have left behind."""
    locks = [each.lock for each in (*state.devices.lanes, *state.devices.all())]
    callers = [each() for each in state.guard.callers.copy()]
    found = {
        "an open span": open_span(),
        "a thread inside the guard": any(caller and caller.inside for caller in callers),
        "a held lock": [lock for lock in locks if "unlocked" not in repr(lock)],
        "a reading under way": state.recorder.turn.taken,
        "a delivery under way": state.subscribers.turn.taken,
    }
    return {what: evidence for what, evidence in found.items() if evidence}


class Program:
    """Each `life_` method times one span named "target", on a path of its own through the code."""

    def __init__(self):
        self.sim = SimulatedDevice()
        self.sim.backend.reuses_markers = True
        self.sim.backend.record_again = lambda _, marker, stream: self._record_again(marker, stream)
        self.ended = Counter()  # the spans that must be in the profile, by name
        self.records = []

    def _record_again(self, marker, stream):
        marker.stream, marker.shown_at = stream, float("inf")
        self.sim._submit(stream, marker)

    def span(self, device, name):
        with devtimer.timed(device, name) as span:
            if device == "sim":
                self.sim.launch(20e-6)
        return span

    def prepare(self, life):
        """Leave work for the span's end to do: a poll, a fold and a delivery."""
        if life == "first_use":
            devtimer.register_backend("sim", self.sim.backend, replace=True)
            return
        for device in "cpu", "sim", "sim":
            self.span(device, "earlier")
            self.ended["earlier"] += 1
        self.sim.synchronize()
        for lane in list(state.devices.lanes):
            lane.poll_after = -1.0
        for row in state.table.rows():
            row.fold_at = 0
        state.log.upkeep_at, state.log.until_reading = -1.0, -1

    def life_host(self):
        self.span("cpu", "target")

    def life_no_device(self):
        self.span(None, "target")

    def life_device(self):
        self.span("sim", "target")

    life_first_use = life_device

    def life_read(self):
        str(self.span("sim", "target"))

    def life_decorated(self):
        self.decorated(self)

    def life_generator(self):
        for _ in self.generator():
            pass

    def life_step(self):
        with devtimer.timed("sim", "target"):
            devtimer.step()

    @staticmethod
    @devtimer.profile(name="target")
    def decorated(argument):
        return argument

    @staticmethod
    @devtimer.profile("sim", name="target")
    def generator():
        yield

    # The three disturbances.

    def interrupt(self):
        raise KeyboardInterrupt

    def handler(self):
        for device in "cpu", "sim":
            self.span(device, "handler")
            self.ended["handler"] += 1
        devtimer.report(file=io.StringIO(), format="csv")

    def finaliser(self):
        program = self

        class Litter:
            def __del__(self):
                for device in "cpu", "sim":
                    program.span(device, "finaliser")
                    program.ended["finaliser"] += 1

        litter = Litter()
        litter.cycle = litter
        del litter
        gc.collect(0)


LIVES = [name.removeprefix("life_") for name in vars(Program) if name.startswith("life_")]
DISTURBANCES = ("interrupt", "handler", "finaliser")


def run_disturbed(action, at_line, disturb):
    """Run `action`, and call `disturb` at its nth line in devtimer. Return the lines that ran."""
    seen = 0

    def on_line(frame, event, _):
        nonlocal seen
        if event == "line":
            seen += 1
            if seen == at_line:
                disturb()
        return on_line

    def on_call(frame, *_):
        file = frame.f_code.co_filename
        ours = file.startswith(PACKAGE) and not file.startswith(NOT_THE_CORE)
        return on_line if ours else None

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        action()
    finally:
        sys.settrace(before)
    return seen


@contextlib.contextmanager
def second_thread(program):
    stop, count = threading.Event(), Counter()

    def work():
        while not stop.wait(200e-6):
            with devtimer.timed("cpu", "second"):
                program.span("sim", "second")
            count["second"] += 2

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(20)
    assert not thread.is_alive(), "the second thread hangs"
    program.ended += count


def counts():
    found = Counter()
    for row in devtimer.snapshot().rows():
        found[row["path"].rpartition("/")[2]] += row["count"]
        assert not row["bad"], f"a false alarm in {row['path']}"
    return found


def inject(life, disturbance, choose_lines, listening):
    """Check every disturbed life. `choose_lines` picks from a range of lines. Return how many."""
    program = Program()
    if listening:
        devtimer.configure(trace=100)
        devtimer.subscribe(program.records.append)
        devtimer.subscribe(bool, per="step")
    action, disturb = getattr(program, f"life_{life}"), getattr(program, disturbance)
    for _ in range(2):  # the first life also imports, and makes rows
        program.prepare(life)
        length = run_disturbed(action, 0, disturb)
    lines = choose_lines(range(1, length + 1))
    program.ended["target"], maybe = 2, 0
    # Another thread's spans would take the first use away, or be cut off by the next one.
    with contextlib.nullcontext() if life == "first_use" else second_thread(program):
        for line in lines:
            program.prepare(life)
            began, interrupted = time.monotonic(), None
            try:
                run_disturbed(action, line, disturb)
            except KeyboardInterrupt as error:
                interrupted = error  # its traceback keeps the span alive, as a notebook's would
            where = f"after {disturbance} at line {line} of {life}"
            assert open_span() is None, f"a span is open {where}"
            assert not state.this_thread.caller.inside, f"the guard is shut {where}"
            assert time.monotonic() - began < 4, f"a wait ran to its deadline {where}"
            maybe += interrupted is not None
            program.ended["target"] += interrupted is None
            if life == "first_use":
                program.span("sim", "later").elapsed  # noqa: B018
                program.ended["later"] += 1
    found = counts()
    assert not leaks()
    assert 0 <= found.pop("target") - program.ended.pop("target") <= maybe
    assert found == program.ended
    program.records.clear()
    assert program.span("sim", "afterwards").source == "device"
    paths = [row["path"] for row in devtimer.snapshot().rows()]
    assert "afterwards" in paths
    if listening:
        stop = devtimer.subscribe(bool)
        stop()
        assert program.records[-1].path == "afterwards"
    return len(lines)
