"""What counts as a stall, and whom the files blame, on a clock that the test controls."""

import io
import itertools
import json
import os
import queue
import sys
import threading
import time
from types import SimpleNamespace

import pytest

import devtimer
from devtimer import Profile
from devtimer._analysis import hangs
from devtimer._analysis.data import Process
from devtimer._analysis.stalls import Frame, Stall
from devtimer._monitor import main_thread, places, watchdog
from devtimer._monitor.stacks import Stack
from devtimer._process.state import state
from devtimer._threads import programs_bytes, start_without_signals

NOW = 1e9


def stalled(line=10, step=5, waiting="no", **device):
    stack = [Frame("job.py", line, "main", "code()")]
    return {"stalls": [Stall(NOW - 300, 300, step, [], stack, 0, waiting, **device)]}


WAITS = stalled(waiting="yes")
IN_BACKWARD = stalled(device="cuda:0", device_span="backward")
IN_PEERS = stalled(device="cuda:0", device_span="peers", device_waits=True)
RUNS, SILENT = {}, {"saved_at": NOW - 290}
ENDED, FAILED = {"periodic": False}, {"periodic": False, "cut_short": True}


def profile_of(*ranks):
    usual = {"periodic": True, "saved_at": NOW, "saves_every": 30, "size": len(ranks)}
    return Profile(
        [Process({}, rank, **usual | each) for rank, each in enumerate(ranks) if each is not None]
    )


@pytest.mark.parametrize(
    ("ranks", "culprits", "words"),
    [
        ((WAITS, stalled(7), WAITS), [1], "Rank 1 is hung at job.py:7 in main."),
        ((IN_BACKWARD, IN_BACKWARD, stalled(7)), [2], "Rank 2 is hung at"),
        ((stalled(waiting="maybe"), stalled(7)), [1], "Rank 0 is waiting at"),
        ((stalled(7), stalled(9)), [], "Rank 1 is stalled at job.py:9"),
        ((stalled(7), stalled(9), stalled(7)), [1], "Rank 1 is hung"),
        ((WAITS, SILENT, WAITS), [1], "Rank 1 is dead"),
        ((FAILED, SILENT), [1], "Rank 1 is dead"),
        ((WAITS, ENDED), [1], "Rank 1 has exited"),
        ((WAITS, FAILED), [1], "Rank 1 has ended in an error"),
        ((WAITS, RUNS), [1], "Rank 1 has reported no stall"),
        ((IN_PEERS, IN_BACKWARD, IN_PEERS), [1], "cuda:0 is stuck in 'backward'"),
        ((IN_BACKWARD,), [0], "hung on the device"),
        ((IN_BACKWARD,) * 4, [], "same place"),
        ((WAITS,) * 3, [], "same place"),
        ((WAITS, None, WAITS), [], "Rank 1 has no file"),
        ((WAITS, stalled(20, waiting="yes"), WAITS), [1], "seems to have skipped"),
        ((stalled(step=6, waiting="yes"), WAITS), [0], "seems to have skipped"),
        ((WAITS, stalled(3, waiting="yes"), WAITS), [1], "that the others skipped"),
    ],
)
def test_who_is_blamed(ranks, culprits, words, tmp_path):
    profile_of(*ranks).save(tmp_path / "run.json")
    profile = Profile.load(tmp_path / "run.json")
    found = hangs.find(profile._processes)
    assert [each.rank for each in found.culprits] == culprits
    assert words in found.text
    for format in "table", "markdown", "json", "html":
        profile.report(text := io.StringIO(), format=format)
        assert "ank" in text.getvalue()[:6000]


@pytest.mark.parametrize("ranks", [(RUNS, RUNS), (ENDED, RUNS), (SILENT, SILENT), (FAILED, FAILED)])
def test_without_a_stall_or_a_death_there_is_no_hang(ranks):
    assert hangs.find(profile_of(*ranks)._processes) is None


