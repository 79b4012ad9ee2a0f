"""Holds the report on real traces against their publishers' answers, and times the reading.

    python benchmarks/traces.py FOLDER

FOLDER has the traces that `ANSWERS` names, as NAME.json.gz. They are other people's data, and are
not part of this project. The peer is HolisticTraceAnalysis, if it is installed.
"""

import gzip
import io
import json
import logging
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common

import devtimer

# Busy, communication, and the costliest operators' milliseconds, from TraceLens's reports, from
# HolisticTraceAnalysis or from the union of the intervals.
ANSWERS = {
    "h100-qwen": (0.914, 0, {"aten::mul": 6.75, "aten::mm": 6.67, "aten::copy_": 5.10}),
    "h100-bert-small": (0.079, 0, {"aten::addmm": 0.198}),
    "mi300x-resnet-ddp": (0.974, 0.678, {"aten::convolution_backward": 5.31}),
    "vllm-graph-replay": (0.998, 0, {}),
    "a100-ddp": (0.238, None, {}),
    "v100-0-workers": (0.606, None, {}),
    "v100-4-workers": (0.767, None, {}),
}
CONCLUSIONS = {
    "v100-0-workers": (
        "is advised to mend its loader",
        lambda r: r["advice"][0]["kind"] == "loader",
    ),
    "h100-bert-small": ("is launch-bound", lambda r: r["kernels"]["launch_bound"]),
    "mi300x-resnet-ddp": ("is limited by peers", lambda r: r["diagnosis"]["limit"] == "peers"),
}


def report_of(path):
    devtimer.Profile.load(path).report(text := io.StringIO(), format="json")
    return json.loads(text.getvalue())


def check_answers(name, report):
    busy, communication, operators = ANSWERS[name]
    for key, answer in ("busy", busy), ("communication", communication):
        if answer is not None:
            found = report["kernels"][key]
            common.verdict(
                f"{name}, {key}", f"{found:.1%}", f"{answer:.1%}", abs(found - answer) <= 0.01
            )
    found = {each["name"]: each["seconds"] * 1e3 for each in report["operators"]}
    for operator, answer in operators.items():
        is_near = abs(found[operator] / answer - 1) <= 0.02
        common.verdict(f"{name}, {operator}", f"{found[operator]:.3f} ms", f"{answer} ms", is_near)
    if name in CONCLUSIONS:
        words, holds = CONCLUSIONS[name]
        common.verdict(f"{name} {words}", str(holds(report)), "True", holds(report))


def check_speed(path):
    try:
        from hta.trace_analysis import TraceAnalysis
    except ImportError:
        print("HolisticTraceAnalysis is not installed, so the speed is not compared.")
        return
    logging.disable()
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(path, folder)
        for _ in range(3):
            began = time.perf_counter()
            report_of(copy)
            ours.append((middle := time.perf_counter()) - began)
            peer = TraceAnalysis(trace_files={0: copy}, trace_dir=folder)
            peer.get_temporal_breakdown(visualize=False)
            peer.get_gpu_kernel_breakdown(visualize=False)
            theirs.append(time.perf_counter() - middle)
    figure = f"{min(theirs) / min(ours):.1f}x ({min(ours):.2f} s against {min(theirs):.2f} s)"
    common.verdict(f"{path.name}, speed", figure, "5x", min(theirs) >= 5 * min(ours))


def check_memory(path):
    """The large trace is a real one, repeated at later times and with new ids."""
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        file.write('{"traceEvents": [{}')
        while file.tell() < 10**9:
            for each in events:
                each["ts"] += 10**6
                for key in each.get("args", {}).keys() & {"correlation", "External id"}:
                    each["args"][key] += 10**6
            file.write("," + json.dumps(events)[1:-1])
        file.write("]}")
        file.flush()
        began, command = (
            time.perf_counter(),
            [sys.executable, "-m", "devtimer", "report", file.name],
        )
        subprocess.run(command, cwd=common.ROOT, check=True, stdout=subprocess.DEVNULL)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    figure = f"{peak:.2f} GB, in {time.perf_counter() - began:.0f} s"
    common.verdict("memory for a trace of 1 GB", figure, "2 GB", peak < 2)


if __name__ == "__main__":
    paths = {name: Path(*sys.argv[1:2], f"{name}.json.gz") for name in ANSWERS}
    if not all(path.is_file() for path in paths.values()):
        sys.exit(f"The traces are not there, so nothing was measured.\n\n{__doc__}")
    check_memory(paths["mi300x-resnet-ddp"])
    for name, path in paths.items():
        check_answers(name, report_of(path))
    for name in "a100-ddp", "mi300x-resnet-ddp", "v100-0-workers":
        check_speed(paths[name])
    common.finish()
