"""The `output` setting: the writer thread, SIGTERM, restarts and workers."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from types import SimpleNamespace

import pytest
from support import ROOT, output, python, rows, work

import devtimer
from devtimer._output import lifecycle
from devtimer._process.state import state
from devtimer.testing import SimulatedDevice

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.name != "posix", reason="needs signals and fork"),
]

PRELUDE = """
import ctypes, multiprocessing, os, signal, sys, threading, time, devtimer
from devtimer.testing import SimulatedDevice
sim = SimulatedDevice()
def spans(count=500):
    for _ in range(count):
        with devtimer.timed("cpu", "host"), devtimer.timed("sim", "device"):
            sim.launch(2e-4)
def ready():
    print("ready", flush=True)
"""
ALL = {"host": 500, "host/device": 500}
RUN = ("-m", "devtimer", "run", "-o", "p.json")


def counts(folder, pattern="p*.json"):
    profile = devtimer.Profile.merge(map(devtimer.Profile.load, folder.glob(pattern)))
    return {path: row["count"] for path, row in rows(profile).items()}


def job(folder, code, via=(), terminate=False, env=None):
    """Run a program to its end, with SIGTERM once it says that it is ready."""
    (folder / "job.py").write_text(PRELUDE + textwrap.dedent(code))
    environment = {"PYTHONPATH": str(ROOT)} | ({} if via else {"DEVTIMER_OUTPUT": "p.json"})
    with subprocess.Popen(
        [sys.executable, *via, "job.py"],
        env=os.environ | environment | (env or {}),
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            if terminate:
                assert process.stdout.readline() == "ready\n"
                time.sleep(0.05)
                process.terminate()
            out, err = process.communicate(timeout=90)
        finally:
            process.kill()
    return process.returncode, out, err


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_only_the_writer_thread_saves_and_it_calls_no_runtime(tmp_path, monkeypatch):
    sim, savers, callers, fsync = SimulatedDevice(), set(), set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: savers.add(threading.get_ident()) or fsync(fd))
    is_done = sim.backend.is_done
    sim.backend.is_done = lambda *a: callers.add(threading.get_ident()) or is_done(*a)
    before = len(sys._current_frames()), threading.enumerate()
    devtimer.configure(output=tmp_path / "p.json", save_interval=0.05)
    work(sim, 1e-3, "read").elapsed  # noqa: B018
    work(sim, 1e-3, "unread")
    wait_for(lambda: (tmp_path / "p.json").exists() and "read" in counts(tmp_path))
    assert (len(sys._current_frames()) - 2, threading.enumerate()) == before  # and a listener
    assert callers == {threading.get_ident()} != savers
    devtimer.configure(output="")
    wait_for(lambda: len(sys._current_frames()) == before[0])


@pytest.mark.parametrize(
    "waiting",
    [
        "time.sleep(60)",
        "while True: pass",
        "mutex = ctypes.create_string_buffer(64); lock = ctypes.CDLL(None).pthread_mutex_lock\n"
        "lock(mutex), lock(mutex)",
    ],
    ids=["asleep", "in Python", "in native code"],
)
@pytest.mark.parametrize("via", [(), RUN], ids=["output", "run"])
def test_sigterm_saves_everything_and_then_ends_the_process(tmp_path, via, waiting):
    status, _, err = job(tmp_path, f"spans(); ready()\n{waiting}", via, terminate=True)
    assert (status, counts(tmp_path)) == (-signal.SIGTERM, ALL)
    assert ("median" in err) == bool(via)


def test_sigterm_ends_a_process_whose_native_code_holds_the_gil(tmp_path):
    code = """
        spans(); ready()
        mutex, lock = ctypes.create_string_buffer(64), ctypes.PyDLL(None).pthread_mutex_lock
        lock(mutex), lock(mutex)
    """
    assert job(tmp_path, code, terminate=True)[0] == -signal.SIGALRM


def test_a_program_runs_no_further_after_sigterm_and_sees_no_handler(tmp_path):
    code = """
        spans()
        print(signal.getsignal(signal.SIGTERM) is signal.SIG_DFL, flush=True)
        os.kill(os.getpid(), signal.SIGTERM)
        print("survived", flush=True)
    """
    assert job(tmp_path, code)[:2] == (-signal.SIGTERM, "True\n")
    assert counts(tmp_path) == ALL


@pytest.mark.parametrize("installed", ["before", "between"])
@pytest.mark.parametrize(
    ("action", "status"),
    [
        ("os._exit(3)", 3),
        ("sys.exit(4)", 4),
        ("signal.signal(number, signal.SIG_DFL), os.kill(os.getpid(), number)", -signal.SIGTERM),
    ],
)
def test_the_programs_own_handler_runs_after_the_save(tmp_path, installed, action, status):
    code = f"""
        def handler(number, frame):
            print("handled", flush=True), {action}
        spans({0 if installed == "before" else 250})
        signal.signal(signal.SIGTERM, handler)
        spans({500 if installed == "before" else 250}); ready()
        time.sleep(60)
    """
    assert job(tmp_path, code, terminate=True)[:2] == (status, "handled\n")
    assert counts(tmp_path) == ALL


@pytest.mark.parametrize("handler", ["signal.SIG_IGN", "lambda *_: None"])
def test_a_program_that_outlives_sigterm_still_does(tmp_path, handler):
    code = f"""
        spans(100)
        signal.signal(signal.SIGTERM, {handler})
        spans(100)
        os.kill(os.getpid(), signal.SIGTERM)
        spans(300)
    """
    assert (job(tmp_path, code), counts(tmp_path)) == ((0, "", ""), ALL)


def test_sigterm_is_caught_again_after_the_program_restores_the_default(tmp_path):
    code = """
        spans(250)
        signal.signal(signal.SIGTERM, signal.signal(signal.SIGTERM, print))
        time.sleep(0.3)
        spans(250); ready()
        time.sleep(60)
    """
    assert (job(tmp_path, code, terminate=True)[0], counts(tmp_path)) == (-signal.SIGTERM, ALL)


def test_a_childs_sigterm_does_not_reach_its_parent(tmp_path):
    code = """
        spans()
        for _ in range(20):
            if not (pid := os.fork()):
                time.sleep(60)
            os.kill(pid, signal.SIGTERM)
            assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGTERM
    """
    assert (job(tmp_path, code)[0], counts(tmp_path)) == (0, ALL)


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("via", [(), RUN], ids=["output", "run"])
def test_a_pools_workers_are_counted_once_each(tmp_path, via, method):
    code = f"""
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                pool.map(spans, [50] * 10)
    """
    assert (job(tmp_path, code, via)[0], counts(tmp_path)) == (0, ALL)


@pytest.mark.parametrize("via", [(), RUN], ids=["output", "run"])
@pytest.mark.parametrize("first", ["killed", "failed", "announced", "exited"])
def test_a_restart_keeps_the_earlier_attempt(tmp_path, via, first):
    if first == "exited" and not via:
        pytest.skip("only `devtimer run` learns the exit status")
    endings = {"killed": "ready(); time.sleep(60)", "failed": "1 / 0", "exited": "sys.exit(1)"}
    ending = endings.get(first, "")
    env = {"TORCHELASTIC_RESTART_COUNT": "1"} if first == "announced" else None
    for count in 100, 150:
        job(tmp_path, f"spans({count})\n{ending}", via, terminate=first == "killed", env=env)
    _, _, err = job(tmp_path, "spans(250)", via, env=env)
    assert counts(tmp_path) == ALL
    assert "p.attempt2.json" in err


def test_a_new_run_replaces_a_finished_one_and_keeps_it_as_a_backup(tmp_path):
    for count in 1, 2, 500:
        assert job(tmp_path, f"spans({count})") == (0, "", "")
    assert counts(tmp_path) == ALL
    assert counts(tmp_path, "p.json.previous")["host"] == 2
    assert counts(tmp_path, "p.json.previous2")["host"] == 1


def test_a_new_run_is_not_merged_with_a_finished_ones_workers_and_attempts(tmp_path):
    code = """
        spans(400)
        worker = multiprocessing.get_context("fork").Process(target=spans, args=(100,))
        worker.start(), worker.join()
    """
    for ending in "1 / 0", "", "":
        job(tmp_path, textwrap.dedent(code) + ending)
    assert counts(tmp_path) == ALL


def test_the_attempts_steps_add_up_and_the_report_says_that_one_was_cut_short(tmp_path):
    for ending in "1 / 0", "":
        job(tmp_path, f"for _ in devtimer.steps(range(7)): spans(1)\n{ending}")
    text = str(devtimer.Profile.merge(map(devtimer.Profile.load, tmp_path.glob("p*.json"))))
    assert "14 steps" in text
    assert "Ended by a signal or an error" in text


@pytest.mark.parametrize("via", [(), RUN], ids=["output", "run"])
@pytest.mark.parametrize(
    "action",
    [
        "os.execv(sys.executable, [sys.executable, '-c', 'print(7)'])",
        "[t.join() for t in threading.enumerate() if t is not threading.main_thread()], print(7)",
        "os.closerange(3, 256); files = [open(f'f{n}', 'w') for n in range(9)]; time.sleep(1.5)\n"
        "spans(), [(f.write('x'), f.close()) for f in files], print(7)",
    ],
    ids=["exec", "join every thread", "reuse every descriptor"],
)
def test_saving_does_not_get_in_the_programs_way(tmp_path, via, action):
    job(tmp_path, "spans(1); 1 / 0", via)  # the writer thread logs that it keeps this attempt
    assert job(tmp_path, f"spans(); time.sleep(0.3)\n{action}", via)[:2] == (0, "7\n")


@pytest.mark.parametrize(
    "action",
    [
        "ready()\nwhile True: signal.alarm(99), spans(0), devtimer.warmup('sim'), signal.alarm(0)",
        "import faulthandler; faulthandler.register(signal.SIGTERM, chain=True); ready()",
        # A thread that Python does not know takes the signal.
        "libc = ctypes.CDLL(None)\n"
        "libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.sleep, 60)\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]); ready()",
    ],
    ids=["alarms", "faulthandler", "native thread"],
)
def test_sigterm_is_heard_whatever_else_the_program_does(tmp_path, action):
    status, _, _ = job(tmp_path, f"spans()\n{action}\ntime.sleep(60)", terminate=True)
    assert (status, counts(tmp_path)) == (-signal.SIGTERM, ALL)


def test_nothing_else_is_taken_for_sigterm(tmp_path):
    code = """
        spans()
        libc = ctypes.PyDLL(None)
        time.sleep(0.5)  # a thread that wanted the GIL at this fork would hang the child
        signal.alarm(14)
        if not (pid := libc.fork()):  # Python's fork hooks do not run
            libc["raise"](signal.SIGTERM), libc._exit(0)
        os.waitpid(pid, 0), time.sleep(0.5)
        libc.signal.restype = ctypes.c_void_p
        libc.signal(signal.SIGTERM, ctypes.c_void_p(libc.signal(signal.SIGTERM, None)))
        time.sleep(1.5)
    """
    assert job(tmp_path, code)[0] == 0


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1"])
def test_a_signal_that_the_program_blocks_stays_blocked(tmp_path, name):
    code = f"""
        spans()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.{name}])
        os.kill(os.getpid(), signal.{name}), time.sleep(0.3)
        print(signal.sigwait([signal.{name}]).name)
    """
    assert job(tmp_path, code)[:2] == (0, f"{name}\n")


def test_a_saved_handler_copies_and_pickles_as_itself(tmp_path):
    code = """
        import copy, pickle
        signal.signal(signal.SIGTERM, print), spans()
        saved = signal.getsignal(signal.SIGTERM)
        print(saved is print, copy.deepcopy(saved) is pickle.loads(pickle.dumps(saved)) is print)
    """
    assert job(tmp_path, code)[:2] == (0, "False True\n")


@pytest.mark.parametrize("ending", ["", "os.kill(os.getpid(), signal.SIGTERM), time.sleep(60)"])
def test_a_pools_end_is_no_failure_and_a_handlers_exit_loses_no_worker(tmp_path, ending):
    code = f"""
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(spans, [40] * 10)
        signal.signal(signal.SIGTERM, lambda *_: os._exit(1))
        spans(100)
        {ending}
    """
    for _ in range(2):
        job(tmp_path, code, RUN)
    assert counts(tmp_path, "p.json") == ALL
    assert (tmp_path / "p.attempt1.json").exists() == bool(ending)


def test_sigterm_ends_a_program_that_has_closed_every_descriptor(tmp_path):
    code = "spans(); os.closerange(3, 256); time.sleep(1.5); ready(); time.sleep(60)"
    assert job(tmp_path, code, terminate=True)[0] == -signal.SIGTERM


def test_a_subprocess_that_inherits_the_setting_leaves_its_parents_file_alone(tmp_path):
    code = """
        import subprocess
        spans(250)
        if len(sys.argv) == 1:
            while not os.path.exists("p.json"): time.sleep(0.01)
            subprocess.run([sys.executable, __file__, "child"], check=True)
    """
    assert (job(tmp_path, code), counts(tmp_path)) == ((0, "", ""), ALL)


def test_a_process_that_learns_its_rank_late_leaves_one_file(tmp_path):
    code = """
        spans(250)
        while not os.path.exists("p.json"): time.sleep(0.01)
        os.environ["RANK"] = "3"
        spans(250)
    """
    job(tmp_path, code)
    assert ([file.name for file in tmp_path.glob("p*")], counts(tmp_path)) == (["p-3.json"], ALL)


def test_a_relative_name_starts_from_where_devtimer_was_imported(tmp_path):
    (tmp_path / "inner").mkdir()
    code = "import os, devtimer; os.chdir('inner')\nwith devtimer.timed('cpu', 'a'): pass"
    output(python(code, cwd=tmp_path, env={"DEVTIMER_OUTPUT": "p.json"}))
    assert counts(tmp_path) == {"a": 1}


@pytest.mark.parametrize("when", ["before the first span", "later"])
def test_running_out_of_descriptors_ends_no_job(tmp_path, when):
    code = f"""
        import resource
        devtimer.timed, devtimer.warmup("sim"), spans({int(when == "later")})
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        spans(), time.sleep(0.3), print("finished")
    """
    status, out, err = job(tmp_path, code)
    assert (status, out, "Traceback" in err) == (0, "finished\n", False)


STUCK = "os.fsync = lambda _: time.sleep(1000)\nspans()\n"


def test_a_stuck_disk_does_not_hold_up_the_exit_for_good(tmp_path):
    assert job(tmp_path, STUCK) == (0, "", "")


@pytest.mark.parametrize(
    "waiting", ["time.sleep(60)", "ctypes.CDLL(None).system(b'sleep 9 >&- 2>&-')"]
)
def test_nor_does_it_hold_up_sigterm(tmp_path, waiting):
    """A process that had to wait for the alarm would end with that signal's status."""
    assert job(tmp_path, f"{STUCK}ready(); {waiting}; print(1)", terminate=True)[:2] == (-15, "")