def test_an_earlier_attempts_stall_does_not_count():
    earlier = profile_of(WAITS | SILENT, stalled() | SILENT)
    assert hangs.find(earlier.merge(profile_of(RUNS, RUNS))._processes) is None


def test_a_damaged_stall_is_refused(tmp_path):
    profile_of(WAITS).save(file := tmp_path / "run.json")
    document = json.loads(file.read_text())
    document["processes"][0]["stalls"][0]["seconds"] = -1
    file.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r"stalls\[0\]\.seconds"):
        Profile.load(file)


def test_a_rank_that_works_alone_is_no_hang():
    profile = profile_of({"active_at": NOW - 1}, WAITS)
    assert hangs.find(profile._processes) is None
    words = " ".join(str(profile).split())
    assert "Rank 1 has waited for 300 s at job.py:10 in main, while rank 0 is at work." in words


def test_nor_is_one_that_may_only_be_computing():
    profile = profile_of(stalled(is_unclear=True), WAITS)
    assert hangs.find(profile._processes) is None
    assert "long work or an endless loop" in " ".join(str(profile).split())


def test_a_rank_that_was_seen_to_die_is_dead_at_once():
    found = hangs.find(profile_of(FAILED, {"died": True, "saved_at": time.time()})._processes)
    assert [each.rank for each in found.culprits] == [1]


class Watched:
    """The watchdog without its thread, with a made-up place and use of the processor."""

    def __init__(self, monkeypatch):
        self.now, self.line, self.used, self.runs_python = 1e4, 1, 0.0, False
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        monkeypatch.setattr(places, "working_thread", lambda *_: threading.get_ident())
        monkeypatch.setattr(watchdog, "programs_seconds", lambda: self.used)
        monkeypatch.setattr(watchdog, "programs_bytes", lambda: 0)
        monkeypatch.setattr(main_thread, "has_run_python", lambda: self.runs_python)
        self.sleeps = True
        monkeypatch.setattr(Stack, "is_asleep", lambda _: self.sleeps)
        self.place = places.NOWHERE._replace(file="job.py")
        monkeypatch.setattr(places, "place_of", lambda _: self.place._replace(line=self.line))
        state.start_the_log()  # as turning the monitor on does
        self.watchdog = state._new_monitor().watchdog

    @property
    def stalls(self):
        return self.watchdog.alarm.stalls

    def stalls_after(self, seconds, each_second=lambda _: None):
        for second in range(seconds):
            self.now += 1
            each_second(second)
            self.watchdog.look(may_poll=True)
        return sum(not stall.is_unclear for stall in self.stalls)

    def go_round(self, second):
        self.line = second % 3

    def compute(self, _):
        self.used += 1


@pytest.fixture
def watched(monkeypatch):
    return Watched(monkeypatch)


def a_span(_=None):
    with devtimer.timed("cpu", "work"):
        pass


def test_a_stall_is_reported_once_after_five_minutes(watched, caplog):
    assert watched.stalls_after(1000, a_span) == 0
    assert watched.stalls_after(295) == 0
    assert watched.stalls_after(2000) == 1
    a_span()
    assert watched.stalls_after(310) == 2
    assert [stall.is_over for stall in watched.stalls] == [True, False]
    assert caplog.text.count("has made no progress") == 2


def test_a_stall_is_reported_once_though_two_threads_look(watched, monkeypatch, caplog):
    """The second look comes while the first is deciding, as when that thread has lost its core."""
    message, looks = Stall.message, []

    def look_meanwhile(stall, rank):
        if not looks:
            looks.append(stall)
            watched.stalls_after(1)
        return message(stall, rank)

    monkeypatch.setattr(Stall, "message", look_meanwhile)
    a_span()
    assert (watched.stalls_after(310), len(looks)) == (1, 1)
    assert caplog.text.count("has made no progress") == 1


def test_new_code_is_progress_and_a_polling_loop_is_not(watched):
    a_span()
    assert watched.stalls_after(1000, lambda second: setattr(watched, "line", second + 10)) == 0
    assert watched.stalls_after(400, watched.go_round) == 1


