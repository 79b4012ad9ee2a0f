"""Helpers shared by the tests."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
import warnings
from pathlib import Path

import devtimer

ROOT = Path(__file__).parent.parent


class VirtualTime:
    def __init__(self):
        self.true = 1000.0
        self.bend = 0.0  # perf_counter minus true time
        self.slew = 0.0
        self.read_cost = 0.5e-6

    def advance(self, seconds):
        self.true += seconds
        self.bend += seconds * self.slew

    def perf_counter(self):
        self.advance(self.read_cost)
        return self.true + self.bend

    def sleep(self, seconds):
        self.advance(seconds + 55e-6)


def work(sim, seconds, name="work", **options):
    """A finished span around queued work."""
    with devtimer.timed(sim.name, name, **options) as span:
        sim.launch(seconds, options.get("stream"))
    return span


def rows(profile=None):
    return {row["path"]: row for row in (profile or devtimer.snapshot()).rows()}


@contextlib.contextmanager
def caught(category=devtimer.BadClockWarning):
    """Collect the messages of one kind of warning."""
    messages = []
    with warnings.catch_warnings():
        warnings.simplefilter("always", category)
        warnings.showwarning = lambda message, kind, *_: (
            messages.append(str(message)) if issubclass(kind, category) else None
        )
        yield messages


def count_calls(monkeypatch, cls, methods=("record", "is_done", "wait", "elapsed", "is_capturing")):
    """Log the names of an adapter's methods as they are called."""
    log = []

    def logged(name, method):
        return lambda *args: (log.append(name), method(*args))[1]

    for name in methods:
        monkeypatch.setattr(cls, name, logged(name, getattr(cls, name)))
    return log


def run(*command, env=None, cwd=None, timeout=180, path=()):
    """Run a program that can import this checkout."""
    search = [*map(str, path), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(search)} | (env or {})
    return subprocess.run(
        list(map(str, command)),
        env={name: str(value) for name, value in environment.items() if value is not None},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )


def python(code, **options):
    return run(sys.executable, "-c", textwrap.dedent(code), **options)


def output(result):
    """The output of a program that must have succeeded."""
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def cli(*arguments, **options):
    return run(sys.executable, "-m", "devtimer", *arguments, **options)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def leftovers(folder):
    """The processes in the folder's file "pids" that go on, and its "mess-" files that stay."""
    deadline = time.monotonic() + 20
    while (
        found := [*filter(is_alive, (folder / "pids").read_text().split()), *folder.glob("mess-*")]
    ) and time.monotonic() < deadline:
        time.sleep(0.05)
    return found