@pytest.mark.parametrize("moment", ["exit", "handler", "sigterm"])
def test_the_waits_for_the_devices_and_the_disk_come_to_under_three_seconds(monkeypatch, moment):
    now = [0.0]

    def wait(patience):
        now[0] += patience

    stuck = SimpleNamespace(do=lambda _, patience: wait(patience), stop=wait, periodic=True)
    ending = state.lifecycle
    monkeypatch.setattr(lifecycle, "monotonic", lambda: now[0])
    monkeypatch.setattr(state.recorder, "settle", wait)
    monkeypatch.setattr(ending, "_writer", stuck)
    if moment == "exit":
        ending.finish(), ending.leave()
    else:
        ending._save_for_handler() if moment == "handler" else ending._save_at_sigterm()
    assert 2.5 < now[0] < 3
    monkeypatch.undo()


def test_another_handlers_error_does_not_let_the_program_run_on_after_sigterm(tmp_path):
    code = """
        def worker_has_died(*_):
            raise RuntimeError
        signal.signal(signal.SIGCHLD, worker_has_died)
        spans()
        sim.launch(1)
        spans(1)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGCHLD)).start()
        try:
            os.kill(os.getpid(), signal.SIGTERM), time.sleep(60)
        except RuntimeError:
            print("ran on", flush=True)
    """
    assert job(tmp_path, code)[:2] == (-signal.SIGTERM, "")


@pytest.mark.parametrize("via", [(), RUN], ids=["output", "run"])
def test_the_last_save_comes_out_after_a_sticky_error(tmp_path, via):
    code = """
        spans()
        for method in "record", "is_done", "wait", "elapsed", "is_capturing":
            setattr(sim.backend, method, lambda *_: 1 / 0)
        raise KeyError("the program's own")
    """
    status, _, err = job(tmp_path, code, via)
    assert (status, counts(tmp_path), err.count("Traceback")) == (1, ALL, 1)