def test_a_program_without_spans_is_stalled_only_if_it_stands_still(watched, caplog):
    assert watched.stalls_after(1000, watched.go_round) == 0
    assert watched.stalls_after(1000, watched.compute) == 0
    assert not caplog.text
    assert watched.stalls_after(290) == 0
    assert watched.stalls_after(20) == 1


def test_a_spinning_wait_is_a_stall_and_a_loop_of_such_waits_is_not(watched):
    watched.place, watched.runs_python = watched.place._replace(activity="collective"), True
    assert watched.stalls_after(1000, watched.compute) == 0
    watched.runs_python = False
    assert watched.stalls_after(310, watched.compute) == 1
    assert watched.stalls[0].waiting == "yes"


def test_long_work_after_the_steps_is_unclear_and_is_then_forgotten(watched, caplog):
    a_span()
    assert watched.stalls_after(2000, watched.compute) == 0
    assert (caplog.text.count("endless loop"), "no progress" in caplog.text) == (1, False)
    watched.stalls_after(1, a_span)
    assert watched.stalls == []


def write_a_megabyte(_):
    with open(os.devnull, "wb") as file:
        file.write(bytes(1 << 20))


@pytest.fixture
def real_bytes(watched, monkeypatch):
    if not os.path.exists("/proc/thread-self/io"):
        pytest.skip("the system does not count bytes")
    monkeypatch.setattr(watchdog, "programs_bytes", programs_bytes)


@pytest.mark.usefixtures("real_bytes")
def test_a_program_that_writes_much_is_at_work(watched, caplog):
    a_span()
    assert watched.stalls_after(400, write_a_megabyte) == 0
    assert "but the job is computing" in caplog.text


@pytest.mark.usefixtures("real_bytes")
def test_devtimers_own_saves_do_not_make_a_stuck_program_look_busy(watched, caplog):
    asked, done = queue.SimpleQueue(), queue.SimpleQueue()

    def save_when_asked():
        for second in iter(asked.get, None):
            done.put(write_a_megabyte(second))

    start_without_signals(save_when_asked)
    a_span()
    stalls = watched.stalls_after(400, lambda second: (asked.put(second), done.get()))
    asked.put(None)
    assert (stalls, "computing" in caplog.text) == (1, False)


def test_nor_does_a_save_that_falls_within_a_count(watched, monkeypatch, caplog):
    counts = itertools.cycle([1 << 30] * 29 + [0])
    monkeypatch.setattr(watchdog, "programs_bytes", counts.__next__)
    a_span()
    assert (watched.stalls_after(400), "computing" in caplog.text) == (1, False)


def test_a_slow_download_is_no_stall(watched):
    a_span()
    watched.runs_python, watched.sleeps = True, False
    assert (watched.stalls_after(1000), len(watched.stalls)) == (0, 1)


def test_work_that_stops_becomes_a_stall(watched):
    a_span()
    watched.stalls_after(400, watched.compute)
    assert (watched.stalls_after(290), watched.stalls_after(20), len(watched.stalls)) == (0, 1, 1)


@pytest.mark.parametrize(("earlier", "stalls"), [(0, 0), (5, 1)])
def test_computing_in_a_span_that_was_always_short_is_a_stall(watched, earlier, stalls):
    watched.stalls_after(earlier, a_span)
    with devtimer.timed("cpu", "work"):
        assert watched.stalls_after(400, watched.compute) == stalls


def test_a_suspended_process_and_one_with_timing_off_are_not_stalled(watched):
    watched.stalls_after(5, a_span)
    watched.now += 3600
    assert watched.stalls_after(10) == 0
    devtimer.disable()
    assert watched.stalls_after(1000) == 0


