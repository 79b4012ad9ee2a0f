"""Atomic writing: the drafts that kills leave, and writers that run at the same time."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT, output, python

from devtimer import _files

posix = pytest.mark.skipif(os.name != "posix", reason="drafts are only removed on POSIX")
# This writer stops with its draft on disk, and goes on when it is sent a line.
WRITER = """
import os, sys
from devtimer import _files
if sys.argv[2:]:
    _files._processes.machine = lambda: sys.argv[2]
os.fsync = lambda descriptor: (print(flush=True), input())
_files.write(sys.argv[1], b"new")
"""


def writer(*arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", WRITER, *arguments], cwd=ROOT, **pipes)
    assert process.stdout.readline()
    return process


def leave_a_draft(path, *host):
    before = set(path.parent.iterdir())
    with writer(path, *host) as process:
        process.kill()
    (draft,) = set(path.parent.iterdir()) - before
    assert f".{process.pid}." in draft.name
    return draft


@posix
def test_only_this_files_drafts_from_this_hosts_dead_processes_are_removed(tmp_path):
    path, namesake = (tmp_path / f"{'(é' * 60}-{rank}.json" for rank in (0, 1))
    abandoned = leave_a_draft(path)
    leave_a_draft(namesake)
    leave_a_draft(path, _files._processes.machine() + ".elsewhere")
    with writer(path) as live:
        before = set(tmp_path.iterdir())
        _files.remove_abandoned_drafts(path)
        after = set(tmp_path.iterdir())
        live.communicate(b"\n", timeout=60)
    assert (len(before), before - after) == (4, {abandoned})
    assert (live.returncode, path.read_bytes()) == (0, b"new")


def test_looking_for_drafts_in_a_missing_folder_is_no_error(tmp_path):
    _files.remove_abandoned_drafts(tmp_path / "missing" / "run.json")


@posix
def test_threads_that_write_one_path_leave_a_whole_file(tmp_path):
    path, versions = tmp_path / "new" / "run.json", [bytes([n]) * 9999 * n for n in (1, 2, 3, 4)]

    def write_and_read(data):
        _files.write(path, data)
        return path.read_bytes()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, versions * 10)) <= set(versions)
    assert list(path.parent.iterdir()) == [path]


def test_a_write_may_interrupt_another_on_the_same_thread(tmp_path, monkeypatch):
    def as_a_signal_handler_would(descriptor):
        monkeypatch.setattr(os, "fsync", lambda descriptor: None)
        _files.write(tmp_path / "run.json", b"the handler's")

    monkeypatch.setattr(os, "fsync", as_a_signal_handler_would)
    _files.write(tmp_path / "run.json", b"first")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"first"]


def test_saving_imports_nothing(tmp_path):
    code = """
        import sys
        from devtimer import _files
        from devtimer._analysis import data, storage
        clock = data.Clock("sim:0", "sim", True, None, {"name": "\\udc80"}, 0.0, 0.0, 0.0, 0.0)
        imported = []
        sys.addaudithook(lambda event, details: event == "import" and imported.append(details[0]))
        storage.save([data.Process({}, clocks=[clock])], "new/run.json")
        _files.remove_abandoned_drafts("new/run.json")
        print(imported)
    """
    assert output(python(code, cwd=tmp_path)) == "[]"
