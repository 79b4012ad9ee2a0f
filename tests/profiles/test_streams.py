"""Reports and progress bars work on any stream that `print` works on."""

import io
import sys
from unittest import mock

import pytest
from support import ROOT

from devtimer import Profile
from devtimer._cli import main
from devtimer._render import progress

SAMPLES = ROOT / "tests" / "samples"
FORMATS = ["table", "json", "csv", "markdown"]


def refuse(self):
    raise io.UnsupportedOperation


@pytest.fixture(
    params=[
        {},
        {"flush": lambda self: None},
        {"isatty": refuse, "fileno": refuse},
        {"isatty": lambda self: True},
        {"encoding": None, "__len__": lambda self: 0},
        {"encoding": "no such codec"},
        {"encoding": mock.Mock()},
    ],
    ids="+".join,
)
def stream(request):
    """An object with `write`, which keeps what it is given in `parts`, and little else."""
    parts = []
    members = {"parts": parts, "write": lambda self, text: parts.append(text)}
    return type("Log", (), members | request.param)()


@pytest.mark.parametrize("format", FORMATS)
def test_a_report_reaches_a_minimal_stream(stream, format, monkeypatch):
    profile = Profile.load(SAMPLES / "profile-v1.json")
    profile.report(stream, format=format)
    monkeypatch.setattr(sys, "stdout", stream)
    profile.report(format=format)
    first, second = stream.parts
    assert first == second
    assert "forward" in first


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kind", ["profile", "benchmark", "ops"])
def test_without_standard_streams_a_report_is_discarded(kind, format, monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(sys, "stderr", None)
    assert main(["report", str(SAMPLES / f"{kind}-v1.json"), "--format", format]) == 0


def draw_progress(stream, monkeypatch):
    monkeypatch.setattr(progress, "_SHOWN_AFTER", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    with progress.Progress("slow work") as bar:
        bar.update(0.5)


def test_progress_is_drawn_only_on_a_terminal(stream, monkeypatch):
    draw_progress(stream, monkeypatch)
    is_terminal = getattr(type(stream), "isatty", refuse) is not refuse
    assert ("slow work" in "".join(stream.parts)) == is_terminal


def test_progress_with_a_missing_or_closed_stream(monkeypatch):
    (closed := io.StringIO()).close()
    for stream in None, closed:
        draw_progress(stream, monkeypatch)