def stack_in(*calls):
    """The stack inside made-up functions, each given as its module and its name."""
    inner = lambda: Stack(threading.get_ident())  # noqa: E731
    for module, function in reversed(calls):
        exec(f"def {function}(): return inner()", names := {"__name__": module, "inner": inner})
        inner = names[function]
    return inner()


@pytest.mark.parametrize(
    ("calls", "is_idle"),
    [
        ([("ipykernel.kernelapp", "start"), ("x", "run_code")], False),
        ([("ipykernel.kernelapp", "start"), ("x", "select")], True),
        ([("code", "interact")], True),
        ([("code.model", "train")], False),
        ([("pdb", "interaction"), ("cmd", "cmdloop")], True),
        ([("pdb", "main"), ("bdb", "run"), ("__main__", "train")], False),
    ],
)
def test_only_a_prompt_waits_for_its_user(calls, is_idle):
    assert stack_in(*calls).is_at_a_prompt() == is_idle


@pytest.mark.parametrize(
    ("method", "waiting"), [("Recv", "yes"), ("Waitall", "yes"), ("svd", "no")]
)
@pytest.mark.parametrize("variable", ["comm", "grid"])
def test_a_wait_is_known_by_its_method_and_not_by_a_variable(
    monkeypatch, variable, method, waiting
):
    classes = {"Intracomm": type("A", (), {"Recv": 0}), "Request": type("B", (), {"Waitall": 0})}
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", SimpleNamespace(**classes))
    (lock := threading.Lock()).acquire()
    names = {"__name__": "job", variable: SimpleNamespace(**{method: lock.acquire})}
    (thread := threading.Thread(target=exec, args=(f"{variable}.{method}(True)", names))).start()
    while Stack(thread.ident).frames()[0][-1].file != "<string>":
        time.sleep(0.01)
    time.sleep(0.05)
    found = Stack(thread.ident).waits_for_peers()
    lock.release(), thread.join()
    assert found == waiting


def test_the_main_thread_is_seen_to_stay_in_one_call():
    answers, lock = [], threading.Lock()

    def ask():
        for _ in range(3):
            time.sleep(0.1)
            answers.append(main_thread.has_run_python())
        lock.release()

    lock.acquire(), threading.Thread(target=ask).start(), lock.acquire()
    assert (answers[-1], main_thread.has_run_python()) == (False, True)


@pytest.mark.parametrize("interpreters", [1, 2])
def test_frames_are_read_unless_there_really_is_a_subinterpreter(monkeypatch, interpreters):
    module = SimpleNamespace(list_all=lambda: range(interpreters))  # filelock imports it
    monkeypatch.setitem(sys.modules, "_interpreters", module)
    assert bool(Stack(threading.get_ident()).frames()[0]) == (interpreters == 1)


def test_without_the_gil_no_frame_is_read(monkeypatch):
    monkeypatch.setattr(sys, "_is_gil_enabled", lambda: False, raising=False)
    monkeypatch.setattr(sys, "_current_frames", lambda: 1 / 0)
    stack = Stack(places.working_thread(None, threading.get_ident()))
    assert (stack.place, stack.frames()) == (places.NOWHERE, ([], None))


@pytest.mark.parametrize(
    ("source", "line", "shown"),
    [
        ('login(token="SECRET", user=name)  # SECRET', 1, 'login(token="...", user=name)'),
        ("get(f'{host}/SECRET/{a!r:>{b}}', rb'SECRET')", 1, 'get("...", "...")'),
        ('run(f"""\nSECRET {wait()}\nSECRET""", 5)', 2, ""),
        ('run("""\nSECRET""", 5)', 2, ", 5)"),
        ("x = 1\nlogin('SECRET", 2, ""),
        ("x = 1", 7, ""),
    ],
)
def test_a_stall_keeps_no_literal_of_the_source(tmp_path, source, line, shown):
    (file := tmp_path / "job.py").write_text(source + "\n")
    stall = Stall(0, 1, 0, [], [Frame(str(file), line, "f")], 0, "no").with_source()
    assert stall.stack[0].text == shown
