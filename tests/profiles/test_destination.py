"""Several jobs, users and kinds of disk, with one name for their output."""

import errno
import os
import time

import pytest

from devtimer import _files, _processes
from devtimer._analysis import storage
from devtimer._analysis.data import Process
from devtimer._output.destination import Destination

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs owners and permissions")


@pytest.fixture
def job_on(monkeypatch, tmp_path):
    """A job on a made-up host. Calling it saves a profile with so many steps."""

    def start(host, name="run.json"):
        monkeypatch.setattr(_processes, "machine", lambda: host)
        destination = Destination(time.time(), bool)

        def save(steps, periodic=True):
            monkeypatch.setattr(_processes, "machine", lambda: host)
            process = Process({}, steps=steps, periodic=periodic, saved_at=time.time())
            destination.write(str(tmp_path / name), destination.encode([process]))

        return save

    return start


def steps_in(folder):
    return sorted(storage.load(file)[0].steps for file in folder.iterdir())


def test_jobs_on_several_hosts_keep_one_profile_each_whichever_ends_first(job_on, tmp_path):
    first = job_on("a")
    first(1)
    others = [job_on(f"host{number}") for number in range(12)]  # they all have one process id
    for number, each in enumerate(others):
        each(100 + number, periodic=False)
    first(2, periodic=False)
    assert steps_in(tmp_path) == [2, *range(100, 112)]
    assert not list(tmp_path.glob("*.previous*"))


def test_a_job_that_was_taken_for_dead_overwrites_nothing_and_counts_once(job_on, tmp_path):
    (quiet := job_on("a"))(1)
    os.utime(tmp_path / "run.json", (0, time.time() - 3600))
    job_on("b")(50, periodic=False)
    assert (tmp_path / "run.attempt1.json").exists()
    quiet(2)
    assert steps_in(tmp_path) == [2, 50]


def test_another_users_file_is_never_moved(job_on, tmp_path, monkeypatch):
    job_on("a")(1, periodic=False)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    job_on("a")(2, periodic=False)
    assert (storage.load(tmp_path / "run.json")[0].steps, steps_in(tmp_path)) == (1, [1, 2])


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_keeps_its_permissions_through_saves_and_runs(job_on, tmp_path, mode):
    (file := tmp_path / "run.json").touch()
    file.chmod(mode)
    for _ in range(2):
        (save := job_on("a"))(1), save(2, periodic=False)
    assert {each.stat().st_mode & 0o777 for each in tmp_path.iterdir()} == {mode}
    assert steps_in(tmp_path) == [2, 2]


def test_a_disk_that_cannot_rename_or_delete_gets_the_file_and_no_pile(
    job_on, tmp_path, monkeypatch
):
    def refuse():
        raise OSError(errno.ENOSYS, "Function not implemented")

    for name in "replace", "link", "remove":
        monkeypatch.setattr(os, name, lambda *_: refuse())
    save = job_on("a")
    for steps in range(10):
        save(steps)
    assert storage.load(tmp_path / "run.json")[0].steps == 9
    assert len(list(tmp_path.glob(".*"))) == 2  # one for each call that was tried


def test_an_output_on_a_missing_drive_is_refused(monkeypatch):
    monkeypatch.setattr(os.path, "exists", lambda _: False)
    monkeypatch.setattr(os.path, "isdir", lambda _: False)
    with pytest.raises(ValueError, match="not a folder"):
        _files.check_writable("/drive/x.json")
