"""Made-up traces in the formats of torch's profiler. Their times are microseconds."""

import gzip
import io
import itertools
import json
import random

import pytest
from pytest import approx
from support import cli, output

from devtimer import Profile
from devtimer._analysis.traces import events

NEW = {"op": "cpu_op", "mark": "user_annotation", "call": "cuda_runtime", "kernel": "kernel"}
OLD = {"op": "Operator", "mark": "Operator", "call": "Runtime", "kernel": "Kernel"}
XPU = NEW | {"call": "xpu_runtime"}


class Trace:
    def __init__(self, names=NEW, **head):
        self.events, self._names, self._head, self._ids = [], names, head, itertools.count(1)

    def add(self, kind, name, start, length, pid=9, tid=9, **args):
        event = {"ph": "X", "cat": self._names.get(kind, kind), "name": name, "pid": pid}
        self.events.append(event | {"tid": tid, "ts": 1e12 + start, "dur": length, "args": args})

    def launch(self, operator, at, start, length, kernel="k", kind="kernel", tid=9, **args):
        number = next(self._ids)
        if operator:
            self.add("op", operator, at, 4, tid=tid, **args)
        self.add("call", "cudaLaunchKernel", at + 1, 2, tid=tid, correlation=number)
        self.add(kind, kernel, start, length, pid=0, tid=7, correlation=number)

    def save(self, path):
        random.Random(0).shuffle(self.events)
        data = json.dumps(self._head | {"traceEvents": self.events}).encode()
        path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
        return path


def report_of(*paths):
    Profile.merge(map(Profile.load, paths)).report(text := io.StringIO(), format="json")
    return json.loads(text.getvalue())


def training(names=NEW, fetch=4000, product=2000, **head):
    """Each step fetches, and then has the device work for `product` and 4000 more."""
    trace, length = Trace(names, **head), fetch + product + 4000
    for began in range(0, 6 * length, length):
        trace.add("mark", f"ProfilerStep#{began}", began, length)
        trace.add("mark", "enumerate(DataLoader)#next", began, fetch - 10)
        at = began + fetch
        trace.add("op", "aten::linear", at - 6, 6, **{"Sequence number": 1})
        trace.launch("aten::addmm", at - 5, at, product, "gemm")
        trace.add("op", "autograd::engine::evaluate_function: AddmmBackward0", at + 9, 20, tid=8)
        trace.launch("aten::mm", at + 10, at + product, 3000, "gemm", tid=8)
        trace.add("mark", "Optimizer.step#SGD.step", at + 40, 20)
        trace.launch("aten::add_", at + 41, at + product + 3000, 1000, "add")
    return trace


@pytest.mark.parametrize(("names", "file"), [(NEW, "t.json"), (OLD, "t.json.gz"), (XPU, "t.gz")])
def test_a_starved_job_in_each_format(names, file, tmp_path):
    report = report_of(training(names).save(tmp_path / file))
    shares = {row["path"]: row["share"] for row in report["rows"]}
    expected = {"data": 0.4, "forward": 0.2, "backward": 0.3, "optimizer": 0.1}
    assert shares == approx(expected, abs=0.002)
    assert (report["diagnosis"]["limit"], report["diagnosis"]["step"]) == ("host", approx(0.01))
    assert [(each["kind"], each["gain"]) for each in report["advice"]] == [
        ("loader", approx(0.4, abs=0.002))
    ]
    assert [(e["name"], e["seconds"], e["count"]) for e in report["operators"]] == [
        ("aten::mm", approx(0.018), 6),
        ("aten::addmm", approx(0.012), 6),
        ("aten::add_", approx(0.006), 6),
    ]
    assert report["kernels"]["busy"] == approx(36 / 56)
    assert report["kernels"]["costliest"][0]["count"] == 12


def test_arithmetic_hides_communication_which_hides_copies(tmp_path):
    trace = Trace()
    trace.launch("aten::mm", 0, 100, 200)
    trace.launch("record_param_comms", 10, 200, 700, "ncclDevKernel_AllReduce")
    trace.launch("aten::copy_", 20, 800, 200, "Memcpy DtoH", kind="gpu_memcpy")
    trace.launch("aten::mm", 30, 1050, 50)
    report = report_of(trace.save(tmp_path / "t.json"))
    parts = [report["kernels"][key] for key in ("arithmetic", "communication", "copies", "busy")]
    assert parts == approx([0.25, 0.6, 0.1, 0.95])
    assert (report["diagnosis"]["limit"], report["advice"][0]["kind"]) == ("peers", "peers")
    assert [each["name"] for each in report["operators"]] == ["aten::mm", "aten::copy_"]


def test_short_kernels_are_launch_bound_and_have_their_module(tmp_path):
    trace = Trace()
    trace.add("python_function", "nn.Module: Linear_3", -2, 5000)
    trace.add("python_function", "torch/nn/modules/linear.py(9): forward", -1, 4990)
    for at in range(0, 4000, 40):
        trace.launch("aten::addmm", at, at + 5, 4)
    path = trace.save(tmp_path / "t.json")
    report = report_of(path)
    assert (report["kernels"]["launch_bound"], report["operators"][0]["place"]) == (True, "Linear")
    words = " ".join(str(Profile.load(path)).split())
    assert "launch-bound" in words and "the profiler's own cost" in words


