"""Traces of spans that overlap, and of text that UTF-8 cannot hold."""

import dataclasses
import json
import random

import pytest
from support import ROOT

from devtimer import Measurement, Profile, Verdict
from devtimer._analysis.data import Process
from devtimer._records import TraceEntry
from devtimer._render import trace


def slices_of(times):
    return [trace._Slice(begins, ends, n, None) for n, (begins, ends) in enumerate(times)]


@pytest.mark.parametrize("seed", range(20))
def test_each_slice_is_on_the_first_track_where_it_nests(seed):
    def crosses(earlier, later):
        return earlier.begins < later.begins < earlier.ends < later.ends

    rng = random.Random(seed)
    slices = slices_of((at := rng.randrange(60), at + rng.randrange(30)) for _ in range(80))
    tracks = trace._without_overlaps(slices)
    assert sorted(each for track in tracks for each in track) == sorted(slices)
    for number, track in enumerate(tracks):
        for each in track:
            blocked = [any(crosses(other, each) for other in t) for t in tracks[: number + 1]]
            assert blocked == [True] * number + [False]


def test_the_work_for_overlapping_spans_grows_about_linearly():
    comparisons = []

    class Moment(int):
        def __lt__(self, other):
            comparisons[-1] += 1
            return int(self) < other

        def __le__(self, other):
            comparisons[-1] += 1
            return int(self) <= other

        def __gt__(self, other):
            return not self <= other

    for count in 250, 1000:
        comparisons.append(0)
        slices = slices_of((Moment(n), Moment(count + n)) for n in range(count))
        assert len(trace._without_overlaps(slices)) == count
    assert comparisons[1] < 6 * comparisons[0]


def test_a_lone_surrogate_is_saved_as_its_escape(tmp_path):
    odd, escaped, path = "scan\udcff.png", r"scan\udcff.png", tmp_path / "out.json"
    entry = TraceEntry(odd, "cpu", odd, odd, 0, 1.0, 2.0, 1.0, Verdict.OK, "host", 0, None)
    profile = Profile([Process({}, environment={"host": odd, odd: ""}, trace=[entry])])
    profile.save_trace(path)
    process, thread, drawn = json.loads(path.read_bytes())["traceEvents"]
    assert (drawn["name"], drawn["args"]["path"], drawn["dur"]) == (escaped, escaped, 1e6)
    assert all(event["args"]["name"].endswith(escaped) for event in (process, thread))
    profile.save(path)
    (saved,) = json.loads(path.read_bytes())["processes"]
    assert saved["environment"] == {"host": escaped, escaped: ""}
    sample = Measurement.load(ROOT / "tests" / "samples" / "benchmark-v1.json")
    dataclasses.replace(sample, name=odd).save(path)
    assert Measurement.load(path) == dataclasses.replace(sample, name=escaped)
