"""What counts as a stall, and whom the files blame, on a clock that the test controls."""

import io
import json
import threading
import time

import pytest

import devtimer
from devtimer import Profile
from devtimer._analysis import hangs
from devtimer._analysis.data import Process
from devtimer._analysis.stalls import Frame, Stall
from devtimer._monitor import places, stacks
from devtimer._process.state import state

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


class Watched:
    """The watchdog without its thread, with a made-up place for the program."""

    def __init__(self, monkeypatch):
        self.now, self.line, self.used = 0.0, 1, 0.0
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        monkeypatch.setattr(places, "working_thread", lambda _: threading.get_ident())
        monkeypatch.setattr(time, "clock_gettime", lambda _: self.used)
        place = places.NOWHERE._replace(file="job.py")
        monkeypatch.setattr(places, "place_of", lambda _: place._replace(line=self.line))
        state.start_the_log()  # as turning the monitor on does
        self.watchdog = state._new_monitor().watchdog

    def stalls_after(self, seconds, each_second=lambda _: None):
        for second in range(seconds):
            self.now += 1
            each_second(second)
            self.watchdog.look(may_poll=True)
        return len(self.watchdog.stalls)

    def go_round(self, second):
        self.line = second % 3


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
    assert [stall.is_over for stall in watched.watchdog.stalls] == [True, False]
    assert caplog.text.count("has made no progress") == 2


def test_new_code_is_progress_and_a_polling_loop_is_not(watched):
    a_span()
    assert watched.stalls_after(1000, lambda second: setattr(watched, "line", second + 10)) == 0
    assert watched.stalls_after(400, watched.go_round) == 1


def test_a_program_without_spans_is_stalled_only_if_it_stands_still(watched):
    assert watched.stalls_after(1000, watched.go_round) == 0
    assert watched.stalls_after(1000, lambda second: setattr(watched, "used", second)) == 0
    assert watched.stalls_after(400) == 1


def test_a_suspended_process_and_one_with_timing_off_are_not_stalled(watched):
    watched.stalls_after(5, a_span)
    watched.now += 3600
    assert watched.stalls_after(10) == 0
    devtimer.disable()
    assert watched.stalls_after(1000) == 0


@pytest.mark.parametrize(("function", "is_idle"), [("run_code", False), ("select", True)])
def test_a_notebook_is_stalled_only_in_a_cell(monkeypatch, function, is_idle):
    import IPython  # noqa: F401

    frames = [("ipykernel.kernelapp", Frame("a.py", 1, "start")), ("x", Frame("b.py", 1, function))]
    monkeypatch.setattr(stacks, "_frames", lambda _: frames)
    assert stacks.is_at_a_prompt(0) == is_idle
