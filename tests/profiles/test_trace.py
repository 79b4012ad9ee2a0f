"""Traces are held against the Trace Event Format's rules for the events that they use."""

import asyncio
import json
import threading
from collections import defaultdict

import pytest
from support import caught, work

import devtimer

REQUIRED = {
    "M": {"name", "pid", "tid", "args"},
    "X": {"name", "cat", "pid", "tid", "ts", "dur"},
    "s": {"name", "cat", "pid", "tid", "ts", "id"},
    "f": {"name", "cat", "pid", "tid", "ts", "id", "bp"},
}


def saved(tmp_path):
    """Each track's slices by its name, and the flows, once the file has been validated."""
    devtimer.snapshot().save_trace(path := tmp_path / "trace.json")
    events = json.loads(path.read_bytes(), parse_constant=pytest.fail)["traceEvents"]
    assert all(REQUIRED[event["ph"]] <= event.keys() for event in events)
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks, flows = defaultdict(list), defaultdict(dict)
    for event in events:
        if event["ph"] == "X":
            assert min(event["ts"], event["dur"]) >= 0
            tracks[names[event["tid"]]].append(event)
        elif event["ph"] != "M":  # a flow event binds to the slice that encloses it
            assert tracks[names[event["tid"]]][-1]["ts"] == event["ts"]
            flows[event["id"]][event["ph"]] = tracks[names[event["tid"]]][-1]
    for slices in tracks.values():
        ends = []
        for each in slices:
            ends = [end for end in ends if end > each["ts"] + 1e-4]
            assert not ends or each["ts"] + each["dur"] <= ends[-1] + 1e-4, "slices must nest"
            ends.append(each["ts"] + each["dur"])
    return tracks, list(flows.values())


def test_host_and_device_tracks_share_one_axis(sim, clock, tmp_path):
    devtimer.configure(trace=100)
    devtimer.warmup("sim")
    clock.advance(0.5)
    with devtimer.timed("sim", "step"):
        work(sim, 0.1, 'a "quoted"\n/name')
        work(sim, 0.2, "b")
    thread = threading.Thread(target=work, args=(sim, 0.05, "c"), kwargs={"stream": "side"})
    thread.start()
    thread.join()
    tracks, flows = saved(tmp_path)
    assert len([name for name in tracks if name.startswith("host ")]) == 2
    step, a, b = tracks["sim:0 stream 0"]
    assert [each["name"] for each in (step, a, b)] == ["step", 'a "quoted"\n/name', "b"]
    assert [b["ts"], b["dur"], step["dur"]] == pytest.approx([1e5, 2e5, 3e5], abs=100)
    assert b["args"]["verdict"] == "ok"
    assert len(flows) == 4
    for flow in flows:
        assert flow["s"]["name"] == flow["f"]["name"]
        assert (flow["s"]["cat"], flow["f"]["cat"]) == ("host", "device")
        assert flow["s"]["ts"] <= flow["f"]["ts"]


def test_only_the_last_spans_are_kept(tmp_path):
    devtimer.configure(trace=3)
    for number in range(10):
        with devtimer.timed("cpu", str(number)):
            pass
    (slices,) = saved(tmp_path)[0].values()
    assert [each["name"] for each in slices] == ["7", "8", "9"]


def test_a_bad_clocks_spans_are_drawn_from_the_host(sim, tmp_path):
    devtimer.configure(trace=10)
    sim.rate = 100
    with caught():
        work(sim, 0.01)
    (drawn,) = saved(tmp_path)[0]["sim:0 stream 0"]
    assert (drawn["args"]["verdict"], drawn["dur"]) == ("bad", pytest.approx(1e4, rel=0.03))


def test_interleaved_tasks_get_tracks_of_their_own(sim, tmp_path):
    async def request():
        with devtimer.timed("sim", "request"):
            sim.launch(0.001)
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(*(request() for _ in range(3)))

    devtimer.configure(trace=10)
    asyncio.run(main())
    assert sum(map(len, saved(tmp_path)[0].values())) == 6


def test_without_a_trace_the_fix_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"configure\(trace="):
        devtimer.snapshot().save_trace(tmp_path / "trace.json")


@pytest.mark.framework
def test_spans_show_in_torchs_profiler():
    import torch

    devtimer.configure(annotate="record_function")
    with torch.profiler.profile() as profiler:
        with devtimer.timed("cpu", "outer"), devtimer.timed("cpu", "inner"):
            torch.ones(2).sin()
    sine = next(event for event in profiler.events() if event.name == "aten::sin")
    assert (sine.cpu_parent.name, sine.cpu_parent.cpu_parent.name) == ("inner", "outer")


@pytest.mark.framework
def test_itt_ranges_are_balanced_even_by_an_exception(monkeypatch):
    from torch.profiler import itt

    log = []
    monkeypatch.setattr(itt, "range_push", log.append)
    monkeypatch.setattr(itt, "range_pop", lambda: log.append("pop"))
    devtimer.configure(annotate="itt")
    with pytest.raises(KeyError), devtimer.timed("cpu", "a"):
        raise KeyError
    assert log[-2:] == ["a", "pop"]


def test_ranges_that_cannot_work_are_refused():
    with pytest.raises(ValueError, match="use record_function, nvtx, itt or off"):
        devtimer.configure(annotate="vtune")