def test_the_device_lags_behind_the_host_and_begins_with_an_earlier_step(tmp_path):
    trace = Trace()
    trace.add("kernel", "earlier", 0, 3000, pid=0, correlation=999)
    for step in range(3):
        trace.add("mark", f"ProfilerStep#{step}", 100 * step, 100)
        trace.launch(None, 100 * step, 3000 + 1000 * step, 1000, "from_a_graph")
    report = report_of(trace.save(tmp_path / "t.json"))
    assert (report["diagnosis"]["limit"], report["diagnosis"]["step"]) == ("device", approx(0.001))
    assert [each["name"] for each in report["operators"]] == ["from_a_graph"]
    assert "from_a_graph 100%" in report["advice"][0]["text"]


def even_steps(starts, trace=None):
    trace = trace or Trace()
    for start in starts:
        trace.add("mark", f"ProfilerStep#{start}", start, 1000)
        trace.launch("aten::mm", start + 1, start + 10, 950)
    return trace


@pytest.mark.parametrize(
    "add_more",
    [
        lambda trace: even_steps([50000, 51000], trace),
        lambda trace: trace.add("mark", "ProfilerStep#3", 3000, 5),
        lambda trace: trace.add("mark", "ProfilerStep#9", 1100, 50),
    ],
    ids=["another cycle", "an empty last step", "a step inside another"],
)
def test_marks_that_are_no_further_step(add_more, tmp_path):
    add_more(trace := even_steps([0, 1000, 2000]))
    report = report_of(trace.save(tmp_path / "t.json"))
    assert (report["diagnosis"]["limit"], report["diagnosis"]["step"]) == ("device", approx(0.001))
    assert report["operators"][0]["count"] == 3


def test_two_optimizers_make_one_step(tmp_path):
    trace = Trace()
    for half in range(12):
        for number in range(1 + half % 2):
            trace.launch("aten::mm", 500 * half + 9 * number, 500 * half + 20 + 9 * number, 5)
        trace.add("mark", "Optimizer.step#Adam.step", 500 * half + 400, 100)
    assert Profile.load(trace.save(tmp_path / "t.json"))._processes[0].steps == 6


def test_the_host_is_not_blamed_while_launched_work_does_not_run(tmp_path):
    trace = Trace()
    trace.launch("aten::mm", 0, 5, 100)
    trace.launch("aten::copy_", 50, 90000, 5, "Memcpy DtoH", kind="gpu_memcpy")
    trace.add("call", "cudaStreamSynchronize", 60, 89950, correlation=99)
    report = report_of(trace.save(tmp_path / "t.json"))
    assert (report["diagnosis"]["limit"], report["advice"]) == (None, [])


def test_without_a_device_the_operators_have_their_own_time(tmp_path):
    trace = Trace()
    trace.add("op", "aten::linear", 0, 100)
    trace.add("op", "aten::addmm", 10, 70)
    path = trace.save(tmp_path / "t.json")
    report = report_of(path)
    assert [(each["name"], each["seconds"]) for each in report["operators"]] == [
        ("aten::addmm", approx(70e-6)),
        ("aten::linear", approx(30e-6)),
    ]
    assert (report["kernels"], "no activity on a device" in report["conclusion"]) == (None, True)


def test_ranks_are_merged_and_a_saved_profile_keeps_it_all(tmp_path):
    ranks = [training(distributedInfo={"rank": n, "world_size": 2}) for n in range(2)]
    paths = [trace.save(tmp_path / f"{n}.json") for n, trace in enumerate(ranks)]
    Profile.merge(map(Profile.load, paths)).save(tmp_path / "run.json")
    assert report_of(tmp_path / "run.json") == report_of(*paths)
    assert "2 ranks" in output(cli("report", *paths))


def test_compare_shows_which_operators_changed(tmp_path):
    old, new = (training(product=us).save(tmp_path / f"{us}.json") for us in (2000, 5000))
    report = json.loads(cli("compare", old, new, "--format=json").stdout)
    assert report["operators"] == [
        {"name": "aten::addmm", "old": approx(0.002), "new": approx(0.005)}
    ]


def test_compare_does_not_hold_the_hosts_time_against_a_devices(tmp_path):
    on_host = training()
    on_host.events = [each for each in on_host.events if each["pid"]]
    paths = training().save(tmp_path / "old.json"), on_host.save(tmp_path / "new.json")
    assert json.loads(cli("compare", *paths, "--format=json").stdout)["operators"] == []


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-200], "cut short"),
        (lambda data: gzip.compress(data)[:-200], "cut short"),
        (lambda data: data.replace(b'"dur": 4', b'"dur": "4"'), "damaged"),
        (lambda data: gzip.compress(b'{"other": 1}'), "no events of torch's profiler"),
        (lambda data: data.replace(b'"X"', b'"i"'), "no events of torch's profiler"),
        (lambda data: gzip.compress(data + b" " * 10**6), "too large"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(spoil, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(events, "MOST_BYTES", 10**6)
    path = training().save(tmp_path / "t.json")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=cause):
        Profile.load(path)
