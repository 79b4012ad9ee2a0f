"""No finaliser runs in a graph capture while the monitor listens. The graph is a double."""

import gc
import sys
import time
import types

import pytest

import devtimer
from devtimer.backends import _captures
from devtimer.backends._captures import Captures


@pytest.fixture
def graph_class(monkeypatch):
    class CUDAGraph:
        def capture_begin(self, fails=False):
            if fails:
                raise KeyboardInterrupt

        def capture_end(self):
            pass

    monkeypatch.setitem(
        sys.modules, "torch.cuda.graphs", types.SimpleNamespace(CUDAGraph=CUDAGraph)
    )
    usual = gc.get_threshold()
    CUDAGraph.captures = Captures()
    CUDAGraph.captures.listen()
    yield CUDAGraph
    CUDAGraph.captures.stop_listening()
    gc.set_threshold(*usual)


def allocate():
    return [[] for _ in range(20_000)]


def test_garbage_is_finalised_only_after_the_last_capture(graph_class):
    finalised, usual = [], gc.get_threshold()

    class Stale:
        def __del__(self):
            finalised.append(True)

    (first := graph_class()).capture_begin()
    (second := graph_class()).capture_begin()
    stale = Stale()
    stale.cycle = stale
    del stale
    first.capture_end()
    allocate()
    assert not finalised
    second.capture_end()
    allocate()
    assert (finalised, gc.get_threshold()) == ([True], usual)


def test_a_capture_that_fails_to_begin_or_never_ends_leaves_the_collector_as_it_was(graph_class):
    usual = gc.get_threshold()
    with pytest.raises(KeyboardInterrupt):
        graph_class().capture_begin(fails=True)
    assert gc.get_threshold() == usual
    graph_class().capture_begin()
    graph_class.captures.stop_listening()
    assert gc.get_threshold() == usual


def test_the_monitor_resumes_collections_after_a_capture_that_never_ends(graph_class, monkeypatch):
    usual, deadline = gc.get_threshold(), time.monotonic() + 30
    graph_class.captures.stop_listening()
    monkeypatch.setattr(_captures, "_LONGEST_DELAY", 0.5)
    devtimer.configure(monitor=True)
    graph_class().capture_begin()
    assert gc.get_threshold() != usual
    while gc.get_threshold() != usual:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_wrapper_that_the_program_has_kept_does_nothing_once_the_monitor_is_off(graph_class):
    usual, kept = gc.get_threshold(), graph_class.capture_begin
    graph_class.captures.stop_listening()
    kept(graph_class())
    assert gc.get_threshold() == usual


@pytest.mark.parametrize(("before", "during"), [(0, None), (5_000_000, None), (700, 900)])
def test_the_programs_own_threshold_stays(graph_class, before, during):
    gc.set_threshold(before)
    (graph := graph_class()).capture_begin()
    if during:
        gc.set_threshold(during)
    graph.capture_end()
    assert gc.get_threshold()[0] == (during or before)
